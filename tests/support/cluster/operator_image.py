"""The operator's image, assembled from a wheel of this checkout. Only its last layer changes."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import Distribution
from pathlib import Path

from tests.support.apiserver import kubernetes_bin
from tests.support.cluster import images
from tests.support.tools import cached

OPERATOR_IMAGE = "localhost/drawbar:test"

_CHECKOUT = Path(__file__).parents[3]
_PACKAGES = "/opt/drawbar"


def operator_image(scratch: Path) -> images.Image:
    """`scratch` is an empty folder that must last until the image has been written."""
    installed = _install(["--no-deps", _build_wheel(scratch)], scratch / "installed")
    wheel = Distribution.at(next(installed.glob("*.dist-info")))
    requirements = [each for each in wheel.requires if "extra ==" not in each]
    dependencies = images.cached_layer(
        "dependencies",
        [*requirements, sys.version],
        lambda folder: {_PACKAGES: _install(requirements, folder / "installed")},
    )
    kubectl = kubernetes_bin() / "kubectl"
    tools = images.cached_layer(
        "kubectl", [str(kubectl)], lambda _: {"/usr/local/bin/kubectl": kubectl}
    )
    # pip names the interpreter that ran it, which the image does not have.
    script = (installed / "bin/drawbar").read_text()
    script = "#!/usr/local/bin/python\n" + script[script.index("import ") :]
    own = {_PACKAGES: installed, "/usr/local/bin/drawbar": script}
    return images.Image(
        OPERATOR_IMAGE,
        [images.shell_layer(), images.python_layer(), tools, dependencies, own],
        entrypoint=["drawbar"],
        env={"PYTHONPATH": _PACKAGES, "PYTHONUNBUFFERED": "1"},
        user=f"{images.NON_ROOT_USER}:{images.NON_ROOT_USER}",
    )


def _build_wheel(folder):
    # An isolated build would download the back end every time.
    needs = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text())["build-system"]["requires"]
    backend = cached("build-backend", [*needs, sys.version], lambda target: _install(needs, target))
    build = ["build", "--wheel", "--no-isolation", "--outdir", folder, _CHECKOUT]
    _python(build, env={**os.environ, "PYTHONPATH": str(backend)})
    return next(folder.glob("*.whl"))


def _install(requirements, target):
    _python(["pip", "install", "--quiet", "--target", target, *requirements])
    return target


def _python(module, **options):
    done = subprocess.run(
        [sys.executable, "-m", *module], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{module[0]} failed:\n{done.stdout}{done.stderr}"
