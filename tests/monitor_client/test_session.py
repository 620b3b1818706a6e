"""What a pod sends to a client is checked before anything reads it."""

import pytest

from drawbar.monitor import wire
from drawbar.monitor_client.session import Session


def opened(key="key"):
    """A session that has met a monitor with this key."""
    session, server, lines = (
        Session("key", "watch"),
        wire.Handshake(key, wire.CONTROL),
        wire.Lines(),
    )
    lines.feed(session.take_output())
    assert session.receive(wire.encode(server.challenge(lines.pop()))) is None
    lines.feed(session.take_output())
    server.verify(lines.pop())
    assert lines.pop() == {"ask": "watch"}
    return session


def report(**fields):
    return wire.encode({"type": "report", "report": fields})


def test_the_latest_whole_report_counts_and_what_is_unknown_is_ignored():
    session = opened()
    data = report(stuck=1) + wire.encode({"type": "newer"}) + report(stuck=2, newer=True)
    assert session.receive(data[:5]) is None
    assert session.receive(data[5:] + b'{"type"').report.stuck == 2


def test_another_jobs_monitor_is_refused():
    with pytest.raises(wire.WrongKey):
        opened("other")


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400 Bad Request\n",
        b"[1]\n",
        pytest.param(b"x" * (wire.MAX_LINE_BYTES + 1), id="long"),
        b'{"type": "report"}\n',
        b'{"type": "report", "report": [1]}\n',
        b'{"type": "report", "report": {"stuck": NaN}}\n',
        report(stuck=-1),
        report(missing=["x" * 500]),
    ],
)
def test_anything_else_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"line|report"):
        opened().receive(data)
