"""`drawbar manifests`: what a cluster needs, for `kubectl apply -f -`."""

from typing import Annotated

import typer

from drawbar.cli.flags import ObjectFormat, Output


def manifests(
    crds: Annotated[
        bool, typer.Option("--crds", help="Print only the CustomResourceDefinitions.")
    ] = False,
    output: Output = ObjectFormat.yaml,
) -> None:
    """Print what a cluster needs, for `kubectl apply -f -`."""
    from drawbar.cli.printing import print_objects
    from drawbar.frameworks.registry import FRAMEWORKS
    from drawbar.jobs.crds import crd

    print_objects((crd(framework.kind) for framework in FRAMEWORKS.values()), output)
