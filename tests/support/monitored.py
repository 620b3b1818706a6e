"""Jobs that get the monitor, for the tables over the lifecycle."""

from drawbar.model.settings import Settings
from drawbar.model.site import Site
from tests.support.jobs import manifest, role

COMMAND = ["python", "train.py"]
SITE = Site(defaults=Settings(monitor=True), monitor_files={"data": {"start.sh": ""}})


def monitored_job(restart="OnFailure", *, settings=None, policy=None, **more):
    """A Master and two Workers. The rest is as for `jobs.role`."""
    master, workers = (role(count, restart, command=COMMAND, **more) for count in (1, 2))
    return manifest("PyTorchJob", settings=settings, policy=policy, Master=master, Worker=workers)
