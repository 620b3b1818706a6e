import pytest
from msgspec import structs

from drawbar.checks.doctor.nodes import NodeFacts, judge_nodes
from drawbar.checks.results import Unknown
from drawbar.findings.nodes import suspect_nodes
from drawbar.lifecycle.policies.bad_nodes import MAX_BAD_NODES
from drawbar.model.site import Loopback
from drawbar.model.status import Failure, Status, moment
from tests.operator.users import pytorch
from tests.support.world import EPOCH, PEER_LOST, World

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def raising(error):
    return f'Traceback (most recent call last):\n  File "/w/train.py", line 9, in main\n{error}\n'


ECC = raising("RuntimeError: CUDA error: uncorrectable ECC error encountered")


def job(**more):
    return World(pytorch(policy="OnFailure", **more)).run()


def fail_on(world, *nodes, **more):
    for node in nodes:
        world.pod("worker-0")["spec"]["nodeName"] = node
        world.now += 5
        world.exit("worker-0", more.get("code", 1), more.get("output", ""), reason=more.get("why"))
        world.wait(4).recover()
    return world


def avoided(world, pod="worker-0"):
    terms = world.pod(pod)["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED, [])
    fields = (field for term in terms for field in term["preference"].get("matchFields", ()))
    return [node for field in fields for node in field["values"]]


def test_one_gpu_fault_moves_every_new_pod_and_outlasts_the_record_of_failures():
    world = fail_on(job(), "a", output=ECC)
    assert avoided(world) == avoided(world, "master-0") == ["a"]
    assert world.finding("NodeAvoided").message == "A GPU failed on a. New pods prefer other nodes."
    assert (world.state, world.status.retries) == ("Running", 1)
    for _ in range(11):
        world.evict("worker-0").recover()
    assert avoided(world) == ["a"]


@pytest.mark.parametrize(
    ("nodes", "more", "expected"),
    [
        ("aa", {}, []),
        ("aaa", {}, ["a"]),
        ("aaa", {"code": 139}, ["a"]),
        ("aaa", {"output": raising("RuntimeError: CUDA error: unknown error")}, ["a"]),
        ("ababab", {}, []),
        ("baaa", {}, []),
        ("aaa", {"output": raising("KeyError: 'label'")}, []),
        ("aaa", {"output": raising("ModuleNotFoundError: No module named 'x'")}, []),
        ("aaa", {"code": 137, "why": "OOMKilled"}, []),
        ("aaa", {"output": PEER_LOST}, []),
        ("ab", {"output": ECC}, ["a", "b"]),
    ],
)
def test_which_failures_point_at_a_node(nodes, more, expected):
    world = fail_on(job(), *nodes, **more)
    assert avoided(world) == expected
    assert ("NodeAvoided" in world.reasons) == bool(expected)


def test_a_bug_that_follows_its_pod_clears_the_node_and_blames_no_other():
    world = fail_on(job(), *"aaa")
    assert "began on a, and have not followed the pod" in world.finding("NodeAvoided").message
    for _ in range(14):
        fail_on(world, "b")
        assert (avoided(world), "NodeAvoided" in world.reasons) == ([], False)


def test_a_pod_that_has_nowhere_else_to_go_is_moved_once_and_its_node_is_not_blamed():
    world, uids = job(workers=0), set()
    for _ in range(8):
        uids.add(world.pod("master-0")["metadata"]["uid"])
        world.wait(5).exit("master-0", 1).restart("master-0").recover()
    assert (len(uids), world.status.retries) == (2, 8)
    told = [event.reason for event in world.events]
    assert (told.count("TryingOtherNodes"), told.count("NodeAvoided")) == (1, 0)


@pytest.mark.parametrize(("output", "pods"), [("", 1), (ECC, 4)])
def test_only_a_gpu_fault_costs_the_empty_dir_that_the_kubelet_would_keep(output, pods):
    world, uids = job(workers=0, pod_spec={"volumes": [{"name": "a", "emptyDir": {}}]}), set()
    for _ in range(4):
        uids.add(world.pod("master-0")["metadata"]["uid"])
        world.wait(5).exit("master-0", 1, output).restart("master-0").recover()
    assert len(uids) == pods


def test_a_laptop_is_never_blamed():
    world = World(pytorch(policy="OnFailure"))
    ports = {replica: 2000 + n for n, replica in enumerate(world.job.replicas())}
    world.site = structs.replace(world.site, loopback=Loopback(ports))
    fail_on(world.run(), *"aaa", output=ECC)
    assert (avoided(world), world.status.memory.bad_nodes) == ([], ())


def test_the_templates_own_affinity_is_kept_and_nothing_is_required():
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["x"]}]}
    own = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]},
        PREFERRED: [{"weight": 5, "preference": zone}],
    }
    affinity = {"nodeAffinity": own, "podAntiAffinity": {}}
    world = fail_on(job(pod_spec={"affinity": affinity}), "a", "a", output=ECC)
    made = world.pod("worker-0")["spec"]["affinity"]
    assert made["nodeAffinity"][PREFERRED].pop()["weight"] == 100
    assert made == affinity == world.job.roles[1].pod_spec["affinity"]


