"""Roles of which JobSet would make several Jobs."""

import pytest

from drawbar.apis.registry import read_job
from tests.frameworks.test_trainjob import objects
from tests.support.jobs import env_of
from tests.support.trainjob import mpi_runtime, part, runtime, trainjob, world_of

TWO_PODS = {"parallelism": 2, "completions": 2}
READERS = {**part("reader", "", job=TWO_PODS), "replicas": 3}
PODS = [f"reader-{job}-{index}" for job in range(3) for index in range(2)]
JOB_SET = "jobset.sigs.k8s.io"


def jobs_of(world, role="reader"):
    (entry,) = (each for each in world.written["jobsStatus"] if each["name"] == role)
    return {key: count for key, count in entry.items() if count and key != "name"}


def test_pods_are_named_and_labelled_by_their_job_and_their_index_in_it():
    made = objects(trainjob(1), runtime(READERS, part()))
    assert set(made) == {"job", *PODS, "node-0-0"}
    pod = made["reader-2-1"]
    labels = pod["metadata"]["labels"]
    wanted = {
        "job-index": "2",
        "replicatedjob-replicas": "3",
        "job-global-index": "2",
        "global-replicas": "4",
    }
    assert {key: labels[f"{JOB_SET}/{key}"] for key in wanted} == wanted
    assert labels["job-name"] == "job-reader-2"
    assert labels["batch.kubernetes.io/job-completion-index"] == "1"
    assert env_of(pod)["JOB_COMPLETION_INDEX"] == "1"
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("job-reader-2-1", "job")
    assert made["node-0-0"]["metadata"]["labels"][f"{JOB_SET}/job-global-index"] == "3"
    assert len({made[name]["metadata"]["labels"][f"{JOB_SET}/job-key"] for name in PODS}) == 3


def test_the_status_counts_jobs_as_kueue_expects():
    world = world_of(trainjob(1), runtime(READERS, part())).run()
    assert (world.reasons, jobs_of(world)) == ([], {"ready": 3, "active": 3})
    world.exit("reader-0-1").exit("reader-1-0").settle()
    assert jobs_of(world) == {"ready": 3, "active": 3}
    world.exit("reader-1-1").settle()
    assert jobs_of(world) == {"ready": 2, "active": 2, "succeeded": 1}
    for name in ("reader-0-0", "reader-2-0", "reader-2-1", "node-0-0"):
        assert world.settle().state == "Running"
        world.exit(name)
    assert (world.settle().state, jobs_of(world)) == ("Succeeded", {"succeeded": 3})


def test_under_any_one_whole_job_decides():
    policy = {"operator": "Any", "targetReplicatedJobs": ["reader"]}
    world = world_of(trainjob(1), runtime(READERS, part(), successPolicy=policy)).run()
    assert world.exit("reader-0-1").exit("reader-1-0").settle().state == "Running"
    assert world.exit("reader-1-1").wait(120).state == "Succeeded"


def test_a_failure_in_a_later_job_follows_its_roles_rule():
    readers = {**part("reader", "", job={"backoffLimit": 0}), "replicas": 2}
    rules = [{"action": "FailJobSet", "targetReplicatedJobs": ["reader"]}]
    world = world_of(trainjob(1), runtime(readers, part(), failurePolicy={"rules": rules})).run()
    (condition,) = world.exit("reader-1-0", 1).wait(60).written["conditions"]
    assert condition["reason"] == "FailJobSetFailurePolicyAction"


def test_the_host_file_lists_every_job_of_the_nodes():
    nodes = {**part("node", "", command=["sshd"]), "replicas": 2}
    hosts = objects(trainjob(2), mpi_runtime(nodes))["mpi-hostfile"]["data"]["hostfile"]
    assert hosts.split()[::2] == [f"job-node-{j}-{i}.job" for j in range(2) for i in range(2)]


@pytest.mark.parametrize(
    ("its_runtime", "words"),
    [
        (runtime({**READERS, "replicas": 0}, part()), "[0].replicas: got 0"),
        (runtime({**READERS, "replicas": 2**31 - 1}, part()), "[0].replicas: gives over 16384"),
        (mpi_runtime(launcher={**part("launcher", ""), "replicas": 2}), "[1].replicas: got 2"),
    ],
)
def test_a_count_that_cannot_run_is_refused(its_runtime, words):
    (problem,) = read_job(trainjob(), [its_runtime]).problems
    assert words in str(problem)
