import subprocess

import pytest

from drawbar.apis.registry import read_job
from drawbar.frameworks.mpi import files
from drawbar.model.observed import NAME_TAKEN
from drawbar.model.site import Site
from tests.support.jobs import manifest, role
from tests.support.mpi import horovod, mpi
from tests.support.world import World

SITE = Site(kubectl_image="drawbar:1")
SIDECAR = {"containers": [{"name": "second", "image": "other:1"}]}


def file_of(world, name):
    return world.objects["ConfigMap", "job-config"]["data"][name]


def discovered(world):
    script = file_of(world, "discover_hosts.sh")
    return subprocess.check_output(["sh", "-c", script], text=True).split()


def reachable(world):
    """The pods that the Launcher may run commands in."""
    rules = world.objects.get(("Role", "job-launcher"), {}).get("rules", [])
    assert all(rule["resourceNames"] for rule in rules), "a rule with no names covers every pod"
    return sorted({name.removeprefix("job-") for rule in rules for name in rule["resourceNames"]})


def mounts(container):
    return [mount["mountPath"] for mount in container.get("volumeMounts", ())]


# What the pods get.


def test_a_job_has_kubeflows_objects_and_no_services():
    world = World(mpi(), SITE).settle()
    assert sorted(world.objects) == [
        ("ConfigMap", "job-config"),
        ("Pod", "job-launcher"),
        ("Pod", "job-worker-0"),
        ("Pod", "job-worker-1"),
        ("Role", "job-launcher"),
        ("RoleBinding", "job-launcher"),
        ("ServiceAccount", "job-launcher"),
    ]
    labels = world.pod("launcher")["metadata"]["labels"]
    assert labels["training.kubeflow.org/job-role"] == "master"
    assert labels["training.kubeflow.org/replica-type"] == "launcher"
    assert "training.kubeflow.org/replica-index" not in labels


def test_the_launcher_is_set_up_for_open_mpi_4_and_5_and_intel_mpi():
    own = [{"name": "I_MPI_HYDRA_BOOTSTRAP", "value": "ssh"}]
    world = World(mpi(Launcher=role(env=own), spec={"slotsPerWorker": 4})).settle()
    assert world.env("launcher").items() >= {
        ("OMPI_MCA_plm_rsh_agent", "/etc/mpi/kubexec.sh"),
        ("OMPI_MCA_orte_default_hostfile", "/etc/mpi/hostfile"),
        ("PRTE_MCA_plm_ssh_agent", "/etc/mpi/kubexec.sh"),
        ("PRTE_MCA_prte_default_hostfile", "/etc/mpi/hostfile"),
        ("I_MPI_HYDRA_BOOTSTRAP", "ssh"),
        ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "/etc/mpi/kubexec.sh"),
        ("I_MPI_HYDRA_HOST_FILE", "/etc/mpi/hostfile.hydra"),
        ("I_MPI_PERHOST", "4"),
        ("I_MPI_HYDRA_BRANCH_COUNT", "0"),
        ("I_MPI_HYDRA_IFACE", "eth0"),
        ("NVIDIA_VISIBLE_DEVICES", ""),
    }
    assert file_of(world, "hostfile") == "job-worker-0 slots=4\njob-worker-1 slots=4\n"
    assert file_of(world, "hostfile.hydra") == "job-worker-0:4\njob-worker-1:4\n"
    assert list(world.env("worker-0")) == ["DRAWBAR_ATTEMPT", "DRAWBAR_JOB_NAME"]


def test_a_launcher_with_a_gpu_computes_too():
    world = World(mpi(1, Launcher=role(resources={"limits": {"nvidia.com/gpu": 1}}))).run()
    assert file_of(world, "hostfile") == "job-launcher slots=1\njob-worker-0 slots=1\n"
    assert discovered(world) == ["job-launcher:1", "job-worker-0:1"]
    assert "NVIDIA_VISIBLE_DEVICES" not in world.env("launcher")


def test_a_worker_idles_unless_it_has_a_command():
    idle = World(mpi(Worker=role(args=["unused"]))).settle().pod("worker-0")["spec"]["containers"]
    assert "sleep" in idle[0]["command"][-1]
    assert idle[0]["args"] == []
    own = World(mpi(Worker=role(command=["serve"]))).settle().pod("worker-0")["spec"]["containers"]
    assert own[0]["command"] == ["serve"]


def test_the_main_container_is_wired_up_and_judged_wherever_it_stands():
    world = World(mpi(Worker=role(pod=SIDECAR), spec={"mainContainer": "second"})).run()
    first, second = world.pod("worker-0")["spec"]["containers"]
    assert "command" not in first
    assert "sleep" in second["command"][-1]
    assert mounts(second) == ["/etc/mpi"]
    assert "--container=second" in file_of(world, "kubexec.sh")
    assert world.exit("worker-0", 1, container="second").settle().state == "Failed"


