"""The operator's image, built from the Dockerfile by buildah, with no registry and no network.

Its two base images are made from this machine's Python and the tests' kubectl.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from tests.support.apiserver import kubernetes_bin
from tests.support.cluster import images
from tests.support.cluster.machine import SYSTEM_PATH
from tests.support.tools import cached, conda_env

OPERATOR_IMAGE = "localhost/drawbar:test"
CHECKOUT = Path(__file__).parents[3]

_POLICY = '{"default": [{"type": "insecureAcceptAnything"}]}'  # nothing here is signed
_SETTINGS = 'engine.helper_binaries_dir = ["{0}"]\nnetwork.network_config_dir = "{0}/networks"\n'
_PIP = "#!/usr/local/bin/python\nimport runpy\nrunpy.run_module('pip', run_name='__main__')\n"
_OFFLINE = "[global]\nno-index = true\nfind-links = /wheels\ndisable-pip-version-check = true\n"


def build_operator_image(scratch: Path, source=CHECKOUT, name=OPERATOR_IMAGE) -> Path:
    """Returns the archive of the image, in the empty folder `scratch`."""
    archive, bases = scratch / "image.tar", _base_images()
    (policy := scratch / "policy.json").write_text(_POLICY)
    tools = conda_env("buildah", ["buildah >=1.40"]) / "bin"
    store = [f"--root={scratch}/store", f"--runroot={scratch}/run", "--storage-driver=vfs"]
    (settings := scratch / "containers.conf").write_text(_SETTINGS.format(scratch))
    (scratch / "netavark").symlink_to("/bin/false")  # looked for, but a chroot needs no network
    arguments = [f"--build-arg={each.stem}=docker-archive:{each}" for each in bases.glob("*.tar")]
    build = ["build", "--isolation=chroot", f"--signature-policy={policy}", *arguments]
    build += [f"--volume={_wheels(source)}:/wheels:ro", f"--tag=docker-archive:{archive}:{name}"]
    build += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]  # or it raises its own
    # In namespaces of its own, it reaches no network and leaves no mount behind.
    command = ["unshare", "--net", "--mount", tools / "buildah", *store, *build, source]
    folders = {"HOME": scratch, "TMPDIR": scratch, "CONTAINERS_CONF": settings}
    _run(command, env={"PATH": f"{tools}:{SYSTEM_PATH}", **folders})
    return archive


def _base_images():
    kubectl = kubernetes_bin() / "kubectl"

    def write(folder):
        _run([sys.executable, "-m", "pip", "install", "--target", folder / "pip", "pip"])
        packages = f"{sysconfig.get_path('stdlib')}/site-packages"
        pip = {packages: folder / "pip", "/usr/local/bin/pip": _PIP, "/etc/pip.conf": _OFFLINE}
        layers = {
            "PYTHON_IMAGE": [images.shell_layer(), images.python_layer(), pip],
            "KUBECTL_IMAGE": [{"/bin/kubectl": kubectl}],
        }
        for argument, own in layers.items():
            with (folder / f"{argument}.tar").open("wb") as output:
                images.Image(f"localhost/{argument.lower()}:1", own).write(output)

    return cached("base-images", [str(kubectl), str(images.python_layer()), _OFFLINE], write)


def _wheels(source):
    project = tomllib.loads((source / "pyproject.toml").read_text())
    needs = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    download = [sys.executable, "-m", "pip", "wheel", *needs, "--wheel-dir"]
    return cached("wheels", [*needs, sys.version], lambda folder: _run([*download, folder]))


def _run(command, env=os.environ):
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
