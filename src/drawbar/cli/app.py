"""The `drawbar` command.

Each command's module declares its flags and imports what it runs only when it runs, so that help
and completion stay quick.
"""

from typing import Annotated

import typer

from drawbar import __version__
from drawbar.cli.check import check
from drawbar.cli.convert import convert
from drawbar.cli.kubeflow_flags import KubeflowFlags
from drawbar.cli.manifests import manifests
from drawbar.cli.operator import operator
from drawbar.cli.render import render
from drawbar.cli.run import run
from drawbar.cli.why import why

app = typer.Typer(
    help="Run distributed training on Kubernetes or on this machine.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


# The commands, in the order that help lists them.
app.command()(run)
app.command()(why)
app.command()(check)
app.command()(render)
app.command()(convert)
app.command()(manifests)
app.command(cls=KubeflowFlags)(operator)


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
    app(prog_name="drawbar")
