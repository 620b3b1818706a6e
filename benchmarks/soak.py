"""Hundreds of jobs on a real API server, while operators are killed and the server crashes.

    .venv/bin/python -m benchmarks.soak

Two operators compete for a short Lease, and one that ends is started again, as a kubelet would do.
The script plays that kubelet for the jobs too. Afterwards one operator is left in peace for more
jobs, to see whether its memory grows. The exit status is 1 if anything is wrong.
"""

import argparse
import contextlib
import http.client
import itertools
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict

from benchmarks.soak_jobs import KINDS, STORIES, Node, Run, ending_of
from tests.support.apiserver import ApiServer, RequestFailed
from tests.support.operator import Operator, install_crds

AT_ONCE = 25
JOB_SECONDS = 180  # a job that takes longer is stuck
MOST_GROWTH = 0.05
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
# What an ended job gives up under `cleanPodPolicy: All`, and what stays until it is deleted.
_RELEASED = {"pods": "/api/v1", "services": "/api/v1", "roles": _RBAC, "rolebindings": _RBAC}
_KEPT = {"configmaps": "/api/v1", "serviceaccounts": "/api/v1"}


class Soak:
    """`server` must be audited, and have the CRDs and a garbage collector."""

    def __init__(self, server, seed):
        self.server, self.random = server, random.Random(seed)
        self.namespace = server.create_namespace()
        self.node = Node(server, self.namespace)
        flags = ["--leader-elect", "--leader-elect-lease-duration=6s"]
        env = {"MY_POD_NAMESPACE": self.namespace}
        self.operators = [Operator(server, *flags, env=env) for _ in range(2)]
        self.runs, self.active = {}, {}
        self.blows = Counter()
        self.pods_made = 0
        self.wrong, self.leaked = [], []
        mixes = list(itertools.product(KINDS, STORIES))
        self.random.shuffle(mixes)
        self._mixes = itertools.cycle(mixes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for operator in self.operators:
            operator.kill()

    def run(self, jobs, *, kills=0, crashes=0):
        """Faults are set off by the jobs' progress, so a faster machine meets no fewer."""
        faults = [(self.random.uniform(0.05, 0.9), self._kill) for _ in range(kills)]
        faults += [((n + 1) / (crashes + 1), self._crash) for n in range(crashes)]
        faults.sort(key=lambda fault: fault[0])
        last, calm_until = len(self.runs) + jobs, 0.0
        while len(self.runs) < last or self.active:
            for operator in self.operators:
                if not operator.is_running:
                    operator.start(wait=False)
            while len(self.runs) < last and len(self.active) < min(AT_ONCE, jobs // 2):
                self._submit()
            time.sleep(0.1)
            self._tick()
            done = 1 - (last - len(self.runs) + len(self.active)) / jobs
            is_due = faults and done >= faults[0][0] and time.monotonic() > calm_until
            if is_due and faults[0][1]():
                faults.pop(0)
                calm_until = time.monotonic() + 1

    def _submit(self):
        kind, story = next(self._mixes)
        name = f"{story}-{len(self.runs)}"
        self.runs[name] = self.active[name] = Run(self.server, self.namespace, name, kind, story)
        self.runs[name].submit()

    def _tick(self):
        collections = {run.collection for run in self.active.values()}
        jobs = {
            job["metadata"]["name"]: job
            for collection in collections
            for job in self.server.get(collection)["items"]
        }
        self.node.look()
        pods, holdings = defaultdict(list), self._children(_RELEASED.keys() - {"pods"})
        for name, pod in self.node.pods().items():
            pods[_owner(pod)].append(pod)
            holdings[_owner(pod)].append(f"pods/{name}")
        for name, run in list(self.active.items()):
            with _racing():
                self._follow(run, jobs[name], pods[name], holdings[name])
            if run.is_deleted:
                del self.active[name]
        with _racing():
            self.node.start_all()
        self.node.finish_deletions()

    def _follow(self, run, job, pods, holdings):
        ending = ending_of(job)
        is_over = ending[0] in ("Succeeded", "Failed")
        if (is_over and not holdings) or time.monotonic() > run.began + JOB_SECONDS:
            if ending != run.story.ending:
                self.wrong.append(f"{run.kind} {run.name}: {ending}; {job.get('status')}")
            elif holdings:
                self.leaked += holdings
            run.delete()
        else:
            run.advance(job, pods, self.node)

    def _children(self, plurals):
        found = defaultdict(list)
        for plural in plurals:
            path = f"{(_RELEASED | _KEPT)[plural]}/namespaces/{self.namespace}/{plural}"
            for child in self.server.get(path)["items"]:
                if (name := child["metadata"]["name"]) != "default":
                    found[_owner(child)].append(f"{plural}/{name}")
        return found

    def leader(self):
        for operator in self.operators:
            with contextlib.suppress(RuntimeError, AssertionError, http.client.HTTPException):
                if operator.metric("leader_election_master_status"):
                    return operator
        return None

    def _kill(self):
        if leader := self.leader():
            number = self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
            leader.process.send_signal(number)
            self.blows[f"{number.name} to the leader"] += 1
        return bool(leader)

    def _crash(self):
        self.server.restart()
        self.blows["API server crash"] += 1
        return True

    def problems(self):
        """Each kind of problem, with its cases. Call it once all jobs have run."""
        deadline = time.monotonic() + JOB_SECONDS
        while (left := self._children(_RELEASED | _KEPT)) and time.monotonic() < deadline:
            self._tick()
            time.sleep(0.2)
        made = Counter(
            event["objectRef"]["name"]
            for event in self.server.audit_events()
            if event["verb"] == "create"
            and event["requestURI"] == f"/api/v1/namespaces/{self.namespace}/pods"
            and event["responseStatus"]["code"] == 201
        )
        assert made, "the audit log shows no pod"
        allowed = {
            name: len(run.story.turns) for run in self.runs.values() for name in run.pod_names()
        }
        self.pods_made = made.total()
        return {
            "wrong endings": self.wrong,
            "duplicate pods": [n for n, times in made.items() if times > allowed.get(n, 0)],
            "jobs with pods of two attempts": [n for n, r in self.runs.items() if r.has_overlapped],
            "leaked objects": self.leaked + [name for names in left.values() for name in names],
            "tracebacks": [
                line
                for operator in self.operators
                for line in operator.log.read_text().splitlines()
                if "traceback" in line.lower()
            ],
        }


def _owner(child):
    return next((owner["name"] for owner in child["metadata"].get("ownerReferences", ())), None)


@contextlib.contextmanager
def _racing():
    """A pod may go, or be replaced, between the listing and the write."""
    try:
        yield
    except RequestFailed as error:
        if error.code not in (404, 409, 422):
            raise


@contextlib.contextmanager
def soak_server():
    with ApiServer(audit=True) as server:
        install_crds(server)
        server.start_controllers(["garbagecollector"], ["--kube-api-qps=200"])
        yield server


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--calm-jobs", type=int, default=400, help="in four waves; 0 for none")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    began, sizes = time.monotonic(), []
    with soak_server() as server, Soak(server, args.seed) as soak:
        soak.run(args.jobs, kills=args.jobs // 20, crashes=3)
        print(f"{args.jobs} jobs in {time.monotonic() - began:.0f} s, through {dict(soak.blows)}")
        for _ in range(4 if args.calm_jobs else 0):
            soak.run(args.calm_jobs // 4)
            leader = soak.leader()
            sizes.append((leader.process.pid, leader.metric("process_resident_memory_bytes")))
        problems = soak.problems()
    print(f"{len(soak.runs)} jobs and {soak.pods_made} pods in all")
    for title, cases in problems.items():
        print(f"{title}: {len(cases)}", *(f"\n  {case[:2000]}" for case in cases[:10]))
    is_flat = True
    if sizes:
        pids, sizes = zip(*sizes, strict=True)
        is_flat = len(set(pids)) == 1 and sizes[-1] <= sizes[0] * (1 + MOST_GROWTH)
        print("memory after each calm wave, in MiB:", *(f"{s / 2**20:.1f}" for s in sizes))
        if len(set(pids)) > 1:
            print("the leader changed, so these say nothing; run it on a quieter machine")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}")
    return 0 if is_flat and not any(problems.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
