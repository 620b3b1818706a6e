"""Which pods get the monitor, and that its absence costs a job nothing else."""

import pytest

from drawbar.lifecycle.objects.monitor_command import unwrap
from drawbar.model.quotas import Quota
from tests.lifecycle.objects.meshed import ISTIO
from tests.support.jobs import manifest, role
from tests.support.monitored import COMMAND, SITE, monitored_job
from tests.support.mpi import over_ssh
from tests.support.trainjob import mpi_runtime, trainjob, world_of
from tests.support.world import World

PORT, FAULT = "drawbar/monitor-port", "drawbar/monitor-fault"
ALL = ["master-0", "worker-0", "worker-1"]


def annotations(world, name):
    return world.pod(name)["metadata"].get("annotations", {})


def command(world, name):
    return world.pod(name)["spec"]["containers"][0].get("command")


def monitored(world):
    wrapped = [name for name in world.names() if unwrap(command(world, name) or [])[0]]
    assert wrapped == [name for name in world.names() if PORT in annotations(world, name)]
    return sorted(wrapped)


def kinds(world):
    return [action.manifest["kind"] for action in world.actions if hasattr(action, "manifest")]


def test_pods_with_a_command_get_it_after_one_config_map():
    world = World(monitored_job(), SITE).run()
    assert monitored(world) == ALL
    assert unwrap(command(world, "worker-1"))[1] == COMMAND
    assert kinds(world).count("ConfigMap") == 1
    assert kinds(world).index("ConfigMap") < kinds(world).index("Pod")
    env = world.env("worker-1")
    assert env["DRAWBAR_MONITOR_REPLICA"] == "worker-1"
    assert env["DRAWBAR_MONITOR_REPLICAS"] == "master=1,worker=2"
    assert env["DRAWBAR_MONITOR_LEAD_HOST"] == "job-master-0"
    assert (world.state, world.reasons) == ("Running", [])


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (monitored_job(settings={"monitor": "false"}), []),
        (manifest("PyTorchJob", Master=1, Worker=2), []),
        (manifest("PyTorchJob", Master=role(command=COMMAND), Worker=2), ["master-0"]),
        (manifest("MPIJob", Launcher=role(command=["mpirun"]), Worker=role(command=["sshd"])), []),
        (over_ssh(Worker=role(command=["sshd"])), []),
        (manifest("MPIJob", Launcher=role(command=["mpirun"])), ["launcher"]),
    ],
)
def test_others_run_as_they_are_written(job, expected):
    world = World(job, SITE).run()
    assert monitored(world) == expected
    assert bool([name for name in world.names("ConfigMap") if "monitor" in name]) == bool(expected)


@pytest.mark.parametrize(("nodes", "expected"), [(1, ["launcher-0-0"]), (2, [])])
def test_a_trainjobs_launcher_gets_it_if_every_rank_runs_there(nodes, expected):
    job = trainjob(nodes, command=["mpirun"])
    assert monitored(world_of(job, mpi_runtime(runLauncherAsNode=True), SITE).run()) == expected


def test_an_attempt_that_began_without_it_gets_it_only_with_the_next():
    world = World(monitored_job(settings={"restart": "replica"})).run()
    world.site, before = SITE, len(world.actions)
    assert len(world.settle().actions) == before
    world.delete("worker-1").recover()
    assert (world.state, monitored(world), world.names("ConfigMap")) == ("Running", [], [])
    world.suspend().settle().finish_deletions().suspend(False).run()
    assert monitored(world) == ALL


def test_a_newer_operator_leaves_a_jobs_copy_as_it_is():
    world = World(monitored_job(), SITE).run()
    world.site = type(SITE)(defaults=SITE.defaults, monitor_files={"data": {"start.sh": "new"}})
    world.exit("worker-0", 1).recover()
    assert (world.status.attempt, monitored(world)) == (1, ALL)
    assert kinds(world).count("ConfigMap") == 1
    # DNS may still have the address of the last attempt's lead.
    assert world.env("worker-0")["DRAWBAR_MONITOR_LEAD_HOST"] == "$(DRAWBAR_LEAD_ADDRESS)"


