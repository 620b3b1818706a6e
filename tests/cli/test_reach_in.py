"""The arguments of `exec` and `forward` that are refused before a cluster is asked."""

import pytest


@pytest.mark.parametrize("words", [["sh", "-c", "ls"], ["ls", "--", "/"]])
def test_a_command_needs_two_hyphens_before_it(drawbar, words):
    assert "Put -- before the command" in drawbar("exec", "job", *words, status=2).stderr


@pytest.mark.parametrize("port", ["0", "65536", "web", "70000:80", "80:", "1:2:3", "\u0668"])
def test_a_bad_port_is_named(drawbar, port):
    assert f"got the port {port!r}" in drawbar("forward", "job", port, status=2).stderr
