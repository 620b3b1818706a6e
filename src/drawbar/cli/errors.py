"""How a command ends when it cannot do what was asked."""

import sys
from typing import NoReturn

from drawbar.jobs.text import printable

FAILED = 1  # the job failed, or the check found errors
UNUSABLE = 2  # bad usage or unusable input


def stop(message: str, status: int = UNUSABLE) -> NoReturn:
    print(f"drawbar: {printable(message)}", file=sys.stderr)
    raise SystemExit(status)


def warn(message: str) -> None:
    print(f"drawbar: warning: {printable(message)}", file=sys.stderr)
