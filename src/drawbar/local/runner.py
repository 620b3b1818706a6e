"""A local run from start to end: one thread that plans, carries the plan out, and waits.

Whether to restart, and whether the job succeeded, is decided by `plan` alone.
"""

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct, structs

from drawbar.apis.registry import framework_of
from drawbar.common.text import counted, listed
from drawbar.lifecycle.actions import Plan
from drawbar.lifecycle.reconcile import plan
from drawbar.local import machine
from drawbar.local.advice import news
from drawbar.local.folders import log_folder, scratch_folder
from drawbar.local.interpreter import find_python
from drawbar.local.kubelet.launch import Host
from drawbar.local.kubelet.node import Node
from drawbar.local.kubelet.store import Store, new_uid
from drawbar.local.monitor_listener import MonitorListener
from drawbar.local.options import Options, adapt
from drawbar.local.orders import OrderSender
from drawbar.local.process.execs import Execs
from drawbar.local.process.signals import stop_signals
from drawbar.local.requirements import with_requirements
from drawbar.model.job import Job, Replica
from drawbar.model.logs import LogKey
from drawbar.model.observed import Observed, Output
from drawbar.model.pod import Pod
from drawbar.model.runs import latest_run
from drawbar.model.site import Loopback, Site
from drawbar.monitor import bundle
from drawbar.report.replicas import LastOutput
from drawbar.terminal.output import Terminal

_MAX_PASSES = 20  # in a row, before output and signals get their turn
_MAX_EXCERPTS = 1024
_SLOW_STOP_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 30.0  # timers follow the wall clock, which jumps when a laptop sleeps


class Outcome(Struct, frozen=True):
    job: Job  # with its last status
    pods: Mapping[str, Pod]
    output: Mapping[str, LastOutput]
    log_folder: Path
    python: Path
    stopped_by: signal.Signals | None  # set if the job did not get to its end


