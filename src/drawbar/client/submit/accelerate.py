"""Tells Hugging Face's accelerate, on which its Trainer also rests, the size of a script's job."""

from drawbar.model.kind import Manifest

# With no GPU, accelerate otherwise ignores torchrun, and each process trains alone as rank 0.
ON_CPUS = {"name": "ACCELERATE_USE_CPU", "value": "true"}

_NAME = "drawbar-accelerate"
_ANNOTATION = "submit.drawbar/accelerate"
# `accelerate launch` takes its size from flags or a file, and from no variable. Only --multi_gpu
# or a mode that implies it makes it start several processes, also on CPUs.
_STAND_IN = """\
#!/bin/sh
here=${0%/*}
PATH=${PATH%%"$here":*}${PATH#*"$here":}
[ "$1" = launch ] || exec accelerate "$@"
shift
each=$PET_NPROC_PER_NODE
case $each in *[!0-9]*) each=GPUS;; esac
all=$((each * PET_NNODES)) mode=
home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
[ $all = 1 ] || [ -e "$home/accelerate/default_config.yaml" ] || mode=--multi_gpu
for word; do
  case $word in
    *.py | -m | --module) break;;
    --num[-_]processes* | --num[-_]machines*) exec accelerate launch "$@";;
    --cpu | --tpu | --use[-_]* | --config[-_]file*) mode=;;
  esac
done
exec accelerate launch $mode --num_processes $all --num_machines "$PET_NNODES" \\
  --machine_rank "$PET_NODE_RANK" --deepspeed_multinode_launcher standard \\
  --main_process_ip "$PET_MASTER_ADDR" --main_process_port "$PET_MASTER_PORT" "$@"
"""


def with_launch_flags(template: Manifest, gpus: int) -> Manifest:
    """Put an `accelerate` first on the PATH that adds the job's size, unless the script gives one.

    The file comes from an annotation, so it needs no ConfigMap, and a local run has it too.
    """
    pod = template["spec"]
    (container,) = pod["containers"]
    source = {"fieldPath": f"metadata.annotations['{_ANNOTATION}']"}
    items = [{"path": "accelerate", "fieldRef": source, "mode": 0o755}]
    first = ["sh", "-c", f'PATH=/{_NAME}:$PATH; exec "$@"', "sh"]
    container = container | {
        "command": [*first, *container["command"]],
        "volumeMounts": [*container["volumeMounts"], {"name": _NAME, "mountPath": f"/{_NAME}"}],
    }
    volumes = [*pod["volumes"], {"name": _NAME, "downwardAPI": {"items": items}}]
    return {
        "metadata": {"annotations": {_ANNOTATION: _STAND_IN.replace("GPUS", str(gpus or 1))}},
        "spec": pod | {"containers": [container], "volumes": volumes},
    }
