"""The one error of a local run."""


class Unrunnable(Exception):
    """The job cannot run on this machine as it is. The message names the flag that would help."""
