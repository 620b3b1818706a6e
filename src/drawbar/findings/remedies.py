"""Words the remedy for every finding, from its reason and a `Context` of facts.

The operator stores a remedy for whoever reads the status. A command that knows more about its user
calls `remedy` again or adds a sentence. Nothing edits the stored text.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, structs

from drawbar.findings.catalogue import Reason
from drawbar.findings.fitted_remedies import fitted
from drawbar.model.job import Role
from drawbar.model.kind import FieldPaths
from drawbar.model.status import Failure, Finding


class Context(Struct, frozen=True, kw_only=True):
    # `script` is on a cluster too, but has flags in place of a manifest.
    audience: Literal["cluster", "local", "script"] = "cluster"
    paths: FieldPaths = FieldPaths()
    failures: Sequence[Failure] = ()  # the job's, up to the one that the finding is about
    # What only the lifecycle knows:
    role: Role | None = None  # whose training container failed
    bypasses_mesh: bool = False
    held_up_by: Finding | None = None  # what the job was waiting for when it timed out
    workload: str = ""
    fits_no_node: bool = False  # not even an empty one
    # What makes a suggested command ready to run:
    namespace: str = ""
    cluster_flags: Sequence[str] = ()  # --context and --kubeconfig, with their values
    resume_command: str = ""
    pod: str = ""
    container: str = ""
    node: str = ""


NO_OPERATOR = "Check that Drawbar's operator is running, and that it watches this namespace."
OUTSIDE_MESH = (
    "The pods run outside the service mesh, so meshed services may refuse them; if the program "
    "calls one, annotate the job with drawbar/mesh: keep."
)
_FITS_NO_NODE = (
    "No node could take the pod even if it were empty, so only a new or repaired node would end "
    "the wait. Ask for less in each pod, or correct nodeSelector, affinity and tolerations. Then "
    "delete the job and apply it again."
)
_LESS_MEMORY = "use a smaller batch or fewer data loader workers."
_REMEDIES = {
    Reason.OperatorFault: "Ask your cluster's administrator to look at the operator's log, and "
    "report the bug.",
    Reason.StatusRefused: "Ask your cluster's administrator to fix the webhook, policy or "
    "permission that is named. The job then goes on by itself.",
    Reason.StatusOutOfDate: "Ask your cluster's administrator whether Drawbar's operator is "
    "running, and watches this namespace.",
    Reason.InvalidJob: "Correct the field. A job that has Failed must be deleted and applied "
    "again; `drawbar check FILE` finds such mistakes first.",
    Reason.LargerThanQueue: "Ask for fewer resources or replicas, use another queue, or have the "
    "quota raised.",
    Reason.WorkloadDeactivated: "To queue it again, set the Workload's spec.active to true.",
    Reason.WorkloadMissing: "Show the message to your cluster's administrator; `drawbar doctor` "
    "may know more. To run outside the queue, remove the label kueue.x-k8s.io/queue-name and "
    "resume the job.",
    Reason.Suspended: "Set {suspend} to false to run it.",
    Reason.InvalidPod: "Correct that field in the role's template. A job that has Failed must be "
    "deleted and applied again.",
    Reason.NameTaken: "Delete that object, or give the job another name. If a job of the same name "
    "was just deleted, this clears by itself. After a restore from a backup, delete the job's "
    "restored pods and other objects, but not its volume claims.",
    Reason.PodSecurityRefused: "Set what the message lists in the template's securityContext, or "
    "use another namespace.",
    Reason.ServiceAccountMissing: "Create it, or correct serviceAccountName in the template.",
    Reason.WebhookRefused: "Change the template as the message asks, or show it to your cluster's "
    "administrator.",
    Reason.Refused: "Correct what the message names, or show it to your cluster's administrator. "
    "Drawbar keeps trying.",
    Reason.GangSchedulerOff: "Ask your cluster's administrator to set the flag, or use a runtime "
    "with no podGroupPolicy.",
    Reason.SchedulingGated: "Wait for the controller that owns the gate, or remove it from the "
    "template.",
    Reason.Unschedulable: "Ask for fewer resources or replicas, check nodeSelector, tolerations "
    "and schedulerName, or wait for nodes to become free. `drawbar check --cluster FILE` says "
    "whether any node is large enough.",
    Reason.ConfigMissing: "Create it in the job's namespace, and the pod starts by itself.",
    Reason.ImagePullFailed: "Check the image's name and tag, that the cluster can reach its "
    "registry, and imagePullSecrets. After changing the template, delete the job and apply it "
    "again.",
    Reason.CannotStart: "Correct what the message names, or show it to your cluster's "
    "administrator.",
    Reason.ProxyInjected: "Remove the annotation drawbar/mesh: untouched if the job has it. If "
    "your cluster insists on the proxy, annotate the job with drawbar/mesh: keep. Then apply it "
    "again.",
    Reason.Evicted: "The job restarts by itself{if_restarts}, so save checkpoints. Requests that "
    "match real use make eviction rarer.",
    Reason.Preempted: "The job restarts when there is room{if_restarts}, so save checkpoints. A "
    "higher priorityClassName makes this rarer.",
    Reason.NodeLost: "The job restarts elsewhere{if_restarts}, so save checkpoints.",
    Reason.PodDeleted: "To stop a job, delete or suspend the job and not its pods. A deleted pod "
    "comes back{if_restarts}.",
    Reason.PodRejected: "If it goes on, show the message to your cluster's administrator. "
    "TopologyAffinityError means that the pod's CPUs, memory and devices do not fit the node's "
    "NUMA policy, so ask for fewer in each pod.",
    Reason.Resized: "No action is needed.",
    Reason.OOMKilled: "Raise {memory_limit}, or " + _LESS_MEMORY,
    Reason.OutOfMemory: "Raise {memory_limit}, or load less at once.",
    Reason.DataLoaderKilled: "Raise {memory_limit}, or " + _LESS_MEMORY + " If memory is not "
    "short, set num_workers=0 to see the worker's own error.",
    Reason.ProcessKilled: "If memory ran out, raise {memory_limit}, or " + _LESS_MEMORY,
    Reason.GPUFault: "Report the node to your cluster's administrator, and avoid it until its GPU "
    "is repaired.",
    Reason.GPUUnavailable: "Ask for a GPU in resources.limits, and use an image that fits the "
    "node's GPU and driver.",
    Reason.DiskFull: "Free space or write to a larger volume, or write less, for example by "
    "keeping fewer checkpoints.",
    Reason.PermissionDenied: "Write to a volume that the container's user may write to, and point "
    "workingDir, HOME or the output path at it.",
    Reason.AccessDenied: "Check the name of what the program asks for, and give it credentials "
    "that are valid and have access to that.",
    Reason.RateLimited: "Download once, to a volume that the replicas share, and not in every "
    "process. A token, such as HF_TOKEN, raises the limit.",
    Reason.SSHFailed: "Check that the image's ssh and sshd use one port, that sshAuthMountPath is "
    "the .ssh folder of the user that the containers run as, and that the image sets StrictModes "
    "no and StrictHostKeyChecking no. A Worker's log has sshd's side.",
    Reason.NameNotResolved: "Check the name's spelling. Take a replica's address from the job's "
    "variables, such as MASTER_ADDR. For an outside name, check that pods can reach the cluster's "
    "DNS and the internet.",
    Reason.ServerUnreachable: "Check that the server is up and that pods may reach it, through a "
    "proxy if need be. Or download beforehand, to a volume or into the image.",
    Reason.BadArguments: "Correct the container's command and args. Each item of args is one "
    "argument, so a flag and its value are two items or are joined by =.",
    Reason.StorageLimitExceeded: "Raise the ephemeral-storage limit or the emptyDir's sizeLimit, "
    "or write to a volume.",
    Reason.GPUOutOfMemory: "Use a smaller batch, mixed precision or gradient checkpointing, or "
    "shard the model.",
    Reason.SharedMemoryFull: "Mount an emptyDir with medium: Memory at /dev/shm.",
    Reason.AddressInUse: "Let only one process in a pod listen there (use torchrun for several). "
    "With hostNetwork, give each job a port of its own.",
    Reason.ModuleMissing: "Install it in the image, or for a local run in the active environment.",
    Reason.RequirementsFailed: "Correct the requirements file, and submit the job again. `drawbar "
    "run` takes --requirements too, to try the file here first.",
    Reason.InstallingRequirements: "Wait. `drawbar logs` with `-c drawbar-requirements` shows "
    "pip's output. Packages that are in the image need no install.",
    Reason.CommandMissing: "Check command, args and workingDir against what is in the image.",
    Reason.ReplicaFailed: "Fix the error in the program. Its last output is kept in the job's "
    "status.failures.",
    Reason.RendezvousStuck: "Every rank must make that call, with the address and world size from "
    "the job's variables. If they do, check for a NetworkPolicy or a mesh between the pods.",
    Reason.CollectiveMismatch: "Make every rank call the same operations in the same order, with "
    "the same sizes. Look for a branch on the rank or on the data, and for uneven numbers of "
    "batches.",
    Reason.RankStuck: "Look at that line; `drawbar stacks` shows every rank's. A checkpoint or an "
    "evaluation can look the same, so drawbar/hang-timeout, which ends a hang, must outlast them.",
    Reason.LossIsNaN: "Training seldom recovers from this. Start again from an earlier checkpoint "
    "with a lower learning rate, gradient clipping, or bf16 in place of fp16, and check the data.",
    Reason.SlowRank: "Check that rank's share of the work, its data and its node.",
    Reason.ProbeFailed: "Correct or remove the probe. If the program is only slow to start or to "
    "answer, raise the probe's failureThreshold or timeoutSeconds.",
    Reason.SidecarOOMKilled: "Raise resources.limits.memory of that sidecar, not of the training "
    "container. If a webhook adds the sidecar, its limit is usually set by an annotation.",
    Reason.SidecarFailed: "Fix that sidecar, or remove it if the job does not need it.",
    Reason.TracebackBeforeSuccess: "Check that the work was done, and fix that error. For an error "
    "to fail the job, a shell needs `set -o pipefail` before a pipe such as `| tee`, and `set -e` "
    "if other commands follow.",
    Reason.WaitingForName: "To reach another replica, take its address from the job's variables, "
    "such as MASTER_ADDR or TF_CONFIG, and not from a fixed name. If the name is right, ask your "
    "cluster's administrator whether pods can reach DNS.",
    Reason.WaitingForLead: "Wait, if it is still saving or evaluating. If not, make its program "
    "exit when training ends, as the job holds its resources until then.",
    Reason.RestartedInNewPods: "The job goes on, and its next restart is tried in place again. "
    "That needs the monitor and Python in every pod, and an operator that runs and may use "
    "pods/portforward.",
    Reason.EditNotApplied: "To apply it now, set {suspend} to true and then to false, or delete "
    "the job and apply it again. Either restarts every replica.",
    Reason.EditAfterEnd: "A job never runs again once it has ended. Delete the job and apply it "
    "again, or apply it under another name.",
    Reason.TracebackWithoutExit: "Fix that error and submit the job again. With the annotation "
    "drawbar/stall-timeout, such an attempt fails by itself.",
    Reason.PeerTimeout: "Look for a rank that is slow, stuck or skips a collective call. If it "
    "happens at start-up, check that pods can reach one another on every port. NCCL_DEBUG=INFO "
    "says more.",
    Reason.PeerLost: "Look for a rank that ended early or crashed. If none did, check for a "
    "service mesh or a NetworkPolicy between the pods.",
    Reason.Silent: "If they should have, they may be waiting for one another. With the annotation "
    "drawbar/stall-timeout, such an attempt fails by itself.",
    Reason.StartTimeout: "Allow more time, or remove what held it up.",
    Reason.Stalled: "Look for a rank that hangs. If the program is quiet on purpose, allow more "
    "time.",
    Reason.DeadlineExceeded: "Allow more time, or do less work. Time spent waiting to start counts "
    "too.",
    Reason.CrashLoop: "Fix the cause. Set {backoff_limit} to make the job give up sooner.",
    Reason.ReplicasLost: "Use restartPolicy: OnFailure to have them replaced.",
    Reason.NodeAvoided: "If the job now runs on other nodes, report this one to your cluster's "
    "administrator. `drawbar doctor` shows whether other jobs fail there too.",
    Reason.BackingOff: "No action is needed.",
    Reason.WaitingForOldPods: "Wait. A program that exits on SIGTERM makes this quick.",
    Reason.PullingImage: "Wait. Large images take minutes on a node that has not seen them.",
    Reason.WaitingAtGate: "They start once those are ready. If those become ready only after the "
    'others have joined, annotate the job with drawbar/start-gate: "false".',
    Reason.LeadEndedEarly: "If they should train together, the lead must join the process group "
    "too, for example with torch.distributed.init_process_group.",
    Reason.FailedAfterSuccess: "Check that its work was done. A barrier at the end of training "
    "keeps the lead from leaving first.",
    Reason.RoleStillRunning: "If that role never ends by itself, delete the job, and name only the "
    "training role in the runtime's successPolicy.targetReplicatedJobs.",
    Reason.Finishing: "Wait, or shorten the wait with the annotation drawbar/finish-grace.",
    Reason.PodsLeftRunning: "To stop them and keep their logs, annotate the job with "
    "drawbar/stop-at-end=true. With spec.runPolicy.cleanPodPolicy: Running they are deleted.",
    Reason.QueueIgnored: "Show the message to your cluster's administrator, or remove the label "
    "kueue.x-k8s.io/queue-name.",
    Reason.BadSetting: "Correct or remove the annotation.",
    Reason.NotGangScheduled: "Ask your cluster's administrator to set the flag.",
    Reason.LabelChanged: "Set the label back, and leave the labels that begin with drawbar/ alone.",
    Reason.FieldIgnored: "Correct or remove the field.",
    Reason.VariableOverridden: "Remove the variable from the template.",
    Reason.MeshRequired: "Remove the request, or talk to your cluster's administrator.",
    Reason.FenceSkipped: "Remove hostNetwork, or accept this with the annotation drawbar/fence: "
    '"false".',
}
# `remedy_for_reader` words these again, so put any detail of the lifecycle's in the message.
_WITH_KUBECTL = {
    Reason.RuntimeMissing: "Create it, and the job starts by itself; `{kubectl} get "
    "clustertrainingruntimes,trainingruntimes` lists the existing ones. To name another, delete "
    "the job and apply it again.",
    Reason.QueueUnavailable: "`{kubectl} get localqueues` lists the namespace's queues. Name one "
    "of them in the label kueue.x-k8s.io/queue-name, or show the message to your cluster's "
    "administrator.",
    Reason.Queued: "A job that only lacks free quota starts by itself. `{kubectl} describe "
    "workloads` has the details.",
    Reason.QuotaExceeded: "Ask for less, have the quota raised or, if other work is using it, "
    "wait. `{kubectl} describe resourcequota` shows what is in use.",
    Reason.ResourcesRefused: "Set the container's requests and limits as the message asks. "
    "`{kubectl} describe limitrange,resourcequota` shows the rules.",
    Reason.WaitingForGang: "Wait, or see what the queue lacks with `{kubectl} describe podgroup`.",
    Reason.NodeUnreachable: "If the node is really off, an administrator can release its pods with "
    "`{kubectl_unscoped} taint node {node} "
    "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`. The annotation "
    "drawbar/lost-node-timeout makes Drawbar give up on such pods.",
    Reason.StuckTerminating: "A finalizer must be removed by its controller, or else with "
    "`{kubectl} edit pod {pod}`. With no finalizer, and once the pod's processes are certainly "
    "gone, use `{kubectl} delete pod {pod} --force`.",
    Reason.VolumeNotReady: "Check the claim with `{kubectl} describe pvc`. Replicas on several "
    "nodes need a ReadWriteMany or ReadOnlyMany volume.",
    Reason.TooFewReplicas: "Scale it up, for example with `{kubectl} scale`.",
    Reason.InitContainerFailed: "Read its log with `{kubectl} logs {pod} -c {container}`.",
    Reason.InitContainerRunning: "If it should have ended, read its log with `{kubectl} logs {pod} "
    "-c {container}`.",
    Reason.Starting: "Wait, or look at their events with `{kubectl} describe pod {pod}`.",
    Reason.WaitingForRole: "Wait. If they should be by now, read their log with `{kubectl} logs "
    "{pod}`.",
}
_LOCAL = {
    Reason.ReplicaFailed: "Fix the error in the program. Its whole output is in the logs.",
    Reason.InitContainerFailed: "Fix that container, or leave it out with --skip {container}.",
    Reason.OutOfMemory: "Load less at once, or shrink the job with --workers N.",
    Reason.DataLoaderKilled: "Use a smaller batch or fewer data loader workers. If memory is not "
    "short, set num_workers=0 to see the worker's own error.",
    Reason.ProcessKilled: "If memory ran out, " + _LESS_MEMORY,
    Reason.AccessDenied: "Check the name of what the program asks for, and log in with an account "
    "that has access to it.",
    Reason.GPUFault: "Check this machine's GPU and its driver.",
    Reason.GPUUnavailable: "Have the program use the CPU when it finds no GPU, or run the job on a "
    "cluster.",
    Reason.DiskFull: "Free space there, or write less or elsewhere.",
    Reason.PermissionDenied: "Use a path that you may write to. For a folder of the image, say "
    "where it is with --map /IN/IMAGE=DIR.",
    Reason.RateLimited: "Wait, then download once and not in every process. A token, such as "
    "HF_TOKEN, raises the limit.",
    Reason.NameNotResolved: "Check the name's spelling and this machine's network. A cluster's own "
    "names do not resolve here.",
    Reason.ServerUnreachable: "Check that the server is up, and that this machine can reach it.",
    Reason.CannotStart: "Correct what the message names, or run another command with -- COMMAND.",
    Reason.CommandMissing: "The image is not used. Choose the environment that has the command "
    "with --python PATH, or say where its files are with --map /IN/IMAGE=DIR.",
    Reason.AddressInUse: "Replicas share this machine's ports. Take the port from the job's "
    "variables, such as MASTER_PORT, and give any other server a different one for each rank.",
    Reason.SharedMemoryFull: "Use fewer data loader workers, or shrink the job with --workers N.",
    Reason.PeerTimeout: "Look for a rank that is slow, stuck or skips a collective call.",
    Reason.RendezvousStuck: "Every rank must make that call, with the address and world size from "
    "the job's variables.",
    Reason.RankStuck: "A checkpoint or an evaluation can look the same, so --hang-timeout, which "
    "ends a hang, must outlast them.",
    Reason.PeerLost: "Look in the logs for a rank that ended early or crashed.",
}
_OF_MEMORY = (Reason.OOMKilled, Reason.OutOfMemory, Reason.DataLoaderKilled, Reason.ProcessKilled)
_SCRIPT_FLAGS = {
    **dict.fromkeys(_OF_MEMORY, "--memory"),
    Reason.CrashLoop: "--retries",
    Reason.DeadlineExceeded: "--time-limit",
    Reason.ModuleMissing: "--requirements FILE",
}


def remedy(reason: Reason, context: Context) -> str:
    """What to do about a finding. Empty for a local run, if only kubectl would help."""
    is_local = context.audience == "local"
    text = fitted(reason, context.failures, context.role, is_local=is_local)
    if is_local and (reason in _LOCAL or reason in _WITH_KUBECTL):
        return text or _filled(_LOCAL.get(reason, ""), context)
    if reason is Reason.Unschedulable and context.fits_no_node:
        text = _FITS_NO_NODE
    text = text or _filled(_REMEDIES.get(reason) or _WITH_KUBECTL[reason], context)
    return " ".join([text, *_details(reason, context), *_shortcuts(reason, context)])


def _filled(template: str, context: Context) -> str:
    """The capitals are for the troubleshooting page, which is about no one job."""
    paths = context.paths
    return template.format(
        suspend=paths.suspend,
        backoff_limit=paths.backoff_limit,
        memory_limit=paths.memory_limit,
        if_restarts=f" under {paths.restart_policy}: OnFailure" if paths.restart_policy else "",
        kubectl=_kubectl(context),
        kubectl_unscoped=_kubectl(structs.replace(context, namespace="")),
        pod=context.pod or "POD",
        container=context.container or "CONTAINER",
        node=context.node or "NODE",
    )


def remedy_for_reader(finding: Finding, context: Context) -> str:
    """A stored finding's remedy, for a command's user. Any release may have stored it."""
    reason = Reason.__members__.get(finding.reason)
    if reason is None:
        return finding.remedy
    is_local = context.audience == "local"
    if reason in _WITH_KUBECTL and not is_local and not _is_complete(reason, context):
        return finding.remedy  # its pod has gone
    if reason in _WITH_KUBECTL or (is_local and reason in _LOCAL):
        return remedy(reason, context)
    return " ".join([finding.remedy, *_shortcuts(reason, context)])


def _is_complete(reason: Reason, context: Context) -> bool:
    names = ("pod", "container", "node")
    return all(getattr(context, name) for name in names if f"{{{name}}}" in _WITH_KUBECTL[reason])


def _kubectl(context: Context) -> str:
    namespace = ["-n", context.namespace] if context.namespace else []
    return " ".join(["kubectl", *namespace, *context.cluster_flags])


def _details(reason: Reason, context: Context) -> Iterator[str]:
    """Sentences from the facts that only the lifecycle has."""
    if context.held_up_by:
        yield context.held_up_by.remedy
    elif context.workload:
        yield f"Use `{_kubectl(context)} edit workload {context.workload}`."
    elif reason in _OF_MEMORY and context.role:
        limits = (context.role.trainer.get("resources") or {}).get("limits") or {}
        if limit := limits.get("memory"):
            yield f"The limit is now {limit}."
        else:
            yield "The template sets no limit, so a LimitRange set one or the node ran short."
    elif reason not in _OF_MEMORY and context.bypasses_mesh:
        yield OUTSIDE_MESH


def _shortcuts(reason: Reason, context: Context) -> Iterator[str]:
    """The command or flag that sets the field which the remedy names."""
    is_script = context.audience == "script" and context.paths == FieldPaths()
    if is_script and (flag := _SCRIPT_FLAGS.get(reason)):
        yield f"For a script, use {flag}."
    if reason is Reason.Suspended and context.resume_command:
        yield f"{context.resume_command} does that."


# These follow from the program's last output, whatever the reason of its failure.


def for_missing_module(python: str, module: str) -> str:
    return (
        f"{python} cannot import {module}. Install it there, list it in --requirements FILE, or "
        "choose the environment that has it with --python PATH."
    )


def for_missing_folder(folder: str) -> str:
    return (
        f"{folder} is not on this machine, and the image is not used. Say where it is with "
        f"--map {folder}=DIR, which applies to the command, its arguments and env."
    )


def for_read_only_code(folder: str) -> str:
    return (
        f"The files that were sent to {folder} are read-only, and their subfolders may be. Write "
        f"to a new file or folder in {folder}, or to a --volume, which also outlasts the job."
    )
