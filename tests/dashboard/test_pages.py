"""The pages in Chromium, over a real API server and operator."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import Dashboard
from tests.operator.users import pytorch
from tests.support.fault_proxy import DROP, FaultProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def with_gpus(job, count):
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        container = role["template"]["spec"]["containers"][0]
        container["resources"] = {"limits": {"nvidia.com/gpu": count}}
    return job


def job_path(user):
    return f"/jobs/{user.namespace}/pytorchjob/job"


def test_the_list_follows_a_job_and_the_gpus_that_it_holds(page, dashboard, user):
    page.goto(dashboard.url(f"/?namespace={user.namespace}"))
    expect(page.locator("#pulse")).to_have_text("Live")
    expect(page).to_have_url(f"{dashboard.root}/?namespace={user.namespace}")
    user.apply(with_gpus(pytorch(), 4))
    user.kubelet.start("job-master-0")
    cells = page.locator("tbody td")
    expect(cells.nth(6)).to_have_text("4 of 8")
    user.kubelet.start("job-worker-0")
    expect(cells.nth(1)).to_have_text("Running")
    page.keyboard.press("j")
    user.kubelet.exit("job-worker-0", 137, reason="OOMKilled")
    expect(cells.nth(2)).to_contain_text("OOMKilled job-worker-0 ran out of memory")
    expect(page.locator("#totals")).to_contain_text("4 GPUs held, 4 of them by jobs that are")
    expect(page.get_by_role("link", name="job", exact=True)).to_be_focused()
    user.server.delete(user.path())
    expect(cells).to_have_count(0)


def test_filters_and_pages_are_kept_in_the_address_and_work_by_keyboard(page, dashboard, user):
    jobs = [pytorch(f"sweep-{n}", suspend=True) for n in range(52)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: user.server.create(user.path("").rstrip("/"), job), jobs))
    page.goto(dashboard.url(f"/?namespace={user.namespace}&sort=name"))
    names = page.locator(".row-link")
    page.get_by_role("button", name="Waiting 52").press("Enter")
    page.get_by_role("button", name="Next").press("Enter")
    expect(names.first).to_be_focused()
    page.go_back()
    names.nth(40).click()
    page.go_back()
    expect(names.nth(40)).to_be_focused()
    expect(names.nth(40)).to_be_in_viewport()
    page.get_by_role("button", name="Next").click()
    expect(page).to_have_url(re.compile("page="))
    page.reload()
    expect(names).to_have_text(["sweep-50", "sweep-51"])
    page.keyboard.type("/no such")
    expect(page.locator("#jobs")).to_contain_text("No job matches these filters")
    page.locator("#q").fill("SWEEP-17")
    expect(page).to_have_url(re.compile("&sort=name&state=waiting&q=SWEEP-17$"))
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".report h2")).to_have_text("PyTorchJob sweep-17 is Suspended")
    page.go_back()
    expect(names).to_have_text(["sweep-17"])
    page.locator("#q").fill("no such")
    page.get_by_role("button", name="Clear the filters").press("Enter")
    expect(page.locator("#q")).to_be_focused()


def test_a_job_is_shown_through_a_restart_to_its_deletion(page, dashboard, user):
    def log(pod):
        return 200, f"2026-01-01T00:00:00.000000001Z \x1b[31m{pod}\x1b[0m says {MARKUP}\n"

    with user.kubelet.serving_logs(log):
        user.run(pytorch(policy="OnFailure"))
        running = time.time()
        page.goto(dashboard.url(job_path(user)))
        lines = page.locator("#log span")
        expect(lines).to_have_count(2)
        expect(page.locator(".said").last).to_have_text(f"job-worker-0 says {MARKUP}")
        page.get_by_role("button", name="worker-0").click()
        expect(lines).to_have_text([f"job-worker-0 says {MARKUP}"])

        eventually(lambda: int(time.time()) > running)  # an exit's time is rounded down to a second
        user.kubelet.exit("job-worker-0", 1, output=f"KeyError: {MARKUP}")
        expect(page.locator(".report")).to_contain_text(f"exited with code 1: KeyError: {MARKUP}")
        user.wait_for("Restarting")
        user.wait_for_attempt("1", "job-master-0", "job-worker-0")
        user.kubelet.start("job-master-0", "job-worker-0")
        expect(page.locator(".report h2")).to_contain_text("is Running, 2/2 ready, 1 restart")
        for part in ("running", "restarting"):
            expect(page.locator(f".goodput rect.{part}")).to_be_visible()
        expect(page.locator(".goodput")).to_contain_text("since the last checkpoint is not seen")
        worker = page.locator("tr[data-key=worker-0]")
        for part in (".running.gone", ".mark", "rect.running:not(.gone)"):
            expect(worker.locator(part)).to_have_count(1)
        expect(page.locator("tr[data-key=master-0] .mark")).to_have_count(0)
        expect(page.locator("main img")).to_have_count(0)

        user.server.delete(user.path())
        expect(page.get_by_role("alert")).to_contain_text("This job was deleted.")
        expect(page.locator(".failures")).to_contain_text("Attempt 0")
        # A page that is opened anew asks the list, which has a watch of its own.
        page.goto(dashboard.url(f"/?namespace={user.namespace}"))
        expect(page.locator("#jobs .empty")).to_be_visible()
        page.goto(dashboard.url(job_path(user)))
        expect(page.locator("main")).to_contain_text("No job named job in namespace")


def test_a_missing_permission_is_named(page, user, tmp_path):
    user.apply(with_gpus(pytorch(), 1))
    user.kubectl("create", "role", "reader", "--verb=get,list,watch", "--resource=pytorchjobs")
    account = f"--serviceaccount={user.namespace}:default"
    user.kubectl("create", "rolebinding", "reader", "--role=reader", account)
    may_list = ("auth", "can-i", "list", "pytorchjobs.kubeflow.org")
    reader = f"--as=system:serviceaccount:{user.namespace}:default"
    eventually(lambda: user.kubectl(*may_list, reader))
    token = {"token": user.server.token_for(user.namespace)}
    config = user.server.write_kubeconfig(tmp_path / "config", user=token, namespace=user.namespace)
    with Dashboard(config) as dashboard:
        page.goto(dashboard.address)
        expect(page.locator("#notes")).to_contain_text(re.compile("may not list .*tfjobs.*pods"))
        expect(page.locator("tbody td").nth(6)).to_have_text("? of 2")
        page.get_by_role("link", name="job", exact=True).click()
        expect(page.locator(".report")).to_contain_text("may not list pods in namespace")
        expect(page.locator("#log-state")).to_contain_text("may not list pods in namespace")


def test_no_jobs_an_outage_and_a_stopped_dashboard_are_each_said(page, user):
    with FaultProxy(user.server) as proxy, Dashboard(proxy.kubeconfig, "-n", user.namespace) as own:
        page.goto(own.address)
        alert = page.get_by_role("alert")
        expect(page.locator("#jobs")).to_contain_text(f"No jobs in namespace {user.namespace}")
        proxy.inject(DROP, times=None)
        proxy.cut_watches()
        expect(alert).to_contain_text("Cannot read from the cluster.")
        user.apply(pytorch())
        proxy.heal()
        expect(page.locator(".row-link")).to_have_text(["job"])
        expect(alert).to_be_empty()
        own.stop()
        expect(alert).to_contain_text("The dashboard has stopped.")
        assert {seen.verb for seen in proxy.seen()} == {"get", "watch"}


def test_without_the_token_nothing_of_the_cluster_is_sent(page, dashboard):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))
    page.goto(f"{dashboard.root}/#token={dashboard.token[:-1]}")
    expect(page.get_by_role("alert")).to_contain_text("This page needs its token.")
    assert frames == []
    page.goto(dashboard.address)
    expect(page.locator("#pulse")).to_have_text("Live")
    eventually(lambda: page.title() and frames)  # events arrive only during a call to the page


def test_the_theme_follows_the_system_until_one_is_chosen(page, dashboard):
    page.emulate_media(color_scheme="dark")
    page.goto(dashboard.address)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
