"""How the dashboard's pages slow down from 50 jobs or replicas to 1,000, in Chromium.

    .venv/bin/python -m benchmarks.dashboard

The API server is real. No operator runs: the lifecycle's own statuses and pods are written to it,
each job in its third attempt. Figures are medians of five.
"""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from tests.dashboard.browser import Dashboard, chromium
from tests.support.apiserver import ApiServer
from tests.support.jobs import pytorch
from tests.support.operator import install_crds
from tests.support.world import World

SIZES = (50, 1000)
ROUNDS = 5
# From a key in the search box until the page is laid out again.
TYPE = """([id, text]) => {
  const box = document.getElementById(id), began = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input"));
  document.body.getBoundingClientRect();
  return performance.now() - began;
}"""


def restarted_twice(replicas):
    world = World(pytorch(replicas - 1, "OnFailure"))
    world.now = time.time() - 600
    for _ in range(2):
        world.run().wait(60).exit("worker-0", 1).settle().finish_deletions().wait(10)
    return world.run()


def store(server, collection, manifest, status):
    stored = server.create(collection, manifest)
    server.patch(f"{collection}/{stored['metadata']['name']}/status", {"status": status})
    return stored["metadata"]["uid"]


def fill(server, size):
    """A namespace with this many jobs, of which `job` has this many replicas."""
    namespace = server.create_namespace()
    small, large = restarted_twice(2), restarted_twice(size)

    def add_job(name, world=small):
        path = f"/apis/kubeflow.org/v1/namespaces/{namespace}/pytorchjobs"
        manifest = {**world.manifest, "metadata": {"name": name}}
        return store(server, path, manifest, msgspec.to_builtins(world.status))

    def add_pod(name):
        pod = large.pod(name)
        metadata = {key: pod["metadata"][key] for key in ("name", "labels", "ownerReferences")}
        metadata["ownerReferences"] = [{**metadata["ownerReferences"][0], "uid": uid}]
        manifest = {"metadata": metadata, "spec": pod["spec"]}
        status = {**pod["status"], "podIP": None}
        store(server, f"/api/v1/namespaces/{namespace}/pods", manifest, status)

    uid = add_job("job", large)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(add_job, (f"sweep-{number}" for number in range(size - 1))))
        list(pool.map(add_pod, large.names()))
    return namespace


def measure(browser, url, box):
    page, opening = browser.new_page(), []
    for _ in range(ROUNDS):
        page.goto("about:blank")
        page.goto(url)
        drawn = "() => document.querySelector('.row-link') && performance.now()"
        opening.append(page.wait_for_function(drawn, timeout=120_000).json_value())
    typing = [page.evaluate(TYPE, [box, "-1" * (n % 2)]) for n in range(1, ROUNDS + 1)]
    page.context.close()
    return statistics.median(opening), statistics.median(typing)


def main():
    results = {}
    with ApiServer() as server, chromium() as browser:
        install_crds(server)
        for size in SIZES:
            namespace = fill(server, size)
            with Dashboard(server.kubeconfig, "-n", namespace) as dashboard:
                job = dashboard.url(f"/jobs/{namespace}/pytorchjob/job")
                results["jobs", size] = measure(browser, dashboard.address, "q")
                results["replicas", size] = measure(browser, job, "find")
    for what in ("jobs", "replicas"):
        for position, action in enumerate(("open the page", "a key in the search box")):
            few, many = (results[what, size][position] for size in SIZES)
            print(f"{what}, {action}: {few:.0f} ms, then {many:.0f} ms ({many / few:.1f} times)")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
