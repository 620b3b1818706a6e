import pytest

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs import error_line, read_cause
from drawbar.findings.logs.signatures import recognise

TORCHRUN_ENDING = """\
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
  traceback : To enable traceback see: the elastic errors page
============================================================
"""


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "GPUOutOfMemory"),
        (
            "Bus error. This might be caused by insufficient shared memory (shm).",
            "SharedMemoryFull",
        ),
        (
            "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-x",
            "SharedMemoryFull",
        ),
        ("DistNetworkError: failed to listen. name: EADDRINUSE", "AddressInUse"),
        ("ModuleNotFoundError: No module named 'timm'", "ModuleMissing"),
        ("sh: 1: torchrun: not found", "CommandMissing"),
        ('exec: "python": executable file not found in $PATH', "CommandMissing"),
        ("python: can't open file '/app/train.py': [Errno 2]", "CommandMissing"),
        ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)", "PeerTimeout"),
        ("[gloo/unbound_buffer.cc:78] Timed out waiting 30000ms for recv operation", "PeerTimeout"),
        ("[gloo/pair.cc:537] Read error [10.0.0.4]:913: Connection reset by peer", "PeerLost"),
        ("ncclRemoteError: A call failed possibly due to a network error", "PeerLost"),
        ("The following tasks are unhealthy (stopped sending heartbeats):", "PeerLost"),
        ("LightGBMError: Socket recv error, Connection reset by peer (code: 104)", "PeerLost"),
        ("- [allreduce.cc:39|10:21:59]: Ring allreduce small failed.", "PeerLost"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "GPUFault"),
        ("NVRM: Xid (PCI:0000:17:00): 48, pid=7, a double error", "GPUFault"),
        ("RuntimeError: Found no NVIDIA driver on your system.", "GPUUnavailable"),
        ("OSError: [Errno 28] No space left on device: '/out/model.pt'", "DiskFull"),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/x'", "SharedMemoryFull"),
        (
            "RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.",
            "DataLoaderKilled",
        ),
        ("MemoryError: Unable to allocate 90 GiB for an array", "OutOfMemory"),
        ("OSError: [Errno 30] Read-only file system: '/data/cache'", "PermissionDenied"),
        ("sh: can't create out.txt: Permission denied", "PermissionDenied"),
        ("HTTPError: 403 Client Error: Forbidden for url: https://a.invalid", "AccessDenied"),
        ("urllib.error.HTTPError: HTTP Error 429: Too Many Requests", "RateLimited"),
        ("socket.gaierror: [Errno -2] Name or service not known", "NameNotResolved"),
        ("URLError: <urlopen error [Errno 110] Connection timed out>", "ServerUnreachable"),
        ("fit.py: error: unrecognized arguments: --local-rank=0", "BadArguments"),
    ],
)
def test_well_known_last_words(line, reason):
    cause = read_cause(f"step 9\n{line}\n{TORCHRUN_ENDING}")
    assert (cause.reason, cause.error) == (Reason[reason], line)


@pytest.mark.parametrize(
    "line",
    [
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "Timed out waiting for the data store",
        "NCCL INFO NCCL_IB_TIMEOUT set by environment to 20",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "RuntimeError: CUDA error: device-side assert triggered",
        "NVRM: Xid (PCI:0000:17:00): 31, pid=79, MMU Fault",
        "IndexError: index 429 is out of bounds for size 403",
        "root@worker: Permission denied (publickey).",
        "loss 0.3",
        "",
    ],
)
def test_other_words_are_not_taken_for_them(line):
    assert recognise(line) is Reason.ReplicaFailed


def test_a_cause_outranks_the_lost_connection_that_follows():
    output = "CUDA error: out of memory\n[c10d] recv failed: Connection reset by peer"
    assert read_cause(output).reason is Reason.GPUOutOfMemory


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (f"[rank1]: KeyError: 'label'\n{TORCHRUN_ENDING}", "KeyError: 'label'"),
        ("one\ntwo\n---\n", "two"),
        ("", ""),
    ],
)
def test_the_error_line(output, line):
    assert error_line(output) == line


def test_no_reason_is_an_alias_of_another():
    assert len(Reason) == len(Reason.__members__)


@pytest.mark.parametrize(
    "line",
    [
        "RuntimeError: DataLoader timed out after 120 seconds",
        "subprocess.TimeoutExpired: Command '['ffmpeg']' timed out after 30 seconds",
        "redis.exceptions.TimeoutError: socket timeout",
        "ImportError: libgomp.so.1: cannot allocate memory in static TLS block",
        "KeyError: 429",
        'RuntimeError: a.cu(3): error: argument of type "int" is incompatible',
    ],
)
def test_an_error_that_only_has_the_words_of_a_known_one(line):
    assert recognise(line) is Reason.ReplicaFailed


@pytest.mark.parametrize(
    "line",
    [
        "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients.",
        "torch.distributed.DistStoreError: Socket Timeout",
        "RuntimeError: Socket Timeout",
        "RuntimeError: Timed out waiting 1800000ms for send operation to complete",
    ],
)
def test_a_wait_for_peers_is_known_without_the_name_of_a_transport(line):
    assert recognise(line) is Reason.PeerTimeout
