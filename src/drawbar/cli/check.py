"""`drawbar check`: its flags."""

from enum import StrEnum
from typing import Annotated

import typer


class ReportFormat(StrEnum):
    text = "text"
    json = "json"


def check(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Manifests, or - for standard input.")
    ],
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="The format to print.")
    ] = ReportFormat.text,
) -> None:
    """Find mistakes in manifests, with no cluster.

    Exits 1 if there are errors, and 2 if a file cannot be opened or none holds a job.
    Warnings do not change the exit status.
    """
    from drawbar.cli.checking import check_files

    raise typer.Exit(check_files(files, as_json=output == ReportFormat.json))
