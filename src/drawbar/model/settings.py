"""Settings: the `drawbar/` annotations of a job, over the operator's defaults."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.durations import parse_duration
from drawbar.model.code import CODE

PREFIX = "drawbar/"

Restart = Literal["group", "replica", "in-place"]
TTL = f"{PREFIX}ttl"
LOG_DIR = f"{PREFIX}log-dir"


class Settings(Struct, frozen=True, kw_only=True):
    """Durations are in seconds."""

    restart: Restart | None = None
    start_gate: bool = True
    start_timeout: float | None = None
    stall_timeout: float | None = None
    monitor: bool = True
    hang_timeout: float | None = None
    finish_grace: float = 60.0
    stop_at_end: bool = False
    keep_logs: bool = True
    log_dir: str = ""
    ttl: float | None = None
    lost_node_timeout: float | None = None
    mesh: Literal["auto", "bypass", "keep", "untouched"] = "auto"
    fence: bool | None = None
    open_ports: tuple[int, ...] = ()


def _timeout(text: str) -> float | None:
    return None if text == "none" else parse_duration(text) or None


def _ttl(text: str) -> float | None:
    return None if text == "none" else parse_duration(text)


def _ports(text: str) -> tuple[int, ...]:
    words = [] if text == "none" else text.replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,5}", word) and 0 < int(word) < 65536 for word in words):
        raise ValueError("write port numbers with commas between them, such as 6006,9400")
    return tuple(sorted({int(word) for word in words}))


def _folder(text: str) -> str:
    if text != "none" and not (text.startswith("/") and text.isprintable() and len(text) < 1024):
        raise ValueError("write a whole path in the container, such as /out/logs")
    return "" if text == "none" else text


def _choice(**values: object) -> Callable[[str], object]:
    def read(text: str) -> object:
        if text not in values:
            raise ValueError(f"write one of {', '.join(values)}")
        return values[text]

    return read


_READERS: Mapping[str, Callable[[str], Any]] = {
    "restart": _choice(auto=None, group="group", replica="replica", **{"in-place": "in-place"}),
    "start-gate": _choice(true=True, false=False),
    "start-timeout": _timeout,
    "stall-timeout": _timeout,
    "monitor": _choice(true=True, false=False),
    "hang-timeout": _timeout,
    "finish-grace": parse_duration,
    "stop-at-end": _choice(true=True, false=False),
    "keep-logs": _choice(true=True, false=False),
    "log-dir": _folder,
    "ttl": _ttl,
    "lost-node-timeout": _timeout,
    "mesh": _choice(auto="auto", bypass="bypass", keep="keep", untouched="untouched"),
    "fence": _choice(auto=None, true=True, false=False),
    "open-ports": _ports,
}
SETTING_NAMES = tuple(_READERS)


def with_setting(settings: Settings, name: str, text: str) -> Settings:
    """Apply one setting as it is typed. A `ValueError` gives the value and the remedy."""
    if name not in _READERS:
        close = difflib.get_close_matches(name, SETTING_NAMES, n=1)
        hint = f"did you mean {PREFIX}{close[0]}?" if close else f"use {', '.join(SETTING_NAMES)}"
        raise ValueError(f"not a setting; {hint}")
    try:
        read = _READERS[name]
        value = read(text.strip() if read is _folder else text.strip().lower())
    except ValueError as error:
        raise ValueError(f"got {text[:60]!r}; {error}") from None
    return structs.replace(settings, **{name.replace("-", "_"): value})


def read_settings(
    annotations: Mapping[str, str], defaults: Settings
) -> tuple[Settings, list[Diagnostic]]:
    """An unreadable annotation leaves the default in force."""
    settings, problems = defaults, []
    for key, text in annotations.items():
        if key.startswith(PREFIX) and key != CODE:
            try:
                settings = with_setting(settings, key.removeprefix(PREFIX), text)
            except ValueError as error:
                problems.append(Diagnostic(f"metadata.annotations[{key}]", str(error)))
    return settings, problems
