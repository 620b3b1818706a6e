"""Collects what a pass notices, and merges it into one finding for each reason.

A message never holds the present time or an age, so a job that stays stuck is not written again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import structs

from drawbar.common.text import head, listed, printable
from drawbar.findings.catalogue import Reason
from drawbar.findings.remedies import Context, remedy
from drawbar.model.status import (
    MAX_FINDING_PODS,
    MAX_FINDINGS,
    MAX_MESSAGE_BYTES,
    Finding,
    seconds_of,
    stamp,
)

_MAX_MESSAGES = 3  # that differ, under one reason
_SAME_SECONDS = 5  # a beginning that is worked out from an age differs a little each time
_RANKS = {reason: rank for rank, reason in enumerate(Reason)}


@dataclass
class _Entry:
    context: Context
    fallback: str = ""
    since: float | None = None
    messages: list[str] = field(default_factory=list)
    pods: dict[str, None] = field(default_factory=dict)


def sentence(text: str) -> str:
    """Someone else's message, as one line that ends in a full stop."""
    text = " ".join(printable(head(text, MAX_MESSAGE_BYTES)).split())
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def new_finding(
    reason: Reason, message: str, pods: Sequence[str] = (), since: datetime | None = None
) -> Finding:
    """A finding that a command makes itself, and that is never stored."""
    named = tuple(pods[:MAX_FINDING_PODS])
    advice = remedy(reason, _about_first(pods, Context()))
    return Finding(reason.name, message, advice, since, len(pods), named)


def _about_first(pods: Iterable[str], context: Context) -> Context:
    return structs.replace(context, pod=context.pod or next(iter(pods), ""))


def unnamed_pods(finding: Finding) -> str:
    """List a finding's pods, unless its message names them."""
    if not finding.pods or finding.pods[0] in finding.message:
        return ""
    return listed([*finding.pods, *[""] * (finding.count - len(finding.pods))])


class Collector:
    def __init__(self, earlier: Sequence[Finding], now: float, context: Context) -> None:
        self.context = context
        self._earlier = {finding.reason: finding for finding in earlier}
        self._now = now
        self._entries: dict[Reason, _Entry] = {}
        self._kept: dict[Reason, Finding] = {}

    def add(
        self, reason: Reason, message: str, pods: Iterable[str] = (), context: Context | None = None
    ) -> None:
        """The first call for a reason decides its remedy. Pass a `context` that has more facts."""
        entry = self._entries.setdefault(reason, _Entry(context or self.context))
        if len(entry.messages) < _MAX_MESSAGES and message not in entry.messages:
            entry.messages.append(message)
        entry.pods.update(dict.fromkeys(pods))

    def date(self, reason: Reason, since: float) -> None:
        """Say when the trouble behind an added finding began, if that was before it was seen."""
        self._entries[reason].since = since

    def add_fallback(
        self, reason: Reason, message: str, pods: Iterable[str], context: Context | None = None
    ) -> None:
        """The message is used only if there is no other for this reason, now or from before."""
        entry = self._entries.setdefault(reason, _Entry(context or self.context))
        earlier = self._earlier.get(reason.name)
        entry.fallback = earlier.message if earlier else message
        entry.pods.update(dict.fromkeys(pods))

    def keep(self, *reasons: Reason) -> None:
        """Carry over findings whose evidence does not last."""
        self._kept.update({r: self._earlier[r.name] for r in reasons if r.name in self._earlier})

    def has(self, reason: Reason) -> bool:
        return reason in self._entries or reason in self._kept

    def has_new(self, reason: Reason) -> bool:
        """Whether this pass has added it, and not only kept it."""
        return reason in self._entries

    @property
    def is_blocked(self) -> bool:
        return any(reason.value.blocks for reason in (*self._entries, *self._kept))

    def findings(self) -> tuple[Finding, ...]:
        reasons = sorted({*self._entries, *self._kept}, key=_RANKS.__getitem__)
        return tuple(map(self._finding, reasons[:MAX_FINDINGS]))

    def _finding(self, reason: Reason) -> Finding:
        if reason not in self._entries:
            return self._kept[reason]
        entry, earlier = self._entries[reason], self._earlier.get(reason.name)
        messages = entry.messages or [entry.fallback]
        since = earlier.since if earlier else stamp(self._now)
        if entry.since and not (earlier and abs(entry.since - seconds_of(since)) < _SAME_SECONDS):
            since = stamp(entry.since)
        return Finding(
            reason=reason.name,
            message=head(" ".join(map(sentence, messages)), MAX_MESSAGE_BYTES),
            remedy=remedy(reason, _about_first(entry.pods, entry.context)),
            since=since,
            count=len(entry.pods),
            pods=tuple(entry.pods)[:MAX_FINDING_PODS],
        )
