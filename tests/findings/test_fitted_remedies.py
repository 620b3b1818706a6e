"""Remedies that take account of the error, the template and the earlier failures."""

import re

import pytest
from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.findings.remedies import Context, remedy
from drawbar.report.job import build_report
from drawbar.report.replicas import LastOutput
from tests.findings.logs import ranked, steps, torchrun, traceback
from tests.support.jobs import pytorch, role
from tests.support.world import World

SHM = "RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error."
FULL = "OSError: [Errno 28] No space left on device: '/out/model.pt'"
READ_ONLY = "OSError: [Errno 30] Read-only file system: '/out/a'"
DENIED = "PermissionError: [Errno 13] Permission denied: '/out/a'"
GATED = "huggingface_hub.errors.GatedRepoError: 401 Client Error."
NO_GPU = "RuntimeError: No CUDA GPUs are available"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: '/out/a'"
TOKEN = {"env": [{"name": "HF_TOKEN", "value": "x"}]}
CLAIM = {"persistentVolumeClaim": {"claimName": "results"}}
PLACEHOLDER = re.compile(r"\b(POD|NAME|NODE|CONTAINER|NAMESPACE|JOB)\b|[{<]")


def mounted(path, source, **mount):
    mounts = [{"name": "v", "mountPath": path, **mount}]
    return {"volumeMounts": mounts, "pod": {"volumes": [{"name": "v", **source}]}}


def failed(log, code=1, **template):
    world = World(pytorch(0, Master=role(1, "Never", **template))).run()
    return world.exit("master-0", code, log).settle()


def report(world, output=None):
    job = structs.replace(world.job, status=world.status)
    return build_report(job, world.observe().pods.values(), world.now, output)


@pytest.mark.parametrize(
    ("error", "template", "advised", "not_advised"),
    [
        (SHM, {}, "Mount an emptyDir", "Raise"),
        (SHM, mounted("/dev/shm", {"emptyDir": {"sizeLimit": "8Mi"}}), "is now 8Mi", "Mount"),
        (SHM, mounted("/dev/shm/", {"emptyDir": {"medium": "Memory"}}), "memory limit", "Mount"),
        (FULL, mounted("/out", CLAIM), "the claim results", "node's"),
        (FULL, mounted("/output", CLAIM), "node's own disk", "claim"),
        (READ_ONLY, mounted("/out", CLAIM, readOnly=True), "remove readOnly", "emptyDir"),
        (READ_ONLY, {"securityContext": {"readOnlyRootFilesystem": True}}, "emptyDir", "remove"),
        (DENIED, mounted("/out", CLAIM), "fsGroup", "emptyDir"),
        (DENIED, {"pod": {"securityContext": {"runAsUser": 70}}}, "User 70 may not", "fsGroup"),
        (GATED, {}, "Set HF_TOKEN", "still valid"),
        (GATED, TOKEN, "still valid", "Set HF_TOKEN"),
        ("HTTPError: 429 Client Error", TOKEN, "Download once", "token"),
        (NO_GPU, {}, "asks for no GPU", "administrator"),
        (NO_GPU, {"resources": {"limits": {"nvidia.com/gpu": 1}}}, "administrator", "Add"),
        (MISSING, {}, "No volume is mounted", "Fix"),
        (MISSING, mounted("/out", CLAIM), "the volume v holds", "Fix"),
        ("RuntimeError: CUDA error: device-side assert triggered", {}, "BLOCKING", "Report"),
        ("KeyError: 'label'", {}, "Fix the error", "volume"),
    ],
)
def test_a_remedy_fits_the_error_and_the_template(error, template, advised, not_advised):
    told = report(failed(traceback(error), **template))
    assert advised in told.remedy
    assert not_advised not in told.remedy


def test_the_report_gives_the_error_its_rank_and_its_place():
    told = report(failed(ranked(1, "KeyError: 'label'") + torchrun(1)))
    assert (told.error, told.rank, told.location) == (
        "KeyError: 'label'",
        1,
        "/app/fit.py:41 in step",
    )
    stored = told.failures[-1]
    assert (stored.error, stored.rank, stored.location) == (told.error, 1, told.location)
    assert told.cause == (
        "job-master-0 exited with code 1: KeyError: 'label'. "
        "That was in rank 1, at /app/fit.py:41 in step."
    )


def test_an_error_that_may_have_been_survived_is_not_given_as_the_cause():
    told = report(failed(traceback(FULL) + steps(9)))
    assert (told.error, told.failures[-1].reason) == ("", "ReplicaFailed")
    assert "but may have gone on: OSError" in told.cause


def test_a_line_that_a_killed_program_printed_is_not_why_it_was_killed():
    told = report(failed("sh: 1: nvidia-smi: not found\n", 137))
    assert told.cause == "job-master-0 exited with code 137 (SIGKILL)."
    assert "killed" in told.remedy


def test_gpu_faults_on_one_node_point_at_that_node():
    world = World(pytorch(1, "OnFailure", policy={"backoffLimit": 1})).run()
    log = traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    world.exit("worker-0", 1, log).settle().recover()
    world.exit("worker-0", 1, log).settle()
    node = world.status.failures[-1].node
    assert world.finding("GPUFault").remedy.startswith(
        f"All 2 such failures were on {node}. Report"
    )


@pytest.mark.parametrize(
    ("preemption", "may_wait"),
    [
        ("3 Preemption is not helpful for scheduling", False),
        ("1 Preemption is not helpful for scheduling, 2 No preemption victims found", True),
        ("3 No preemption victims found for incoming pod", True),
    ],
)
def test_waiting_is_advised_only_if_some_node_could_take_the_pod(preemption, may_wait):
    world, nodes = World(pytorch(0)).settle(), "0/3 nodes are available"
    world.leave_unscheduled(
        "master-0", f"{nodes}: 3 Insufficient cpu. preemption: {nodes}: {preemption}."
    )
    assert ("or wait" in world.settle().finding("Unschedulable").remedy) is may_wait


@pytest.mark.parametrize(
    ("name", "times", "is_found"), [("old", 3, True), ("old", 1, False), ("job-master-0", 9, False)]
)
def test_a_replica_that_keeps_looking_up_a_foreign_name(name, times, is_found):
    world = World(pytorch(1)).run()
    line = f"[W socket.cpp:7] The IPv6 network addresses of ({name}, 1) cannot be retrieved\n"
    told = report(world, {"job-worker-0": LastOutput(line * times, world.now)})
    expected = "job-worker-0 cannot resolve old, which is not one of the job's names."
    assert told.cause == (expected if is_found else "")


@pytest.mark.parametrize("audience", ["cluster", "local", "script"])
def test_no_remedy_in_the_catalogue_keeps_a_placeholder(audience):
    context = Context(audience=audience, pod="p", container="c", node="n")
    assert [r.name for r in Reason if PLACEHOLDER.search(remedy(r, context))] == []


def test_stored_remedies_name_the_namespace_the_pod_the_container_and_the_node():
    fetch = {"initContainers": [{"name": "fetch", "image": "fetch:1"}]}
    world = World(pytorch(0, Master=role(1, "Never", pod=fetch))).settle()
    world.exit("master-0", 1, container="fetch").settle()
    command = "`kubectl -n ml logs job-master-0 -c fetch`"
    assert command in world.finding("InitContainerFailed").remedy
    world = World(pytorch(1)).run().lose_node("worker-0").settle()
    node = world.pod("worker-0")["spec"]["nodeName"]
    assert f"taint node {node} " in world.finding("NodeUnreachable").remedy
