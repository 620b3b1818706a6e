"""Splits a log into lines, and tells from their prefixes which process wrote each."""

import re

from msgspec import Struct

from drawbar.common.text import head, printable, tail

GAP = "[...]"  # stands for lines that an excerpt leaves out
_MAX_LINES = 4000  # from the end
_MAX_LINE_BYTES = 700
_KEPT_END_BYTES = 240  # of a longer line, as a wrapped error has its reason last

_PREFIX = re.compile(
    r"\[rank(?P<rank>\d{1,6})\]: ?"  # PyTorch
    r"|(?:\w{3} \w{3} [ \d:]{16})?\[(?:\d+,)?(?P<tag>\d{1,6})\]<std(?:err|out)>:"  # Open MPI
    r"|\[(?P<label>\d{1,6})\] "  # MPICH and Intel MPI
    r"|\[(?:default|trainer|worker)(?P<local>\d{1,3})\]:"  # torchrun --tee
    r"|\((?P<actor>[\w.]{1,60} pid=\d+)[^)]{0,60}\) "  # Ray
    r"|(?P<host>\d+(?:\.\d+){3}|[a-z][a-z0-9-]{0,62}-\d+(?:\.[a-z0-9.-]{1,200})?): "  # pdsh
    r"|\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-][\d:]{4,5}) (?:std(?:err|out) [FP] )?"
)
# Any other host's name is known only by standing before a traceback.
_NAMED_HOST = re.compile(r'([a-z0-9][\w.-]{0,80}: )(?:\[rank\d+\]: )?(?:Traceback \(| +File ")')
_MPI_TAG = re.compile(r"\[\d+,\d+\]<std(?:err|out)>:")
# A progress bar ends in no newline, and processes write into one another's lines.
_RUN_ON = re.compile(r"(?:it/s|s/it)(?:, [^\]\n]{0,200})?\] *(?=\S)|[^\s:](?=\[rank\d+\]:)")
_BAR = re.compile(r"%\||it/s|s/it|\[=*>?\.*\]")
_PROGRESS = re.compile(
    r"(?:step|epoch|iter|iteration|batch|loss|round)s?['\"]?[ :=\[#(]{1,4}\d|%\||it/s|s/it"
)
# What libraries and launchers print at any time, also while a program ends.
_CHATTER = re.compile(
    r"\s|\W*$|wandb:|frame #|\[?[WI]\d{0,4} |\[[\w.-]+:\d+\] |Exception raised from"
    r"|.{0,80}(?:NCCL INFO|[Ww]arning|WARNING|launch\.py|elastic|Killing subprocess)"
)


class Line(Struct, frozen=True, gc=False):
    number: int
    shown: str  # as printed, less what only a terminal understands
    text: str  # without its prefixes
    source: str = ""  # the same for all of one process's lines, if they have prefixes
    rank: int | None = None
    local_rank: int | None = None

    @property
    def is_chatter(self) -> bool:
        return bool(_CHATTER.match(self.text))

    @property
    def is_progress(self) -> bool:
        """Whether it shows that training went on."""
        return bool(_PROGRESS.search(self.text.lower())) and not self.text.startswith("wandb:")


def split(log: str) -> list[Line]:
    """The lines that are not blank."""
    rows = [row for row in shown_lines(log) if row != GAP]
    starts = (_NAMED_HOST.match(row) for row in rows if "Traceback (" in row or 'File "' in row)
    hosts = {match[1] for match in starts if match}
    lines: list[Line] = []
    for row in rows:
        if (line := _parse(len(lines), row, hosts)).text:
            lines.append(line)
    return lines


def shown_lines(log: str) -> list[str]:
    """The log as printable lines of a bounded length, with each progress bar's last state."""
    rows: list[str] = []
    for row in log.rsplit("\n", _MAX_LINES)[-_MAX_LINES:]:
        parts = [part for part in row.rsplit("\r", 50)[-50:] if part.strip()]
        bars = [part for part in parts if _BAR.search(part)] if len(parts) > 1 else []
        for part in parts:
            if part not in bars[:-1] or "Traceback" in part:
                rows += _untangled(part if part.isprintable() else printable(part))
    return [_clipped(row.rstrip()) for row in rows[-_MAX_LINES:] if row.strip()]


def _untangled(row: str) -> list[str]:
    if row.count("<std") > 1 and (first := _MPI_TAG.search(row)):
        row = row[: first.end()] + _MPI_TAG.sub("", row[first.end() :])  # it tags every write
    if "it/s" in row or "s/it" in row or row.find("[rank", 1) > 0:
        return _RUN_ON.sub(lambda match: f"{match[0]}\n", row).split("\n")
    return [row]


def _clipped(row: str) -> str:
    if len(row) * 4 <= _MAX_LINE_BYTES or len(row.encode()) <= _MAX_LINE_BYTES:
        return row
    return head(row, _MAX_LINE_BYTES - _KEPT_END_BYTES) + tail(row, _KEPT_END_BYTES)


def _parse(number: int, shown: str, hosts: set[str]) -> Line:
    host = shown[: shown.find(": ") + 2] if hosts else ""
    source = host if host in hosts else ""
    at, rank, local_rank = len(source), None, None
    while match := _PREFIX.match(shown, at):
        at, kind = match.end(), match.lastgroup
        if kind:
            source += f"{kind}={match[kind]} "
        if kind == "local":
            local_rank = int(match[kind])
        elif kind in ("rank", "tag", "label"):
            rank = int(match[kind])
    return Line(number, shown, shown[at:], source, rank, local_rank)
