import pytest

from tests.dashboard.browser import Dashboard, chromium
from tests.operator.users import User
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds


@pytest.fixture(scope="package")
def server():
    """Not the shared server, since an operator runs on it."""
    with ApiServer() as server:
        install_crds(server)
        with Operator(server):
            yield server


@pytest.fixture(scope="package")
def dashboard(server):
    with Dashboard(server.kubeconfig, "-A") as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop, so it must be gone before any async test."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """No script may throw, or break the Content-Security-Policy."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda note: note.type == "error" and errors.append(note.text))
    yield page
    page.context.close()
    assert [error for error in errors if "WebSocket connection" not in error] == []


@pytest.fixture
def user(server):
    return User(server)
