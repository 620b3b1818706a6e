"""`drawbar exec`: runs a command, or a shell, in one replica."""

from typing import Annotated

from typer import Argument, Exit

from drawbar.cli.options import Container, Context, JobName, Kubeconfig, Namespace, OneReplica


def main(
    name: JobName,
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND]", help="Default: bash, or else sh.")
    ] = None,
    replica: OneReplica = None,
    container: Container = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open a shell in a replica, or run a command there.

    \b
      drawbar exec train -r 1
      drawbar exec train -- nvidia-smi

    The command gets your standard input, and a terminal if you are at one. Its exit status becomes
    this one's.
    """
    from drawbar.cli.cluster import on_cluster, until_signalled
    from drawbar.cli.run_in_replica import run_in_replica

    status = on_cluster(
        lambda connection: until_signalled(
            run_in_replica(connection, name, replica, container, command or [])
        ),
        kubeconfig,
        context,
        namespace,
    )
    raise Exit(status)
