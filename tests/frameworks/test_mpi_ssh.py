"""MPIJob `v2beta1`: MPI Operator's names, files and variables, on the one lifecycle."""

import subprocess

import pytest

from drawbar.apis.registry import lint_job, read_job
from drawbar.model.site import Site
from tests.support.jobs import role
from tests.support.mpi import mpi, over_ssh
from tests.support.trainjob import mpi_runtime, trainjob, world_of
from tests.support.world import World

PREFIX = "training.kubeflow.org"
HOSTS = [f"job-worker-{n}.job.ml.svc" for n in range(2)]
ELASTIC = "horovodrun -np 2 --host-discovery-script /etc/mpi/discover_hosts.sh train"


def file_of(world, name):
    return world.objects["ConfigMap", "job-config"]["data"][name]


def discovered(world):
    script = file_of(world, "discover_hosts.sh")
    return subprocess.check_output(["sh", "-c", script], text=True).split()


def first(world, pod):
    return world.pod(pod)["spec"]["containers"][0]


def inits(world, pod="launcher"):
    return [each["name"] for each in world.pod(pod)["spec"].get("initContainers", ())]


def labels(world, pod):
    given = world.pod(pod)["metadata"]["labels"]
    return [given.get(f"{PREFIX}/{key}") for key in ("operator-name", "job-role", "replica-index")]


def test_a_job_has_mpi_operators_objects_labels_and_host_names():
    world = World(over_ssh()).settle()
    others = [("ConfigMap", "job-config"), ("Secret", "job-ssh"), ("Service", "job")]
    assert sorted(key for key in world.objects if key[0] != "Pod") == others
    for key in others:
        metadata = world.objects[key]["metadata"]
        assert metadata["labels"]["app"] == "job"
        assert metadata["ownerReferences"][0]["apiVersion"] == "kubeflow.org/v2beta1"
    assert labels(world, "launcher") == ["mpi-operator", "launcher", None]
    assert labels(world, "worker-1") == ["mpi-operator", "worker", "1"]
    assert world.pod("launcher")["metadata"]["labels"]["job-name"] == "job-launcher"
    for name in world.names():
        spec = world.pod(name)["spec"]
        assert (spec["hostname"], spec["subdomain"]) == (f"job-{name}", "job")
        assert world.env(name)["K_MPI_JOB_ROLE"] == name.partition("-")[0]
        assert {"name": "ssh-auth", "mountPath": "/root/.ssh"} in first(world, name)["volumeMounts"]
    assert world.pod("worker-0")["spec"]["dnsConfig"] == {"searches": ["job.ml.svc.cluster.local"]}
    assert first(world, "worker-0")["command"] == ["/usr/sbin/sshd", "-De"]


