import pytest

from tests.support.jobs import pytorch
from tests.support.world import World

USELESS = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
SELECTOR = "node(s) didn't match Pod's node affinity/selector"


@pytest.mark.parametrize(
    ("obstacles", "preemption", "may_wait"),
    [
        ("3 Insufficient cpu, 1 Insufficient memory", f"3 {USELESS}", False),
        (f"1 node(s) had untolerated taint {{team: a}}, 2 {SELECTOR}", f"3 {USELESS}", False),
        ("3 Insufficient nvidia.com/gpu", f"3 {NO_VICTIMS}", True),
        (f"1 Insufficient cpu, 2 {SELECTOR}", f"1 {NO_VICTIMS}, 2 {USELESS}", True),
        (f"1 node(s) were unschedulable, 2 {SELECTOR}", f"3 {USELESS}", True),
        ("3 node(s) had untolerated taint {node.kubernetes.io/not-ready: }", f"3 {USELESS}", True),
        ("3 node(s) didn't match pod affinity rules", f"3 {USELESS}", True),
    ],
)
def test_waiting_is_advised_only_if_a_node_could_come_free(obstacles, preemption, may_wait):
    nodes = "0/3 nodes are available:"
    said = f"{nodes} {obstacles}. no new claims to deallocate, preemption: {nodes} {preemption}."
    world = World(pytorch(0)).settle().leave_unscheduled("master-0", said).settle()
    finding = world.finding("Unschedulable")
    assert ("wait for nodes" in finding.remedy) is may_wait
    assert ("even if it were empty" in finding.remedy) is not may_wait
