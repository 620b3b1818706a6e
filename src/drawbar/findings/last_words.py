"""Well-known last words of a training program, and the line of its output that matters most."""

import re

from drawbar.findings.reasons import Reason

# The first match wins, so errors that cause others stand before them.
_PATTERNS = {
    Reason.GPUOutOfMemory: r"(CUDA|HIP|XPU) (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY"
    r"|cudaMalloc (retry )?failed|CUBLAS_STATUS_ALLOC_FAILED|OOM when allocating tensor"
    r"|RESOURCE_EXHAUSTED: Out of memory|Cuda failure.{0,20}out of memory",
    Reason.SharedMemoryFull: r"insufficient shared memory|out of shared memory"
    r"|unable to (write to|allocate shared memory.{0,30}) file </torch_"
    r"|(creating|extend).{0,40}/dev/shm/nccl|/dev/shm.{0,80}No space left",
    Reason.AddressInUse: r"[Aa]ddress already in use|EADDRINUSE",
    Reason.ModuleMissing: r"ModuleNotFoundError|No module named",
    Reason.CommandMissing: r"executable file not found|command not found|sh: .{1,200}: not found"
    r"|can't open file|exec format error|exec[: ].{1,200}(no such file|permission denied)",
    Reason.PeerTimeout: r"collective operation timeout|NCCL.{0,40}[Tt]imeout"
    r"|Timed out (waiting|after) [0-9]+ ?(ms|seconds)|client socket has timed out|Socket Timeout"
    r"|wait timeout after|RendezvousTimeoutError|gloo.{0,200}Read timeout",
    # A plain "connection reset" could be the data store's, so the framework must be named.
    Reason.PeerLost: r"(gloo|Gloo|NCCL|nccl|c10d|TCPStore).{0,300}"
    r"(Connection (reset|closed|refused)|Broken pipe|remote process exited|connectFullMesh failed)"
    r"|RuntimeError: (Connection reset by peer|Broken pipe)|DistNetworkError|ncclRemoteError"
    r"|RendezvousConnectionError|RendezvousClosedError|Connection closed by peer"
    r"|tasks are unhealthy \(stopped sending heartbeats\)"  # TensorFlow and JAX
    r"|LightGBMError: Socket (recv|send) error|\]: Ring all(reduce|gather).{0,20} failed"
    # How a spare torchrun agent ends when the others close the rendezvous.
    r"|'NoneType' object has no attribute 'is_failed'",
}
_COMPILED = {reason: re.compile(pattern) for reason, pattern in _PATTERNS.items()}
_EXCEPTION = re.compile(r"\b[A-Za-z_][\w.]{0,100}(Error|Exception|Interrupt)(:|$)")
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ")
_RAISED = re.compile(r"[\w.]{0,200}(Error|Exception)\b")

ECHOES = (Reason.PeerTimeout, Reason.PeerLost)  # what a rank says when another has failed


def recognise(output: str) -> tuple[Reason, str] | None:
    """The known reason that the output shows, and the line that shows it."""
    lines = output.splitlines()[::-1]
    for reason, pattern in _COMPILED.items():
        for line in lines:
            if pattern.search(line):
                return reason, line.strip()
    return None


def is_echo(output: str) -> bool:
    known = recognise(output)
    return known is not None and known[0] in ECHOES


def final_exception(output: str) -> str:
    """The error of a traceback that ends the output. A program that went on has caught its own."""
    lines = [_RANK_PREFIX.sub("", line) for line in output.rstrip().split("\n")]
    for at in range(len(lines) - 1, max(len(lines) - 4, 0), -1):
        # Lines of standard output can land among those of the traceback.
        before = lines[max(at - 8, 0) : at]
        if _RAISED.match(lines[at]) and any(line.startswith('  File "') for line in before):
            return lines[at]
    return ""


def telling_line(output: str) -> str:
    """A known error, else the last exception that is not a launcher's own, else the last line."""
    if known := recognise(output):
        return known[1]
    lines = [line.strip() for line in output.splitlines()[::-1] if re.search(r"\w", line)]
    raised = (line for line in lines if _EXCEPTION.search(line) and "ChildFailedError" not in line)
    return next(raised, lines[0] if lines else "")
