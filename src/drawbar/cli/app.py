"""The `drawbar` command.

Each command's module declares its flags and imports what it runs only when it runs, so that help
and completion stay quick.
"""

import typer

app = typer.Typer(
    help="Run distributed training on Kubernetes or on this machine.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    app(prog_name="drawbar")