@pytest.mark.parametrize(
    ("library", "line", "variables"),
    [
        ("OpenMPI", "{} slots=4", ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_plm_ssh_args"]),
        ("Intel", "{}:4", ["I_MPI_HYDRA_HOST_FILE", "I_MPI_PERHOST"]),
        ("MPICH", "{}:4", ["HYDRA_HOST_FILE", "HYDRA_LAUNCH_EXTRA_ARGS"]),
    ],
)
def test_each_library_gets_its_host_file_and_variables(library, line, variables):
    job = over_ssh(spec={"mpiImplementation": library, "slotsPerWorker": 4})
    world = World(job, Site(cluster_domain="corp")).settle()
    assert file_of(world, "hostfile").splitlines() == [line.format(f"{h}.corp") for h in HOSTS]
    assert {*variables, "NVIDIA_VISIBLE_DEVICES"} <= world.env("launcher").keys()
    assert "OMPI_MCA_plm_rsh_agent" not in world.env("launcher")


@pytest.mark.parametrize("computes", [False, True])
def test_only_the_field_makes_the_launcher_a_host(computes):
    launcher = role(resources={"limits": {"nvidia.com/gpu": 1}})
    world = World(over_ssh(Launcher=launcher, spec={"runLauncherAsWorker": computes})).run()
    hosts = ["job-launcher.job.ml.svc"] * computes + HOSTS
    assert file_of(world, "hostfile").split()[::2] == discovered(world) == hosts
    assert ("PRTE_MCA_prte_keep_fqdn_hostnames" in world.env("launcher")) != computes
    indexes = [labels(world, pod)[2] for pod in ("launcher", "worker-0")]
    assert indexes == (["0", "1"] if computes else [None, "0"])


def test_a_workers_own_arguments_and_probe_are_kept():
    probe = {"tcpSocket": {"port": 22}}
    world = World(over_ssh(Worker=role(args=["sshd", "-D"], startupProbe=probe))).settle()
    assert "command" not in first(world, "worker-0")
    assert first(world, "worker-0")["startupProbe"] == probe


def test_the_launcher_waits_for_sshd_and_then_for_dns():
    world = World(over_ssh()).settle().start("launcher", "worker-0", "worker-1")
    world.set_condition("worker-1", "Ready", "False")
    world.wait(20)
    assert inits(world)[-2:] == ["drawbar-gate", "drawbar-dns"]
    assert "starts an SSH server" in world.finding("WaitingAtGate").message
    assert file_of(world, "addresses").split()[::2] == discovered(world) == HOSTS[:1]
    world.set_condition("worker-1", "Ready", "True")
    assert not world.settle().is_gated("launcher")


@pytest.mark.parametrize("computes", [False, True])
def test_a_launcher_that_is_a_host_awaits_its_own_name_even_alone(computes):
    job = over_ssh(spec={"runLauncherAsWorker": computes})
    del job["spec"]["mpiReplicaSpecs"]["Worker"]
    its_runtime = mpi_runtime(runLauncherAsNode=computes)
    worlds = {"launcher": World(job), "launcher-0-0": world_of(trainjob(1), its_runtime)}
    for pod, world in worlds.items():
        assert ("drawbar-dns" in inits(world.run(), pod)) == computes


def test_workers_that_have_not_started_are_not_said_to_run():
    world = World(over_ssh()).settle().start("launcher", "worker-0")
    world.set_condition("worker-0", "Ready", "False")
    assert "for job-worker-1 to start" in world.wait(20).finding("WaitingAtGate").message
    world.start("worker-1").set_condition("worker-1", "Ready", "False")
    assert "job-worker-1, each of which runs" in world.wait(20).finding("WaitingAtGate").message


def test_without_the_start_gate_nothing_waits():
    world = World(over_ssh(settings={"start-gate": "false"})).settle()
    assert not {"drawbar-gate", "drawbar-dns"} & set(inits(world))
    assert "startupProbe" not in first(world, "worker-0")


def test_a_launcher_that_waits_for_ready_workers_has_no_pod_and_is_outside_the_gang():
    job = over_ssh(spec={"launcherCreationPolicy": "WaitForWorkersReady"})
    world = World(job, Site(gang_scheduler="coscheduling")).settle()
    assert world.names() == ["worker-0", "worker-1"]
    assert world.objects["PodGroup", "job"]["spec"]["minMember"] == 2
    assert world.run().state == "Running"


def test_volcanos_queue_and_priority_have_mpi_operators_fallbacks():
    job = over_ssh(Worker=role(2, pod={"priorityClassName": "high"}))
    job["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] = "research"
    group = World(job, Site(gang_scheduler="volcano")).settle().objects["PodGroup", "job"]["spec"]
    assert (group["queue"], group["priorityClassName"], group["minMember"]) == (
        "research",
        "high",
        3,
    )


@pytest.mark.parametrize("restart", [None, "Never", "OnFailure"])
def test_the_launcher_is_tried_again_six_times_as_in_a_job(restart):
    world = World(over_ssh(Launcher=role(1, restart))).run()
    for _ in range(6):
        world.exit("launcher", 1).recover()
        assert world.state == "Running"
    world.exit("launcher", 1).wait(60)
    assert (world.state, world.status.retries) == ("Failed", 6)


def test_an_evicted_worker_restarts_the_job_and_a_failed_one_ends_it():
    world = World(over_ssh()).run()
    world.evict("worker-0").recover()
    assert (world.state, world.status.retries, world.status.disruptions) == ("Running", 0, 1)
    world.exit("worker-1", 255, "sshd: no hostkeys available -- exiting.").wait(60)
    assert world.state == "Failed"
    assert "job-worker-1 exited with code 255" in world.status.findings[0].message


def test_an_elastic_job_follows_its_workers_without_a_restart():
    world = World(over_ssh(1, command=ELASTIC)).run()
    assert discovered(world.scale(2).run()) == HOSTS
    assert discovered(world.delete("worker-0").settle()) == HOSTS[1:]
    world.recover()
    assert (discovered(world), world.status.attempt) == (HOSTS, 0)


def test_suspension_removes_every_pod_and_keeps_the_keys():
    world = World(over_ssh()).run().suspend().settle()
    world.finish_deletions()
    world.settle()
    assert (world.state, world.names(), world.names("Secret")) == ("Suspended", [], ["ssh"])
    assert world.suspend(False).run().state == "Running"


def test_a_job_that_mpi_operator_finished_outlives_its_ttl():
    job = over_ssh(policy={"ttlSecondsAfterFinished": 5})
    ended = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    theirs, ours = World({**job, "status": ended}), World(job).run().exit("launcher")
    for world in (theirs, ours):
        world.settle().wait(600)
    assert (theirs.is_deleted, ours.is_deleted) == (False, True)


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (over_ssh(name="a.b"), "metadata.name: got 'a.b', which cannot name a Service"),
        (over_ssh(spec={"mpiImplementation": "mpich"}), "did you mean MPICH?"),
        (over_ssh(spec={"sshAuthMountPath": "~/.ssh"}), "spec.sshAuthMountPath: got '~/.ssh'"),
        (over_ssh(Worker=role(None)), "spec.mpiReplicaSpecs.Worker.replicas: is missing"),
        (over_ssh(16_000), "would not fit a ConfigMap"),
    ],
)
def test_an_invalid_job_fails_and_says_why(job, problem):
    world = World(job).settle()
    assert world.state == "Failed"
    assert problem in world.finding("InvalidJob").message


@pytest.mark.parametrize(
    ("job", "warning"),
    [
        (over_ssh(Worker=role(securityContext={"runAsUser": 1000})), "set spec.sshAuthMountPath"),
        (over_ssh(Launcher=role(pod={"securityContext": {"fsGroup": 7}})), "remove fsGroup"),
        (over_ssh(Worker=role(command=["/usr/sbin/sshd", "-e"])), "without -D"),
        (over_ssh(spec={"launcherCreationPolicy": "AtStartUp"}), "acts as WaitForWorkersReady"),
        (over_ssh(spec={"mainContainer": "mpi"}), "has no effect in v2beta1"),
        (over_ssh(command="mpirun -np 3 train"), "contradicts the job's 2 slots"),
        (mpi(spec={"runLauncherAsWorker": True}), "has no effect in v1"),
    ],
)
def test_check_warns(job, warning):
    (only,) = lint_job(read_job(job))
    assert warning in only.message
