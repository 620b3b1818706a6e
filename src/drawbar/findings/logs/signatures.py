"""Recognises well-known errors by their words. Whether one ended a program is not decided here."""

import re

from drawbar.findings.catalogue import Reason

# Plain words, which are quick to look for, and a pattern that the same line must have too.
_Signature = tuple[str, re.Pattern[str] | None]


def _any(*texts: str, near: str = "") -> list[_Signature]:
    return [(text, re.compile(near) if near else None) for text in texts]


_TRANSPORT = r"gloo|nccl|c10d|tcpstore|rendezvous|coordination.?service|rabit"
_REPLICA = r"-(?:worker|launcher|node|master)\b"
_HTTP = r"http|client error|status|url|response"
# All in lower case. The first match wins, so errors that cause others stand before them.
_SIGNATURES = {
    Reason.GPUFault: [
        *_any("uncorrectable ecc", "ecc_uncorrectable", "uncorrectable nvlink", "double bit ecc"),
        *_any("nvlink_uncorrectable", "fallen off the bus", "gpu is lost", "gpu requires reset"),
        *_any("over nvlink or a hardware error", "unable to determine the device handle for gpu"),
        *_any("eccuncorrectable", "nvlinkuncorrectable", "hw exception by gpu"),
        # Other numbers, such as 13, 31 and 43, are most often the program's doing.
        *_any("xid", near=r"\bxid\b(?: \([^)]*\))?:? (?:48|6[234]|74|79|9[45]|119|120|140)\b"),
    ],
    Reason.GPUOutOfMemory: [
        *_any("cuda_error_out_of_memory", "cudamalloc failed", "cudamalloc retry failed"),
        *_any("_status_alloc_failed", "oom when allocating tensor", "cudaerrormemoryallocation"),
        *_any("errors_impl.resourceexhaustederror: graph execution error"),
        *_any("out of memory", near=r"cuda|\b(?:hip|xpu|npu|mps|gpu)\b|resource_exhausted"),
    ],
    Reason.GPUUnavailable: [
        *_any("no nvidia driver", "no cuda gpus are available", "no cuda-capable device"),
        *_any("driver version is insufficient", "nvidia driver on your system is too old"),
        *_any("invalid device ordinal", "duplicate gpu detected", "no kernel image is available"),
        *_any("no gpus found", "not compiled with cuda", "busy or unavailable"),
        *_any("driver/library version mismatch", "no supported gpu backend"),
        *_any("libcuda.so", near="cannot open"),
    ],
    Reason.SharedMemoryFull: [
        *_any("insufficient shared memory", "out of shared memory"),
        *_any("unable to allocate shared memory", "unable to write to file </torch_"),
        *_any("/dev/shm", near="no space left|creating|extend"),
        *_any("killed by signal: bus error", "error while creating shared memory segment"),
    ],
    Reason.DiskFull: [
        *_any("no space left on device", "disk quota exceeded", "not enough free disk space"),
        *_any("not enough disk space", "database or disk is full"),
        *_any("pytorchstreamwriter failed writing file"),
    ],
    Reason.DataLoaderKilled: _any("dataloader worker", near="signal: killed|exited unexpectedly$"),
    Reason.OutOfMemory: [
        *_any("can't allocate memory", "std::bad_alloc"),
        *_any("cannot allocate memory", near="memory(?! in static tls)"),
        *_any("defaultcpuallocator: not enough memory", "node running low on memory"),
        *_any("memoryerror", near=r"^(?:[\w.]*_array)?memoryerror\b"),
    ],
    Reason.AddressInUse: _any("address already in use", "eaddrinuse"),
    Reason.ModuleMissing: _any("modulenotfounderror", "no module named"),
    Reason.CommandMissing: [
        *_any("executable file not found", "command not found", "exec format error"),
        *_any("can't open file", "bad interpreter", "unable to find the specified executable"),
        *_any("could not access or execute an executable", "execvp error on file"),
        *_any(": not found", near=r"sh: |^\S+: (?:line )?\d+: "),
        *_any("no such file", "permission denied", near=r"\bexec[: ]|^\S*env: "),
    ],
    Reason.BadArguments: [
        *_any(": error: ", near=r": error: (?:unrecognized arg|argument (?!of )|ambiguous option)"),
        *_any("the following arguments are required", "flags parsing error"),
        *_any("arguments are not used by the hfargumentparser", "could not consume arg"),
        *_any("error: no such option", "error: missing option", "error: missing argument"),
        *_any("error: invalid value for '-", "could not override '"),
    ],
    Reason.RateLimited: [
        *_any("too many requests", "toomanyrequests", "rate limit exceeded", "(slowdown)"),
        *_any(
            "429", near=r"429 client error|(?:(?:\b|http)error|status|code)\W{1,3}429\b|many 429"
        ),
    ],
    Reason.AccessDenied: [
        *_any("gatedrepoerror", "gated repo", "nocredentialserror", "unable to locate credentials"),
        *_any("(accessdenied)", "invalidaccesskeyid", "expiredtoken", "invalid user token"),
        *_any("401", "403", near=r"\b40[13]\W{1,3}(?:client error|unauthorized|forbidden)"),
        *_any("401", "403", near=r"(?:http error|status|status.code|occurred)\W{1,3}40[13]\b"),
    ],
    Reason.SSHFailed: [
        # A failed `git clone` has the same words, with another host or before its own error.
        *_any("ssh: connect to host", "permission denied (publickey", near=_REPLICA),
        *_any("host key verification failed", "kex_exchange_identification"),
        *_any("no user exists for uid"),
    ],
    Reason.PermissionDenied: [
        *_any("read-only file system", "permissionerror: [errno"),
        *_any("permission denied", near=r"permission denied(?! \((?:publickey|password)|, please)"),
    ],
    Reason.PeerTimeout: [
        *_any("collective operation timeout", "client socket has timed out"),
        *_any("socket timeout", near=r"(?:runtime|dist\w+)error: socket timeout"),
        *_any("wait timeout after", "rendezvoustimeouterror", "failed to pass monitoredbarrier"),
        *_any(
            "timed out ", near=r"\d+ ?(?:ms|seconds) (?:for (?:send|recv) op|waiting for clients)"
        ),
        *_any("timed out initializing process group", "barrier timed out"),
        *_any("deadline_exceeded", near=rf"{_TRANSPORT}|barrier|registertask"),
        *_any("timeout", "timed out", near=rf"(?:{_TRANSPORT}).*(?<![_=])time(?:d )?out(?![_=])"),
    ],
    Reason.PeerLost: [
        # A plain "connection reset" could be the data store's, so the framework must be named.
        *_any("connection reset", "connection closed", "connection refused", near=_TRANSPORT),
        *_any("broken pipe", "remote process exited", "connectfullmesh failed", near=_TRANSPORT),
        *_any("runtimeerror: connection reset by peer", "runtimeerror: broken pipe"),
        *_any("distnetworkerror", "ncclremoteerror", "connection closed by peer"),
        *_any("rendezvousconnectionerror", "rendezvousclosederror", "closed by remote peer"),
        *_any("communicator was aborted", "horovod has been shut down"),
        *_any("lost communication with a remote daemon"),
        *_any("tasks are unhealthy (stopped sending heartbeats)"),  # TensorFlow and JAX
        *_any("unavailableerror", near="socket closed|connection reset|to all addresses"),
        *_any("jax distributed service detected fatal errors"),
        *_any("lightgbmerror: socket ", "[fatal] socket ", near="(?:recv|send) error"),
        *_any("]: ring all", near="ring all(?:reduce|gather).{0,20} failed"),
        # How a spare torchrun agent ends when the others close the rendezvous.
        *_any("'nonetype' object has no attribute 'is_failed'"),
    ],
    Reason.NameNotResolved: [
        *_any("name or service not known", "temporary failure in name resolution", "gaierror"),
        *_any("could not resolve host", "nameresolutionerror", "nodename nor servname"),
        *_any("no address associated with hostname", "no such host", ": bad address '"),
    ],
    Reason.ServerUnreachable: [
        *_any("max retries exceeded with url", "couldn't connect to 'http", "<urlopen error"),
        *_any("could not connect to the endpoint", "httpx.connect", "certificate_verify_failed"),
        *_any("read timed out", "server error", "service unavailable", near=_HTTP),
    ],
}
_ALL = [(words, near, reason) for reason, signs in _SIGNATURES.items() for words, near in signs]
_RANKS = {reason: rank for rank, reason in enumerate(_SIGNATURES)}
_UNRESOLVED = re.compile(
    r"network addresses of \(([\w.-]+), \d+\) cannot be retrieved"
    r"|(?:[Cc]ould not|[Ff]ailed to|[Uu]nable to) resolve(?: host(?:name| address)?:?)? '?([\w.-]+)"
    r"|bad address '([\w.-]+)"
)


def recognise(line: str) -> Reason:
    """The reason that one line shows, or ReplicaFailed if it is of no known kind."""
    text = line.strip().lower()
    for words, near, reason in _ALL:
        if words in text and (near is None or near.search(text)):
            return reason
    return Reason.ReplicaFailed


def precedence(reason: Reason) -> int:
    """Lower for the reason that says more, where one message shows several."""
    return _RANKS.get(reason, len(_RANKS))


def unresolved_name(line: str) -> str:
    """The host name that a line says could not be looked up, if any."""
    match = _UNRESOLVED.search(line)
    return match[match.lastindex or 0] if match else ""
