import subprocess
import sys

import pytest

from tests.support.monitor import AS_PROCESS_1, Pods, mount_config_map


@pytest.fixture(scope="session")
def config_map(tmp_path_factory):
    return mount_config_map(tmp_path_factory.mktemp("monitor"))


@pytest.fixture
def pods(config_map, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the monitor needs Linux")
    started = Pods(config_map, tmp_path)
    yield started
    started.close()


@pytest.fixture(scope="session")
def as_process_1():
    """The words that start a command in its own process and mount namespaces."""
    if sys.platform != "linux" or subprocess.run([*AS_PROCESS_1, "true"]).returncode:
        pytest.skip("this user may not make namespaces")
    return AS_PROCESS_1
