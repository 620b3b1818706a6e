"""Variables that depend on a container's limits, or on what it names."""

import pytest

from tests.frameworks.test_differences import FROM_MAP, env, holder, pods
from tests.support.jobs import env_of, manifest, mxnet, role

LIMITED = {"resources": {"limits": {"cpu": "2500m"}}}


@pytest.mark.parametrize(
    ("asked", "worker", "expected"),
    [
        (None, role(resources={"limits": {"cpu": "250m"}}), "1"),
        ("auto", role(**LIMITED), "3"),
        ("auto", role(pod=LIMITED), "3"),
        ("cpu", role(resources={"limits": {"cpu": 2, "nvidia.com/gpu": 1}}), "2"),
        ("8", role(**LIMITED), "8"),
        (None, role(**LIMITED, env=env(PET_NPROC_PER_NODE="5")), "5"),
        (None, role(resources={"requests": {"cpu": 2}}), "auto"),
        (None, role(resources={"limits": {"cpu": 2, "habana.ai/gaudi": 8}}), "auto"),
        (None, role(**LIMITED, pod={"runtimeClassName": "nvidia"}), "auto"),
        (None, role(**LIMITED, pod={"resourceClaims": [{"name": "gpus"}]}), "auto"),
        (None, role(**LIMITED, env=env(NVIDIA_VISIBLE_DEVICES="all")), "auto"),
    ],
)
def test_torchrun_counts_cpus_by_the_limit(asked, worker, expected):
    (pod,) = pods(manifest("PyTorchJob", Worker=worker, spec=asked and {"nprocPerNode": asked}))
    assert env_of(pod)["PET_NPROC_PER_NODE"] == expected


def fetcher(**container):
    return role(2, pod={"initContainers": [{"name": "fetch", "image": "i", **container}]})


def init_env(job, *beside):
    container = pods(job, *beside)[-1]["spec"]["initContainers"][0]
    return [(entry["name"], entry["value"]) for entry in container.get("env", ())]


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"args": ["get $RANK/${WORLD_SIZE}"]}, [("WORLD_SIZE", "2"), ("RANK", "1")]),
        ({"command": ["python", "-c", "os.environ['RANK']"]}, [("RANK", "1")]),
        ({"env": env(SHARD="$(RANK)")}, [("RANK", "1"), ("SHARD", "$(RANK)")]),
        ({"env": env(RANK="$(RANK)")}, [("RANK", "1")]),
        ({"args": ["$RANK"], "env": env(RANK="7")}, [("RANK", "7")]),
        ({"args": ["$RANK"], "envFrom": FROM_MAP}, []),
        ({"args": ["$LOCAL_RANK"]}, []),
    ],
)
def test_an_init_container_gets_the_variables_that_it_names(container, expected):
    assert init_env(manifest("PyTorchJob", Worker=fetcher(**container)), holder("RANK")) == expected


def test_an_init_container_gets_no_others():
    assert init_env(mxnet(Worker=fetcher(command=["python", "-c", "import mxnet"]))) == []


def test_a_sidecar_gets_what_it_names_where_only_the_trainer_gets_all():
    sidecars = [{"name": name, "image": "i"} for name in ("a", "b")]
    sidecars[1]["args"] = ["$(TF_CONFIG)"]
    pod = pods(manifest("TFJob", Worker=role(2, pod={"containers": sidecars})))[-1]
    assert (env_of(pod, 1), env_of(pod, 2)) == ({}, {"TF_CONFIG": env_of(pod)["TF_CONFIG"]})
