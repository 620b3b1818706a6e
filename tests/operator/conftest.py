"""One API server and one operator serve these tests, each of which has a namespace of its own."""

import pytest

from tests.operator.users import User
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds


@pytest.fixture(scope="package")
def server():
    """Not the shared server: this one is audited, and its quotas are kept up to date."""
    with ApiServer(audit=True, controllers=["resourcequota"]) as server:
        install_crds(server)
        yield server


@pytest.fixture(scope="package")
def shared_operator(server):
    operator = Operator(server)
    yield operator
    operator.kill()


@pytest.fixture
def operator(shared_operator):
    """Running when the test begins. It must log no traceback, whatever the test does."""
    if not shared_operator.is_running:
        shared_operator.start()
    seen = len(shared_operator.records())
    yield shared_operator
    assert [r for r in shared_operator.records()[seen:] if "traceback" in r] == []


@pytest.fixture
def user(server, operator):
    return User(server)


@pytest.fixture
def lone_user(server, shared_operator):
    """A user of a cluster in which no operator runs, for a test that starts its own."""
    shared_operator.kill()
    return User(server)
