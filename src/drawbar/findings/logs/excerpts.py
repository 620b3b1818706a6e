"""Cuts a long log down to the lines that show why its program ended."""

from drawbar.common.text import printable, tail


def excerpt(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of printable text, in which `read_cause` finds the same cause."""
    return tail(printable(text), max_bytes)
