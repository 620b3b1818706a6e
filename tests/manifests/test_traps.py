"""Valid manifests that would fail, hang or hide a failure, beside their sound twins."""

import random

import pytest

from drawbar.apis.registry import lint_job, read_job
from drawbar.manifests.pod_lint import pod_warnings
from drawbar.model.shell import commands_of
from tests.cli.test_files import problems
from tests.support.jobs import elastic, manifest, role
from tests.support.trainjob import runtime, stored, trainjob

NON_ROOT = {"securityContext": {"runAsUser": 1001}}
READ_ONLY = {"securityContext": {"readOnlyRootFilesystem": True}}
TWO_CPUS = {"resources": {"limits": {"cpu": 2}}}
PROBE = {"exec": {"command": ["true"]}}


def sh(script, *options):
    return {"command": ["bash", *options, "-c"], "args": [script]}


def workers(*, spec=None, **container):
    return manifest("PyTorchJob", Worker=role(2, **container), spec=spec)


def mounted(path, volume, **container):
    volumes = {"volumes": [{"name": "v", **volume}], **container.pop("pod", {})}
    return workers(volumeMounts=[{"name": "v", "mountPath": path}], pod=volumes, **container)


def with_init(script, **container):
    return {"initContainers": [{"name": "first", "image": "i", **sh(script), **container}]}


def four_each(script, **container):
    return workers(spec={"nprocPerNode": "4"}, **sh(script), **container)


def assert_warns(job, words, *beside):
    read = read_job(job, beside)
    assert read.problems == ()
    found = [each.message for each in (*pod_warnings(read), *lint_job(read))]
    assert [bool(words) and words in each for each in found] == ([True] if words else []), found


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("torchrun fit.py 2>&1 | tee /tmp/log", "pipes 'torchrun' into tee"),
        ("set -e\nA=1 exec python3 -u fit.py \\\n  --lr 1 |& tee -a log", "pipes 'python3'"),
        ("cd /app && ./fit | ts | tee log && echo ok", "pipes 'fit' into ts"),
        ("cat >a.py <<'END'\nprint('it's')\nEND\npython a.py | cat", "pipes 'python'"),
        ("if true; then timeout 2h bash go.sh | tee log; fi", "pipes 'bash'"),
        ("set -euo pipefail; python fit.py | tee log", None),
        ("python fit.py | tee log; exit ${PIPESTATUS[0]}", None),
        ("python fit.py > >(tee log) 2>&1", None),
        ("nvidia-smi | tee gpus; pip list | grep torch; python fit.py", None),
        ("python probe.py | tee log; python fit.py", None),
        ("python --version | tee log; ./fit", None),
        ("echo 'python fit.py | tee log' # python a.py | tee b", None),
        ("python fit.py --pattern 'a|tee'", None),
        ("N=$(python count.py | tail -1) ./fit", None),
        ("python fit.py; echo done", "goes on to 'echo' when 'python' fails"),
        ("mpirun python fit.py && ls\ncp -r out /mnt\n", "goes on to 'cp'"),
        ("set -o pipefail; python fit.py | tee log; sync", "set -e"),
        ("set -ex\npython fit.py\necho done", None),
        ("python fit.py && echo done", None),
        ("python fit.py || exit 1; echo done", None),
        ("python fit.py; code=$?; sync; exit $code", None),
        ("exec python fit.py; echo unreachable", None),
        ("python prepare.py; my-trainer fit", None),
        ("python fit.py & wait $!", None),
        ("trap 'sync' EXIT\npython fit.py\n", None),
    ],
)
def test_a_script_that_hides_a_failure(script, words):
    assert_warns(manifest("JAXJob", Worker=role(**sh(script))), words)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (workers(**sh("torchrun a.py | tee log", "-o", "pipefail")), None),
        (workers(**sh("torchrun a.py; echo done", "-e")), None),
        (workers(command=["torchrun", "a.py", "|", "tee"]), None),
        (workers(pod=with_init("python get.py | tee log")), "pipes 'python'"),
        (workers(pod=with_init("python serve.py | tee log", restartPolicy="Always")), None),
        # The number of nodes
        (four_each("torchrun --nnodes $WORLD_SIZE a.py"), "waits for 8 nodes"),
        (four_each('torchrun --nnodes="${WORLD_SIZE:-1}" a.py'), "use PET_NNODES"),
        (four_each("accelerate launch --num_machines=$(WORLD_SIZE) a.py"), "waits for 8"),
        (four_each("N=$WORLD_SIZE; torchrun --nnodes=$N a.py"), "waits for 8"),
        (
            four_each("torchrun --nnodes=$N a.py", env=[{"name": "N", "value": "$(WORLD_SIZE)"}]),
            "waits for 8",
        ),
        (four_each("torchrun --nnodes=$((WORLD_SIZE / 4)) a.py"), None),
        (four_each("torchrun --nnodes=$PET_NNODES a.py --ranks $WORLD_SIZE"), None),
        (workers(**sh("torchrun --nnodes=$WORLD_SIZE --node_rank=$RANK a.py")), None),
        # DeepSpeed
        (workers(command=["deepspeed", "--num_gpus", "$(N)", "a.py"]), "no hostfile"),
        (workers(**sh("pip install deepspeed && /opt/bin/deepspeed a.py -H 4")), "no hostfile"),
        (workers(command=["deepspeed", "--hostfile=/etc/hosts.txt", "a.py"]), None),
        (workers(**sh("deepspeed $LAUNCH_ARGS a.py")), None),
        (workers(**sh("pip install deepspeed && torchrun a.py --deepspeed z.json")), None),
        (mounted("/job", {"configMap": {"name": "c"}}, command=["deepspeed", "a.py"]), None),
        (manifest("PyTorchJob", Master=role(command=["deepspeed", "a.py"])), None),
        # Addresses
        (workers(command=["torchrun", "--master_addr=old-worker-0"]), "not one of this job's"),
        (workers(command=["torchrun", "--rdzv-endpoint=job-master-0.ml:1"]), "not one of"),
        (workers(command=["torchrun", "--rdzv-endpoint=job-worker-0.ml.svc:1"]), None),
        (workers(command=["torchrun", "--rdzv-endpoint=store.ml:1"]), None),
        # Processes
        (workers(command=["torchrun"], **TWO_CPUS), "starts 2 processes"),
        (
            workers(command=["torchrun", "--nproc_per_node=auto"], **TWO_CPUS),
            "each core of the node, whatever",
        ),
        (four_each("torchrun a.py", **TWO_CPUS), None),
        (workers(command=["torchrun"], resources={"limits": {"cpu": 2, "a.io/gpu": 1}}), None),
        # Variables
        (workers(pod=with_init("get $RANK ${WORLD_SIZE}")), None),
        (manifest("TFJob", Worker=role(pod=with_init("get $RANK"))), "reads RANK, which this"),
        (manifest("TFJob", Worker=role(pod=with_init("get ${RANK:-0}"))), None),
        (manifest("TFJob", Worker=role(pod=with_init("RANK=1; get $RANK"))), None),
        (manifest("TFJob", Worker=role(pod=with_init("echo 'go $RANK' >a.sh"))), None),
        # Shared memory and probes
        (mounted("/dev/shm", {"emptyDir": {"sizeLimit": "16Mi"}}), "got 16Mi"),
        (mounted("/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}), None),
        (mounted("/dev/shm", {"emptyDir": {"medium": "Memory"}}), None),
        (mounted("/scratch", {"emptyDir": {"sizeLimit": "16Mi"}}), None),
        (workers(livenessProbe=PROBE), "over 30 s to start"),
        (workers(livenessProbe=PROBE, startupProbe=PROBE), None),
        (workers(livenessProbe={**PROBE, "initialDelaySeconds": 900}), None),
        # Writes
        (workers(**sh("echo 1 >a"), workingDir="/", pod=NON_ROOT), "user 1001 cannot write to /"),
        (workers(**sh("cd /opt; date | tee a"), **NON_ROOT), "writes '/opt/a'"),
        (workers(**sh("cd /tmp; echo 1 >a 2>/dev/null >&2"), workingDir="/", **NON_ROOT), None),
        (workers(**sh("echo 1 >a"), **NON_ROOT), None),
        (workers(**sh("echo 1 >/a"), pod=NON_ROOT, securityContext={"runAsUser": 0}), None),
        (mounted("/opt", {"emptyDir": {}}, **sh("echo 1 >/opt/a"), **NON_ROOT), None),
        (mounted("/c", {"configMap": {"name": "c"}}, **sh("echo 1 >>/c/a")), "v is read-only"),
        (workers(**READ_ONLY), "nowhere to write"),
        (mounted("/tmp", {"emptyDir": {}}, **sh("echo 1 >/tmp/a"), **READ_ONLY), None),
        (mounted("/tmp", {"emptyDir": {}}, **sh("echo 1 >/app/a"), **READ_ONLY), "is set; mount"),
    ],
)
def test_a_trap_is_told_and_its_sound_twin_is_not(job, words):
    assert_warns(job, words)


