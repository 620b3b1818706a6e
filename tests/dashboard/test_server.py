"""Whom the server answers, and how the command fails."""

import http.client

import pytest
from typer.testing import CliRunner

from drawbar.cli.app import app

pytestmark = pytest.mark.apiserver


def ask(dashboard, path="/", method="GET", **headers):
    link = http.client.HTTPConnection("127.0.0.1", dashboard.port, timeout=60)
    try:
        link.request(method, path, headers=headers)
        return link.getresponse()
    finally:
        link.close()


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "localhost.example.com:8642"}, 403),
        ({"path": "/live", "Origin": "http://example.com"}, 403),
        ({"path": "/live", "Origin": "http://127.0.0.1:1"}, 403),
        ({"path": "/static/..%2Fserver.py"}, 404),
        ({"method": "POST"}, 405),
    ],
)
def test_only_reads_from_its_own_pages_are_answered(dashboard, request_, status):
    response = ask(dashboard, **request_)
    assert response.status == status
    assert response.getheader("Content-Security-Policy").startswith("default-src 'none';")


def refusal(*flags):
    done = CliRunner().invoke(app, ["dashboard", *flags], catch_exceptions=False)
    assert (done.exit_code, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    return line


def test_a_port_that_is_taken_gives_one_line(server, dashboard):
    line = refusal(f"--kubeconfig={server.kubeconfig}", f"--port={dashboard.port}")
    assert f"--port: cannot listen on 127.0.0.1:{dashboard.port}" in line


def test_a_user_who_may_list_no_jobs_gets_one_line(server, tmp_path):
    config = server.write_kubeconfig(tmp_path / "c", user={"token": server.token_for("default")})
    assert "may not list jobs in namespace default" in refusal(f"--kubeconfig={config}")


def test_a_mistyped_namespace_gives_one_line(server):
    assert "reserch" in refusal(f"--kubeconfig={server.kubeconfig}", "-n", "reserch")
