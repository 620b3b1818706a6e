"""Kubeflow's Python SDK, unmodified, against Drawbar on the real cluster."""

import shutil
from concurrent.futures import ThreadPoolExecutor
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


@pytest.fixture(scope="module")
def scenes(drawbar_cluster):
    """Both play at once, since they mostly wait."""
    cluster = drawbar_cluster
    one, other = namespaces = [cluster.create_namespace() for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        yield {
            "function": pool.submit(train_a_function, cluster, one),
            "object": pool.submit(
                with_sdk, "manage_an_object", cluster, other, image=images.SHELL_IMAGE
            ),
        }
    for name in namespaces:
        cluster.delete_namespace(name)


def test_a_job_made_from_an_object_is_awaited_listed_updated_and_deleted(scenes):
    seen = scenes["object"].result()
    assert "is Failed" in seen.pop("failure")
    assert seen == {
        "running": ["created", "running"],
        "pods": ["long-master-0", "long-worker-0"],
        "listed": ["broken", "long"],
        "suspended": "Suspended",
        "left": [],
    }


def test_a_function_trains_on_two_ranks_and_its_logs_are_read(scenes):
    seen = scenes["function"].result()
    assert seen["states"] == ["created", "succeeded"]
    assert list(seen["master"]) == ["line-master-0"]
    assert "rank 0 of 2: slope 3.00, offset 1.00" in seen["master"]["line-master-0"]
    assert "rank 1 of 2: slope 3.00, offset 1.00" in seen["worker"]["line-worker-0"]
    assert any("Created 2 pods" in line for line in seen["events"]["pytorchjob/line"])
