"""What counts as a progress bar in a container's output."""

import pytest

from drawbar.client.logs.bars import UnfinishedLines
from drawbar.kube.process import STDERR, STDOUT


@pytest.mark.parametrize(
    ("writes", "bar"),
    [
        (["\r1%", "\r2%"], "2%"),
        (["1%\r", "2%\r"], "2%"),
        (["\r1%", "\r2", "0%"], "20%"),
        (["1/9\b\b\b\r", "2/9"], "2/9"),
        (["\r99%", "\r100%\n"], ""),
        (["\r99%", "\r    \r"], ""),
        (["half a line"], ""),
        (["a Windows line\r\n"], ""),
        (["\r" + "x" * 10_000 + "\r5%"], "5%"),
    ],
)
def test_only_the_last_drawing_of_an_unfinished_line_is_a_bar(writes, bar):
    lines = UnfinishedLines()
    for text in writes:
        lines.add(STDERR, text.encode())
    assert lines.bar == bar
    lines.add(STDOUT, b"a line on the other stream\n")
    assert lines.bar == bar
