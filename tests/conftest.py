"""How the tests are divided among workers. Fixtures live in `tests/support`, by subject."""

import gc
import os
import signal

import pytest

from tests.support.cluster.machine import why_no_cluster

pytest_plugins = [
    "tests.support.apiserver",
    "tests.support.clock",
    "tests.support.operator",
    "tests.support.commands",
    "tests.support.fault_proxy",
    "tests.support.cluster.fixtures",
    "tests.support.cluster.installed",
    "tests.support.cluster.submitted",
]

# Each of these folders has a `server` of its own.
_OWN_SERVER = ("operator", "install", "checks")
# The longest groups, which start first so that none is left to run alone at the end.
_FIRST = ("cluster", "training_cluster", "operator", "crd_server", "install", "checks")


def pytest_configure():
    # Kubernetes' programs take less CPU with more memory, and with no threads that spin for work.
    os.environ.setdefault("GOGC", "300")
    os.environ.setdefault("GOMAXPROCS", "1")
    # A shell starts a background job with SIGINT ignored, and every child would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    training = {item.path for item in items if "frameworks" in _marks(item)}
    groups = {item: _group(item, training) for item in items}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item]))
    slow = {groups[item] for item in items if _marks(item) & {"apiserver", "frameworks", "slow"}}

    def turn(item):
        group = groups[item]
        return _FIRST.index(group) if group in _FIRST else len(_FIRST) + (group not in slow)

    items.sort(key=turn)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every test and module
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    yield  # so that this follows the long list of skipped tests
    skipped = [
        each for each in terminalreporter.stats.get("skipped", ()) if "cluster" in each.keywords
    ]
    if skipped and (reason := why_no_cluster()):
        terminalreporter.section("not tested", yellow=True)
        terminalreporter.line(
            f"{len(skipped)} tests were skipped, as {reason}.\n"
            "So nothing ran in a real pod: the operator's image and its rights, the start gate,\n"
            "DNS, meshes, evictions, lost nodes, MPI across nodes, the monitor and restarts."
        )


def _marks(node):
    return {mark.name for mark in node.iter_markers()}


def _group(item, training):
    """Tests that share a server go to one worker, so that it is started once."""
    if "cluster" in _marks(item):
        return "training_cluster" if item.path in training else "cluster"
    if "crd_server" in item.fixturenames:
        return "crd_server"
    folder = item.path.relative_to(item.config.rootpath).parts[1]
    return folder if folder in _OWN_SERVER and "server" in item.fixturenames else item.location[0]
