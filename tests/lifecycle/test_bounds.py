"""Whatever a job holds or prints, its status stays small and none of it is run as a command."""

import json
import subprocess

import msgspec
import pytest
from msgspec import structs

from drawbar.apis.registry import APIS, read_job
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import Collector
from drawbar.findings.remedies import Context
from drawbar.frameworks.mpi import files
from drawbar.lifecycle.reconcile import first_objects
from drawbar.lifecycle.state.attempt_record import AttemptRecord
from drawbar.model.job import MAX_REPLICAS, Replica
from drawbar.model.site import Site
from drawbar.model.status import MAX_FAILURES, MAX_FINDINGS
from tests.support.jobs import manifest, pytorch, role
from tests.support.trainjob import part, runtime, staged_mpi, trainjob, world_of
from tests.support.world import EPOCH, World

STATED_BYTES = 2**20  # in docs/operations.md
NOISE = "<" * 100_000  # which the API server stores as six bytes each
ODD = "a'b\"c $(echo d) `echo e`; echo f\n$HOME *"


def stored_bytes(value):
    return len(msgspec.json.encode(value).replace(b"<", rb"\u003c"))


def test_the_worst_status_of_the_largest_job_is_under_the_stated_size():
    world = World(pytorch(1, "OnFailure", name="n" * 45)).run()
    for _ in range(MAX_FAILURES + 2):
        world.exit("worker-0", 1, NOISE).fail_pod("worker-0", "Evicted", NOISE).recover()
    assert len(world.status.failures) == MAX_FAILURES
    notes = Collector((), EPOCH, Context())
    for reason in Reason:
        notes.add(reason, NOISE, [f"{number:063}" for number in range(100)])
    assert len(notes.findings()) == MAX_FINDINGS

    # No two neighbours are alike, so that nothing can be written as a range.
    replicas = [Replica("Worker", number) for number in range(MAX_REPLICAS)]
    pairs = {replica for replica in replicas if replica.number % 3}
    counts = {replica: 100 + replica.number % 2 for replica in replicas}
    ledger = AttemptRecord({"Worker": MAX_REPLICAS}, pairs, pairs, pairs, counts, counts)
    memory = structs.replace(world.status.memory, roles=ledger.write())
    worst = structs.replace(world.status, findings=notes.findings(), memory=memory)
    assert STATED_BYTES / 2 < stored_bytes(worst) < STATED_BYTES


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([part(args=[NOISE])], "is over 256 KiB"),
        ([part(args=["語" * 100_000])], "is over 256 KiB"),
        ([part(args=['"' * 100_000])], "is over 256 KiB"),
        ([part(), *(part(f"r{n}", "") for n in range(64))], "has 65 roles, and may have 64"),
    ],
)
def test_a_runtime_that_would_swell_the_status_is_refused_and_not_kept(parts, said):
    world = world_of(trainjob(), runtime(*parts)).settle()
    assert said in world.status.failures[0].message
    assert not world.names()
    assert stored_bytes(world.status) < 10_000


def test_heavy_pods_are_made_a_few_in_each_pass_and_all_in_the_end():
    """A pass holds up every other job and the Lease's renewal, and TF_CONFIG grows with the job."""
    job = pytorch(0, Worker=role(30, env=[{"name": "A", "value": "a" * 300_000}]))
    world = World(job)
    world.step()
    assert 0 < len(world.names()) < 15
    assert len(world.settle().names()) == len(world.names("Service")) == 31
    assert sum(each["kind"] == "Pod" for each in first_objects(world.job, Site())) == 31


@pytest.mark.parametrize("kind", [k for k, f in APIS.items() if not f.runtime_kinds])
def test_no_command_that_drawbar_adds_holds_a_users_text(kind):
    def commands(text):
        metadata = {"annotations": {"note": text}}
        own = {"image": text, "workingDir": text, "env": [{"name": "A", "value": text}]}
        names = [r.name for r in APIS[kind].kind.roles]
        wanted = {"Master", "Chief", "Launcher", "Scheduler", "Server", "Worker"} & {*names}
        wanted -= {"Master"} if "Chief" in wanted else set()
        roles = {
            name: role(2 if name == "Worker" else 1, metadata=metadata, **own) for name in wanted
        }
        job = read_job(manifest(kind, f"job-{len(text)}", **roles))
        assert not job.problems
        specs = [each["spec"] for each in first_objects(job, Site()) if each["kind"] == "Pod"]
        containers = [c for s in specs for c in (*s.get("initContainers", ()), *s["containers"])]
        return sorted(json.dumps([c.get("command"), c.get("args")]) for c in containers)

    assert commands(ODD) == commands("plain")
    assert any('"sh"' in command for command in commands(ODD))


@pytest.mark.parametrize(
    "its_runtime",
    [runtime(policy="torch"), runtime(policy="jax"), runtime(policy="xgboost"), staged_mpi()],
)
def test_no_command_that_drawbar_adds_to_a_train_job_holds_a_users_text(its_runtime):
    def commands(text):
        source = {"initializer": {"dataset": {"storageUri": f"hf://{text}"}}}
        spec = source if "mpi" in its_runtime["spec"]["mlPolicy"] else {}
        job = trainjob(spec=spec, image=text, env=[{"name": "A", "value": text}])
        made = first_objects(world_of(job, its_runtime).settle().job, Site())
        specs = [each["spec"] for each in made if each["kind"] == "Pod"]
        assert len(specs) >= 2
        containers = [c for s in specs for c in (*s.get("initContainers", ()), *s["containers"])]
        return sorted(json.dumps([c.get("command"), c.get("args")]) for c in containers)

    assert commands(ODD) == commands("plain")
    assert any('"sh"' in command for command in commands(ODD))


def test_names_in_an_mpi_jobs_scripts_stay_words(tmp_path):
    kubectl = tmp_path / "print 'its' arguments"
    kubectl.write_text("#!/bin/sh\nprintf '%s|' \"$@\"\n")
    kubectl.chmod(0o755)

    def output(script, *args):
        command = ["/bin/sh", "-c", script, "script", *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    agent = files.agent(files.Route(str(kubectl), ODD, ODD, ODD))
    words = ["exec", f"--namespace={ODD}", f"--container={ODD}", "pod", "--", "/bin/sh", "-c", "ls"]
    assert output(agent, "pod", "ls") == "".join(f"{word}|" for word in words)
    assert output(files.discovery([ODD])) == f"{ODD}\n"
