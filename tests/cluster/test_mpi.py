"""MPIJobs across both nodes, through the real `kubectl exec` and the shipped RBAC."""

from pathlib import Path

import pytest
import yaml

from tests.support.cluster.fitting import RESTRICTED, fit, shell_pod
from tests.support.cluster.images import SHELL_IMAGE
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_role
from tests.support.jobs import role
from tests.support.mpi import LIBRARIES, assert_trained, mpi, mpi_environment

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

EXAMPLE = Path(__file__).parents[2] / "examples/mpi"
WORKERS = {"matchLabels": {"training.kubeflow.org/replica-type": "worker"}}
APART = {"labelSelector": WORKERS, "topologyKey": "kubernetes.io/hostname"}
QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "exact"},
    "spec": {"hard": {"limits.cpu": "3", "limits.memory": "1536Mi"}},
}
ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "team"}}


@pytest.fixture(scope="module")
def jobs(drawbar_cluster, submit):
    def example(library, *, strict=False):
        job = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
        job["spec"]["runPolicy"] = {}
        pods = [each["template"]["spec"] for each in job["spec"]["mpiReplicaSpecs"].values()]
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}
        pods[1]["affinity"] = {"podAntiAffinity": apart}
        if library == "intelmpi":
            pods[0]["containers"][0]["command"] = ["mpiexec.hydra", "python", "train.py"]
        for pod in pods if strict else ():
            limits = {"cpu": "1", "memory": "512Mi"}
            pod["containers"][0]["resources"] = {"limits": limits, "requests": {"cpu": "10m"}}

        def fitted(namespace):
            if strict:
                drawbar_cluster.apply(namespace, QUOTA)
            options = {"environment": mpi_environment(library), "folder": EXAMPLE}
            return fit(drawbar_cluster, namespace, job, restricted=strict, **options)

        return submit(fitted, RESTRICTED if strict else None)

    def elastic(namespace):
        drawbar_cluster.apply(namespace, ACCOUNT, shell_pod("stranger", "sleep 600"))
        script = (
            "for host in $(/etc/mpi/discover_hosts.sh) stranger; do "
            '/etc/mpi/kubexec.sh -o BatchMode=yes "${host%:*}" echo in \\$HOSTNAME; done; '
            f"echo tried; {UNTIL_RELEASED} # --min-np 2"
        )
        # conda-forge's kubectl, unlike the one that is shipped, needs a C library.
        image = drawbar_cluster.python_image
        launcher = shell_role(script, image=image, pod={"serviceAccountName": "team"})
        return mpi(Launcher=launcher, Worker=role(2, image=SHELL_IMAGE))

    return {
        "openmpi4": example("openmpi4"),
        "openmpi5": example("openmpi5", strict=True),
        "intelmpi": example("intelmpi"),
        "shell": submit(elastic),
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_example_trains_with_a_worker_on_each_node(jobs, library):
    """Open MPI 5 does so under restricted Pod Security, and a quota with nothing to spare."""
    job = jobs[library]
    job.wait_for("Succeeded")
    assert_trained(job.logs("launcher"))
    pods = job.pods()
    assert {pods[f"worker-{n}"]["spec"]["nodeName"] for n in range(2)} == {"node1", "node2"}
    assert pods["launcher"]["spec"]["initContainers"][0]["image"] == job.cluster.operator_image
    assert not {"Refused", "QuotaExceeded", "PodSecurityRefused"} & set(job.events())


def test_the_launcher_reaches_its_own_workers_alone_and_only_while_the_job_runs(jobs):
    job = jobs["shell"]

    def may_exec():
        who = f"--as=system:serviceaccount:{job.namespace}:team"
        asked = ["auth", "can-i", "create", "pods/job-worker-0", "--subresource=exec", who]
        return job.kubectl(*asked, check=False).stdout.strip()

    job.until(lambda: "tried" in job.logs("launcher"))
    lines = job.logs("launcher").splitlines()
    assert lines[:2] == ["in job-worker-0", "in job-worker-1"]
    assert 'pods "stranger" is forbidden' in lines[2]
    assert (may_exec(), job.findings()) == ("yes", {})

    job.release("launcher")
    job.wait_for("Succeeded")
    job.until(lambda: may_exec() == "no")
    account = job.cluster.get(f"/api/v1/namespaces/{job.namespace}/serviceaccounts/team")
    assert not {"labels", "ownerReferences"} & set(account["metadata"])
