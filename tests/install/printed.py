"""What `drawbar manifests` prints."""

import json

import yaml
from typer.testing import CliRunner

from drawbar.cli.app import app

IMAGE = "registry.example/drawbar:1"


def invoke(*args):
    return CliRunner().invoke(app, ["manifests", *args])


def printed(*args) -> str:
    result = invoke(f"--image={IMAGE}", *args)
    assert result.exit_code == 0, result.output
    return result.stdout


def expected(*args) -> dict[str, dict]:
    """`by_name(printed(...))`, through JSON, which is much quicker for the CRDs."""
    return _named(json.loads(printed("--output=json", *args))["items"])


def by_name(text: str) -> dict[str, dict]:
    """The objects in a YAML stream, by `Kind/name`."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return _named([each for each in yaml.load_all(text, loader) if each])


def _named(objects):
    named = {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
    assert len(named) == len(objects)
    return named


def pod_spec(objects):
    return objects["Deployment/drawbar"]["spec"]["template"]["spec"]
