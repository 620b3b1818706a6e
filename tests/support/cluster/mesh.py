"""A stand-in for Istio's sidecar mode: its injection rules, a redirect and a proxy.

The proxy hands inbound connections to 127.0.0.1, as Istio's did before 1.10, and never exits by
itself. Outbound traffic is not captured, and there is no mTLS or authorization. Here are the
webhook's selectors; `programs/injector.py` has the rest of the rules.
"""

import base64
import sys

from tests.support.cluster import images, machine
from tests.support.cluster.fitting import shell_pod
from tests.support.cluster.sandbox import NODE1, PROGRAMS
from tests.support.waiting import eventually

MESHED = {"istio-injection": "enabled"}  # a namespace's labels
REVISION = "default"  # the only value of istio.io/rev that has an injector

_INJECT = "sidecar.istio.io/inject"
_PORT = 15017


def install_mesh(cluster):
    """Return once new pods are being injected."""
    image = cluster.load_image(_proxy_image())
    pair = cluster.authority.issue("injector", hosts=[NODE1.address])
    cluster.spawn("injector", [sys.executable, PROGRAMS / "injector.py", _PORT, *pair, image])
    common = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "rules": [
            {
                "operations": ["CREATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
            }
        ],
        "clientConfig": {
            "url": f"https://{NODE1.address}:{_PORT}/inject",
            "caBundle": base64.b64encode(cluster.authority.cert.read_bytes()).decode(),
        },
    }
    webhooks = [
        {
            "name": f"{name}.sidecar-injector.istio.io",
            "namespaceSelector": {"matchExpressions": namespace},
            "objectSelector": {"matchExpressions": pod},
            **common,
        }
        for name, (namespace, pod) in _selectors().items()
    ]
    cluster.create(
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
        {"metadata": {"name": "istio-sidecar-injector"}, "webhooks": webhooks},
    )
    probe = {**shell_pod("probe", "true"), "metadata": {"name": "p", "labels": {_INJECT: "true"}}}
    path = "/api/v1/namespaces/default/pods?dryRun=All"
    eventually(lambda: len(cluster.create(path, probe)["spec"]["containers"]) == 2, 60)


def _selectors():
    """The ways in which labels bring a pod to the injector: (on its namespace, on itself)."""

    def label(key, operator, *values):
        return {"key": key, "operator": operator, "values": values}

    enabled = label("istio-injection", "In", "enabled")
    unset = label("istio-injection", "DoesNotExist")
    revision = label("istio.io/rev", "In", REVISION)
    no_revision = label("istio.io/rev", "DoesNotExist")
    willing = label(_INJECT, "NotIn", "false")
    return {
        "namespace": ([enabled], [willing]),
        "rev.namespace": ([unset, revision], [willing]),
        "object": ([unset, no_revision], [label(_INJECT, "In", "true"), no_revision]),
        "rev.object": ([unset, no_revision], [willing, revision]),
    }


def _proxy_image():
    iptables = machine.debian_program("xtables-nft-multi")
    libraries = machine.debian_libraries()
    files = {
        "/usr/local/bin/iptables": iptables,
        "/opt/iptables": libraries,
        **{f"/opt/mesh/{name}": PROGRAMS / name for name in ("proxy.py", "relay.py")},
    }
    return images.Image(
        "localhost/proxyv2:1",
        [images.shell_layer(), images.python_layer(), files],
        env={"LD_LIBRARY_PATH": "/opt/iptables", "XTABLES_LIBDIR": "/opt/iptables/xtables"},
    )
