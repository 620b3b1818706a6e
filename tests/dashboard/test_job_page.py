"""What the pages show stays true to the job: its logs, its attempts, its state and its progress."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import Dashboard
from tests.dashboard.test_pages import job_path
from tests.operator.users import pytorch
from tests.support.fault_proxy import DROP, FaultProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver
TRACEBACK = ["Traceback (most recent call last):", '  File "t.py", line 1, in f', "KeyError: 'x'"]


class Logs(dict):
    """By pod, as the kubelet serves them."""

    def print(self, pod, *lines):
        stamps = (datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z") for _ in lines)
        self[pod] = self.get(pod, "") + "".join(map("{} {}\n".format, stamps, lines))

    def answer(self, pod):
        return 200, self.get(pod, "")


@pytest.fixture
def logs(user):
    with user.kubelet.serving_logs((printed := Logs()).answer):
        yield printed


def test_logs_are_whole_and_outlast_a_restart_with_their_marks(page, dashboard, user, logs):
    user.run(pytorch(policy="OnFailure"))
    began = time.time()
    logs.print("job-master-0", *(f"step {n}" for n in range(1200)))
    logs.print("job-worker-0", "\r 10%|#\r 20%|##", *TRACEBACK)
    page.goto(dashboard.url(job_path(user)))
    lines, marks, state = (page.locator(each) for each in ("#log div", "#log p", "#log-state"))
    expect(lines).to_have_count(1204)
    expect(page.locator(".about")).to_contain_text("1 Master, 1 Worker")

    eventually(lambda: int(time.time()) > began + 1)  # times are rounded down to a second
    user.kubelet.exit("job-worker-0", 1, output="\n".join(["\r 10%|#\r 20%|##", *TRACEBACK]))
    user.wait_for("Restarting")
    user.wait_for_attempt("1", "job-master-0", "job-worker-0")
    expect(page.locator("main")).not_to_contain_text(re.compile(r"\\r|10%\|"))
    logs.clear()
    logs.print("job-worker-0", "again")
    user.kubelet.start("job-master-0", "job-worker-0")
    expected = ["Attempt 0", re.compile("job-worker-0 exited with code 1: KeyError"), "Attempt 1"]
    expect(marks).to_have_text(expected)
    page.locator("#replica").select_option("worker-0")
    expect(lines).to_have_count(5)
    expect(page.locator("#log .culprit")).to_have_count(4)
    page.locator("#replica").select_option("all")
    expect(lines).to_have_count(1205)

    page.goto(dashboard.url(f"{job_path(user)}?attempt=0&replica=worker-0"))
    expect(lines.last).to_contain_text("KeyError")
    expect(lines).to_have_count(4)
    worker = page.locator("tr[data-key=worker-0] td")
    expect(worker).to_have_text(
        ["worker-0", "Failed", user.kubelet.node, re.compile("."), "KeyError: 'x'"]
    )
    expect(page.locator("tr[data-key=master-0] .state")).to_have_text("Ended")
    expect(page.locator(".failures")).to_contain_text(f"on {user.kubelet.node}")
    page.locator("#log-attempt").select_option("")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "job-worker-0.log"
    text = Path(download.value.path()).read_text()
    assert re.search(r"attempt 0:\n.*worker-0 \| KeyError.*worker-0 \| again\n$", text, re.DOTALL)

    user.server.delete(user.path())
    expect(page.locator(".report h2")).to_have_text("PyTorchJob job was deleted")
    expect(state).to_contain_text("The job was deleted.")
    expect(page.locator("main .state.running")).to_have_count(0)


def test_a_job_starts_shows_its_progress_and_is_stuck_by_its_output(page, dashboard, user, logs):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(dashboard.url(f"/?namespace={user.namespace}&q=job"))
    user.apply(pytorch())
    state = page.locator("tbody .state")
    expect(state).to_have_text("Starting")
    expect(state).to_have_class("state idle")
    logs.print("job-worker-0", *TRACEBACK)
    user.kubelet.start("job-master-0", "job-worker-0")
    expect(state).to_have_text("Stuck")
    expect(page.get_by_role("button", name="Stuck 1")).to_be_visible()
    assert page.locator("td.finding").bounding_box()["width"] > 300

    history = {"attempts": "0 0 1 1 1", "seconds": "1 2 3 4 5", "steps": "10 30 20 40 50"}
    history["metrics"] = {"loss": "9 5 6 0.01 nan", "<b>rate": "- 1 1 1 1"}
    told = {"time": "2026-01-01T00:00:00Z", "percent": 50, "metrics": {"loss": "nan"}}
    progress = {"progress": {**told, "history": history}}
    user.server.patch(f"{user.path()}/status", {"status": progress})
    expect(page.locator("td.progress")).to_have_text("50%, loss nan")
    page.goto(dashboard.url(f"/jobs/{user.namespace}/PyTorchJob/job"))
    expect(page.locator(".plot polyline")).to_have_count(2)
    expect(page.locator(".plot .nan")).to_have_count(1)
    expect(page.locator(".training .legend")).to_contain_text("loss by step, on a logarithmic")
    page.get_by_role("button", name="<b>rate").click()
    expect(page.locator(".plot circle")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.locator("#q")).to_have_value("job")


def test_the_logs_say_when_the_cluster_is_back(page, user, logs):
    user.run(pytorch())
    logs.print("job-master-0", "once")
    with FaultProxy(user.server) as proxy, Dashboard(proxy.kubeconfig, "-n", user.namespace) as own:
        page.goto(own.url(job_path(user)))
        state = page.locator("#log-state")
        expect(state).to_have_text("1 line. Following.")
        proxy.inject(DROP, times=None)
        proxy.cut_watches()
        expect(state).to_contain_text("Cannot read the output")
        proxy.heal()
        logs.print("job-master-0", "twice")
        expect(state).to_have_text("2 lines. Following.")
