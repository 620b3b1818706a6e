"""What `why` says of a job that has no monitor."""

import pytest
from msgspec import structs

from drawbar.model.site import Site
from drawbar.report.monitor import why_unmonitored
from tests.support.jobs import manifest, role
from tests.support.monitored import COMMAND, SITE, monitored_job
from tests.support.world import World


def note(world, lead="master-0"):
    job = structs.replace(world.run().job, status=world.status)
    return why_unmonitored(job, world.observe().pods[f"job-{lead}"])


@pytest.mark.parametrize(
    ("job", "site", "words"),
    [
        (monitored_job(settings={"monitor": "false"}), SITE, "remove the annotation"),
        (monitored_job(), Site(), 'drawbar/monitor: "true", its next attempt gets it'),
        (manifest("PyTorchJob", Master=1, Worker=1), SITE, "Master and Worker has no `command`"),
        (
            manifest("PyTorchJob", Master=role(command=COMMAND), Worker=1),
            SITE,
            "Some pods have no monitor: the training container of Worker has no `command`",
        ),
    ],
)
def test_it_says_how_to_get_one(job, site, words):
    assert words in note(World(job, site))


def test_it_passes_on_why_the_config_map_was_refused():
    world = World(monitored_job(), SITE)
    world.refuse = lambda made: (403, "Forbidden", "no room") * (made["kind"] == "ConfigMap")
    assert note(world).endswith("the API server refused its ConfigMap: no room.")


def test_it_says_nothing_of_a_job_that_has_one():
    assert note(World(monitored_job(), SITE)) == ""