def test_a_pod_that_the_kubelet_would_restart_on_the_bad_node_is_replaced_alone():
    world = job(settings={"restart": "replica"})
    uids = [world.pod(name)["metadata"]["uid"] for name in ("master-0", "worker-0")]
    assert world.pod("worker-0")["spec"]["restartPolicy"] == "OnFailure"
    world.exit("worker-0", 1, ECC).restart("worker-0").settle()
    assert (world.state, world.terminating()) == ("Restarting", ["worker-0"])
    world.recover()
    assert world.pod("master-0")["metadata"]["uid"] == uids[0]
    assert world.pod("worker-0")["metadata"]["uid"] != uids[1]
    assert (avoided(world), world.status.retries) == (["node-of-worker-0"], 1)
    assert world.finding("NodeAvoided").pods == ("job-worker-0",)  # it has come back there


def test_the_finding_says_when_kueue_decides():
    gates = [{"name": "kueue.x-k8s.io/topology"}]
    world = fail_on(job(pod_spec={"schedulingGates": gates}), "a", output=ECC)
    assert "those that Kueue has assigned" in world.finding("NodeAvoided").message
    assert world.pod("worker-0")["spec"]["schedulingGates"] == gates


def test_only_the_latest_nodes_are_kept_and_the_job_settles():
    nodes = [f"n{n}" for n in range(MAX_BAD_NODES + 3)]
    assert avoided(fail_on(job(), *nodes, output=ECC)) == nodes[-MAX_BAD_NODES:]


def failed(*nodes, reason="ReplicaFailed", code=1, error="", ago=60):
    time = moment(EPOCH - ago)
    return Status(
        failures=tuple(Failure(time, reason, 0, "p", n, "c", code, error=error) for n in nodes)
    )


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ([failed("a", "a", "a")], {}),
        ([failed("a"), failed("a", code=139), failed("b", code=2)], {"a": 2}),
        ([failed(n, reason="GPUFault") for n in "aabbb"], {"b": 3, "a": 2}),
        ([failed(n, error="RuntimeError: bad shape") for n in "aabbcc"], {}),
        ([failed(n, code=139) for n in "aaab"], {"a": 3}),
        ([failed("a", "b"), failed("a", "b")], {}),
        ([failed("a", error="TypeError: x")] * 2, {}),
        ([failed("a", reason="PeerLost"), failed("a", reason="Preempted")] * 2, {}),
        ([failed("a"), failed("a", ago=90000)], {}),
    ],
)
def test_nodes_on_which_several_jobs_failed(statuses, expected):
    found = suspect_nodes(((f"job-{n}", each) for n, each in enumerate(statuses)), EPOCH)
    assert [(each.node, len(each.jobs)) for each in found] == list(expected.items())


def test_their_number_is_bounded():
    jobs = [(f"job-{n}", failed(f"node-{n // 2}", reason="GPUFault")) for n in range(200)]
    assert len(suspect_nodes(jobs, EPOCH)) == 20


def test_doctor_names_the_node_and_is_not_sure_of_what_it_may_not_list():
    jobs = [(f"ml/{name}", failed("gpu-7", reason="GPUFault")) for name in "ab"]
    (warning,) = judge_nodes(NodeFacts(EPOCH, jobs))
    assert "2 jobs began on node gpu-7 (GPUFault): ml/a and ml/b" in warning.message
    assert "kubectl cordon gpu-7" in warning.remedy
    facts = NodeFacts(EPOCH, []), NodeFacts(EPOCH, [], Unknown("you may not"))
    assert [next(judge_nodes(each)).severity for each in facts] == ["ok", "unchecked"]
