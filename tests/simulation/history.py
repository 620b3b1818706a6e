"""One random history of one job, with the lifecycle's promises checked all along.

The back end keeps to what `Plan` asks of it and no more: its caches lag and skip states, it holds
status that is not urgent, its requests fail or go twice, and it crashes after any write.
"""

import copy
import random
from collections import Counter

import msgspec
from msgspec import structs

from drawbar.apis.registry import APIS, framework_of, resolve_runtime
from drawbar.findings.catalogue import blocks
from drawbar.lifecycle.actions import Create, Delete, DeleteJob, StopPod
from drawbar.lifecycle.policies.findings import ALLOWANCE_SECONDS
from drawbar.lifecycle.reconcile import plan
from drawbar.lifecycle.state.attempt_record import AttemptRecord
from drawbar.model.goodput import spent_until
from drawbar.model.observed import NAME_TAKEN, Child, Observed
from drawbar.model.pod import Pod
from tests.simulation.jobs import SITE, random_job, random_runtime
from tests.simulation.runtimes import Promises
from tests.support.watch import Watch
from tests.support.world import EPOCH, PEER_LOST, World, written

REFUSALS = [
    (403, "Forbidden", "exceeded quota: team, requested: pods=1, used: pods=9, limited: pods=9"),
    (403, "Forbidden", 'violates PodSecurity "restricted:latest"'),
    (409, NAME_TAKEN, ""),
]


def verdict(condition):
    return condition.type, condition.status, condition.reason, condition.last_transition_time


