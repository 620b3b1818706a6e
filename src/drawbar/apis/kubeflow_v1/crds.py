"""The CustomResourceDefinition of each kind.

Each stays under the 256 KiB that `kubectl apply` can record in an annotation, which leaves room
for one typed pod template in each of three versions.
"""

from drawbar.apis.crd_types import RULES, enforced
from drawbar.apis.fields import pod_template, status_schema
from drawbar.apis.kubeflow_v1 import crd_rules
from drawbar.apis.kubeflow_v1.kinds import V1Kind, spec_schema
from drawbar.apis.kubeflow_v1.versions import OLD_CLEAN_POD_POLICY
from drawbar.apis.schema import ANY_OBJECT, STRING, list_of, record, unshared
from drawbar.model.kind import Kind, Manifest

# Deleting a CRD deletes every job of its kind.
_KEEP_ON_UNINSTALL = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
}
_COLUMNS = (
    ("Ready", "string", ".status.ready"),
    ("Restarts", "integer", ".status.restarts"),
    ("Reason", "string", ".status.reason"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Progress", "string", ".status.progress.summary"),
)
_SCHEMA = "openAPIV3Schema"
_MAX_ROLES = 16  # these two bound the cost that the API server estimates for the rules
_MAX_CONTAINERS = 100


def crd(kind: V1Kind) -> Manifest:
    return definition(kind, [version(kind, v) for v in (kind.version, *kind.served_versions)])


def definition(kind: Kind, versions: list[Manifest], category: str = "") -> Manifest:
    """The CRD of a kind of job or of runtime."""
    name, plural = kind.name, kind.plural
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{kind.group}",
            "labels": {"app.kubernetes.io/name": "drawbar"},
            "annotations": dict(_KEEP_ON_UNINSTALL),
        },
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": name,
                "listKind": f"{name}List",
                "plural": plural,
                "singular": name.lower(),
                **({"categories": [category]} if category else {}),
            },
            "conversion": {"strategy": "None"},
            "versions": [
                {**each, "schema": {_SCHEMA: enforced(each["schema"][_SCHEMA])}}
                for each in versions
            ],
        },
    }


def root_schema(description: str, **fields: Manifest) -> Manifest:
    root = record(apiVersion=STRING, kind=STRING, metadata=record(name=STRING), **fields)
    return root | {"description": description, "required": ["spec"]}


def job_columns(state_path: str) -> list[Manifest]:
    columns = (("State", "string", state_path), *_COLUMNS)
    return [{"name": title, "type": type_, "jsonPath": path} for title, type_, path in columns]


def version(kind: V1Kind, name: str) -> Manifest:
    description = f"A distributed training job ({kind.framework}), run by Drawbar."
    root = root_schema(description, spec=_spec(kind, name), status=status_schema())
    root[RULES] = crd_rules.name_rules(kind)
    served: Manifest = {
        "name": name,
        "served": True,
        "storage": name == kind.version,
        "subresources": {"status": {}},
        "additionalPrinterColumns": job_columns(".status.conditions[-1:].type"),
    }
    if kind.scalable:
        served["subresources"]["scale"] = {
            "specReplicasPath": f".spec.{kind.replica_field}.Worker.replicas",
            "statusReplicasPath": ".status.replicaStatuses.Worker.active",
            "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
        }
    if name != kind.version:
        served["deprecated"] = True
        served["deprecationWarning"] = (
            f"{kind.group}/{name} {kind.name} is deprecated; "
            f"`drawbar convert FILE` rewrites it as {kind.api_version}"
        )
    return {**served, "schema": {_SCHEMA: root}}


def _spec(kind: V1Kind, version: str) -> Manifest:
    # Every version stores both layouts whole, and types the templates of its own.
    is_listed = version == "v1alpha1"
    templates = (ANY_OBJECT, pod_template()) if is_listed else (pod_template(), ANY_OBJECT)
    spec = unshared(spec_schema(kind, *templates))
    fields = spec["properties"]
    spec[RULES] = crd_rules.spec_rules(kind)

    policy = fields["runPolicy"]
    policy["default"] = {}  # Kubeflow's SDK cannot read a job without it
    policy["properties"]["suspend"]["default"] = False
    policy["description"] = "When the job is retried, stopped and cleaned up."
    policy[RULES] = crd_rules.POLICY_RULES
    for name in policy["properties"]:
        fields[name]["description"] = f"The older place for runPolicy.{name}, which overrides it."
    fields["suspend"]["description"] = "The older place for runPolicy.suspend. Remove it to resume."
    if version != kind.version:
        fields["cleanPodPolicy"]["default"] = OLD_CLEAN_POD_POLICY

    roles = fields[kind.replica_field]
    roles["description"] = f"The job's roles: {', '.join(role.name for role in kind.roles)}."
    roles["maxProperties"] = _MAX_ROLES
    roles[RULES] = crd_rules.role_map_rules(kind, is_typed=not is_listed)
    role = roles["additionalProperties"]
    if is_listed:
        fields["replicaSpecs"] |= {"maxItems": _MAX_ROLES, RULES: crd_rules.ROLE_LIST_RULES}
        role = fields["replicaSpecs"]["items"]
    pod = role["properties"]["template"]["properties"]["spec"]["properties"]
    if kind.served_versions:  # to save room; no pod can be created with an ephemeral container
        pod["ephemeralContainers"] = {**list_of(ANY_OBJECT), "maxItems": 0}
    containers = pod["containers"]
    containers["maxItems"] = _MAX_CONTAINERS
    containers[RULES] = crd_rules.container_rules(kind, is_listed=is_listed)
    return spec
