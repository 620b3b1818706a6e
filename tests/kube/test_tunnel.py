import pytest

from drawbar.kube.errors import Unreachable
from drawbar.kube.transport import WebSocket
from drawbar.kube.tunnel import PortClosed, Tunnel

OPENING = [b"\0pp", b"\1pp"]


def tunnel(*messages):
    """Its other end has sent these, and closed."""
    left = [*OPENING, *messages]

    async def receive(_seconds):
        if not left:
            raise Unreachable("lost the connection")
        return left.pop(0)

    async def send(_data):
        raise Unreachable("lost the connection")

    return Tunnel(WebSocket(receive, send, drop=lambda: None))


@pytest.mark.parametrize("messages", [[b"\1connection refused"], []])
async def test_a_port_is_closed_whether_or_not_the_kubelets_error_arrives(messages):
    with pytest.raises(PortClosed):
        await tunnel(*messages).receive(1)
    with pytest.raises(PortClosed):
        await tunnel(*messages).send(b"hello")


async def test_once_the_pod_has_spoken_an_end_is_a_lost_connection():
    opened = tunnel(b"\0hello")
    assert await opened.receive(1) == b"hello"
    with pytest.raises(Unreachable):
        await opened.receive(1)