class History(World):
    SITE = SITE
    random_job = staticmethod(random_job)

    def __init__(self, seed, kind=None):
        self.rng = random.Random(seed)
        kinds = sorted(APIS)
        manifest = self.random_job(self.rng, kind or kinds[seed % len(kinds)])
        manifest["metadata"]["creationTimestamp"] = written(EPOCH)
        field = getattr(APIS[manifest["kind"]].kind, "replica_field", "")
        for role in manifest["spec"].get(field, {}).values():
            role["template"]["spec"]["containers"][0]["resources"] = {"limits": {"amd.com/gpu": 2}}
        super().__init__(manifest, self.SITE)
        self.log = []
        if self.job.runtime_ref:
            self.runtime_changes()
        self.is_disturbed = False  # by anything that may start a replica again for free
        self.is_harmed = False  # by anything that may fail the job
        self.has_crashed = False  # which alone may use a retry, time-outs aside
        self.true_successes = set()
        self.starts = Counter()
        self.crashes = Counter()
        self.finished_work = set()
        self.uids = set()
        self.sound_roles = None  # while the spec is broken
        self.restart_operator()

    def play(self):
        rng = self.rng
        if rng.random() < 0.4:  # most of what can go wrong needs a job that runs
            self.log.append("a clean start")
            self.run().catch_up(everything=True)
        # Each history has its own mix, so that some are calm and some are all faults.
        weights = [
            weight * rng.choice([0, 1, 1, 3]) if rare else weight for _, weight, rare in MOVES
        ]
        for move, _, _ in rng.choices(MOVES, weights, k=rng.randint(8, 40)):
            if self.is_deleted:
                return self
            self.log.append(move.__name__)
            getattr(self, move.__name__)()
        if self.job.runtime_ref and rng.random() < 0.5:
            self.log.append("a bad spell")
            self.stages_succeed_or_crash()
        self.log.append("faults stop")
        return self.calm_down()

    # The back end.

    def restart_operator(self):
        self.held, self.seen, self.watch = None, {}, Watch()
        self.lagging = Watch()
        self.refusals.clear()
        self.catch_up(everything=True)

    def catch_up(self, everything=False):
        """Each watch moves on by itself, to the present."""
        for watch in ("job", "pods", "others"):
            if not everything and self.rng.random() < 0.25:
                continue
            if watch == "job":
                self.seen_job = self.job
                continue
            for key in [*self.seen, *self.objects]:
                if (key[0] == "Pod") == (watch == "pods"):
                    self.see(key)

    def see(self, key):
        if key[0] == "Pod":
            self.lagging.see(key[1], self.objects.get(key), is_watched=False)
        if key in self.objects:
            self.seen[key] = msgspec.convert(self.objects[key], Pod if key[0] == "Pod" else Child)
        else:
            self.seen.pop(key, None)

    def faulty_pass(self):
        rng, pods, children = self.rng, {}, {}
        self.catch_up()
        for (kind, name), view in self.seen.items():
            (pods if kind == "Pod" else children.setdefault(kind, {}))[name] = view
        job = structs.replace(self.seen_job, status=self.held or self.status)
        observed = Observed(
            pods=pods,
            histories=dict(self.lagging.histories),
            children=children,
            refusals=tuple(self.refusals),
            **self.facts,
        )
        planned = plan(resolve_runtime(job, self.runtime), observed, self.now, self.site)
        if planned.status == self.status or not planned.urgent:
            self.held = planned.status
        elif self.seen_job is not self.job or rng.random() < 0.05:
            return  # a conflict, or the write failed
        else:
            self.held = None
            self.store(planned.status)
        self.follow(planned)

    def follow(self, planned):
        rng = self.rng
        for step in planned.steps:
            went_through = True
            for action in rng.sample(step.actions, len(step.actions)):
                if rng.random() < 0.02:
                    self.restart_operator()
                    return
                went_through &= self.send(action)
            if not went_through:
                return

    def send(self, action):
        if self.rng.random() < 0.04:
            return False
        done = self.carry_out(action)
        if self.rng.random() < 0.05:
            self.carry_out(action)
        if not isinstance(action, DeleteJob):
            made = getattr(action, "manifest", None)
            kind = made["kind"] if made else getattr(action, "kind", "Pod")
            self.see((kind, made["metadata"]["name"] if made else action.name))
        return done

    # The promises.

    @property
    def generation(self):
        return str(self.status.generation_of(self.status.attempt or 0))

    def store(self, status):
        before, limit = self.status, self.job.policy.backoff_limit
        assert not (status.holds("Succeeded") and status.holds("Failed"))
        if before.is_finished:
            # Better evidence may name another replica in the message.
            assert list(map(verdict, status.conditions)) == list(map(verdict, before.conditions))
            assert status.completion_time == before.completion_time
        if before.memory and before.memory.decided_time:
            assert not status.holds("Failed")
            assert status.attempt == before.attempt
        assert status.conditions[-1].status == "True"
        if before.memory and before.memory.runtime:
            assert status.memory.runtime == before.memory.runtime
        assert status.is_finished == (status.completion_time is not None)
        assert status.attempt >= (before.attempt or 0)
        assert limit is None or status.retries <= limit
        self.check_the_blame(before, status)
        super().store(status)
        assert self.status == status
        self.check_where_the_time_went(before, status)
        self.finished_work = {
            self.job.pod_name(replica)
            for replica in AttemptRecord.read(status.memory.roles).succeeded
        }
        assert self.finished_work <= self.true_successes
        assert self.true_successes or not status.holds("Succeeded")
        if self.job.runtime and status.is_finished:
            self.check_that_the_runtime_ends_it(status)
        if status.attempt == before.attempt and before.memory:
            sizes = {name: role.size for name, role in status.memory.roles.items()}
            for replica in AttemptRecord.read(before.memory.roles).succeeded:
                is_scaled_away = replica.number >= sizes.get(replica.role, 0)
                assert is_scaled_away or self.job.pod_name(replica) in self.finished_work

    def check_where_the_time_went(self, before, status):
        """The parts add up to the job's age, and what was once counted stays so."""
        spent = spent_until(structs.replace(self.job, status=status), self.now)
        end = status.completion_time.timestamp() if status.is_finished else int(self.now)
        assert sum(spent.seconds.values()) == end - EPOCH
        assert (spent.activity == "") == status.is_finished
        assert not status.holds("Suspended") or spent.activity in ("queued", "")
        assert spent.activity != "running" or status.holds("Running") or status.memory.decided_time
        for activity, held in spent.gpu_seconds.items():
            assert 0 < held <= 2 * len(self.starts) * spent.seconds[activity]
        for activity, seconds in before.time_spent.seconds.items() if before.time_spent else ():
            assert status.time_spent.seconds[activity] >= seconds > 0

    def check_that_the_runtime_ends_it(self, status):
        promises = Promises(self.job)
        if status.holds("Succeeded"):
            assert promises.is_complete(self.true_successes)
        elif "backoff limit" in status.condition("Failed").message:
            is_timed = "drawbar/start-timeout" in self.job.annotations
            assert is_timed or promises.may_give_up(status.failures[-1].counted.pod, self.crashes)

    def check_the_blame(self, before, status):
        # A retry is only ever given back for a disruption.
        assert status.restarts >= (before.restarts or 0)
        assert status.disruptions >= before.disruptions
        has_restarted = status.attempt > (before.attempt or 0) and not status.is_finished
        if has_restarted and status.failures != before.failures:
            is_refund = status.disruptions > before.disruptions
            assert status.restarts > (before.restarts or 0) or status.memory.quota_wait or is_refund
        if "drawbar/start-timeout" not in self.job.annotations:
            assert self.has_crashed or not status.retries
        if status.holds("Failed") and not self.is_harmed:
            assert status.failures[-1].reason in ("DeadlineExceeded", "StartTimeout", "InvalidJob")

    def exit(self, name, code=0, *args, **more):
        if not code and self.pod(name)["spec"]["restartPolicy"] == "Always":
            self.is_harmed = self.has_crashed = True  # its restart counts, as on Kubeflow
        elif not code and "deletionTimestamp" not in self.pod(name)["metadata"]:
            self.true_successes.add(f"{self.job.name}-{name}")
        return super().exit(name, code, *args, **more)

    def carry_out(self, action):
        if not isinstance(action, Create):
            assert isinstance(action, DeleteJob) or action.uid in self.uids
            assert self.status.is_finished or not isinstance(action, DeleteJob | StopPod)
            if isinstance(action, Delete) and action.kind == "Pod":
                self.check_that_it_may_go(action)
            return super().carry_out(action)
        metadata = action.manifest["metadata"]
        assert metadata["namespace"] == self.job.namespace
        assert metadata["ownerReferences"][0]["uid"] == self.job.uid
        assert not self.status.is_finished
        if not super().carry_out(action):
            return False
        self.uids.add(self.objects[action.manifest["kind"], metadata["name"]]["metadata"]["uid"])
        if action.manifest["kind"] == "Pod":
            labels = (self.pod(name)["metadata"]["labels"] for name in self.names())
            assert {each["drawbar/attempt"] for each in labels} == {self.generation}
            assert metadata["name"] not in self.finished_work
            # Only a worker that lost its pod with a broken gate is owed one after success.
            memory = self.status.memory
            assert not (memory and memory.decided_time) or memory.ungated
            self.check_its_turn(metadata["name"])
            self.starts[metadata["name"]] += 1
            limit = self.job.policy.backoff_limit
            assert self.is_disturbed or limit is None or self.starts[metadata["name"]] <= limit + 1
        return True

    def check_that_it_may_go(self, action):
        """Only clean-up deletes a pod that the written status has not disowned."""
        pod, memory = self._find("Pod", action.name, action.uid), self.status.memory
        labels = pod["metadata"]["labels"] if pod else {}
        if labels.get("drawbar/attempt") != self.generation:
            return
        if self.status.is_finished and self.job.policy.clean_pod_policy != "None":
            return
        if self.status.is_finished and action.force and "deletionTimestamp" in pod["metadata"]:
            assert "drawbar/lost-node-timeout" in self.job.annotations
            return
        replacement = int(labels.get("drawbar/replacement", 0))
        replaced = AttemptRecord.read(memory.roles).replaced if memory else {}
        for replica in self.job.replicas() if self.seen_job is self.job else ():
            if self.job.pod_name(replica) == action.name:
                assert replaced.get(replica, 0) > replacement

    def check_its_turn(self, pod):
        framework, done = framework_of(self.job), self.finished_work
        roles = [r.role for r in self.job.replicas() if self.job.pod_name(r) == pod]
        if not roles:  # the pass had not seen the latest edit
            return
        (role,) = roles
        assert not self.job.runtime or Promises(self.job).done_before(role) <= self.true_successes
        rules = framework.policy(self.job)
        if self.job.annotations.get("drawbar/restart", rules.restart) != "replica":
            is_member = self.job.size > 1 and rules.of(role).in_group and rules.of(role).trains
            is_member &= self.seen_job is self.job
            has_run = self.status.memory and self.status.memory.running_time
            if has_run and rules.is_elastic(role):  # it is Running before the last have started
                started = AttemptRecord.read(self.status.memory.roles).started
                has_run = pod in {self.job.pod_name(replica) for replica in started}
            assert not (is_member and has_run), "a newcomer in a group"
        for other, state in rules.of(role).starts_after.items():
            for name in (self.job.pod_name(r) for r in self.job.members(other)):
                phase = self.objects.get(("Pod", name), {}).get("status", {}).get("phase")
                has_ended = name in done or phase == "Succeeded"
                assert has_ended or self.is_disturbed or (state == "Ready" and phase != "Pending")

    def check_that_it_runs_or_tells_why_not(self):
        status = self.status
        if self.is_deleted or status.is_finished or status.holds("Running"):
            return
        changed = max(condition.last_update_time for condition in status.conditions).timestamp()
        is_explained = any(blocks(finding.reason) for finding in status.findings)
        assert is_explained or self.now < changed + ALLOWANCE_SECONDS

    def calm_down(self):
        self.refuse = lambda manifest: None
        self.restart_operator()
        self.finished_pods_are_collected()
        self.mend_spec()
        self.suspend(False)
        if self.job.runtime_ref:
            self.runtime = random_runtime(self.rng)
        self.settle()
        for _ in range(12):
            self.finish_deletions().run()
            if self.is_deleted or self.status.is_finished:
                break
            if down := [name for name in self.live() if not self.is_ready(name)]:
                for name in down:
                    self.restart(name)  # which also brings a lost node back
                self.settle()
            if self.status.holds("Running"):
                self.now += 1
                for name in self.live():
                    self.exit(name)
            elif self.job.roles:  # an initializer must end before the job can run
                roles = framework_of(self.job).policy(self.job).roles
                apart = [name for name, role in roles.items() if not role.trains]
                for name in self.live():
                    if name.startswith(tuple(apart)):
                        self.exit(name)
            self.wait(61)
        assert self.status.is_finished
        if self.wait(200).terminating():
            self.finish_deletions().settle()
        if not self.is_deleted:
            last = self.think()
            assert (last.status, last.steps, last.events) == (self.status, (), ())
            assert self.job.policy.clean_pod_policy != "All" or not self.names()
        return self

    # The moves.

    def live(self, *phases):
        phases = phases or ("Running",)
        return [name for name in self.names() if self.pod(name)["status"]["phase"] in phases]

    def pick(self, *phases):
        names = self.live(*phases)
        chosen = [self.rng.choice(names)] if names else []
        self.log[-1] += f" {chosen}"
        return chosen

    def trainer_runs(self, name):
        return "running" in self.pod(name)["status"]["containerStatuses"][0]["state"]

    def is_ready(self, name):
        conditions = self.pod(name)["status"]["conditions"]
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def quiet_spell(self):
        """The operator works without a fault for a while, and is woken only when it asks."""
        if self.held and self.held != self.status and self.seen_job is self.job:
            self.store(self.held)
        self.wait(seconds := self.rng.choice([0, 2, 16, 70, 250]))
        if seconds > 2 and not self.is_deleted:
            assert self.think().status == self.status, "a timer was missed"
        self.check_that_it_runs_or_tells_why_not()
        self.held = None
        self.catch_up(everything=True)

    def time_passes(self):
        self.now += self.rng.choice([0.3, 1, 4, 40])

    def pods_start(self):
        for name in sorted(set(self.live("Pending")) - set(self.terminating())):
            if not self.pod(name)["spec"].get("activeDeadlineSeconds"):
                self.start(name)

    def one_starts(self):
        self.start(*set(self.pick("Pending")) - set(self.terminating()))

    def old_pods_go(self):
        self.finish_deletions()

    def finished_pods_are_collected(self):
        for name in self.live("Succeeded"):
            if f"{self.job.name}-{name}" in self.finished_work:
                self.delete(name)

    def kubelet_restarts(self):
        for name in self.live():
            pod = self.pod(name)
            ended = pod["status"]["containerStatuses"][0]["state"].get(
                "terminated", {"exitCode": 1}
            )
            policy = pod["spec"]["restartPolicy"]
            if policy == "Always" or (policy == "OnFailure" and ended["exitCode"]):
                self.restart(name, back_off=self.rng.random() < 0.3)

    def one_succeeds(self):
        for name in filter(self.trainer_runs, self.pick()):
            self.exit(name)

    def one_fails(self):
        for name in filter(self.trainer_runs, self.pick()):
            self.is_harmed = self.has_crashed = True
            self.crashes[f"{self.job.name}-{name}"] += 1
            self.exit(name, self.rng.choice([1, 137]), self.rng.choice(["", PEER_LOST]))

    def dying_pods_exit_cleanly(self):
        for name in filter(self.trainer_runs, sorted(set(self.live()) & set(self.terminating()))):
            self.exit(name)

    def one_is_held_up(self):
        for name in self.pick("Pending"):
            if "containerStatuses" not in self.pod(name)["status"]:
                self.hold(name, self.rng.choice(["ErrImagePull", "ContainerCreating"]))

    def gate_cannot_run(self):
        for name in filter(self.is_gated, self.pick("Pending")):
            self.is_disturbed = True
            self.exit(name, 128, reason="StartError", container="drawbar-gate")

    def one_is_disrupted(self):
        for name in self.pick("Pending", "Running", "Succeeded", "Failed"):
            self.is_disturbed = self.is_harmed = True
            way = self.rng.choice(["delete", "force", "evict", "pressure", "node", "reboot"])
            self.log[-1] += f" {way}"
            if way in ("delete", "force") or name not in self.live("Pending", "Running"):
                self.delete(name, force=way == "force")
            elif way == "evict":
                self.evict(name)
            elif way == "pressure":
                self.fail_pod(name, "Evicted", "The node was low on resource: memory.")
            elif way == "reboot" and name in self.live() and self.trainer_runs(name):
                self.exit(name, 255, reason="Unknown")
            else:
                self.lose_node(name)

    def admission_changes(self):
        self.is_disturbed = True
        answer, room = self.rng.choice([None, *REFUSALS]), self.rng.randint(0, 2)
        self.refuse = lambda made: made["kind"] == "Pod" and len(self.names()) >= room and answer

    def suspend_flips(self):
        self.is_disturbed = True
        self.suspend(not self.job.policy.suspend)

    def workers_are_scaled(self):
        if self.job.count("Worker"):
            self.is_disturbed = True
            self.scale(self.rng.randint(1, 4))

    def spec_breaks_or_mends(self):
        """A role loses its image or its replicas, which may leave the job invalid."""
        if self.job.runtime_ref or self.mend_spec():
            return
        self.is_disturbed, field = True, self.job.kind.replica_field
        self.sound_roles = copy.deepcopy(roles := self.manifest["spec"][field])
        role = roles[self.rng.choice(sorted(roles))]
        if self.rng.random() < 0.6:
            self.edit(lambda _: role.update(replicas=0))
        else:
            self.edit(lambda _: role["template"]["spec"]["containers"][0].pop("image"))

    def mend_spec(self):
        roles, self.sound_roles = self.sound_roles, None
        return roles and self.edit(lambda spec: spec.update({self.job.kind.replica_field: roles}))

    def runtime_changes(self):
        if self.job.runtime_ref:
            self.runtime = random_runtime(self.rng) if self.rng.random() < 0.85 else ""

    def stages_succeed_or_crash(self):
        """Single moves seldom get a job through its stages and to the end of its retries."""
        self.refuse = lambda manifest: None
        self.restart_operator()
        for _ in range(self.rng.randint(2, 8)):
            if self.recover().status.is_finished:
                return
            self.now += 1
            self.log.append("then")
            self.rng.choice([self.one_fails, self.one_fails, self.one_succeeds])()

    def operator_crashes(self):
        self.restart_operator()


MOVES = [
    (History.faulty_pass, 30, False),
    (History.quiet_spell, 8, False),
    (History.time_passes, 6, False),
    (History.pods_start, 16, False),
    (History.one_starts, 4, False),
    (History.old_pods_go, 8, False),
    (History.kubelet_restarts, 4, False),
    (History.finished_pods_are_collected, 3, True),
    (History.one_succeeds, 5, True),
    (History.one_fails, 5, True),
    (History.one_is_held_up, 1, True),
    (History.gate_cannot_run, 0.5, True),
    (History.one_is_disrupted, 3, True),
    (History.admission_changes, 1, True),
    (History.suspend_flips, 1.5, True),
    (History.workers_are_scaled, 1.5, True),
    (History.spec_breaks_or_mends, 1, True),
    (History.dying_pods_exit_cleanly, 2, True),
    (History.runtime_changes, 1, True),
    (History.operator_crashes, 2, True),
]


def play(seed, kind=None, of=History):
    history = of(seed, kind)
    try:
        return history.play()
    except Exception as error:
        error.add_note(f"seed {seed}: {history.manifest}\n{history.log}\n{history.status}")
        raise
