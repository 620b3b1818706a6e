"""Random histories of jobs that restart in place.

`InPlaceHistory` adds supervisors to the histories that check the lifecycle's promises. `compare`
plays one series of faults three times, and all must end alike: with new pods for each restart, in
place, and in place under an operator that is killed in the midst of each restart.
"""

import random
from typing import NamedTuple

from msgspec import structs

from drawbar.apis.registry import APIS
from drawbar.lifecycle.snapshot import Snapshot
from tests.simulation import jobs
from tests.simulation.history import History
from tests.support import monitored
from tests.support.supervised import Supervised
from tests.support.watch import Watch
from tests.support.world import PEER_LOST

SITE = structs.replace(monitored.SITE, kubectl_image=jobs.SITE.kubectl_image)


def random_job(rng, kind, restart="in-place"):
    manifest = jobs.random_job(rng, kind)
    manifest["metadata"].setdefault("annotations", {})["drawbar/restart"] = restart
    if "trainer" in manifest["spec"]:
        manifest["spec"]["trainer"]["command"] = ["train"]
    return manifest


class InPlaceHistory(History, Supervised):
    SITE = SITE
    random_job = staticmethod(random_job)

    def restart_operator(self):
        self.close_tunnels()
        super().restart_operator()

    def faulty_pass(self):
        self.expire()
        self.facts = {"answers": self.answers()}
        super().faulty_pass()
        self.facts = {}

    def follow(self, planned):
        if self.rng.random() < 0.9:
            self.send_orders(planned.orders)
        super().follow(planned)

    def trainer_runs(self, name):
        program = self.live_programs().get(name)
        return super().trainer_runs(name) and (not program or program.state == "running")

    def one_is_held_up(self):
        """A program may also be slow to stop, or its monitor out of reach."""
        super().one_is_held_up()
        self.is_disturbed = True
        self.rng.choice([self.slow, self.deaf]).update(self.pick())

    def old_pods_go(self):
        self.slow.clear()
        super().old_pods_go()

    def calm_down(self):
        self.slow.clear()
        self.deaf.clear()
        return super().calm_down()

    def _note_start(self, name):
        """No program runs before its attempt is stored, twice in it, or once its work is done."""
        super()._note_start(name)
        attempt = self.programs[name].attempt
        assert attempt <= (stored := self.status.attempt or 0)
        assert f"{self.job.name}-{name}" not in self.finished_work or attempt < stored
        limit = self.job.policy.backoff_limit
        runs = sum(each == name for each, _ in self.runs)
        assert self.is_disturbed or limit is None or runs <= limit + 1


class Outcome(NamedTuple):
    ending: str
    retries: int
    disruptions: int
    causes: list[tuple[str, str, int | None]]


class Series:
    """A job that suffers one fault after another, each once it has recovered from the last."""

    def __init__(self, seed, restart, *, has_crashes=False):
        self.rng = rng = random.Random(seed)  # the same draws in each of the three
        self.crashes = random.Random(~seed) if has_crashes else None
        kinds = sorted(APIS)
        manifest = random_job(rng, kinds[seed % len(kinds)], restart)
        # These measure time, and the three take different times.
        manifest["metadata"]["annotations"].pop("drawbar/start-timeout", None)
        for policy in (manifest["spec"], manifest["spec"].get("runPolicy", {})):
            policy.pop("activeDeadlineSeconds", None)
            policy.pop("ttlSecondsAfterFinished", None)
        self.world = Supervised(manifest, SITE)
        self.world.runtime = jobs.random_runtime(rng) if self.world.job.runtime_ref else ""
        self.log = []

    def play(self):
        world, rng = self.world, self.rng
        world.suspend(False)
        self.recover()
        for _ in range(rng.randint(1, 4)):
            if not (running := self.running()):
                break
            fault = rng.choice([self.crash, self.crash, self.kill, self.evict, self.finish])
            fault(victim := rng.choice(running), [name for name in running if name != victim])
            self.log.append(f"{fault.__name__} {victim}")
            if self.crashes:
                self.kill_operator()
            self.recover()
        for _ in range(4):
            for name in self.running():
                world.exit(name)
            self.recover()
        status = world.status
        causes = [(f.counted.reason, f.counted.pod, f.counted.exit_code) for f in status.failures]
        return Outcome(world.state, status.retries, status.disruptions, causes)

    def running(self):
        world = self.world
        states = {n: world.pod(n)["status"].get("containerStatuses") for n in sorted(world.names())}
        live = [name for name, each in states.items() if each and "running" in each[0]["state"]]
        return [] if world.status.is_finished else live

    def recover(self):
        world = self.world
        for _ in range(3):
            world.wait(5).recover()
            for name in world.names():
                pod = world.pod(name)
                if pod["status"]["phase"] == "Running" and pod["spec"]["restartPolicy"] != "Never":
                    world.restart(name)
        world.wait(61)

    def kill_operator(self):
        """After a few passes, before or after the last one's orders and actions."""
        world, rng = self.world, self.crashes
        for _ in range(passes := rng.randint(0, 5)):
            world.step()
            if rng.random() < 0.3:
                world.finish_deletions()
        if has_stored := rng.random() < 0.5:
            world.store(world.think().status)
        world.close_tunnels()
        world.watch = Watch()
        world.now += (away := rng.choice([0, 2, 15, 29, 31, 36, 300]))
        self.log.append(f"away {away}s after {passes} passes{', and a write' * has_stored}")

    # The faults.

    def crash(self, victim, others):
        self.world.exit(victim, 1, "KeyError: 'label'")
        self.peers_notice(others)

    def kill(self, victim, others):
        self.world.exit(victim, 137, reason=self.rng.choice([None, "OOMKilled"]))
        self.peers_notice(others)

    def evict(self, victim, others):
        self.world.evict(victim)
        self.peers_notice(others)

    def finish(self, victim, _others):
        self.world.exit(victim)

    def peers_notice(self, others):
        world = self.world
        snapshot = Snapshot(world.job, world.observe(), world.now, world.site)
        group = {n for r, n in snapshot.names.items() if snapshot.failure_restarts_all(r)}
        for name in self.rng.sample(others, min(len(others), self.rng.randint(0, 2))):
            world.now += 1  # within one second, the order is not promised
            if f"{world.job.name}-{name}" in group:
                world.exit(name, 1, PEER_LOST)


def compare(seed):
    runs = [Series(seed, "group"), Series(seed, "in-place")]
    runs.append(Series(seed, "in-place", has_crashes=True))
    try:
        group, in_place, disturbed = (each.play() for each in runs)
        assert in_place == group, "in place, against new pods"
        assert disturbed == in_place, "with the operator killed"
    except Exception as error:
        error.add_note(f"seed {seed}: {runs[0].world.manifest}\n{runs[-1].log}")
        error.add_note("\n".join(str(each.world.status.failures) for each in runs))
        raise
    return in_place, runs[1].world
