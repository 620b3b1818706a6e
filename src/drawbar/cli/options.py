"""The arguments and flags that several commands share."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from typer import Argument, Option
from typer.core import TyperCommand

from drawbar.cli.completion import job_names
from drawbar.cli.errors import stop


def flag(metavar: str, text: str, *names: str, **more: Any) -> Any:
    """Declare a flag that takes a value."""
    return Option(*names, metavar=metavar, help=text, **more)


def switch(name: str, text: str, *short: str) -> Any:
    """Declare a flag that takes no value."""
    return Option(name, *short, help=text)


# Choosing a cluster and a job on it.
_NAME = "The job's name, or KIND/NAME if two kinds share it."
JobName = Annotated[str, Argument(metavar="NAME", help=_NAME, autocompletion=job_names)]
JobNames = Annotated[
    list[str] | None, Argument(metavar="[NAME...]", help=_NAME, autocompletion=job_names)
]
Selector = Annotated[
    str | None, flag("LABELS", "The jobs with these labels: sweep=lr.", "--selector", "-l")
]
Namespace = Annotated[str | None, flag("NAME", "Default: the context's.", "--namespace", "-n")]
Context = Annotated[str | None, flag("NAME", "The kubeconfig context to use.")]
OneReplica = Annotated[
    str | None, flag("NAME", "worker-1, or a rank. Default: the first.", "--replica", "-r")
]
Container = Annotated[
    str | None, flag("NAME", "Default: the training container.", "--container", "-c")
]
Kubeconfig = Annotated[str | None, flag("FILE", "Default: $KUBECONFIG, or ~/.kube/config.")]

# Reading files and printing.
File = Annotated[str, Argument(metavar="FILE", help="A manifest, or - for standard input.")]
Files = Annotated[
    list[str], Argument(metavar="FILE...", help="Manifests, or - for standard input.")
]
OUTPUT = Option("--output", "-o", help="The format to print.")
DRY_RUN_OUTPUT = Option("--output", "-o", help="The format that --dry-run prints.")
ObjectFormat = Annotated[Literal["yaml", "json"], OUTPUT]
ReportFormat = Annotated[Literal["text", "json"], OUTPUT]

# Describing a job to `run` and `submit`.
JobFile = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="A script (.py or .sh), a module (pkg.train), or manifests of one job (- for stdin).",
    ),
]
Module = Annotated[bool, switch("--module", "FILE is a module, as for `python -m`.", "-m")]
Words = Annotated[
    list[str] | None,
    Argument(
        metavar="[-- ARGUMENTS]",
        help="A script's arguments, or a command in place of a manifest's.",
    ),
]
Nodes = Annotated[int | None, flag("N", "Run a script on this many nodes. Default: 1.", min=1)]
Gpus = Annotated[int | None, flag("N", "GPUs for each of a script's nodes.", min=0)]
GpuResource = Annotated[
    str | None, flag("NAME", "What the cluster calls a GPU. Default: nvidia.com/gpu.")
]
Processes = Annotated[
    int | None, flag("N", "Processes on each node. Default: one for each GPU, or 1.", min=1)
]
Cpus = Annotated[str | None, flag("N", "Cores for each of a script's nodes.")]
Memory = Annotated[str | None, flag("SIZE", "Memory for each of a script's nodes: 64Gi.")]
Shm = Annotated[str | None, flag("SIZE", "Limit /dev/shm. Default: the pod's memory.")]
Volumes = Annotated[
    list[str] | None,
    flag("CLAIM:/PATH[:ro]", "Mount a volume claim for a script. Repeatable.", "--volume"),
]
Secrets = Annotated[
    list[str] | None,
    flag("NAME", "Give a script a Secret's keys as variables. Repeatable.", "--secret"),
]
Retries = Annotated[
    int | None, flag("N", "How often to retry a script that fails. Default: 0.", min=0)
]
HangTimeout = Annotated[
    str | None, flag("DURATION", "Fail an attempt whose ranks are stuck for this long: 10m.")
]
Restart = Annotated[
    str | None, flag("HOW", "How a failed job restarts: in-place, group or replica.", "--restart")
]
TimeLimit = Annotated[
    str | None, flag("DURATION", "Fail the job if it has not ended after this long: 12h.")
]
Requirements = Annotated[
    Path | None, flag("FILE", "Install these packages with pip first, on top of what is there.")
]
Labels = Annotated[
    list[str] | None, flag("KEY=VALUE", "Label the job, for --selector. Repeatable.", "--label")
]
Code = Annotated[
    Path | None, flag("DIR", "The folder of code, which becomes the working directory.")
]
Name = Annotated[str | None, flag("NAME", "Default: the script's or the manifest's.", "--name")]
Image = Annotated[str | None, flag("IMAGE", "The image to run in, on a cluster.", "--image")]
Queue = Annotated[str | None, flag("NAME", "The Kueue queue to wait in, on a cluster.", "--queue")]
Variables = Annotated[
    list[str] | None, flag("NAME[=VALUE]", "Set a variable, or pass yours on. Repeatable.", "--env")
]
WithFiles = Annotated[
    list[str] | None, flag("FILE", "More ConfigMaps, Secrets and runtimes. Repeatable.", "--with")
]
Follow = Annotated[
    bool, switch("--follow", "Show progress and output, and exit with the job's result.", "-f")
]
DryRun = Annotated[bool, switch("--dry-run", "Print the manifest, and start nothing.")]


@dataclass(frozen=True, kw_only=True)
class ScriptFlags:
    """The flags that only a script takes. Each field is named for its flag."""

    nodes: int | None
    gpus: int | None
    gpu_resource: str | None
    processes: int | None
    cpus: str | None
    memory: str | None
    shm: str | None
    volume: list[str] | None
    secret: list[str] | None
    retries: int | None


@dataclass(frozen=True, kw_only=True)
class ChangeFlags:
    """The flags that change any job, also one that is run again."""

    name: str | None
    image: str | None
    queue: str | None
    hang_timeout: str | None
    restart: str | None
    time_limit: str | None
    label: list[str] | None

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the flags from among a command's arguments, by name."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class JobFlags(ScriptFlags, ChangeFlags):
    """All the flags that describe a job to `run` and `submit`."""

    module: bool
    code: Path | None
    requirements: Path | None
    with_files: list[str] | None


def require_jobs(names: list[str] | None, selector: str | None) -> list[str]:
    """Return the names, if there are either names or a selector."""
    if selector is not None and not selector.strip():  # it would match all, as from `-l "$UNSET"`
        stop("--selector is empty; give labels, as in -l sweep=lr")
    if bool(names) == (selector is not None):
        stop("give either the names of jobs, or their labels with -l, as in -l sweep=lr")
    return names or []


class WithArguments(TyperCommand):
    """Suggests `--` for an unknown flag, which is most often meant for the script."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Click's NoSuchOption, which Typer does not export
            given = getattr(error, "option_name", None)
            if given and type(error).__name__ == "NoSuchOption":
                own = (name for param in self.get_params(ctx) for name in param.opts)
                close = difflib.get_close_matches(given, own, n=1, cutoff=0.8)
                guess = f" Did you mean {close[0]}?" if close else ""
                what = "NAME" if self.name == "rerun" else "FILE"
                hint = f"If it is your program's, put it after --, as in: {what} -- {given} VALUE"
                vars(error)["message"] += f".{guess} {hint}"
                vars(error)["possibilities"] = None  # Click's guesses are far-fetched
            raise


class WithCommand(TyperCommand):
    """Requires `--` before a command, or the `-c` of `sh -c` would be taken for Drawbar's own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else []
        rest = super().parse_args(ctx, args)
        if len(ctx.params.get("command") or ()) > len(after) and not ctx.resilient_parsing:
            ctx.fail("Put -- before the command, as in: NAME -- nvidia-smi -L")
        return rest