@pytest.mark.parametrize(
    "answer",
    [
        (403, "Forbidden", "exceeded quota: few, requested: configmaps=1, used: configmaps=1"),
        (403, "Forbidden", 'User "drawbar" cannot create resource "configmaps"'),
        (422, "Invalid", "data: Forbidden"),
        (409, "AlreadyExists", "it exists"),
    ],
)
def test_a_refused_config_map_costs_only_the_monitor(answer):
    world = World(monitored_job(), SITE)
    world.refuse = lambda made: answer if made["kind"] == "ConfigMap" else None
    world.run()
    assert (world.state, world.reasons, monitored(world)) == ("Running", [], [])
    assert not [event for event in world.events if event.warning]
    assert answer[2] in annotations(world, "master-0")[FAULT]


@pytest.mark.parametrize(("used", "expected"), [("4", ALL), ("5", [])])
def test_half_of_a_quota_on_config_maps_is_left_to_others(used, expected):
    quota = Quota({"count/configmaps": "10"}, {"count/configmaps": used})
    world = World(monitored_job(), SITE, quotas={"few": quota}).run()
    assert (world.state, monitored(world)) == ("Running", expected)


def test_the_config_map_goes_when_the_last_pod_has_stopped():
    world = World(monitored_job(settings={"finish-grace": "1s"}), SITE).run()
    world.exit("master-0").exit("worker-0").wait(5)
    assert world.state == "Succeeded"
    assert world.names("ConfigMap")
    assert not world.exit("worker-1").settle().names("ConfigMap")


@pytest.mark.parametrize("runtime", ["containerd", "CRI-O"])
def test_an_image_with_no_shell_runs_without_it_and_uses_no_retry(runtime):
    world = World(monitored_job(restart="Never"), SITE).settle()
    if runtime == "containerd":
        said = 'unable to start container process: exec: "sh": executable file not found in $PATH'
        world.exit("master-0", 128, said, reason="StartError")
    else:
        said = "container create failed: executable file `sh` not found in $PATH"
        world.hold("master-0", "CreateContainerError", said)
    world.settle().finish_deletions().settle()
    assert command(world, "master-0") == COMMAND
    assert not (world.status.failures or world.status.restarts)


@pytest.mark.parametrize("fault", ["permission denied", "is a directory"])
def test_a_command_that_cannot_start_fails_as_it_does_without_the_monitor(fault):
    def reason(kubelet_reason, before):
        world = World(monitored_job(restart="Never"), SITE).settle()
        said = f'{before}unable to start container process: exec: "python": {fault}'
        world.exit("master-0", 128, said, reason=kubelet_reason).settle()
        return world.status.reason, [failure.reason for failure in world.status.failures]

    assert reason("Error", "") == reason("StartError", "OCI runtime create failed: ")


def test_a_policy_that_refuses_the_monitors_volume_costs_only_the_monitor():
    said = 'admission webhook "rules" denied the request: volume drawbar-monitor is not allowed'
    world = World(monitored_job(), SITE)
    world.refuse = lambda made: (
        (400, "BadRequest", said) if PORT in made["metadata"].get("annotations", {}) else None
    )
    world.run()
    assert (world.state, world.reasons, monitored(world)) == ("Running", [], [])
    assert said in annotations(world, "master-0")[FAULT]


def test_the_file_policy_keeps_exceptions_out_of_the_termination_message():
    world = World(monitored_job(terminationMessagePolicy="File"), SITE).settle()
    assert world.env("master-0")["DRAWBAR_MONITOR_MESSAGE"] == ""


def test_pods_on_the_hosts_network_share_no_port():
    def ports(uid):
        job = monitored_job(pod={"hostNetwork": True})
        job["metadata"]["uid"] = uid
        world = World(job, SITE).settle()
        (star,) = {world.env(name)["DRAWBAR_MONITOR_STAR_PORT"] for name in ALL}
        return [star, *(annotations(world, name)[PORT] for name in ALL)]

    assert len({*ports("one"), *ports("two")}) == 8


def test_a_port_that_the_template_declares_is_avoided():
    world = World(monitored_job(ports=[{"containerPort": 61730}]), SITE).settle()
    assert world.env("master-0")["DRAWBAR_MONITOR_STAR_PORT"] == "61731"
    assert annotations(world, "master-0")[PORT] == "61732"


def test_its_port_goes_around_a_proxy_as_the_training_port_does():
    world = World(monitored_job(settings={"mesh": "keep"}), SITE, namespace=ISTIO).settle()
    excluded = annotations(world, "worker-0")["traffic.sidecar.istio.io/excludeOutboundPorts"]
    assert excluded == "23456,61730"