def test_a_launchers_container_named_mpi_decides_though_it_is_not_the_first():
    pod = {"containers": [{"name": "mpi", "image": "trainer:1"}]}
    world = World(mpi(Launcher=role(name="proxy", pod=pod))).run()
    assert mounts(world.pod("launcher")["spec"]["containers"][1]) == ["/etc/mpi", "/opt/kube"]
    assert "OMPI_MCA_plm_rsh_agent" in world.env("launcher", 1)
    assert world.exit("launcher", container="mpi").wait(61).state == "Succeeded"


def test_kubectl_is_delivered_under_the_launchers_own_limits_and_security_context():
    context = {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}}
    resources = {"limits": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": 1}}
    world = World(mpi(Launcher=role(securityContext=context, resources=resources)), SITE).settle()
    delivery, gate = world.pod("launcher")["spec"]["initContainers"]
    assert (delivery["image"], gate["name"]) == ("drawbar:1", "drawbar-gate")
    assert delivery["securityContext"] == context
    assert delivery["resources"] == resources


def test_with_no_delivery_image_the_launchers_own_is_tried_and_says_what_is_missing(tmp_path):
    delivery = World(mpi()).settle().pod("launcher")["spec"]["initContainers"][0]
    assert delivery["image"] == "trainer:1"
    script = delivery["command"][-1].replace("$$", "$")
    done = subprocess.run(["/bin/sh", "-c", script], env={"PATH": tmp_path}, capture_output=True)
    assert done.returncode == 1
    world = World(mpi()).settle()
    world.exit("launcher", 1, done.stdout.decode(), container="kubectl-delivery").settle()
    assert world.state == "Failed"
    assert "--mpi-kubectl-delivery-image" in world.finding("InitContainerFailed").message


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (manifest("MPIJob", Worker=2), "has no Launcher"),
        (mpi(Launcher=2), "got 2, must be 1"),
        (mpi(spec={"slotsPerWorker": 0}), "spec.slotsPerWorker"),
        (mpi(spec={"mainContainer": "x; touch y"}), "is not a Worker's container"),
        (mpi(16_000, name="long-name-" * 3 + "x"), "would not fit a ConfigMap"),
    ],
)
def test_invalid_jobs_fail_with_the_field(job, expected):
    assert expected in str(read_job(job).problems[0])
    world = World(job).settle()
    assert (world.state, world.objects) == ("Failed", {})


# kubexec.sh


@pytest.fixture
def kubexec(tmp_path):
    """Runs the script with a kubectl that prints its arguments."""
    kubectl = tmp_path / "a kubectl"
    kubectl.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    kubectl.chmod(0o755)

    def run(*words, container="mpi"):
        script = files.agent(files.Route(str(kubectl), "ml", container, "job-launcher"))
        command = ["sh", "-c", script, "kubexec.sh", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "words",
    [
        "w-0",
        "-x -q w-0",
        "-o StrictHostKeyChecking=no -p 2222 w-0",
        "-xqp22 -oBatchMode=yes root@w-0",
        "w-0 -n -l root",
        "-- w-0 --",
    ],
)
def test_kubexec_skips_remote_shell_options(kubexec, words):
    said = kubexec(*words.split(), "orted", "-mca", "a 'b'").stdout.splitlines()
    flags = ["--namespace=ml", "--container=mpi"]
    assert said == ["exec", *flags, "w-0", "--", "/bin/sh", "-c", "orted -mca a 'b'"]


def test_kubexec_keeps_names_as_text(kubexec):
    odd = "a'; echo $(id) \"`id`"
    assert kubexec("w-0", "true", container=odd).stdout.splitlines()[2] == f"--container={odd}"


def test_kubexec_runs_the_launchers_own_share_in_place(kubexec):
    assert kubexec("job-launcher", "echo", "here").stdout == "here\n"


def test_kubexec_refuses_a_call_with_no_command(kubexec):
    done = kubexec("-x", "w-0")
    assert (done.returncode, done.stdout) == (255, "")
    assert "usage" in done.stderr


# Who may exec where.


def test_a_job_with_no_workers_may_exec_nowhere():
    world = World(mpi(0)).run()
    assert world.names("Role") == world.names("RoleBinding") == []
    assert "initContainers" not in world.pod("launcher")["spec"]
    assert world.exit("launcher").settle().state == "Succeeded"


def test_only_pods_that_exist_and_are_the_jobs_own_are_named():
    world = World(mpi())
    world.step()
    assert reachable(world) == []

    world = World(mpi())
    world.refuse = lambda m: m["metadata"]["name"] == "job-worker-1" and (409, NAME_TAKEN, "taken")
    assert reachable(world.run()) == ["worker-0"]
    assert world.is_gated("launcher")


def test_the_launcher_waits_for_every_worker():
    world = World(mpi()).settle().start("launcher", "worker-0").settle()
    assert world.is_gated("launcher")
    assert not world.start("worker-1").settle().is_gated("launcher")


