"""Kubeflow's Python SDK, unmodified, against Drawbar on the real cluster."""

import shutil
from pathlib import Path

import pytest

from tests.support.cluster import images
from tests.support.cluster.fitting import fit, shell_pod
from tests.support.environments import environment
from tests.support.sdk import with_sdk

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]


def train_a_function(cluster, namespace):
    bash = Path(shutil.which("bash"))  # the SDK's command begins with it
    layers = [*images.python_image().layers, {"/bin/bash": bash, **images.libraries_of([bash])}]
    pod = fit(cluster, namespace, shell_pod("any", ""), environment=environment("torch"))["spec"]
    return with_sdk(
        "train_a_function",
        cluster,
        namespace,
        image=cluster.load_image(images.Image("localhost/python-bash:1", layers)),
        volumes=pod["volumes"],
        mounts=pod["containers"][0]["volumeMounts"],
        variables=pod["containers"][0]["env"],
    )


def test_a_job_made_from_an_object_is_awaited_listed_updated_and_deleted(
    drawbar_cluster, cluster_namespace
):
    seen = with_sdk(
        "manage_an_object", drawbar_cluster, cluster_namespace, image=images.SHELL_IMAGE
    )
    assert "is Failed" in seen.pop("failure")
    assert seen == {
        "running": ["created", "running"],
        "pods": ["long-master-0", "long-worker-0"],
        "listed": ["broken", "long"],
        "suspended": "Suspended",
        "left": [],
    }


@pytest.mark.long
def test_a_function_trains_on_two_ranks_and_its_logs_are_read(drawbar_cluster, cluster_namespace):
    seen = train_a_function(drawbar_cluster, cluster_namespace)
    assert seen["states"] == ["created", "succeeded"]
    assert list(seen["master"]) == ["line-master-0"]
    assert "rank 0 of 2: slope 3.00, offset 1.00" in seen["master"]["line-master-0"]
    assert "rank 1 of 2: slope 3.00, offset 1.00" in seen["worker"]["line-worker-0"]
    assert any("Created 2 pods" in line for line in seen["events"]["pytorchjob/line"])
