"""Gathers the errors in a log, and chooses the one that ended the program.

An error's form decides before its words do, so that a well-known message which the program
survived never outranks a plain exception which it did not.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs import exits, messages
from drawbar.findings.logs.errors import Error, Form
from drawbar.findings.logs.exits import SIGABRT, SIGBUS, SIGKILL, SIGTERM
from drawbar.findings.logs.lines import Line, split
from drawbar.findings.logs.signatures import recognise
from drawbar.findings.logs.tracebacks import find_tracebacks

_LATE_PROGRESS = 2  # lines that may follow a program's end: a bar is redrawn, a buffer flushed
_LATE_LINES = 4  # of any other output, after an error whose form does not show that it was fatal
_NO_COMMAND_CODES = (2, 126, 127)  # Python's for a script, and the shell's
_MAX_ERRORS = 200  # from the end
_HINT_LINES = 150  # how far before a vague error its explanation may be
_MISSING = re.compile("No such file|not found")
_NOT_WRITTEN = re.compile(
    r"([^\s'\":]{0,200}[^\s'\":/])['\"]?: (?:Permission denied|Read-only file system|No space left)"
)
# Errors that name only a symptom, the lines that may explain them, and what those may show.
_VAGUE = [
    (re.compile(symptom), re.compile(hint), reasons)
    for symptom, hint, reasons in [
        ("DataLoader worker|SIGBUS", "^ERROR: Unexpected bus|</torch_", [Reason.SharedMemoryFull]),
        ("CUDA error|CUDA_ERROR|NCCL|nccl", "Xid|NVRM", [Reason.GPUFault]),
        (
            "unhandled (?:system|cuda) error|nccl(?:System|UnhandledCuda)Error|invalid usage",
            "NCCL WARN",
            [
                Reason.SharedMemoryFull,
                Reason.GPUOutOfMemory,
                Reason.GPUUnavailable,
                Reason.GPUFault,
            ],
        ),
    ]
]


class Reading:
    """The errors of a log's last run, in order."""

    def __init__(self, log: str) -> None:
        self.lines = lines = split(log)
        tracebacks, ended = find_tracebacks(lines), exits.find_exits(lines)
        said = {error.line.number for error in ended}
        aborts = [e for e in messages.find_aborts(lines) if e.line.number not in said]
        self.boilerplate: set[int] = set()  # launchers' own tracebacks and tables
        for error in tracebacks:
            exits.adopt_recorded(error, lines)
            if error.is_echo:
                error.form = Form.EXIT
                table = (line.number for line in exits.torchrun_summary(lines, error))
                self.boilerplate.update(table, () if error.place else error.extent)
        errors = [*tracebacks, *ended, *aborts]
        self._taken = {number for error in errors for number in error.extent} | self.boilerplate
        messages_from = {n for e in tracebacks for n in e.extent if n > e.line.number}
        errors += messages.find_logged(lines, self._taken - (messages_from - self.boilerplate))
        self._taken.update(number for error in errors for number in error.extent)
        errors = sorted(errors, key=lambda error: error.line.number)[-_MAX_ERRORS:]
        self._later = self._count_later_output(errors)
        self.errors = self._last_run(errors)
        self.exit = self._first_exit()

    def went_on(self, error: Error) -> bool:
        """Whether the output after an error suggests that its process survived it."""
        progress, others = self._later[error.line.number]
        if error.form in (Form.UNCAUGHT, Form.ABORT):
            return False
        if error.form in (Form.FROM_ENTRY, Form.EXIT):
            return progress > _LATE_PROGRESS
        return progress > 0 or others > _LATE_LINES

    def lines_after(self, error: Error) -> list[Line]:
        """The output after an error that is part of no error."""
        later = self.lines[error.line.number + 1 :]
        return [line for line in later if line.number not in self._taken]

    def choose(self) -> tuple[Error, bool] | None:
        """The error that ended the program, and whether that is certain."""
        if error := self._fatal():
            error = self._failed_write(error) or error
            self._explain(error)
            self._attribute(error)
            return error, True
        for forms in ([Form.FROM_ENTRY], [Form.PARTIAL, Form.ASIDE, Form.LOGGED]):
            seen = [e for e in self.errors if e.form in forms]
            if seen and (Form.FROM_ENTRY in forms or not self._later[seen[-1].line.number][0]):
                return seen[-1], False
        return None

    def _fatal(self) -> Error | None:
        recent = [e for e in self.errors if not self.went_on(e) or self._is_confirmed(e)]
        own = [e for e in recent if not e.is_secondary]
        lost = [e for e in recent if e.is_secondary and e.form is not Form.ASIDE]
        ended, signal = self.exit, self.exit.signal if self.exit else None
        if error := self._uncaught(own, recent):
            return error
        # SIGABRT and SIGBUS follow from an error that is printed, and launchers send SIGTERM.
        if signal not in (None, SIGABRT, SIGBUS, SIGTERM):
            return ended
        fatal_lost = [e for e in lost if e.form not in (Form.PARTIAL, Form.LOGGED, Form.EXIT)]
        if fatal_lost and not self._blames_another(fatal_lost):
            return self._preferred(fatal_lost)
        return self._reported(own, lost)

    def _uncaught(self, own: Sequence[Error], recent: Sequence[Error]) -> Error | None:
        """A process's own error, in a form that only the end of a process has."""
        uncaught, aborts = _of(own, Form.UNCAUGHT), _of(own, Form.ABORT)
        if uncaught:
            return self._preferred(uncaught)
        likely = [e for e in _of(own, Form.FROM_ENTRY) if not self._is_superseded(e, recent)]
        if likely:
            return self._preferred([e for e in likely if _are_peers(e, likely[-1])])
        return self._preferred(aborts) if aborts else None

    def _is_superseded(self, error: Error, recent: Sequence[Error]) -> bool:
        """Whether a later error shows that a traceback was caught at the top of the script."""
        later = [e for e in recent if e.line.number > max(error.extent)]
        if _of(later, Form.UNCAUGHT) and not error.line.source:
            return True
        if error.reason is Reason.ModuleMissing:  # the usual one to be caught there
            ends = (e for e in later if e.form is Form.ABORT or e.signal not in (None, SIGTERM))
            if any(e.line.source == error.line.source and not e.is_secondary for e in ends):
                return True
        others = (e for e in _of(later, Form.FROM_ENTRY) if not _are_peers(error, e))
        return not self.exit and any(others)

    def _reported(self, own: Sequence[Error], lost: Sequence[Error]) -> Error | None:
        """The best of the errors that a program or its launcher printed before it exited."""
        partial, logged = _of(own, Form.PARTIAL), _of(own, Form.LOGGED)
        if self.exit and self.exit.code not in (None, *_NO_COMMAND_CODES):
            logged = [e for e in logged if e.reason is not Reason.CommandMissing]
        if logged and (
            logged[-1].is_known or (partial and partial[-1].reason is Reason.ModuleMissing)
        ):
            is_later = not partial or logged[-1].line.number > partial[-1].line.number
            if is_later and not (partial and partial[-1].reason is logged[-1].reason):
                return logged[-1]
        if lost and not self._blames_another(lost):
            is_last = not partial or lost[-1].line.number > partial[-1].line.number
            if is_last:
                return next(reversed(_of(lost, Form.PARTIAL)), None) or self._preferred(lost)
        echoes = [e for e in _of(own, Form.EXIT) if e.place and e.is_echo]
        if self.exit and self.exit.signal:
            echoes = []
        return next(reversed(partial or echoes or ([] if lost else logged)), self.exit)

    def _preferred(self, errors: Sequence[Error]) -> Error:
        """A broken GPU, which no other error causes, or the first failure that a launcher saw."""
        faults = (e for e in errors if e.reason is Reason.GPUFault)
        named = (e for e in errors if self.exit and _is_same_rank(e, self.exit))
        return next(chain(faults, named), errors[0])

    def _blames_another(self, lost: Sequence[Error]) -> bool:
        """Whether the first process to fail is known not to be one of those that lost a peer."""
        ended = self.exit
        if not ended or ended.signal == SIGTERM:
            return False
        if ended.signal == SIGBUS:
            return True
        is_known = ended.rank is not None and all(e.rank is not None for e in lost)
        return is_known and not any(_is_same_rank(e, ended) for e in lost)

    def _is_confirmed(self, error: Error) -> bool:
        """Whether a launcher saw the exit code of an exception, though other ranks trained on."""
        if error.form is not Form.FROM_ENTRY or not self.exit or self.exit.code != 1:
            return False
        later = [e for e in self.errors if e.line.number > max(error.extent)]
        rivals = (e for e in later if e.form not in (Form.EXIT, Form.ASIDE))
        return all(
            _begin_alike(error, e) or (e.form is Form.LOGGED and not e.is_known) for e in rivals
        )

    def _count_later_output(self, errors: Sequence[Error]) -> dict[int, tuple[int, int]]:
        """For each error's line, its process's later lines of progress, and of other output."""
        wanted = {error.line.number for error in errors}
        counts: dict[str, tuple[int, int]] = {}
        later = {}
        for line in reversed(self.lines[min(wanted, default=len(self.lines)) :]):
            progress, others = counts.get(line.source, (0, 0))
            if line.number in wanted:
                later[line.number] = progress, others
            elif line.number not in self._taken and progress <= _LATE_PROGRESS:
                if line.is_progress:
                    counts[line.source] = progress + 1, others
                elif not (line.is_chatter or exits.is_epilogue(line)):
                    counts[line.source] = progress, others + 1
        return later

    def _last_run(self, errors: list[Error]) -> list[Error]:
        """Leave out what came before a launcher or a script started the program again."""
        rounds = [e for e in errors if exits.TORCHRUN_ROUND in e.line.text]
        over = [a for a, b in pairwise(rounds) if a.line.source == b.line.source]
        over += [e for e in _of(errors, Form.EXIT) if self.went_on(e)]
        start = max((e.line.number for e in over), default=-1)
        return [e for e in errors if e.line.number > start]

    def _first_exit(self) -> Error | None:
        """The report that says most about the process that failed first."""
        ended = _of(self.errors, Form.EXIT)
        telling: list[Callable[[Error], object]] = [
            lambda e: e.is_verdict,
            lambda e: e.signal not in (None, SIGKILL, SIGTERM),  # launchers send those to the rest
            lambda e: e.signal != SIGTERM and not e.is_echo,
            lambda e: "ChildFailedError" not in e.text,
        ]
        first = next((e for test in telling for e in ended if test(e)), None)
        first = first or next(iter(ended), None)
        dump = next((e for e in ended if e.place and e.signal), None)
        if first and dump and dump.signal == first.signal:
            first.place = dump.place
            first.evidence |= dump.evidence
        return first

    def _failed_write(self, error: Error) -> Error | None:
        """The shell's failure to write a file that the program then did not find."""
        if not _MISSING.search(error.text):
            return None
        for write in reversed(_of(self.errors, Form.LOGGED)):
            match = (
                _NOT_WRITTEN.search(write.text) if write.line.number < error.line.number else None
            )
            if match and match[1].rpartition("/")[2] in re.split(r"[\s/'\":]", error.text):
                write.evidence |= {*error.evidence, error.line.number}
                return write
        return None

    def _explain(self, error: Error) -> None:
        """Take the reason of a vague error from a line that the same library logged before it."""
        nearby = self.lines[max(min(error.extent) - _HINT_LINES, 0) : error.line.number]
        for symptom, hint, reasons in _VAGUE:
            if error.reason not in (Reason.ReplicaFailed, Reason.DataLoaderKilled):
                return
            for line in reversed(nearby) if symptom.search(error.text) else ():
                if hint.search(line.text) and (reason := recognise(line.text)) in reasons:
                    error.reason, error.caused_by = reason, line.text.strip()
                    error.evidence.add(line.number)
                    return

    def _attribute(self, error: Error) -> None:
        """Take the rank from the launcher's report, where it can only be this error's."""
        ended = self.exit
        if error.rank is not None or not ended or ended is error:
            return
        if error.local_rank is not None:
            if ended.rank is None or ended.local_rank is None:
                return
            error.rank = ended.rank - ended.local_rank + error.local_rank
        else:
            alike = (e for e in _of(self.errors, error.form) if not self.went_on(e))
            rivals = [e for e in alike if not e.is_secondary and _are_peers(e, error)]
            if ended.signal in (SIGKILL, SIGTERM) or any(e.text != error.text for e in rivals):
                return
            error.rank, error.local_rank = ended.rank, ended.local_rank
        error.evidence |= ended.evidence


def _of(errors: Iterable[Error], form: Form) -> list[Error]:
    return [error for error in errors if error.form is form]


def _is_same_rank(one: Error, other: Error) -> bool:
    if one.rank is not None and other.rank is not None:
        return one.rank == other.rank
    return one.local_rank is not None and one.local_rank == other.local_rank


def _are_peers(one: Error, other: Error) -> bool:
    """Whether two tracebacks can be the ends of two processes that ran the same program."""
    is_apart = one.line.source != other.line.source
    return is_apart or one.text == other.text or _begin_alike(one, other)


def _begin_alike(one: Error, other: Error) -> bool:
    return bool(one.entry and other.entry and one.entry[:3] == other.entry[:3])
