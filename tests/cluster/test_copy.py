"""`drawbar cp`, from real containers and from volumes whose job has ended."""

import os
from pathlib import Path

import pytest

from tests.client.test_unpack import tree
from tests.cluster.test_commands import claim_for
from tests.support.cluster import images
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job, shell_role

pytestmark = pytest.mark.cluster

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
WRITE = """mkdir -p /out/model/step-1; echo $RANK > /tmp/rank; cd /out/model
[ $RANK = 1 ] || { head -c 3000000 /dev/urandom > step-1/weights; ln -s step-1 last; ln -s /etc e; }
echo written; """


def with_rights(job, folder, **verbs):
    """The flags of a user who may read jobs and pods, and do what is given: `exec="get"`."""
    rules = [{"apiGroups": ["kubeflow.org", ""], "resources": ["pytorchjobs", "pods"]}]
    rules[0]["verbs"] = ["get", "list", "watch"]
    for name, words in verbs.items():
        resource = name if name == "pods" else f"pods/{name}"
        rules.append({"apiGroups": [""], "resources": [resource], "verbs": words.split()})
    name, cluster = "-".join(["user", *verbs]), job.cluster
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": rules}
    cluster.apply(job.namespace, {**role, "metadata": {"name": name}})
    job.kubectl("create", "serviceaccount", name)
    account = f"--serviceaccount={job.namespace}:{name}"
    job.kubectl("create", "rolebinding", name, f"--role={name}", account)
    user = {"token": cluster.token_for(job.namespace, name)}
    return ["--kubeconfig", cluster.write_kubeconfig(folder / name, user=user), "-n", job.namespace]


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="module")
def job(drawbar_cluster, submit, volume):
    """It runs as a user, under restricted Pod Security. Its Worker's image has no tar."""
    layer = {path: each for path, each in images.shell_layer().items() if path != "/bin/tar"}
    layer["/bin/sh"] = Path("/bin/dash").resolve()  # BusyBox's own shell has tar built in
    drawbar_cluster.load_image(images.Image("localhost/no-tar:1", [images.python_layer(), layer]))
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    fields = {
        "pod": {
            "securityContext": user,
            "volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "out"}}],
        },
        "volumeMounts": [{"name": "out", "mountPath": "/out"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }

    def manifest(namespace):
        claim_for(drawbar_cluster, namespace, "out", volume)
        master = shell_role(WRITE + UNTIL_RELEASED, **fields)
        worker = shell_role(WRITE + UNTIL_RELEASED, **fields, image="localhost/no-tar:1")
        return shell_job(master, worker, policy={"cleanPodPolicy": "All"})

    job = submit(manifest, RESTRICTED)
    job.until(lambda: all("written" in job.logs(pod) for pod in ("master-0", "worker-0")))
    return job


def test_copies_come_from_a_running_replica_and_then_from_its_volume(
    job, volume, drawbar, tmp_path
):
    scope = ["--kubeconfig", job.cluster.kubeconfig, "-n", job.namespace]
    reader = with_rights(job, tmp_path, exec="get create")

    def refusal(*words):
        (line,) = drawbar("cp", *words, status=2).stderr.splitlines()
        return line

    def assert_copied(name, done):
        weights = (volume / "model/step-1/weights").read_bytes()
        assert (tmp_path / name / "last/weights").read_bytes() == weights
        assert sorted(os.listdir(name)) == ["last", "step-1"]  # noqa: PTH208
        assert "links that lead outside: e\n" in done.stderr
        assert f"Copied 1 file, 2.9 MiB, to {tmp_path / name}." in done.stderr

    assert_copied("model", drawbar("cp", "job:/out/model", ".", *reader))
    (tmp_path / "one").mkdir()
    drawbar("cp", "job:tmp/rank", "one", *reader)
    assert tree(tmp_path / "one") == {"rank": "0\n"}
    assert "there is no /out/modle; /out has model" in refusal("job:/out/modle", ".", *reader)
    assert "has no tar; try --image busybox" in refusal("job:/out", ".", "-r", 1, *reader)
    assert "may not get and create pods/exec" in refusal("job:/", ".", *with_rights(job, tmp_path))

    (volume / "model/secret").touch(0o600)
    partial = drawbar("cp", "job:/out/model", "partial", *reader, status=1)
    assert "may be incomplete: tar: can't open './secret': Permission denied" in partial.stderr
    assert_copied("partial", partial)
    (volume / "model/secret").unlink()

    job.release("worker-0")
    job.release("master-0")
    job.wait_for("Succeeded")
    job.until(lambda: not job.pods())
    assert "may not create pods" in refusal("job:/out/model", "late", *reader)
    assert "its volumes are at /out" in refusal("job:/tmp/rank", "late", *scope)
    assert_copied("late", drawbar("cp", "job:/out/model", "late", *scope))
    job.until(lambda: not job.pods())
    assert not list(tmp_path.rglob(".drawbar-cp-*"))
