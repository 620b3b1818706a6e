"""Puts the monitor before a container's command.

The command becomes `sh -c SCRIPT "" COMMAND...`. The user's words stay separate arguments, so the
kubelet expands `$(NAME)` in them as before, and no shell reads them.

Katib keeps a leading `sh -c` or `bash -c`, and joins all that follows with spaces. So the script
does nothing more when it has no arguments, and what follows it is what Katib would have joined.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from drawbar.common.text import literal
from drawbar.model.kind import Manifest
from drawbar.model.runs import HOLD_SECONDS

VOLUME = "drawbar-monitor"
FOLDER = "/drawbar-monitor"
_PREFIX = "DRAWBAR_MONITOR_"
_START = f'"${_PREFIX}FOLDER/start.sh"'
# The file is missing if the ConfigMap was refused.
_SCRIPT = f'[ ! -r {_START} ] || . {_START}; [ $# = 0 ] || exec "$@";'
_SHELL_SCRIPTS = {sh: f'[ $# = 0 ] || set -- {sh} -c "$@"; {_SCRIPT}' for sh in ("sh", "bash")}
_MESSAGE_PATH = "/dev/termination-log"
_KILLS_OTHERS = ("pkill", "killall", "killpg", "kill 0", "kill -- -")
_NEED_PROCESS_1 = ("init", "systemd", "s6-svscan")


class InPlace(Struct, frozen=True):
    """What the monitor of a pod that restarts in place must know as well."""

    generation: int
    grace_seconds: int
    lead_variables: Sequence[str] = ()  # that hold the lead's address, if an IP will do there
    hold_seconds: float = HOLD_SECONDS


class Link(Struct, frozen=True, kw_only=True):
    """What one pod's monitor must know of its job."""

    key: str
    replica: str  # ROLE-INDEX, as in "worker-3"
    lead: str  # likewise
    replicas: Mapping[str, int]  # the size of each ROLE that is expected to connect
    lead_host: str  # it may be `$(NAME)`, of one of the container's variables
    star_port: int  # the lead's, for the other pods
    control_port: int  # this pod's, on loopback
    training_port: int | None = None  # the lead's, if a stray connection to it does no harm
    in_place: InPlace | None = None
    log_folder: str = ""  # for a copy of the command's output


def can_wrap(container: Manifest) -> bool:
    """Whether the command is known, and can be another process's child."""
    command = container.get("command")
    if not command or PurePosixPath(str(command[0])).name in _NEED_PROCESS_1:
        return False
    mounts = container.get("volumeMounts") or ()
    return not any(m.get("name") == VOLUME or m.get("mountPath") == FOLDER for m in mounts)


def kills_others(command_line: str) -> bool:
    """Whether `start.sh` runs the command with no supervisor, as its clean-up could hit itself."""
    has_word = any(word in command_line for word in _KILLS_OTHERS)
    return has_word or ("grep" in command_line and "kill" in command_line)


def wrap(container: Manifest, link: Link) -> Manifest:
    """The container with the monitor. Its pod also needs `volume`."""
    command, args = list(container["command"]), list(container.get("args") or ())
    words = [*command, *args]
    if len(words) > 2 and words[0] in _SHELL_SCRIPTS and words[1] == "-c":
        prefix = [words[0], "-c", _SHELL_SCRIPTS[words[0]], ""]
        command, args = command[2:], args[max(0, 2 - len(command)) :]
    else:
        prefix = ["sh", "-c", _SCRIPT, ""]
    variables = {
        "FOLDER": FOLDER,
        "KEY": link.key,
        "REPLICA": link.replica,
        "LEAD": link.lead,
        "REPLICAS": ",".join(f"{role}={size}" for role, size in link.replicas.items()),
        "LEAD_HOST": link.lead_host,
        "STAR_PORT": link.star_port,
        "CONTROL_PORT": link.control_port,
        # Others may share the pod's loopback. The URL is printed, so it must not give the key away.
        "PROGRESS_PATH": f"/{hashlib.sha256(link.key.encode()).hexdigest()[:16]}/status",
        "TRAINING_PORT": link.training_port or "",
        "MESSAGE": _message_path(container),
    }
    if in_place := link.in_place:
        variables |= {
            "GENERATION": in_place.generation,
            "GRACE_SECONDS": in_place.grace_seconds,
            "HOLD_SECONDS": in_place.hold_seconds,
            "LEAD_VARIABLES": ",".join(in_place.lead_variables),
            "OWN_MESSAGE": container.get("terminationMessagePath") or _MESSAGE_PATH,
        }
    if link.log_folder:
        variables["LOG_DIR"] = literal(link.log_folder)
    ours = [{"name": _PREFIX + name, "value": str(value)} for name, value in variables.items()]
    mount = {"name": VOLUME, "mountPath": FOLDER, "readOnly": True}
    return {
        **container,
        "command": [*prefix, *command],
        **({"args": args} if container.get("args") else {}),
        "env": [*(container.get("env") or ()), *ours],
        "volumeMounts": [*(container.get("volumeMounts") or ()), mount],
    }


def _message_path(container: Manifest) -> str:
    """Where an uncaught exception goes: nowhere, if no output may reach the job's status."""
    if container.get("terminationMessagePolicy") == "File":
        return ""
    return str(container.get("terminationMessagePath") or _MESSAGE_PATH)


def unwrap(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a container's command and args into the monitor's prefix, if any, and the user's words.

    The prefix can go before any other words, as they may be after a local run has rewritten them.
    """
    if len(words) < 5 or words[2] not in (_SCRIPT, *_SHELL_SCRIPTS.values()):
        return [], words
    shell = [] if words[2] == _SCRIPT else words[:2]
    return ["sh", "-c", _SCRIPT, ""], [*shell, *words[4:]]


def volume(config_map: str) -> Manifest:
    return {"name": VOLUME, "configMap": {"name": config_map, "optional": True}}
