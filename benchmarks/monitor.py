"""What the monitor costs a pod and a training step, and how fast it judges 4,096 ranks.

    .venv/bin/python -m benchmarks.monitor

Every monitor here is the real one, started by a container's wrapped command, on loopback. For the
last part, what a hung pair of PyTorch ranks send is recorded, and then played to a real lead over
a connection for each rank. It takes under two minutes. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import resource
import selectors
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from msgspec import structs

from drawbar.findings.hangs import diagnose
from drawbar.findings.ranks import Replica
from drawbar.model.monitor import decode_report
from drawbar.monitor import wire
from drawbar.monitor.ranks import ASK_SECONDS
from tests.support.environments import environment
from tests.support.monitor import (
    KEY,
    Peer,
    Pods,
    agent_of,
    ask,
    descendants,
    link,
    mount_config_map,
    unused_port,
)
from tests.support.waiting import eventually

TARGET_MB, TARGET_START_SECONDS, TARGET_PERCENT, TARGET_VERDICT_SECONDS = 15, 0.1, 1, 5
STARTS, TRAINING_PAIRS, TRAINING_SECONDS = 20, 3, 5

TRAINS = f"""
import json, statistics, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
layers = [m for _ in range(4) for m in (torch.nn.Linear(256, 256), torch.nn.ReLU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.randn(256, 256)
def train(seconds):
    steps, end, is_over = [], time.monotonic() + seconds, torch.zeros(1)
    while not is_over:
        began = time.monotonic()
        for _ in range(20):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        steps.append((time.monotonic() - began) / 20)
        dist.all_reduce(is_over.fill_(time.monotonic() > end))
    return statistics.median(steps)
train(1)
print(flush=True)
print(train({TRAINING_SECONDS}), flush=True)
sys.stdin.read()
"""
HANGS = """
import time, torch, torch.distributed as dist
def load_batch(step):
    time.sleep(600 if step == 5 and dist.get_rank() == 1 else 0.1)
dist.init_process_group("gloo")
for step in range(6):
    load_batch(step)
    dist.all_reduce(torch.ones(8))
"""


def pair(**changes):
    lead = link(replicas={"master": 1, "worker": 1}, **changes)
    return [lead, structs.replace(lead, replica="worker-0", control_port=unused_port())]


def start_ranks(pods, program, links, *, wrapped=True):
    (pods.scratch / "train.py").write_text(program)
    env = {
        "PATH": f"{environment('torch')}/bin:/usr/bin:/bin",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(unused_port()),
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [
        pods.start(["python", "train.py"], to=to, wrapped=wrapped, env={**env, "RANK": str(rank)})
        for rank, to in enumerate(links)
    ]


def kilobytes(pid, file, field):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def megabytes(process):
    """As a container is charged: each page once. The processes map the same files."""
    pids = [process.pid, *descendants(process.pid)]
    own = sum(kilobytes(pid, "smaps_rollup", "Pss_Anon") for pid in pids)
    return (own + max(kilobytes(pid, "status", "RssFile") for pid in pids)) * 1024 / 1e6


def cpu_seconds(*tasks):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def tasks_of(pid):
    return sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda task: int(task.name))


def start_up(pods):
    """Seconds from the start of the container to the program's first line."""
    seconds, used = {False: [], True: []}, {False: 0, True: 0}
    for wrapped in (False, True) * STARTS:
        to, began = link(), time.monotonic()
        command = ["python", "-c", "import time; print(time.monotonic())"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds[wrapped].append(float(pods.run(command, to=to, wrapped=wrapped)[1]) - began)
        used[wrapped] += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    plain, monitored = (statistics.median(seconds[wrapped]) for wrapped in (False, True))
    print(f"Start-up: {plain:.3f} s plain, {monitored:.3f} s monitored")
    added = (used[True] - used[False]) / STARTS
    print(f"That adds {added:.3f} s of CPU, with the agent, for which the program does not wait")
    return [("added to start-up, s", monitored - plain, TARGET_START_SECONDS)]


def memory(pods):
    command, links = ["python", "-c", "import sys; sys.stdin.read()"], pair()
    processes = [pods.start(command, wrapped=False), *(pods.start(command, to=to) for to in links)]
    time.sleep(2)
    assert len(ask(links[0].control_port, "stacks")["report"]["missing"]) == 0
    plain, lead, member = map(megabytes, processes)
    for process in processes:
        process.communicate()
    print(f"Memory: {plain:.1f} MB plain, {member:.1f} MB monitored, {lead:.1f} MB for the lead")
    return [("added to a pod, MB", max(lead, member) - plain, TARGET_MB)]


def monitor_tasks(supervisor):
    """The supervisor, the agent, and the hook's thread: the one that blocks every signal."""
    own = [supervisor.pid, agent_of(supervisor)]
    (program,) = set(descendants(supervisor.pid)) - set(own)
    hooks = [t for t in tasks_of(program) if "SigBlk:\tef" in (t / "status").read_text()]
    assert len(hooks) == 1, "the hook's thread was not found"
    return [*hooks, *(Path(f"/proc/{pid}/task/{pid}") for pid in own)]


def training(pods):
    """The step times differ by more than the monitor from run to run, so its CPU time decides."""
    steps, shares = {False: [], True: []}, []
    for wrapped in (False, True, True, False, False, True)[: 2 * TRAINING_PAIRS]:
        ranks = start_ranks(pods, TRAINS, pair(), wrapped=wrapped)
        assert ranks[0].stdout.readline(), ranks[0].stderr.read()
        tasks = monitor_tasks(ranks[0]) if wrapped else []
        used, began = cpu_seconds(*tasks), time.monotonic()
        steps[wrapped].append(float(ranks[0].stdout.readline()) * 1000)
        if wrapped:
            shares.append(100 * (cpu_seconds(*tasks) - used) / (time.monotonic() - began))
        for rank in ranks:
            pods.kill(rank)
    for wrapped, name in ((False, "plain"), (True, "monitored")):
        print(f"DDP step, {name}: {', '.join(f'{step:.2f}' for step in steps[wrapped])} ms")
    change = statistics.median(steps[True]) / statistics.median(steps[False]) - 1
    print(f"The medians differ by {change:+.1%}")
    return [("CPU of the lead's monitor, % of the steps' time", max(shares), TARGET_PERCENT)]


def record(pods):
    """Play the lead to a hung pair. Returns each one's sample and details: waiting, then stuck."""
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
        listener.settimeout(60)
        links = [link(f"worker-{n}", star_port=listener.getsockname()[1]) for n in range(2)]
        ranks, streams = start_ranks(pods, HANGS, links), {}
        for _ in ranks:
            sock = stack.enter_context(listener.accept()[0])
            stream, handshake = sock.makefile("rb"), wire.Handshake(KEY, wire.STAR)
            sock.sendall(wire.encode(handshake.challenge(json.loads(stream.readline()))))
            streams[json.loads(stream.readline())["replica"]] = sock, stream
            sock.sendall(wire.encode({"type": "welcome"}))
        recorded = []
        for _, (sock, stream) in sorted(streams.items()):
            messages = map(json.loads, stream)
            samples = (rank for message in messages for rank in message["sample"]["ranks"])
            sample = next(rank for rank in samples if rank["count"] and rank["still"] > 1.5)
            sock.sendall(wire.encode({"type": "ask", "id": 0}))
            details = next(m["details"] for m in messages if m["type"] == "details")
            recorded.append((sample, details["ranks"][0]))
    for rank in ranks:
        pods.kill(rank)
    return recorded


def verdict(pods, count):
    """Each rank is a pod of its own, which is the most work for the lead."""
    waiting, stuck = record(pods)
    guilty = count // 3
    played = [stuck if rank == guilty else waiting for rank in range(count)]
    lead = link(replicas={"master": 1, "worker": count})
    process = pods.start(["sleep", "100"], to=lead)
    eventually(lambda: ask(lead.control_port, "watch"))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        began, agent = time.monotonic(), agent_of(process)
        peers, spoke = [], began
        for n in range(count):
            peer = Peer(lead.star_port, wire.STAR, replica=f"worker-{n}", attempt="")
            peers.append(stack.enter_context(peer))
            if time.monotonic() > spoke + 10:  # the lead drops a pod that stays silent
                spoke = time.monotonic()
                for peer in peers:
                    peer.send({"type": "sample", "sample": {"ranks": []}})
        assert all(peer.receive() == {"type": "welcome"} for peer in peers)
        print(f"{count} pods joined, one after another, in {time.monotonic() - began:.1f} s")

        def send_samples(step, still):
            for rank, (peer, (sample, _)) in enumerate(zip(peers, played, strict=True)):
                changes = {"rank": rank, "count": sample["count"] + step, "still": still}
                peer.send({"type": "sample", "sample": {"ranks": [{**sample, **changes}]}})

        used, began = cpu_seconds(*tasks_of(agent)), time.monotonic()
        for step in range(4):
            hung = time.monotonic()
            send_samples(step, 0)
            time.sleep(max(0, hung + 1 - time.monotonic()))
        share = (cpu_seconds(*tasks_of(agent)) - used) / (time.monotonic() - began)
        print(f"While they train, the lead's agent takes {share:.0%} of a core")

        first = stack.enter_context(selectors.DefaultSelector())
        first.register(peers[0].socket, selectors.EVENT_READ)
        while True:
            assert time.monotonic() < hung + 40, "the lead never asked for details"
            send_samples(step, round(time.monotonic() - hung, 1))
            if first.select(0.9):
                break
        asked, used = time.monotonic(), cpu_seconds(*tasks_of(agent))
        time.sleep(ASK_SECONDS)
        for rank, (peer, (_, details)) in enumerate(zip(peers, played, strict=True)):
            own = {"ranks": [{**details, "rank": rank, "world": count}]}
            peer.send({"type": "details", "id": peer.receive()["id"], "details": own})
        report = eventually(lambda: _stuck_report(lead), interval=0.02)
        replicas = {f"worker-{n}": Replica(f"train-worker-{n}") for n in range(count)}
        used = cpu_seconds(*tasks_of(agent)) - used - time.process_time()
        (found,) = diagnose(report, replicas)
        now, used = time.monotonic(), used + time.process_time()
        peak = kilobytes(agent, "status", "VmHWM") * 1024 / 1e6
    assert found.pods[0] == f"train-worker-{guilty}", found
    print(f"{found.reason.name}: {found.message}")
    print(f"That was {now - hung:.1f} s after the last step. The agent's peak was {peak:.0f} MB")
    print(f"The verdict took {used:.2f} s of CPU, in the agent and the diagnosis")
    return [("from the lead's suspicion to the verdict, s", now - asked, TARGET_VERDICT_SECONDS)]


def _stuck_report(lead):
    report = decode_report(ask(lead.control_port, "watch")["report"])
    return report if report.stuck else None


def main():
    parts = {"start-up": start_up, "memory": memory, "training": training}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--only", choices=[*parts, "verdict"], action="append")
    options = parser.parse_args()
    parts["verdict"] = lambda pods: verdict(pods, options.ranks)
    with tempfile.TemporaryDirectory() as scratch:
        pods = Pods(mount_config_map(Path(scratch, "monitor")), Path(scratch))
        with contextlib.closing(pods):
            results = [row for name in options.only or parts for row in parts[name](pods)]
    print()
    for name, value, target in results:
        print(f"{name}: {value:.3g} ({'under' if value < target else 'MISSES'} {target})")
    return int(any(value >= target for _, value, target in results))


if __name__ == "__main__":
    sys.exit(main())
