"""Every reason that a finding can have. Causes come before their consequences.

A job lists its findings in this order, and the troubleshooting page is generated from it. The
names are part of the API. `remedies.py` has the remedy for each.
"""

from enum import Enum

from msgspec import Struct


class Entry(Struct, frozen=True):
    meaning: str
    blocks: bool = True  # it explains why the job is not making progress
    warns: bool = True  # its Event is a Warning


class Reason(Enum):
    OperatorFault = Entry("Drawbar had an internal error while handling this job. It keeps trying.")
    StatusRefused = Entry(
        "The API server refuses the operator's writes to the job's status, so the job cannot go "
        "on. This shows only as an Event and in `drawbar why`."
    )
    StatusOutOfDate = Entry(
        "Pods ended or got stuck minutes ago, and the job's status does not show it. Only "
        "`drawbar why` can see this."
    )
    InvalidJob = Entry("The manifest can never work as written.")
    RuntimeMissing = Entry(
        "The runtime that the job refers to does not exist, or the operator cannot read it."
    )
    QueueUnavailable = Entry(
        "Kueue cannot consider the job, most often because its LocalQueue or ClusterQueue does "
        "not exist or is stopped."
    )
    LargerThanQueue = Entry(
        "The job asks for more than its queue's whole quota, so waiting will not help."
    )
    WorkloadDeactivated = Entry(
        "Someone deactivated the job's Workload, or Kueue did after too many tries or too long a "
        "run."
    )
    WorkloadMissing = Entry(
        "The job is suspended and names a queue, and Kueue has no Workload for it."
    )
    Queued = Entry("The job is suspended until Kueue admits it.", warns=False)
    Suspended = Entry("The job is suspended.", warns=False)
    InvalidPod = Entry(
        "The API server says that a pod or Service made from the template is not valid."
    )
    NameTaken = Entry("An object that does not belong to this job has a name that the job needs.")
    QuotaExceeded = Entry("The namespace's ResourceQuota has no room for the job.")
    ResourcesRefused = Entry(
        "A LimitRange or ResourceQuota does not allow the resources that a container asks for."
    )
    PodSecurityRefused = Entry("The namespace's Pod Security level does not allow the pod.")
    ServiceAccountMissing = Entry("The pod's ServiceAccount does not exist.")
    WebhookRefused = Entry(
        "An admission webhook or policy refused one of the job's objects, or did not answer."
    )
    Refused = Entry("The API server refused one of the job's objects for another reason.")
    GangSchedulerOff = Entry(
        "The job's runtime asks for a gang scheduler that the operator does not use."
    )
    WaitingForGang = Entry("The gang scheduler has not admitted the job's PodGroup.", warns=False)
    NodeUnreachable = Entry("A node that holds one of the job's pods has stopped reporting.")
    StuckTerminating = Entry("A deleted pod is still there, long after its grace period.")
    SchedulingGated = Entry("A scheduling gate holds the pod back.", warns=False)
    VolumeNotReady = Entry("A volume does not bind, attach or mount.")
    Unschedulable = Entry("No node can take the pod.")
    ConfigMissing = Entry(
        "A Secret or ConfigMap that the pod uses, or a key in one, does not exist."
    )
    ImagePullFailed = Entry("The node cannot pull the image.")
    CannotStart = Entry("The node cannot set up the pod or create its container.")
    ProxyInjected = Entry(
        "A service mesh put a proxy in the pod, where it breaks connections between ranks."
    )
    Evicted = Entry(
        "The pod was evicted, by a node drain or by a node that ran short of something."
    )
    Preempted = Entry("The pod was preempted by one of higher priority.")
    NodeLost = Entry("The pod's node went away or restarted.")
    PodDeleted = Entry("Something other than Drawbar deleted the pod.")
    PodRejected = Entry(
        "The node rejected the pod before it started. Drawbar replaces it, but gives up at the "
        "tenth time in a row unless the node was only full."
    )
    TooFewReplicas = Entry("An elastic job has fewer replicas than it needs to train.")
    Resized = Entry(
        "The number of replicas changed, so ranks start again, at no cost in retries.", warns=False
    )
    OOMKilled = Entry("The container used more memory than its limit, and was killed.")
    StorageLimitExceeded = Entry("The pod wrote more to local disk than its limit.")
    GPUFault = Entry(
        "A GPU or its driver failed: an Xid error, an uncorrectable ECC error, or a GPU that has "
        "fallen off the bus."
    )
    GPUUnavailable = Entry("The program found no GPU that it can use.")
    GPUOutOfMemory = Entry("The program ran out of GPU memory.")
    SharedMemoryFull = Entry(
        "/dev/shm is full. A container gets 64 MiB of it unless told otherwise."
    )
    DiskFull = Entry("A disk or volume that the program writes to is full.")
    OutOfMemory = Entry("The program asked for more main memory than it could get.")
    DataLoaderKilled = Entry(
        "A worker process of PyTorch's DataLoader was killed, most often for lack of memory."
    )
    ProcessKilled = Entry(
        "A process under torchrun, mpirun or a shell got SIGKILL, most often for lack of memory."
    )
    PermissionDenied = Entry("The program may not use a path, or its file system is read-only.")
    AccessDenied = Entry("A model hub or another server refused the program (HTTP 401 or 403).")
    RateLimited = Entry("A model hub or another server got too many requests (HTTP 429).")
    SSHFailed = Entry("The launcher could not log in to another replica over SSH.")
    NameNotResolved = Entry("The program could not look up a host name.")
    ServerUnreachable = Entry("A server that the program calls did not answer, or had an error.")
    BadArguments = Entry("The program did not accept its command line.")
    AddressInUse = Entry("The program could not listen on its port.")
    ModuleMissing = Entry("Python could not import a module.")
    CommandMissing = Entry("The command or script does not exist, or cannot be run.")
    RequirementsFailed = Entry("The packages of `--requirements` could not be installed.")
    InitContainerFailed = Entry("An init container failed, so training never began.")
    ProbeFailed = Entry("The kubelet killed a container that failed its liveness or startup probe.")
    ReplicaFailed = Entry("The training program exited with an error.")
    SidecarOOMKilled = Entry(
        "A container beside the training container used more memory than its limit, and was killed."
    )
    SidecarFailed = Entry("A container beside the training container died, or keeps restarting.")
    TracebackBeforeSuccess = Entry(
        "A replica's output ends in a traceback, though it exited with code 0 and so succeeded."
    )
    RendezvousStuck = Entry(
        "Ranks wait to meet before training, and one has not come or cannot reach the others."
    )
    CollectiveMismatch = Entry(
        "Ranks wait in different collective operations, or in the same one with different sizes."
    )
    RankStuck = Entry(
        "Ranks have waited for another for much longer than is usual in this job. This clears "
        "when it moves on."
    )
    TracebackWithoutExit = Entry(
        "A replica's output ends in a traceback, but it still runs, and the others may wait for "
        "it for ever. Only `drawbar why` can see this."
    )
    WaitingForName = Entry(
        "A replica runs, and keeps saying that it cannot resolve a host name. Only `drawbar why` "
        "can see this."
    )
    PeerTimeout = Entry("A rank gave up waiting for the others (NCCL, gloo or the rendezvous).")
    PeerLost = Entry("A rank lost its connection to another (NCCL, gloo or the rendezvous).")
    WaitingForLead = Entry(
        "The workers have succeeded, and the replica that decides success still runs. Only "
        "`drawbar why` says this.",
        warns=False,
    )
    Silent = Entry(
        "Every replica runs, and none has printed anything for ten minutes. Only `drawbar why` "
        "can see this."
    )
    StartTimeout = Entry("The attempt was not Running within drawbar/start-timeout.")
    Stalled = Entry("No replica printed anything for drawbar/stall-timeout.")
    DeadlineExceeded = Entry("The job, or a pod of it, ran longer than activeDeadlineSeconds.")
    CrashLoop = Entry(
        "The job keeps failing soon after each restart. This clears after two minutes of running."
    )
    ReplicasLost = Entry(
        "Some replicas of an elastic job failed for good. The rest carry on.", blocks=False
    )
    LossIsNaN = Entry("The loss that the program last reported is NaN or infinite.", blocks=False)
    SlowRank = Entry("The other ranks keep waiting for the same one.", blocks=False)
    BackingOff = Entry("The job waits a moment before it tries again.", warns=False)
    WaitingForOldPods = Entry("New pods are made only when the earlier ones are gone.", warns=False)
    InstallingRequirements = Entry("pip is installing `--requirements`.", warns=False)
    InitContainerRunning = Entry("An init container is still running.", warns=False)
    PullingImage = Entry("The node is pulling the image.", warns=False)
    Starting = Entry(
        "Pods are taking a while to start, and nothing has reported an error.", warns=False
    )
    WaitingForRole = Entry(
        "A role has no pods until the roles that it depends on are Ready or Complete.", warns=False
    )
    WaitingAtGate = Entry(
        "Pods wait to start until the replicas that they connect to are ready.", warns=False
    )
    LeadEndedEarly = Entry(
        "The replica that decides success ended before the workers started.", blocks=False
    )
    FailedAfterSuccess = Entry("A worker failed after the job's success was decided.", blocks=False)
    RoleStillRunning = Entry(
        "A TrainJob has finished training, and its success also depends on a role that still runs."
    )
    Finishing = Entry(
        "The job has met its condition for success, and waits for its remaining containers to end.",
        warns=False,
    )
    NodeAvoided = Entry(
        "A GPU failed on a node, or failures kept beginning there, so the job's new pods prefer "
        "other nodes.",
        blocks=False,
    )
    RestartedInNewPods = Entry(
        "The job has drawbar/restart: in-place, and its last restart had to give up the pods.",
        blocks=False,
    )
    EditNotApplied = Entry(
        "A template was edited, and pods that were made before still have the old one.",
        blocks=False,
    )
    EditAfterEnd = Entry(
        "The job has ended, and its spec is no longer the one that ran.", blocks=False
    )
    PodsLeftRunning = Entry("The job has ended, and some of its pods have not.", blocks=False)
    QueueIgnored = Entry("The job names a queue, and runs without Kueue's admission.", blocks=False)
    BadSetting = Entry(
        "A drawbar/ annotation is unknown or unreadable, so the default applies.", blocks=False
    )
    NotGangScheduled = Entry(
        "KAI Scheduler or Run:ai places the job's pods one by one, so some may hold GPUs and wait.",
        blocks=False,
    )
    LabelChanged = Entry(
        "Someone changed a label by which Drawbar tells a job's attempts apart. The pod is judged "
        "as if they had not.",
        blocks=False,
    )
    FieldIgnored = Entry(
        "A field of the manifest is accepted, and has no effect on this job.", blocks=False
    )
    VariableOverridden = Entry(
        "The template sets a rank, size or address variable, and Drawbar's value is used instead.",
        blocks=False,
    )
    MeshRequired = Entry(
        "The job asks to leave the service mesh, which this operator does not allow.", blocks=False
    )
    FenceSkipped = Entry(
        "The job has no NetworkPolicy, because one does not apply to hostNetwork pods.",
        blocks=False,
    )


FROM_MONITOR = (
    Reason.RendezvousStuck,
    Reason.CollectiveMismatch,
    Reason.RankStuck,
    Reason.SlowRank,
)


def blocks(reason: str) -> bool:
    """Whether a stored finding explains a lack of progress. A newer release may know more."""
    return reason not in Reason.__members__ or Reason[reason].value.blocks