def test_the_gate_stays_shut_until_the_role_names_the_workers():
    world = World(mpi())
    world.step()
    world.start("worker-0", "worker-1").step()
    assert reachable(world) == ["worker-0", "worker-1"]
    assert world.is_gated("launcher")
    assert not world.settle().is_gated("launcher")


@pytest.mark.parametrize(
    "end", [lambda w: w.exit("launcher"), lambda w: w.exit("launcher", 1), World.suspend]
)
def test_the_right_is_revoked_when_the_job_ends_or_is_suspended(end):
    world = World(mpi()).run()
    assert reachable(world) == ["worker-0", "worker-1"]
    end(world).settle()
    assert world.names("Role") == world.names("RoleBinding") == []
    assert world.names("ConfigMap") == ["config"]


def test_a_resumed_job_gets_the_right_back():
    world = World(mpi()).run().suspend().settle().finish_deletions().suspend(False).run()
    assert (world.state, reachable(world)) == ("Running", ["worker-0", "worker-1"])


def test_the_right_is_revoked_though_the_spec_has_become_invalid():
    world = World(mpi()).run().edit(lambda spec: spec["mpiReplicaSpecs"].pop("Launcher")).settle()
    assert world.suspend().settle().names("Role") == []


@pytest.mark.parametrize("field", ["serviceAccountName", "serviceAccount"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_named_account_is_used_and_made_only_if_missing(field, exists):
    world = World(mpi(Launcher=role(pod={field: "team"})))
    world.refuse = lambda m: exists and m["kind"] == "ServiceAccount" and (409, NAME_TAKEN, "taken")
    assert (world.run().state, world.reasons) == ("Running", [])
    assert world.names("ServiceAccount") == ([] if exists else ["team"])
    assert world.pod("launcher")["spec"]["serviceAccountName"] == "team"
    assert [s["name"] for s in world.objects["RoleBinding", "job-launcher"]["subjects"]] == ["team"]


def test_a_strangers_account_that_has_the_default_name_is_not_given_the_role():
    world = World(mpi())
    world.refuse = lambda m: m["kind"] == "ServiceAccount" and (409, NAME_TAKEN, "taken")
    assert (world.run().reasons, world.names(), reachable(world)) == (["NameTaken"], [], [])


# Ending.


def test_the_launcher_decides_and_idle_workers_are_not_awaited():
    world = World(mpi(spec={"cleanPodPolicy": "Running"})).run().exit("launcher").settle()
    assert world.status.conditions[-1].reason == "MPIJobSucceeded"
    assert "MPIJobSucceeded" in [event.reason for event in world.events]
    assert world.status.replica_statuses["Worker"].active == 0
    assert world.terminating() == ["worker-0", "worker-1"]


def test_the_failed_reason_names_the_kind_once():
    world = World(mpi()).run().exit("launcher", 1).settle()
    assert world.status.conditions[-1].reason == "MPIJobFailed"


@pytest.mark.parametrize("pod", ["launcher", "worker-1"])
def test_exit_code_restarts_really_make_new_pods(pod):
    world = World(mpi(restart="ExitCode")).run().exit(pod, 137).settle()
    assert (world.state, reachable(world)) == ("Restarting", [])
    assert (world.recover().state, world.status.attempt) == ("Running", 1)
    assert world.exit("launcher").settle().state == "Succeeded"


def test_a_lost_worker_fails_a_fixed_job():
    assert World(mpi()).run().exit("worker-0", 137).settle().state == "Failed"


# Elastic Horovod.


@pytest.mark.parametrize(("flags", "needed"), [("", 1), ("--min-np 3", 2), ("--min-np=99", 3)])
def test_an_elastic_launcher_waits_only_for_its_minimum(flags, needed):
    world = World(horovod(flags=flags, spec={"slotsPerWorker": 2})).settle()
    for number in range(needed):
        assert world.is_gated("launcher")
        world.start(f"worker-{number}").settle()
    assert not world.is_gated("launcher")
    assert discovered(world) == [f"job-worker-{number}:2" for number in range(needed)]


def test_one_lost_worker_does_not_fail_an_elastic_job():
    world = World(horovod()).run().exit("worker-1", 137).settle()
    assert (world.state, world.status.attempt) == ("Running", 0)
    assert discovered(world) == ["job-worker-0:1", "job-worker-2:1"]
    assert reachable(world) == ["worker-0", "worker-2"]
    assert world.exit("launcher").settle().state == "Succeeded"


def test_an_elastic_job_is_scaled_under_the_same_launcher():
    world = World(horovod(2)).run()
    launcher = world.pod("launcher")["metadata"]["uid"]
    assert len(discovered(world.scale(3).run())) == 3
    assert discovered(world.scale(1).settle()) == ["job-worker-0:1"]
    assert reachable(world) == ["worker-0"]
    assert (world.state, world.pod("launcher")["metadata"]["uid"]) == ("Running", launcher)


def test_a_new_elastic_launcher_gets_new_workers():
    world = World(horovod(restart="OnFailure")).run().exit("launcher", 1).recover()
    assert (world.state, world.status.attempt) == ("Running", 1)
