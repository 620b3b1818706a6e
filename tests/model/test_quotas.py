"""The model of what a pod counts against a quota, compared with the API server's admission."""

import itertools

import pytest

from drawbar.common.quantities import parse_quantity
from drawbar.model.quotas import PodDefaults, object_usage, pod_usage, read_quota, with_defaults
from tests.support.apiserver import NEWEST, VERSION, RequestFailed
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

GPU, PAGES = "example.com/gpu", "hugepages-2Mi"
# A quota on CPU or memory refuses containers that name none, so those get a namespace apart.
COMPUTE = [f"{p}{name}" for p in ("", "requests.", "limits.") for name in ("cpu", "memory")]
OTHERS = [
    *(f"{p}{n}" for p in ("", "requests.", "limits.") for n in ("ephemeral-storage", GPU)),
    *("pods", "count/pods", PAGES, f"requests.{PAGES}", "services", "count/services"),
]
OVERHEAD = {"cpu": "250m", "memory": "64Mi"}
LIMITS = {"default": {"cpu": "2", "memory": "1Gi"}, "defaultRequest": {"cpu": "500m"}}
TERM = {"topologyKey": "zone", "labelSelector": {}}
_names = (f"n{number}" for number in itertools.count())


def container(requests=None, limits=None, **more):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": next(_names), "image": "x", "resources": resources, **more}


def sized(cpu, **more):
    return container({"cpu": cpu}, {"cpu": "8", "memory": "1Gi"}, **more)


def pod(*containers, **spec):
    return {"containers": list(containers or [container()]), **spec}


def affinity(field, term, *, is_required):
    if is_required:
        return {field: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    weighted = {"weight": 1, "podAffinityTerm": term}
    return {field: {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}}


def selector(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


SANDBOXED = {"runtimeClassName": "quota-sandbox", "overhead": OVERHEAD}
SIDECAR = {"restartPolicy": "Always"}
SIZED = [
    pod(sized("1"), sized("1500m")),
    pod(container(limits={"cpu": "3", "memory": "2G", GPU: 2, "ephemeral-storage": "1Gi"})),
    pod(container({"ephemeral-storage": "5Gi"}, {"cpu": 1, "memory": "1Gi", PAGES: "8Mi"})),
    pod(sized("1"), initContainers=[sized("4"), sized("2")]),
    pod(sized("1"), initContainers=[sized("2", **SIDECAR), sized("4"), sized("1", **SIDECAR)]),
    pod(sized("3"), initContainers=[sized("2"), sized("1", **SIDECAR)]),
    pod(sized("1"), resources={"limits": {"cpu": "9", "memory": "3Gi"}}),
    pod(sized("1"), resources={"requests": {"cpu": "5"}}),
    pod(resources={"limits": {"cpu": "6", "memory": "3Gi", PAGES: "4Mi"}}),
    pod(sized("1"), **SANDBOXED),
    pod(sized("1"), activeDeadlineSeconds=60, priorityClassName="quota-high"),
]
UNSIZED = [
    pod(),
    pod(container(), container({"cpu": "1"}), initContainers=[container()]),
    pod(container(limits={GPU: 1})),
    pod(container({"cpu": "0"})),
    pod(initContainers=[container({"memory": "1Mi"})]),
    pod(**SANDBOXED),
    pod(priorityClassName="quota-low"),
    pod(affinity=affinity("podAffinity", TERM, is_required=True)),
    pod(affinity=affinity("podAffinity", {**TERM, "namespaces": ["a"]}, is_required=True)),
    pod(affinity=affinity("podAntiAffinity", {**TERM, "namespaceSelector": {}}, is_required=False)),
]
SCOPES = [
    *({"scopes": [name]} for name in ("Terminating", "NotTerminating", "PriorityClass")),
    *({"scopes": [name]} for name in ("BestEffort", "NotBestEffort", "CrossNamespacePodAffinity")),
    *(selector(operator, "quota-high") for operator in ("In", "NotIn")),
    *(selector(operator) for operator in ("Exists", "DoesNotExist")),
    {"scopes": ["NotTerminating"], **selector("In", "quota-high", "quota-low")},
]


@pytest.fixture(scope="module", autouse=True)
def _classes(apiserver):
    sandbox = {"handler": "sandbox", "overhead": {"podFixed": OVERHEAD}}
    sandbox["metadata"] = {"name": "quota-sandbox"}
    apiserver.create("/apis/node.k8s.io/v1/runtimeclasses", sandbox)
    for name in ("quota-high", "quota-low"):
        body = {"metadata": {"name": name}, "value": 1}
        apiserver.create("/apis/scheduling.k8s.io/v1/priorityclasses", body)


class Place:
    """No controller runs here, so only admission changes what the quotas have used."""

    def __init__(self, server):
        self.server, self.core = server, f"/api/v1/namespaces/{server.create_namespace()}"

    def add_quota(self, names, amount="1Pi", **spec):
        name, hard = next(_names), dict.fromkeys(names, amount)
        body = {"metadata": {"name": name}, "spec": {"hard": hard, **spec}}
        self.server.create(f"{self.core}/resourcequotas", body)
        status = {"hard": hard, "used": dict.fromkeys(names, "0")}
        self.server.patch(f"{self.core}/resourcequotas/{name}/status", {"status": status})

    def wait_for_admission(self):
        """It hears of quotas in order, so a last one that refuses shows that it has them all."""
        self.add_quota(["configmaps"], "0")

        def is_refused():
            try:
                self.server.create(
                    f"{self.core}/configmaps?dryRun=All", {"metadata": {"name": "a"}}
                )
            except RequestFailed as error:
                return "exceeded quota" in str(error)

        eventually(is_refused)

    def quotas(self):
        return [read_quota(q) for q in self.server.get(f"{self.core}/resourcequotas")["items"]]

    def compare(self, plural, spec, usage):
        before = self.quotas()
        self.server.create(
            f"{self.core}/{plural}", {"metadata": {"name": next(_names)}, "spec": spec}
        )
        for old, new in zip(before, self.quotas(), strict=True):
            added = {
                n: parse_quantity(v) - parse_quantity(old.used[n]) for n, v in new.used.items()
            }
            assert new.charge(usage) == {n: v for n, v in added.items() if v}, (spec, new.scopes)


@pytest.mark.parametrize(
    ("names", "limits", "pods"),
    [
        (COMPUTE + OTHERS, None, SIZED),
        (OTHERS, None, UNSIZED),
        (COMPUTE + OTHERS, LIMITS, UNSIZED + SIZED),
    ],
    ids=["sized", "unsized", "with a LimitRange"],
)
def test_admission_charges_what_the_model_says(apiserver, names, limits, pods):
    place, ranges = Place(apiserver), []
    if limits:
        body = {"metadata": {"name": "a"}, "spec": {"limits": [{"type": "Container", **limits}]}}
        ranges.append(apiserver.create(f"{place.core}/limitranges", body))
    place.add_quota(names)
    place.add_quota(["count/services"], **selector("DoesNotExist"))
    for scope in SCOPES:
        place.add_quota(["pods"], **scope)
    place.wait_for_admission()
    # An older server drops a pod's own `resources`.
    for spec in (each for each in pods if VERSION == NEWEST or "resources" not in each):
        place.compare("pods", spec, pod_usage(with_defaults(spec, PodDefaults(ranges))))
    place.compare("services", {"clusterIP": "None"}, object_usage("services"))
