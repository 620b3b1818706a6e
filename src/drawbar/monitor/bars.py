"""Works out from one process's tqdm bars how far its training has come. No I/O.

Of a bar's text only numbers and their names go further.
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Bar = dict[str, Any]

_METRIC = re.compile(
    r"(?<![\w./@-])([a-z_][\w./@-]{0,63}) ?[=:] *(?:tensor\()?"
    r"([-+]?(?:\d{1,20}\.?\d{0,20}(?:e[-+]?\d{1,3})?|nan|inf))(?![\w/:.-])",
    re.IGNORECASE | re.ASCII,
)
_EPOCH = re.compile(r"\bepoch[ :=#\[]*(\d{1,6})(?: ?(?:/|of) ?(\d{1,6}))?", re.IGNORECASE)
_OTHER_WORK = re.compile(
    r"\b(?:(?:down|up|re)?load|fetch|resolv|extract|writ|sav|scan|cach|pars|convert|cast|pack"
    r"|tokeniz|(?:pre)?process|prepar|filter|map|truncat|apply|comput|finding|generat|sampl"
    r"|val\b|valid|eval|test|predict|infer|sanity)",
    re.IGNORECASE,
)
_OTHER_UNITS = ("b", "ib", "bytes", "examples", "files", "file", "shards", "rows", "ba")
_NOT_METRICS = ("v_num", "epoch")


class Position:
    """`done` of `total` steps. Where the number of epochs is unknown, both count in one epoch."""

    def __init__(
        self, done: float, total: float | None, *, in_epoch: bool = False, epoch: int | None = None
    ) -> None:
        self.done, self.total, self.in_epoch, self.epoch = done, total, in_epoch, epoch


def is_training(bar: Bar) -> bool:
    label = _METRIC.sub("", bar["label"])
    if bar["unit"].strip().lower() in _OTHER_UNITS:
        return False
    return label.lower().startswith("train") or not _OTHER_WORK.search(label)


def metrics_of(bar: Bar) -> dict[str, str]:
    found = _METRIC.findall(f"{bar['label']}, {bar['postfix']}")
    return {name: value for name, value in found if name.lower() not in _NOT_METRICS}


class Follower:
    """The outermost bar is the training, unless it proves to be one of a series."""

    def __init__(self) -> None:
        self._began: float | None = None  # of the outermost bar
        self._first_epoch: int | None = None  # that it named
        self._spans_epochs = False
        self._totals: set[float] = set()  # of earlier outermost bars
        self._repeats = self._counts_from_zero = False
        self._inner: tuple[float, float | None, float] = (-1, None, 0)  # step, began, share

    def position(self, bars: list[Bar]) -> Position:
        """`bars` are those of the training, the oldest first."""
        outer, *inner = [bar for bar in bars if bar["open"]] or bars[-1:]
        named = _EPOCH.search(outer["label"])
        epoch = int(named[1]) if named else None
        epochs = int(named[2]) if named and named[2] else None
        count, total = outer["count"], outer["total"]
        if outer["began"] != self._began:
            self._began, self._first_epoch, self._spans_epochs = outer["began"], None, False
            self._repeats |= total in self._totals
            self._totals = {total, *list(self._totals)[:8]} - {None}
            self._inner = (-1, None, 0)
        if self._first_epoch is None and count:  # a new epoch's bar may still have the old name
            self._first_epoch = epoch
        self._spans_epochs |= bool(count) and epoch != self._first_epoch
        self._counts_from_zero |= epoch == 0
        if not total:
            return Position(count, None)
        if self._spans_epochs or total == epochs or (epoch is None and not self._repeats):
            return Position(count + self._share_of_step(count, inner), total)
        if epoch is not None and epochs:
            before = epoch if self._counts_from_zero else epoch - 1
            return Position(before * total + count, epochs * total)
        return Position(count, total, in_epoch=True, epoch=epoch)

    def _share_of_step(self, step: float, inner: list[Bar]) -> float:
        """By the step's first inner bar, so that a second one does not set the progress back."""
        if step != self._inner[0]:
            self._inner = (step, None, 0)
        for bar in inner:
            if bar["total"] and self._inner[1] in (None, bar["began"]):
                self._inner = (step, bar["began"], min(bar["count"] / bar["total"], 0.999))
        return self._inner[2]