def run_job(job: Job, options: Options, terminal: Terminal) -> Outcome:
    """Run the job until every process has gone. `Unrunnable` is raised before any starts."""
    if job.policy.suspend or job.policy.managed_elsewhere:
        terminal.note("The manifest leaves its start to a queue. Here it starts at once.")
    job = adapt(job, options)
    host_python = find_python(options.python, os.environ)
    environ = dict(os.environ)
    if options.requirements:
        # The chosen environment's other programs, such as mpirun, stay within reach.
        environ["PATH"] = os.pathsep.join([str(host_python.parent), *os.get_exec_path()])
        host_python = with_requirements(host_python, options, terminal)
    job = structs.replace(job, uid=new_uid(), created=time.time())
    machine.allow_open_files()
    asked = machine.gpus_asked(job)
    present = machine.find_gpus(os.environ)
    gpus = machine.share_gpus(asked, present)
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        signals = stack.enter_context(stop_signals(selector, terminal.stop_waiting_for_readers))
        ports = stack.enter_context(machine.free_ports(2 * job.size + 1, options.size_flag))
        scratch = stack.enter_context(scratch_folder())
        execs = Execs(scratch / "exec") if framework_of(job).execs_into_pods else None
        host = Host(
            options=options,
            store=Store(options.objects),
            python=host_python,
            scratch=scratch,
            execs=execs,
            cores=max(1, machine.core_count() // job.size),
            environ=environ,
        )
        logs = log_folder(options.log_dir, job.name)
        node = Node(job, host, gpus, selector, terminal, logs)
        stack.callback(node.close)
        processes = min((len(share) for share in gpus.values() if share), default=1)
        loopback = Loopback(
            ports=dict(zip(job.replicas(), ports[: job.size], strict=True)),
            processes=processes,
            kubectl=str(execs.kubectl) if execs else "",
            star_port=ports[-1],
            control_ports=dict(zip(job.replicas(), ports[job.size : -1], strict=True)),
        )
        site = Site(loopback=loopback, monitor_files=bundle.files())
        listener = stack.enter_context(contextlib.closing(MonitorListener(job, selector)))
        sender = stack.enter_context(contextlib.closing(OrderSender(job, selector)))
        run = _Run(job, site, node, selector, terminal, signals, listener, sender)
        run.create()
        _announce(job, node, host_python, terminal)
        _warn_of_gpus(asked, present, terminal)
        stopped_by = run.follow()
        run.stop()
    trainers = node.trainer_logs().items()
    output = {pod: LastOutput(latest_run(log.tail), log.last_time or None) for pod, log in trainers}
    return Outcome(run.job, node.last_seen, output, logs, host_python, stopped_by)


def _announce(job: Job, node: Node, python: Path, terminal: Terminal) -> None:
    roles = ", ".join(f"{role.replicas} {role.name}" for role in job.roles)
    terminal.note(f"Running {job.kind.name} {job.name} on this machine: {roles}.")
    terminal.note(f"Images are not pulled. Python is {python}.")
    volumes = (pod.launcher.volumes for pod in node.pods.values())
    persistent = {path: folder for each in volumes for path, folder in each.persistent.items()}
    for mount_path, folder in persistent.items():
        terminal.note(f"{mount_path} is {folder}, which is kept between runs.")


def _warn_of_gpus(asked: Mapping[Replica, int], present: Sequence[str], terminal: Terminal) -> None:
    wanted, askers = sum(asked.values()), sum(map(bool, asked.values()))
    if wanted <= len(present):
        return
    if not present:
        effect = "so it runs without"
    elif askers > len(present):
        effect = "so replicas share them, which NCCL refuses; shrink the job with --workers N"
    else:
        effect = "so each replica gets fewer"
    terminal.note(f"The job asks for {counted(wanted, 'GPU')}; found {len(present)}, {effect}.")


@dataclass
class _Run:
    job: Job
    site: Site
    node: Node
    selector: selectors.BaseSelector
    terminal: Terminal
    signals: list[signal.Signals]
    listener: MonitorListener
    sender: OrderSender
    output: Output | None = None
    excerpts: dict[LogKey, str] = field(default_factory=dict)

    def create(self) -> None:
        """Make the pods and start none, so that what cannot run is known before anything runs."""
        for _ in range(_MAX_PASSES):
            if self.node.pods or self.job.status.is_finished:
                return
            self._pass({}, time.time())

    def follow(self) -> signal.Signals | None:
        """Run until the job ends. If a signal comes first, return it."""
        while not self.signals and not self.terminal.is_closed:
            wake = self._settle()
            if self.job.status.is_finished:
                return None
            self._wait(wake)
        return self.signals[0] if self.signals else signal.SIGPIPE

    def stop(self) -> None:
        """Terminate, wait and kill, as deleting the job would. A further signal cuts the wait."""
        node, handled = self.node, min(1, len(self.signals))
        self.listener.listen(None, time.time())
        self.sender.close()
        if handled:
            self.terminal.note("Stopping the replicas. Press Ctrl-C again to kill them.")
        note_at = None if handled else time.time() + _SLOW_STOP_SECONDS
        while node.pods:
            now = time.time()
            node.observe(now)
            if note_at and now >= note_at:
                slow, note_at = listed(list(node.pods)), None
                self.terminal.note(f"Waiting for {slow} to stop. Press Ctrl-C to kill at once.")
            # One hang-up comes twice, from the terminal and from the shell.
            is_urgent = any(number != signal.SIGHUP for number in self.signals[handled:])
            for pod in node.pods.values():
                pod.delete(now, force=is_urgent)
            node.advance(now)
            if node.pods:
                self._wait(note_at)
        if self.job.status.is_finished:
            # Clear any findings about pods that were left running.
            observed = Observed(children=node.store.children)
            status = plan(self.job, observed, time.time(), self.site).status
            self.job = structs.replace(self.job, status=status)

    def _settle(self) -> float | None:
        """Plan until nothing changes, and return the time of the next pass."""
        pods = self.node.observe(time.time())
        for _ in range(_MAX_PASSES):
            now, status = time.time(), self.job.status
            planned = self._pass(pods, now)
            if planned.status.is_finished:
                return None
            self.node.advance(now)
            seen, pods = pods, self.node.observe(now)
            has_news = self.listener.listen(planned.listening, now)
            if not has_news and pods == seen and planned.status == status and not planned.steps:
                return planned.wake
        return time.time() + 0.05

    def _pass(self, pods: Mapping[str, Pod], now: float) -> Plan:
        planned = self._plan(pods, now)
        if planned.ask_output:
            logs = self.node.trainer_logs().values()
            self.output = Output(max((log.last_time for log in logs), default=0.0), now)
            planned = self._plan(pods, now)
        for message in news(self.job.status, planned.status):
            self.terminal.note(message)
        self.job = structs.replace(self.job, status=planned.status)
        self.sender.send(planned.orders, now)
        for action in planned.actions:
            self.node.carry_out(action, now)
        return planned

    def _plan(self, pods: Mapping[str, Pod], now: float) -> Plan:
        """Plan, and plan again for as long as the plan asks for logs."""
        logs = self.excerpts = dict(list(self.excerpts.items())[-_MAX_EXCERPTS:])
        children = self.node.store.children
        while True:
            observed = Observed(pods=pods, children=children, output=self.output, logs=logs)
            heard, answers = self.listener.heard, self.sender.answers
            observed = structs.replace(observed, monitor=heard, answers=answers)
            observed = structs.replace(observed, readings=self.listener.readings)
            planned = plan(self.job, observed, now, self.site)
            if not planned.read_first.logs:
                return planned
            logs.update({each.key: self.node.excerpt(each) for each in planned.read_first.logs})

    def _wait(self, wake: float | None) -> None:
        """Pass output on until a process changes, a signal comes, or a timer is due."""
        times = [
            wake,
            self.listener.due,
            self.sender.due,
            time.time() + _LONGEST_WAIT_SECONDS,
            *self.node.wake_times(),
        ]
        until = min(when for when in times if when is not None)
        logs, was_closed = self.node.logs.values(), self.terminal.is_closed
        while True:
            soonest = min([until, *(log.due for log in logs if log.due)])
            ready = self.selector.select(max(0.0, soonest - time.time()))
            # One callback may close the pipe of another, which then finds nothing to do.
            has_changed = any([key.data() for key, _ in ready])  # noqa: C419
            now = time.time()
            for log in logs:
                if log.due and log.due <= now:
                    log.flush()
            if has_changed or now >= until or self.terminal.is_closed != was_closed:
                return
