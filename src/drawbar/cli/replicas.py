"""Reads `--replica` for the commands that reach into one replica."""

from drawbar.cli.display.logs import replica_words
from drawbar.client.connection import Connection
from drawbar.client.containers import candidates
from drawbar.model.job import Job, Replica


def chosen_replicas(connection: Connection, job: Job, given: str | None) -> list[Replica]:
    """Those that the flag allows, the first choice first."""
    return candidates(connection, job, replica_words(job, [(given or "").strip().lower()]))
