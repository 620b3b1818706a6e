"""An API server of these tests' own, since an install changes the whole cluster."""

import os
import subprocess

import pytest

from tests.install.printed import printed
from tests.support.apiserver import ApiServer
from tests.support.tools import conda_env
from tests.support.waiting import eventually


@pytest.fixture(scope="package")
def server():
    """It has PyTorchJob's CRD, and is as strict about owner references as OpenShift is."""
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with ApiServer(audit=True, controllers=["clusterrole-aggregation"], flags=flags) as server:
        server.kubectl("apply", "-f", "-", input=printed("--crds", "--kind=PyTorchJob"))
        eventually(lambda: server.find("/apis/kubeflow.org/v1/pytorchjobs"))
        yield server


@pytest.fixture(scope="package")
def packager(tmp_path_factory):
    """`packager("helm", ...)` runs the real helm or kustomize."""
    programs = conda_env("packagers", ["kubernetes-helm 3.*", "kustomize 5.*"]) / "bin"
    env = {"PATH": os.defpath, "HOME": str(tmp_path_factory.mktemp("home"))}

    def run(program, *args, check=True):
        command = [programs / program, *args]
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done

    return run
