"""The labels, annotations and names that Drawbar puts on the objects it makes."""

JOB_NAME = "training.kubeflow.org/job-name"
OPERATOR_NAME = "training.kubeflow.org/operator-name"  # on every child: the caches select by it
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
JOB_ROLE = "training.kubeflow.org/job-role"
ATTEMPT = "drawbar/attempt"  # with which the pod's generation began
REPLACEMENT = "drawbar/replacement"  # within a generation; absent on a replica's first pod

GATE = "drawbar/gate"  # set to let a waiting pod start
LEAD_ADDRESS = "drawbar/lead-address"
MONITOR_PORT = "drawbar/monitor-port"  # on a pod that has the monitor: its control port
MONITOR_FAULT = "drawbar/monitor-fault"  # on one that could not have it: why
IN_PLACE = "drawbar/in-place"  # on one whose monitor takes the orders of a restart in place
DIGEST = "drawbar/digest"  # of the manifest that a child was last made from
TEMPLATE = "drawbar/template"  # on a pod: the digest of the template that it was made from
FIELDS = "drawbar/fields"  # those that this manifest had
RETAINED = "drawbar/retained"  # on a claim that is meant to outlive its job

GATE_CONTAINER = "drawbar-gate"
LEAD_VARIABLE = "DRAWBAR_LEAD_ADDRESS"  # holds the annotation LEAD_ADDRESS

SSH_SECRET = "kubernetes.io/ssh-auth"  # the type of a Secret to which a back end adds a key pair
SSH_PRIVATE_KEY = "ssh-privatekey"
SSH_PUBLIC_KEY = "ssh-publickey"
