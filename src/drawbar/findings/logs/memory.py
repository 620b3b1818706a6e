"""Remembers what was read from a log.

Every failed pod's output is read in each pass, and thousands can fail at once. `lru_cache` would
keep all of their logs in memory, so the key here is a log's hash.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_MAX_LOGS = 10_000


class Memory(Generic[T]):
    def __init__(self) -> None:
        self._results: dict[tuple[int, int, int], T] = {}

    def recall(self, log: str, read: Callable[[], T], variant: int = 0) -> T:
        key = hash(log), len(log), variant
        try:
            return self._results[key]
        except KeyError:
            if len(self._results) >= _MAX_LOGS:
                self._results.clear()
            result = self._results[key] = read()
            return result
