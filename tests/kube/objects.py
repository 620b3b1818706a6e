"""Small objects and paths for the client's tests."""

import secrets

from drawbar.kube.resources import Resource


def config_map(name, labels=None, **data):
    return {"metadata": {"name": name, "labels": labels or {}}, "data": data}


def pod(name, **spec):
    containers = [{"name": "main", "image": "example"}]
    return {"metadata": {"name": name}, "spec": {"containers": containers, **spec}}


def custom_kind():
    """A new kind that takes any content, and its CRD."""
    resource = Resource(f"g{secrets.token_hex(4)}.example.com", "v1", "widgets", "Widget")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [version],
    }
    return resource, {"metadata": {"name": f"widgets.{resource.group}"}, "spec": spec}
