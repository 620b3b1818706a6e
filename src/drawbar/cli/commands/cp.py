"""`drawbar cp`: copies a file or a folder out of a job."""

from typing import Annotated

from typer import Argument

from drawbar.cli.completion import job_names
from drawbar.cli.options import Container, Context, Kubeconfig, Namespace, OneReplica, flag


def main(
    source: Annotated[
        str,
        Argument(metavar="NAME:PATH", help="The job, and a path in it.", autocompletion=job_names),
    ],
    destination: Annotated[
        str, Argument(metavar="DEST", help="A folder to copy into, or a name for the copy.")
    ],
    replica: OneReplica = None,
    container: Container = None,
    image: Annotated[
        str | None, flag("IMAGE", "Read the volume with this image's sh and tar.", "--image")
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Copy a file or a folder out of a job.

    \b
      drawbar cp train:/out/model .

    A running replica can give any path. Once it has ended, a path on one of its volumes is read
    through a small pod that is deleted afterwards.
    """
    from drawbar.cli.cluster import on_cluster, until_signalled
    from drawbar.cli.copy_files import copy_files, read_arguments

    name, path, target = read_arguments(source, destination)
    on_cluster(
        lambda connection: until_signalled(
            copy_files(connection, name, path, target, replica, container, image)
        ),
        kubeconfig,
        context,
        namespace,
    )
