"""Flags and logs, which need no cluster."""

import json
import logging

import pytest
from typer.testing import CliRunner

from drawbar.cli.app import app
from drawbar.jobs.settings import SETTING_NAMES
from drawbar.operator.logs import formatter
from drawbar.operator.options import choose_frameworks, parse_address


@pytest.mark.parametrize(
    "flag",
    [
        *SETTING_NAMES,
        "enable-scheme",
        "namespace",
        "monitoring-namespace",
        "metrics-bind-address",
        "health-probe-bind-address",
        "kube-api-qps",
        "kube-api-burst",
        "log-level",
        "log-format",
    ],
)
def test_a_bad_value_gives_one_line_with_the_flag_the_value_and_the_remedy(flag, tmp_path):
    arguments = ["operator", f"--kubeconfig={tmp_path / 'none'}", f"--{flag}=what?"]
    result = CliRunner().invoke(app, arguments)
    [line] = result.output.splitlines()
    assert result.exit_code == 2
    assert line.startswith(f"drawbar: --{flag}: got 'what?'; write ")


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("0", None),
        (":8080", ("", 8080)),
        ("localhost:1", ("localhost", 1)),
        ("[::1]:9", ("::1", 9)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


def test_kinds_are_named_in_any_case_and_served_once():
    chosen = choose_frameworks(["mxjob", "PyTorchJob,MXJOB"])
    assert [framework.kind.name for framework in chosen] == ["MXJob", "PyTorchJob"]


def test_a_users_text_stays_inside_its_log_line():
    text = "bad\n\x1b[2Jinput"
    record = logging.makeLogRecord({"msg": text, "levelname": "INFO", "job": "two words"})
    assert json.loads(formatter("json").format(record))["message"] == text
    assert formatter("text").format(record).endswith('bad\\ninput job="two words"')
