"""Completes the command `tune run`, which is all that the SDK's built-in trainer writes."""

import re
from collections.abc import Iterator

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.merge import merged
from drawbar.common.spelling import shown
from drawbar.frameworks.base import Peers
from drawbar.frameworks.trainjob import processes
from drawbar.frameworks.trainjob.setup import pod_of, setup_of, trainer_spec
from drawbar.model.code import own_command, with_command
from drawbar.model.job import Job, Role
from drawbar.model.kind import Manifest

COMMAND = ["tune", "run"]
_RUNTIME_NAME = re.compile(r"[^-]+-([^-]+)-([^-]+)")  # torchtune-llama3.2-1b
_PATHS = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")
# What torchtune has no config for, among the models of the shipped runtimes.
_ONE_NODE_ONLY = ("llama3_2/1B", "llama3_2/3B", "qwen2_5/1.5B")
_QLORA_ON_ONE_DEVICE = ("llama3_2/1B", "llama3_2/3B")
_NO_QLORA = ("qwen2_5/1.5B",)


def is_asked_for(job: Job) -> bool:
    return setup_of(job).policy == "torch" and trainer_spec(job).get("command") == COMMAND


def problems(job: Job) -> Iterator[Diagnostic]:
    role = job.role(setup_of(job).trainer)
    if not is_asked_for(job):
        if own_command(role.trainer.get("command") or ()) == COMMAND and not role.trainer.get(
            "args"
        ):
            yield Diagnostic(
                "spec.trainer.command",
                "is `tune run`, which is completed only where a job with a torch runtime sets it; "
                "write the whole command, with its recipe and --config",
            )
    elif not _model(job):
        yield Diagnostic(
            "spec.runtimeRef.name",
            f"got {shown(job.options['spec']['runtimeRef']['name'])}, which names no model for "
            "`tune run`; use a runtime named like torchtune-llama3.2-1b, or write the whole "
            "command, with its recipe and --config",
        )
    else:
        yield from _missing_config(job, role)


def _missing_config(job: Job, role: Role) -> Iterator[Diagnostic]:
    """Refuse what `tune` would fail at, only after the model has been downloaded."""
    model, method = _model(job), _method(role)
    if role.replicas > 1 and (method != "full" or model in _ONE_NODE_ONLY):
        what = model if method == "full" else "LoRA"
        message = f"got {role.replicas}, and torchtune has no {what} config for several; write 1"
        yield Diagnostic("spec.trainer.numNodes", message)
    elif method == "qlora" and model in _NO_QLORA:
        message = f"asks for QLoRA, for which torchtune has no {model} config; remove quantize_base"
        yield Diagnostic("spec.trainer.args", message)
    elif method == "qlora" and model in _QLORA_ON_ONE_DEVICE and not _is_one_device(job, role):
        yield Diagnostic(
            "spec.trainer.resourcesPerNode",
            f"gives several processes, and torchtune's QLoRA config for {model} is for one; "
            "ask for 1 GPU, or remove quantize_base",
        )


def _is_one_device(job: Job, role: Role) -> bool:
    gpus = processes.gpus(processes.training_amounts(role))
    return role.replicas == 1 and 1 in (processes.per_torch_node(job, role), gpus)


def template(role: Role, peers: Peers) -> Manifest:
    job, lead = peers.job, role.members[0]
    method = _method(role)
    recipe = "full_finetune" if method == "full" else "lora_finetune"
    config = f"{_model(job)}_{method}"
    if _is_one_device(job, role):
        words = [f"{recipe}_single_device", "--config", f"{config}_single_device"]
    else:
        config += "_multinode" if role.replicas > 1 else ""
        endpoint = f"--rdzv_endpoint={peers.name(lead)}:{peers.port(lead)}"
        words = [endpoint, f"{recipe}_distributed", "--config", config]
    command = with_command(role.trainer, [*COMMAND, *words, *_paths(job, role)])
    container = {"name": role.container, "command": command}
    return merged(role.template, {"spec": {"containers": [container]}})


def _model(job: Job) -> str:
    return model_of(job.runtime_ref.name if job.runtime_ref else "")


def model_of(runtime_name: str) -> str:
    """The start of the name of a torchtune config, such as `llama3_2/1B`."""
    match = _RUNTIME_NAME.fullmatch(runtime_name)
    return f"{match[1].replace('.', '_')}/{match[2].upper()}" if match else ""


def _method(role: Role) -> str:
    pairs = (word.lower().partition("=") for word in role.trainer.get("args", ()))
    given = {key: value.strip() for key, _, value in pairs}
    if given.get("model.quantize_base") == "true" and given.get("model.use_dora") != "true":
        return "qlora"
    return "lora" if "model.lora_attn_modules" in given else "full"


def _paths(job: Job, role: Role) -> list[str]:
    """The words of the runtime's own command that say where the model is and the result goes."""
    return [
        word
        for written in setup_of(job).roles
        for container in pod_of(written).get("containers", ())
        if (written["name"], container.get("name")) == (role.name, role.container)
        for word in container.get("command", ())
        if word.partition("=")[0] in _PATHS
    ]
