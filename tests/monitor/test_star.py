"""Real agents on loopback: joining, the control port, and strangers."""

import contextlib
import os
import random
import resource
import signal
import socket
from pathlib import Path

import pytest
from msgspec import structs

from drawbar.model.monitor import decode_report
from drawbar.monitor import wire
from tests.support.monitor import KEY, Peer, agent_of, ask, link, unused_port
from tests.support.waiting import eventually

WAITS = ["python", "-c", "import sys\ndef wait(): sys.stdin.read()\nwait(); print('done')"]
PAIR = {"master": 1, "worker": 1}


def member_of(lead, replica="worker-0", **changes):
    return structs.replace(lead, replica=replica, control_port=unused_port(), **changes)


def missing(lead):
    answer = ask(lead.control_port, "watch")
    return decode_report(answer["report"]).missing if answer else None


def link_of(member):
    return (ask(member.control_port, "stacks", member.key) or {})["link"]


def stacks(lead):
    """The innermost function of each replica."""
    report = decode_report((ask(lead.control_port, "stacks") or {})["report"])
    return {m.replica: g.stack[0].function for g in report.groups for m in g.members if g.stack}


def ends_well(*processes):
    endings = [(*process.communicate(timeout=30), process.returncode) for process in processes]
    return endings == [("done\n", "", 0)] * len(processes)


def join(lead, replica, attempt=""):
    peer = Peer(lead.star_port, wire.STAR, replica=replica, attempt=attempt)
    try:
        assert peer.receive() == {"type": "welcome"}
    except ConnectionError:
        peer.socket.close()
        raise
    return peer


@pytest.mark.slow
def test_a_lead_may_come_late_be_replaced_and_outlast_a_stopped_peer(pods):
    with socket.create_server(("127.0.0.1", 0)) as training:
        lead = link(replicas=PAIR, training_port=training.getsockname()[1])
        member = member_of(lead)
        worker = pods.start(WAITS, to=member)
        eventually(lambda: link_of(member)["star"] == "refused")
        assert {"resolves": True, "training": "open"}.items() <= link_of(member).items()

    first = pods.start(WAITS, to=lead)
    eventually(lambda: missing(lead) == ())
    pods.kill(first)
    second = pods.start(WAITS, to=lead)
    eventually(lambda: missing(lead) == ())
    eventually(lambda: stacks(lead) == {"master-0": "wait", "worker-0": "wait"})

    os.kill(agent_of(worker), signal.SIGSTOP)
    assert stacks(lead) == {"master-0": "wait"}
    assert ends_well(worker, second)


@pytest.mark.slow
def test_a_pod_says_why_it_cannot_join(pods):
    lead = link(replicas=PAIR)
    # The resolver refuses such a name without asking anyone.
    others = [member_of(lead, key="another job's"), member_of(lead, lead_host="no..such name")]
    processes = [pods.start(WAITS, to=each) for each in (lead, *others)]
    eventually(lambda: link_of(others[0])["star"] == "wrong-key")
    eventually(lambda: link_of(others[1])["resolves"] is False)
    assert missing(lead) == ("worker-0",)
    assert ends_well(*processes)


@pytest.mark.slow
def test_ports_that_are_taken_are_bound_once_they_are_free(pods):
    lead = link()
    with contextlib.ExitStack() as taken:
        for port in (lead.star_port, lead.control_port):
            taken.enter_context(socket.create_server(("127.0.0.1", port)))
        assert ends_well(pods.start(WAITS, to=lead))
        process = pods.start(WAITS, to=lead)
        descriptors = Path(f"/proc/{eventually(lambda: agent_of(process))}/fd")

        def has_event_loop():
            with contextlib.suppress(FileNotFoundError):  # one was closed meanwhile
                return any("eventpoll" in str(d.readlink()) for d in descriptors.iterdir())

        eventually(has_event_loop)
    eventually(lambda: missing(lead) == ())
    assert ends_well(process)


def test_only_those_who_know_the_key_are_heard(pods):
    lead = link(replicas=PAIR)
    pods.start(WAITS, to=lead)
    eventually(lambda: missing(lead))
    for port, purpose in ((lead.star_port, wire.STAR), (lead.control_port, wire.CONTROL)):
        with pytest.raises(wire.WrongKey):
            Peer(port, purpose, key="guess")
        # Neither the server's own proof nor an answer from another connection will do.
        handshake, proofs = wire.Handshake(KEY, purpose), []
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", port)) as sock, sock.makefile("rwb") as io:
                sock.sendall(wire.encode(handshake.greet()))
                lines = wire.Lines()
                lines.feed(io.readline())
                challenge = lines.pop()
                proofs += [challenge, handshake.answer(challenge)]
                guess = {**proofs[min(1, len(proofs) - 2)], "replica": "worker-0", "attempt": ""}
                sock.sendall(wire.encode(guess) + wire.encode({"ask": "watch"}))
                assert io.read() == b""
    with pytest.raises(ConnectionError):
        join(lead, "worker-0", attempt="7")
    assert missing(lead) == ("worker-0",)
    with join(lead, "worker-0") as earlier, join(lead, "worker-0"):
        assert earlier.socket.recv(1) == b""
        assert missing(lead) == ()


@pytest.mark.slow
def test_garbage_and_floods_reach_neither_the_program_nor_the_members(pods):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 400))

    lead = link(replicas=PAIR)
    process = pods.start(WAITS, to=lead, preexec_fn=limit)
    eventually(lambda: missing(lead))
    agent = agent_of(process)
    garbage = [b"GET / HTTP/1.1\r\n\r\n", b"[" * 1000 + b"\n", b"7\n", b'{"nonce": 1}\n']
    garbage += [b"x" * 3_000_000, random.Random(1).randbytes(100_000), b"\xff\xfe\n", b""]
    with join(lead, "worker-0") as member, contextlib.ExitStack() as idle:
        for port in (lead.star_port, lead.control_port):
            for data in garbage:
                sock = socket.create_connection(("127.0.0.1", port))
                with sock, contextlib.suppress(ConnectionError):
                    sock.sendall(data)
            for _ in range(250):
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        for message in ({"type": "new"}, {"type": "sample"}, {"type": "details", "id": []}):
            member.send(message)
        eventually(lambda: missing(lead) == ())
        join(lead, "worker-1").socket.close()
    assert agent_of(process) == agent
    assert ends_well(process)


def test_the_lead_raises_its_own_limit_on_descriptors_to_hold_every_pod(pods):
    lead = link(replicas={"master": 1, "worker": 300})
    pods.start(
        WAITS, to=lead, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1000))
    )
    eventually(lambda: missing(lead))
    with contextlib.ExitStack() as members:
        for index in range(300):
            members.enter_context(join(lead, f"worker-{index}"))
        assert missing(lead) == ()


def test_messages_may_be_split_anywhere():
    lines, found = wire.Lines(limit=20), []
    for byte in wire.encode({"a": "é\n"}) + wire.encode({}):
        lines.feed(bytes([byte]))
        found += [message] if (message := lines.pop()) is not None else []
    assert found == [{"a": "é\n"}, {}]
    lines.feed(b" " * 21)
    with pytest.raises(wire.ProtocolError):
        lines.pop()
