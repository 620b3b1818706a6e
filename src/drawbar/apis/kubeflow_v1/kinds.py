"""The kinds of `kubeflow.org/v1`. Their reading, validation and CRDs all follow from these."""

from collections.abc import Mapping

from drawbar.apis import fields
from drawbar.apis.schema import ANY_OBJECT, BOOLEAN, STRING, list_of, map_of, one_of, record
from drawbar.frameworks.base import RoleKind
from drawbar.frameworks.jax import JAX
from drawbar.frameworks.mpi.framework import MPI
from drawbar.frameworks.mxnet import MXNet
from drawbar.frameworks.paddle import Paddle
from drawbar.frameworks.pytorch.framework import PyTorch
from drawbar.frameworks.tensorflow import TensorFlow
from drawbar.frameworks.xgboost import XGBoost
from drawbar.model.job import MANAGED_BY_KUEUE, MANAGED_HERE, Naming, Replica
from drawbar.model.kind import Kind, Manifest, RestartPolicy


class V1Kind(Kind, frozen=True, eq=False, kw_only=True):
    """What differs between the manifests of these kinds."""

    group: str = "kubeflow.org"
    version: str = "v1"
    replica_field: str  # of `spec`: the map of roles
    roles: tuple[RoleKind, ...]
    container: str | None  # the training container's name; None means the first container
    port_name: str | None  # None means no port and no Services
    port: int = 0
    restart_policy: RestartPolicy = "Never"
    options: Mapping[str, Manifest] = {}  # OpenAPI schemas of the kind's other `spec` fields
    naming: Naming = Naming()
    any_case_roles: bool = False  # Kubeflow takes `worker` for `Worker` in some kinds
    scalable: bool = False  # has `/scale`, over its Workers
    has_job_service: bool = False  # one Service has the job's own name
    managers: tuple[str, ...] = (MANAGED_HERE, MANAGED_BY_KUEUE)  # what `managedBy` may be
    is_queued_by_kueue: bool = False  # Kueue dropped MXJob in 0.11
    served_versions: tuple[str, ...] = ()  # old versions that the API server also serves
    readable_versions: tuple[str, ...] = ()  # old versions that only the command line reads
    foreign_versions: Mapping[str, str] = {}  # other projects whose CRD has this name, by version

    @property
    def names_services(self) -> bool:
        return bool(self.port_name) or self.has_job_service

    @property
    def run_policy(self) -> Manifest:
        return record(**fields.RUN_POLICY["properties"] | {"managedBy": one_of(self.managers)})

    @property
    def has_role_list(self) -> bool:
        return "v1alpha1" in self.served_versions


def spec_schema(kind: V1Kind, template: Manifest, listed_template: Manifest) -> Manifest:
    """A superset of all versions' `spec`. `listed_template` is for roles that are a list."""
    role = record(replicas=fields.REPLICAS, restartPolicy=fields.RESTART_POLICY, template=template)
    spec = dict(kind.run_policy["properties"])  # old versions have these outside `runPolicy`
    if kind.has_role_list:
        role["properties"]["label"] = STRING
        spec |= {
            "replicaSpecs": list_of(listed_role_schema(listed_template)),
            "cleanupPodPolicy": fields.CLEAN_POD_POLICY,
            "schedulerName": STRING,
            "terminationPolicy": ANY_OBJECT,
            "mxImage": STRING,
            "RuntimeId": STRING,
        }
    spec |= kind.options
    if policy := spec.get("elasticPolicy"):
        spec["elasticPolicy"] = record(**policy["properties"] | {"metrics": fields.METRICS})
    return record(**spec | {"runPolicy": kind.run_policy, kind.replica_field: map_of(role)})


def listed_role_schema(template: Manifest) -> Manifest:
    names = one_of(["SCHEDULER", "SERVER", "WORKER"])
    return record(
        mxReplicaType=names, replicas=fields.REPLICAS, PsRootPort=fields.PORT, template=template
    )


_TORCH_ELASTIC = record(
    **fields.ELASTIC_FIELDS,
    nProcPerNode=fields.ONE_OR_MORE,
    rdzvBackend=STRING,
    rdzvHost=STRING,
    rdzvId=STRING,
    rdzvPort=fields.PORT,
    rdzvConf=list_of(record(key=STRING, value=STRING)),
    standalone=BOOLEAN,
)

PYTORCH_JOB = V1Kind(
    name="PyTorchJob",
    framework="pytorch",
    replica_field="pytorchReplicaSpecs",
    roles=PyTorch.roles,
    container="pytorch",
    port_name="pytorchjob-port",
    port=23456,
    restart_policy="OnFailure",
    options={"nprocPerNode": STRING, "elasticPolicy": _TORCH_ELASTIC},
    scalable=True,
    readable_versions=("v1beta1", "v1beta2"),
    is_queued_by_kueue=True,
)

MX_JOB = V1Kind(
    name="MXJob",
    framework="mxnet",
    replica_field="mxReplicaSpecs",
    roles=MXNet.roles,
    container="mxnet",
    port_name="mxjob-port",
    port=9091,
    options={
        "jobMode": one_of(["MXTrain", "MXTune", "dist", "local"]),
        "successPolicy": one_of(["", "AllWorkers"]),
    },
    any_case_roles=True,
    served_versions=("v1beta1", "v1alpha1"),
)

TF_JOB = V1Kind(
    name="TFJob",
    framework="tensorflow",
    replica_field="tfReplicaSpecs",
    roles=TensorFlow.roles,
    container="tensorflow",
    port_name="tfjob-port",
    port=2222,
    options={"successPolicy": STRING, "enableDynamicWorker": BOOLEAN},
    any_case_roles=True,
    readable_versions=("v1beta1", "v1beta2"),
    is_queued_by_kueue=True,
)

XGBOOST_JOB = V1Kind(
    name="XGBoostJob",
    framework="xgboost",
    replica_field="xgbReplicaSpecs",
    roles=XGBoost.roles,
    container="xgboost",
    port_name="xgboostjob-port",
    port=9999,
    is_queued_by_kueue=True,
)

MPI_JOB = V1Kind(
    name="MPIJob",
    framework="mpi",
    replica_field="mpiReplicaSpecs",
    roles=MPI.roles,
    container=None,
    port_name=None,
    naming=Naming(unindexed=Replica("Launcher", 0)),
    foreign_versions={"v2beta1": "MPI Operator"},
    options={"slotsPerWorker": fields.ONE_OR_MORE, "mainContainer": STRING},
    is_queued_by_kueue=True,  # through v2beta1, at which every MPIJob is served
)

JAX_JOB = V1Kind(
    name="JAXJob",
    framework="jax",
    replica_field="jaxReplicaSpecs",
    roles=JAX.roles,
    container="jax",
    port_name="jaxjob-port",
    port=6666,
    scalable=True,
    is_queued_by_kueue=True,
)

PADDLE_JOB = V1Kind(
    name="PaddleJob",
    framework="paddle",
    replica_field="paddleReplicaSpecs",
    roles=Paddle.roles,
    container="paddle",
    port_name="master",
    port=36543,
    restart_policy="OnFailure",
    options={"elasticPolicy": record(**fields.ELASTIC_FIELDS)},
    scalable=True,
    is_queued_by_kueue=True,
)
