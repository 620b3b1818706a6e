"""Merged stacks as text for a terminal, with the user's own frames first."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from drawbar.common.text import counted
from drawbar.report.stacks import Frame, Group, Stacks
from drawbar.terminal.output import has_colour


def stacks_text(stacks: Stacks) -> str:
    parts = ["\n".join(_group_lines(group)) for group in stacks.groups]
    if stacks.left_out:
        parts.append(f"{counted(stacks.left_out, 'process', 'processes')} elsewhere, not shown.")
    return "\n\n".join(parts or ["The monitor sees no process yet."]) + "\n"


def _group_lines(group: Group) -> Iterator[str]:
    yield f"\x1b[1m{group.title}\x1b[0m" if has_colour(1) else group.title
    yield from _stack_lines(group.frames, "  ")
    others = [("Its DataLoader worker", group.worker)] if group.worker else []
    # Threads that run none of the user's code belong to frameworks, and mostly sleep.
    others += [("Another thread", t) for t in group.threads if any(f.is_users for f in t)]
    for title, frames in others:
        yield f"  {title}:"
        yield from _stack_lines(frames, "    ")


def _stack_lines(frames: Sequence[Frame], indent: str) -> Iterator[str]:
    """Innermost first. Library frames between the user's own are left out."""
    own = [frame for frame in frames if frame.is_users]
    below = list(takewhile(lambda frame: not frame.is_users, frames))
    yield from (_line(frame, indent) for frame in own or below)
    if own and below:
        yield f"{indent}Inside that first call:"
        yield from (_line(frame, f"{indent}  ") for frame in below)


def _line(frame: Frame, indent: str) -> str:
    return f"{indent}{frame.file}:{frame.line} in {frame.function}"
