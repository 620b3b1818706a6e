"""Output that a node's log does not give: a bar as it moves, and every attempt in full."""

import pytest

from tests.client.test_unpack import tree
from tests.cluster.test_commands import claim_for
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job
from tests.support.commands import AtTerminal, Started, write_files

pytestmark = pytest.mark.cluster

BAR = """echo began; i=0
until [ -e /tmp/released ]; do i=$((i + 1)); printf '\\rstep %d of many' $i >&2; sleep 0.2; done
printf '\\rall steps\\n' >&2"""


def test_follow_shows_a_bar_as_it_moves_and_prints_its_line_once(submit, tmp_path):
    job = submit(shell_job(BAR, "true"))
    words = ["logs", "job", "-f", "--kubeconfig", job.cluster.kubeconfig, "-n", job.namespace]
    with AtTerminal(*words) as watched, Started(tmp_path, "", *words) as saved:
        job.until(lambda: watched.shown.count("master-0 | step ") >= 3)
        saved.wait_for("master-0 | step ")
        job.release("master-0")
        watched.finish()
        assert saved.finish().stdout == "master-0 | began\nmaster-0 | all steps\n"
        shown = watched.shown
    kept = [line.rstrip("\r").rpartition("\r\x1b[K")[2] for line in shown.split("\n")]
    assert [line for line in kept if "|" in line] == ["master-0 | began", "master-0 | all steps"]
    assert kept[-1] == ""


@pytest.mark.long
@pytest.mark.parametrize("key", ["\x1a", "\x13"], ids=["Ctrl-Z", "Ctrl-S"])
def test_a_follower_that_is_paused_does_not_hold_the_program_up(submit, key):
    flood = "head -c 60000000 /dev/zero | tr '\\0' x; echo; echo flooded"
    job = submit(shell_job(f"{BAR}; {flood}; rm /tmp/released; {UNTIL_RELEASED}", "true"))
    words = ["logs", "job", "-f", "--kubeconfig", job.cluster.kubeconfig, "-n", job.namespace]
    with AtTerminal(*words, under_shell=True) as watched:
        watched.wait_for("master-0 | step ")
        watched.type(key)
        job.release("master-0")
        job.until(lambda: "flooded" in job.kubectl("logs", "job-master-0", "--tail=1").stdout)


@pytest.mark.parametrize("restart", ["group", pytest.param("in-place", marks=pytest.mark.long)])
def test_the_log_dir_keeps_every_attempt_whole(
    drawbar_cluster, cluster_namespace, drawbar, tmp_path, restart
):
    cluster, numbers = drawbar_cluster, "".join(f"{n + 1}\n" for n in range(40_000))
    write_files(tmp_path, {"go.sh": "seq 40000; [ $DRAWBAR_ATTEMPT = 1 ]", "volume/.keep": ""})
    claim_for(cluster, cluster_namespace, "out", tmp_path / "volume")
    scope = ["--kubeconfig", cluster.kubeconfig, "-n", cluster_namespace]
    flags = ["--image", cluster.python_image, "--retries", 1, "--restart", restart]
    drawbar("submit", "go.sh", *flags, "--volume", "out:/out", "--log-dir", "/out/logs", *scope)
    drawbar("wait", "go", "--timeout", "4m", *scope)
    hint = drawbar("logs", "go", "--attempt", 0, *scope).stderr
    assert "whole output, use `drawbar cp go:/out/logs/go logs" in hint
    drawbar("cp", "go:/out/logs/go", "logs", *scope)
    mark = "--- drawbar: attempt 1 ---\n"
    found = {name: text.replace(mark, "") for name, text in tree(tmp_path / "logs").items()}
    assert {name: text == numbers for name, text in found.items()} == {
        "attempt-0/worker-0.log": True,
        "attempt-1/worker-0.log": True,
    }
