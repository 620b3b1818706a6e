"""Events in the words of Kubernetes 1.34. `tests/cluster/test_causes.py` has a real kubelet's."""

import msgspec
import pytest

from drawbar.kube.events import SeenEvent
from drawbar.operator.observe.probe_events import probe_kills
from tests.support.world import EPOCH, written


def event(reason, message, second, count=1, container="main"):
    fields = {"reason": reason, "message": message, "count": count}
    fields["involvedObject"] = {"fieldPath": f"spec.containers{{{container}}}"}
    return msgspec.convert({**fields, "lastTimestamp": written(EPOCH + second)}, SeenEvent)


def unhealthy(probe, second, **more):
    return event("Unhealthy", f"{probe} probe failed: status 500", second, **more)


STOPPING = event("Killing", "Stopping container main", 200)
RESTARTING = event("Killing", "Container main failed liveness probe, will be restarted", 200)


@pytest.mark.parametrize(
    ("events", "found"),
    [
        ([unhealthy("Liveness", 200), RESTARTING], [("liveness", "status 500")]),
        ([RESTARTING], [("liveness", "")]),
        ([unhealthy("Startup", 199), STOPPING], [("startup", "status 500")]),
        ([unhealthy("Startup", 50, count=25), STOPPING], [("startup", "status 500")]),
        ([unhealthy("Startup", 50), STOPPING], []),
        ([unhealthy("Readiness", 199), STOPPING], []),
        ([unhealthy("Liveness", 199, container="other"), STOPPING], []),
        ([STOPPING, unhealthy("Liveness", 203)], []),
        ([unhealthy("Liveness", 199)], []),
    ],
)
def test_only_a_kill_that_follows_the_probes_failure_counts(events, found):
    assert [(kill.probe, kill.result) for kill in probe_kills(events)] == found
