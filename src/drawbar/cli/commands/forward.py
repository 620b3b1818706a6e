"""`drawbar forward`: brings ports of one replica to this machine."""

import re
from typing import Annotated

from typer import Argument

from drawbar.cli.errors import stop
from drawbar.cli.options import Context, JobName, Kubeconfig, Namespace, OneReplica

_TENSORBOARD = "6006"


def main(
    name: JobName,
    ports: Annotated[
        list[str] | None,
        Argument(metavar="[[LOCAL:]PORT...]", help="Default: 6006, which is TensorBoard's."),
    ] = None,
    replica: OneReplica = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Reach a replica's port, such as TensorBoard's, from this machine.

    \b
      drawbar forward train
      drawbar forward train 9000:8888 -r 1

    It listens on 127.0.0.1 and prints each address. It goes on through restarts, until the
    replica has ended for good or you press Ctrl-C.
    """
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.forward_ports import forward_ports

    pairs = list(map(_read_port, ports or [_TENSORBOARD]))
    on_cluster(
        lambda connection: forward_ports(connection, name, replica, pairs),
        kubeconfig,
        context,
        namespace,
    )


def _read_port(text: str) -> tuple[int | None, int]:
    """The port here, if one is asked for, and the replica's."""
    match = re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", text.strip())
    if not (match and int(match[1] or 0) < 65536 and 0 < int(match[2]) < 65536):
        stop(f"got the port {text!r}; write one from 1 to 65535, or LOCAL:PORT as in 9000:6006")
    return None if match[1] is None else int(match[1] or 0), int(match[2])
