"""The `drawbar` command: the table of commands, and the entry points."""

import contextlib
import importlib
import io
import os
import shlex
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from drawbar import __version__
from drawbar.cli.errors import checked_output
from drawbar.cli.kubeflow_flags import KubeflowFlags
from drawbar.cli.options import WithArguments, WithCommand

# In the order of the help. Each is the function `main` of `commands/NAME.py`.
COMMANDS = (
    "run submit rerun list logs why stacks exec forward cp dashboard wait suspend resume delete "
    "check render convert manifests doctor operator"
)
_PARSERS = {
    **dict.fromkeys(("run", "submit", "rerun"), WithArguments),
    "exec": WithCommand,
    "operator": KubeflowFlags,
}
_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")
# What the commands of kubectl, Slurm and Docker are called here.
_SUGGESTIONS = {
    ("status", "describe", "explain"): "'why'",
    ("get", "ls", "ps", "queue"): "'list'",
    ("apply", "create"): "'submit'",
    ("resubmit", "retry", "restart", "clone"): "'rerun'",
    ("cancel", "stop", "kill", "rm"): "'delete' or 'suspend'",
    ("validate", "lint"): "'check'",
    ("ssh", "shell", "attach"): "'exec'",
    ("port-forward", "tensorboard"): "'forward'",
    ("install",): "'manifests'",
}


class _Commands(TyperGroup):
    """Imports a command's module when the command is first needed."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands: Any = dict.fromkeys(COMMANDS.split())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in self.commands and not self.commands[cmd_name]:
            module = importlib.import_module(f"drawbar.cli.commands.{cmd_name}")
            single = typer.Typer(add_completion=False, rich_markup_mode=None)
            single.command(cmd_name, cls=_PARSERS.get(cmd_name, TyperCommand))(module.main)
            self.commands[cmd_name] = typer.main.get_command(single)
        return self.commands.get(cmd_name)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """As in kubectl, the flags that choose a cluster may stand before the command."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _CLUSTER_FLAGS:
            at += 1 if "=" in args[at] else 2
        if at < len(args):
            args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for words, meant in _SUGGESTIONS.items():
            if args[0] in words and not ctx.resilient_parsing:
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant}?")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    help="Run distributed training on Kubernetes or on this machine.",
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"drawbar {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    with checked_output():
        app(prog_name="drawbar")


def kubectl_main() -> None:
    """`kubectl drawbar`, whose completion comes with kubectl's own."""
    command = typer.main.get_command(app)
    command.params = [each for each in command.params if "completion" not in str(each.name)]
    with checked_output():
        command(prog_name="kubectl drawbar")


def kubectl_complete() -> None:
    """Complete for kubectl, which passes the words so far and reads a candidate on each line."""
    words = ["drawbar", *(sys.argv[1:] or [""])]
    os.environ.update(
        _DRAWBAR_COMPLETE="complete_bash",
        COMP_WORDS=shlex.join(words),
        COMP_CWORD=str(len(words) - 1),
    )
    with checked_output():
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            app(prog_name="drawbar")
        print(*printed.getvalue().split(), ":0", sep="\n")  # 0: with no candidate, offer files
