"""The kinds and schemas of TrainJobs and their runtimes."""

from functools import cache

from drawbar.apis.fields import COUNT, ONE_OR_MORE, REPLICAS, STRINGS, pod_template
from drawbar.apis.schema import ANY_OBJECT, BOOLEAN, STRING, TIME, list_of, one_of, record
from drawbar.frameworks.trainjob.terms import GROUP, INITIALIZERS
from drawbar.model.job import MANAGED_BY_KUEUE
from drawbar.model.kind import FieldPaths, Kind, Manifest

MANAGED_HERE = f"{GROUP}/trainjob-controller"
FRAMEWORK = f"{GROUP}/framework"  # the SDK lists only runtimes that have it
CLUSTER_RUNTIME = "ClusterTrainingRuntime"
OWN_RUNTIME = "TrainingRuntime"
MAX_PATCHES = 16
PROCESS_WORDS = ("auto", "cpu", "gpu")  # what `numProcPerNode` could be until Trainer 2.1
# How a job changes its runtime's pods in Trainer 2.0, in 2.1 and since. Kueue writes to each.
OVERRIDES = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")
_VERSION = "v1alpha1"
CRD_CATEGORY = "drawbar"  # tells Drawbar's CRD from Kubeflow Trainer's, which has the same name

TRAIN_JOB = Kind(
    group=GROUP,
    version=_VERSION,
    name="TrainJob",
    framework="trainjob",
    paths=FieldPaths(
        suspend="spec.suspend",
        backoff_limit="backoffLimit in the runtime's Job template",
        deadline="spec.activeDeadlineSeconds",
        memory_limit="spec.trainer.resourcesPerNode.limits.memory",
        restart_policy="",
    ),
)
RUNTIMES = (
    Kind(group=GROUP, version=_VERSION, name=CLUSTER_RUNTIME, namespaced=False),
    Kind(group=GROUP, version=_VERSION, name=OWN_RUNTIME),
)

_PROCESSES: Manifest = {"x-kubernetes-int-or-string": True}
_NAMES = list_of(STRING)
# Go clients write `creationTimestamp: null` into every template, and `status: {}` into a claim.
_METADATA = record(
    name=STRING,
    namespace=STRING,
    labels=STRINGS,
    annotations=STRINGS,
    finalizers=_NAMES,
    creationTimestamp=STRING,
)
_PATCHED_POD = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "schedulingGates",
    "serviceAccountName",
    "volumes",
    "imagePullSecrets",
    "securityContext",
    "terminationGracePeriodSeconds",
)
_PATCHED_CONTAINER = ("name", "env", "volumeMounts", "securityContext")


def _open(*required: str, **properties: Manifest) -> Manifest:
    """An object that keeps JobSet's other fields, so that a job can report them."""
    return ANY_OBJECT | record(*required, **properties)


@cache
def job_spec() -> Manifest:
    pod = pod_template()["properties"]["spec"]["properties"]
    container = pod["containers"]["items"]["properties"]
    initializer = record(storageUri=STRING, env=container["env"], secretRef=record(name=STRING))
    containers = list_of(record("name", **{key: container[key] for key in _PATCHED_CONTAINER}))
    patched_pod = record(
        containers=containers, initContainers=containers, **{key: pod[key] for key in _PATCHED_POD}
    )
    patched_job = record(template=record(metadata=_METADATA, spec=patched_pod))
    role = record("name", name=STRING, template=record(metadata=_METADATA, spec=patched_job))
    template = record(metadata=_METADATA, spec=record(replicatedJobs=list_of(role)))
    runtime = record(template=template)
    patch = record("manager", manager=STRING, time=TIME, trainingRuntimeSpec=runtime)
    targets = list_of(record("name", name=STRING))
    spec_override = record("targetJobs", targetJobs=targets, **patched_pod["properties"])
    override = record("targetJobs", targetJobs=targets, metadata=_METADATA, spec=patched_pod)
    kinds = one_of([CLUSTER_RUNTIME, OWN_RUNTIME])
    return record(
        "runtimeRef",
        runtimeRef=record("name", name=STRING, apiGroup=one_of([GROUP]), kind=kinds),
        trainer=record(
            image=STRING,
            command=_NAMES,
            args=_NAMES,
            env=container["env"],
            numNodes={**REPLICAS, "minimum": 1},
            numProcPerNode=_PROCESSES,
            resourcesPerNode=container["resources"],
        ),
        initializer=record(**dict.fromkeys(INITIALIZERS, initializer)),
        labels=STRINGS,
        annotations=STRINGS,
        podSpecOverrides=list_of(spec_override),
        podTemplateOverrides=list_of(override),
        runtimePatches=list_of(patch),
        suspend=BOOLEAN,
        activeDeadlineSeconds={**ONE_OR_MORE, "format": "int64"},
        managedBy=one_of([MANAGED_HERE, MANAGED_BY_KUEUE]),
    )


def runtime_spec(template: Manifest) -> Manifest:
    """The schema of a runtime's `spec`, with this one for its pod templates."""
    target = record("jobName", jobName=STRING, containerNames=_NAMES)
    policy = _open(
        numNodes={**REPLICAS, "minimum": 1},
        torch=_open(numProcPerNode=_PROCESSES, envInjection=record(targets=list_of(target))),
        jax=_open(),
        xgboost=_open(),
        mpi=_open(
            numProcPerNode=ONE_OR_MORE,
            mpiImplementation=STRING,
            sshAuthMountPath=STRING,
            runLauncherAsNode=BOOLEAN,
        ),
    )
    gang = record(
        coscheduling=record(scheduleTimeoutSeconds=COUNT),
        volcano=record(networkTopology=ANY_OBJECT),
    )
    job = _open(
        parallelism=REPLICAS,
        completions=COUNT,
        completionMode=STRING,
        backoffLimit=COUNT,
        template=template,
    )
    dependency = record("name", "status", name=STRING, status=one_of(["Ready", "Complete"]))
    role = _open(
        "name",
        "template",
        name=STRING,
        replicas=COUNT,
        dependsOn=list_of(dependency),
        template=record(metadata=_METADATA, spec=job),
    )
    rule = _open(
        "action",
        name=STRING,
        action=STRING,
        onJobFailureReasons=_NAMES,
        targetReplicatedJobs=_NAMES,
    )
    claim = record(
        "metadata",
        "spec",
        apiVersion=STRING,
        kind=STRING,
        metadata=record("name", **_METADATA["properties"]),
        spec=ANY_OBJECT,
        status=ANY_OBJECT,
    )
    retention = record(whenDeleted=one_of(["Delete", "Retain"]))
    job_set = _open(
        replicatedJobs=list_of(role),
        network=record(
            enableDNSHostnames=BOOLEAN, subdomain=STRING, publishNotReadyAddresses=BOOLEAN
        ),
        successPolicy=record(operator=one_of(["All", "Any"]), targetReplicatedJobs=_NAMES),
        failurePolicy=_open(maxRestarts=COUNT, restartStrategy=STRING, rules=list_of(rule)),
        startupPolicy=record(startupPolicyOrder=one_of(["AnyOrder", "InOrder"])),
        volumeClaimPolicies=list_of(record(templates=list_of(claim), retentionPolicy=retention)),
    )
    return record(
        mlPolicy=policy, podGroupPolicy=gang, template=record(metadata=_METADATA, spec=job_set)
    )
