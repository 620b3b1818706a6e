"""Which of an object's Events tells what it is waiting for now."""

import pytest

from drawbar.kube.events import latest_event
from drawbar.kube.resources import EVENTS

pytestmark = pytest.mark.apiserver


def event(type_, reason, second, message="", **more):
    seen = f"2030-01-01T00:00:{second:02}Z"
    return {"type": type_, "reason": reason, "message": message, "lastTimestamp": seen, **more}


MOUNT = event("Warning", "FailedMount", 10, 'secret "keys" not found')
REPEATED = {"count": 2, "lastObservedTime": "2030-01-01T00:00:30.000000Z"}


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([MOUNT, event("Normal", "Pulling", 20)], "Pulling"),
        ([event("Normal", "Pulling", 20), MOUNT], "Pulling"),
        ([MOUNT, event("Normal", "Scheduled", 10)], "FailedMount"),
        ([{**MOUNT, "series": REPEATED}, event("Normal", "Pulling", 20)], "FailedMount"),
        ([event("Normal", "Pulling", 20), event("Normal", "Pulled", 20)], "Pulled"),
        (
            [
                event("Warning", "Failed", 10, "Failed to pull image: not found"),
                event("Normal", "BackOff", 20, "Back-off pulling image"),
            ],
            "Failed",
        ),
    ],
)
async def test_an_old_warning_does_not_explain_a_present_wait(client, namespace, events, reason):
    pod = {"kind": "Pod", "namespace": namespace, "name": "pod", "uid": "1"}
    earlier_pod = {**MOUNT, "series": REPEATED, "involvedObject": {**pod, "uid": "0"}}
    for number, each in enumerate([*events, earlier_pod]):
        body = {"metadata": {"name": f"pod.{number}"}, "involvedObject": pod, **each}
        await client.create(EVENTS, namespace, body)
    assert (await latest_event(client, namespace, "1")).reason == reason