def test_a_flag_from_a_variable_that_the_kind_does_not_set():
    command = ["torchrun", "--node_rank=$(RANK)", "a.py"]
    job = stored(trainjob(command=command))
    assert_warns(job, "reads RANK, which this job does not set; use PET_NODE_RANK", runtime())
    job = elastic()
    job["spec"]["pytorchReplicaSpecs"]["Worker"] = role(3, name="pytorch", command=command)
    assert any("reads RANK" in each.message for each in lint_job(read_job(job)))


@pytest.mark.parametrize(
    "mistyped",
    [{"livenessProbe": 3}, {"livenessProbe": {"periodSeconds": []}}, {"pod": {"resources": 3}}],
)
def test_a_mistyped_field_is_an_error_beside_the_warnings(mistyped):
    found = problems(workers(**sh("torchrun a.py | tee log"), **mistyped))
    assert any(each.startswith("error") for each in found)
    assert any("into tee" in each for each in found)


def test_any_text_can_be_read_as_a_script():
    pieces = [*"'\"`\\()<>|&;#\n $", "<<", "$(", "python a.py", "tee", "cd", "END", "exec", "A=1"]
    rng = random.Random(0)
    for _ in range(500):
        container = sh("".join(rng.choices(pieces, k=rng.randrange(12))))
        assert all(each.words or each.writes for each in commands_of(container))
        found = pod_warnings(read_job(workers(**container, workingDir="/", **NON_ROOT)))
        assert all(each.path.endswith("args[0]") for each in found)
