"""The alert rules, as Prometheus' own promtool reads and evaluates them."""

import json
import subprocess

import pytest

from tests.install.printed import expected
from tests.support.cluster.machine import debian_tool

OURS = 'job="drawbar-metrics",namespace="drawbar-system"'
# Each series has one sample a minute. A standby's are there too.
CALM = {
    'leader_election_master_status{pod="a",': "1+0x60",
    'leader_election_master_status{pod="b",': "0+0x60",
    'drawbar_watch_failing{resource="pods",': "0+0x60",
    'rest_client_requests_total{code="200",': "0+100x60",
    'rest_client_requests_total{code="409",': "0+100x60",
    'rest_client_requests_total{code="500",': "0+1x60",
    "workqueue_depth{": "0 500 500 0+0x57",
    'drawbar_jobs_with_finding{reason="Unschedulable",state="Created",': "3+0x60",
    'drawbar_jobs_with_finding{reason="ImagePullFailed",state="Failed",': "3+0x60",
}
TROUBLES = {
    "DrawbarHasNoLeader": {'leader_election_master_status{pod="a",': "1 1 stale"},
    "DrawbarCannotWatch": {'drawbar_watch_failing{resource="pods",': "1+0x60"},
    "DrawbarRequestsFailing": {'rest_client_requests_total{code="<error>",': "0+100x60"},
    "DrawbarFallingBehind": {"workqueue_depth{": "500+0x60"},
    "DrawbarCannotHandleJobs": {
        'drawbar_jobs_with_finding{reason="OperatorFault",state="Running",': "1+0x60"
    },
    "DrawbarJobsStuck": {
        'drawbar_jobs_with_finding{reason="ImagePullFailed",state="Created",': "1+0x60"
    },
    "DrawbarJobsHung": {'drawbar_jobs_with_finding{reason="RankStuck",state="Running",': "1+0x60"},
}


def case(series, firing):
    """At minute 50, just these alerts fire."""
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": f"{k}{OURS}}}", "values": v} for k, v in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "50m", "exp_samples": samples}],
    }


@pytest.mark.slow
def test_each_alert_fires_on_its_trouble_and_on_nothing_else(tmp_path):
    rules = expected("--no-crds", "--monitoring")["PrometheusRule/drawbar"]["spec"]
    assert [rule["alert"] for rule in rules["groups"][0]["rules"]] == list(TROUBLES)
    cases = [case(CALM, []), *(case(CALM | more, [name]) for name, more in TROUBLES.items())]
    (tmp_path / "rules").write_text(json.dumps(rules))
    (tmp_path / "cases").write_text(json.dumps({"rule_files": ["rules"], "tests": cases}))
    promtool = debian_tool("prometheus", "promtool")
    for args in ("check rules rules", "test rules cases"):
        done = subprocess.run([promtool, *args.split()], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_monitor_finds_the_metrics_service_and_is_left_out_unless_asked_for():
    objects = expected("--no-crds", "--monitoring")
    monitor, service = objects["ServiceMonitor/drawbar"]["spec"], objects["Service/drawbar-metrics"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert "monitoring.coreos.com" not in str(expected("--no-crds"))
