import msgspec
import pytest

from drawbar.apis.registry import APIS, read_job
from drawbar.model.quotas import PodDefaults, charged_fields, pod_usage, with_defaults
from drawbar.operator.observe.job_cache import JobCache
from drawbar.operator.observe.large_jobs import LargeJobs, NoRoom
from tests.operator.users import large_pytorch, pytorch

MIB = 1 << 20
JOB = read_job(pytorch())


def cached(manifest):
    jobs = JobCache(None, APIS.values(), None, wake=print, on_stored=print, on_gone=print)
    manifest["metadata"] |= {"namespace": "a", "uid": "1", "resourceVersion": "1"}
    return jobs.caches["PyTorchJob"]._decode(msgspec.json.encode(manifest))


def test_only_a_small_job_is_cached_with_its_roles():
    assert cached(pytorch()).job.roles
    large = cached(large_pytorch("job", 40_000, suspend=True)).job
    assert (large.name, large.policy.suspend, large.roles) == ("job", True, ())
    assert cached(pytorch(settings={"note": "x" * 40_000})).job.annotations == {}


def test_a_large_job_keeps_its_place_in_the_line_for_quota():
    manifest = large_pytorch("job", 40_000)
    manifest["status"] = {"memory": {"quotaWait": {"quota": "team", "needs": {}}}}
    waiter = cached(manifest).waiter
    assert (waiter.wait.quota, waiter.shape.counts) == ("team", {"Master": 1})
    assert waiter.shape.specs["Master"]["containers"] == [{}]


def test_the_line_keeps_all_that_a_quota_reads_of_a_pod():
    cpu = {"resources": {"limits": {"cpu": "1"}}, "env": [{"name": "A"}]}
    spec = {
        "containers": [cpu, {}],
        "initContainers": [{**cpu, "restartPolicy": "Always"}],
        "resources": {"limits": {"memory": "1Gi"}},
        "overhead": {"cpu": "100m"},
        "priorityClassName": "high",
        "activeDeadlineSeconds": 9,
        "affinity": {
            "podAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["b"]}]
            }
        },
    }
    defaults = PodDefaults([{"spec": {"limits": [{"type": "Container", "default": {"cpu": "2"}}]}}])
    whole, kept = (pod_usage(with_defaults(s, defaults)) for s in (spec, charged_fields(spec)))
    assert kept == whole


def test_the_job_that_was_used_longest_ago_goes_first():
    large = LargeJobs()
    for digest in (b"a", b"b", b"c", b"c", b"d"):
        large.put(digest, JOB, MIB)
    assert large.get(b"a")
    large.put(b"e", JOB, MIB)
    assert [key for key in "abcde" if not large.get(key.encode())] == ["b"]


def test_one_job_always_has_room_and_a_second_only_if_both_fit():
    large = LargeJobs()
    with large.room_for(9 * MIB), pytest.raises(NoRoom), large.room_for(1):
        pass
    with large.room_for(2 * MIB), large.room_for(2 * MIB):
        pass
