"""Fixtures live in `tests/support`, one module for each subject."""

import pytest

pytest_plugins = [
    "tests.support.apiserver",
    "tests.support.commands",
    "tests.support.fault_proxy",
    "tests.support.cluster.fixtures",
    "tests.support.cluster.installed",
    "tests.support.cluster.submitted",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs the one cluster, and a file's tests stay together with their fixtures."""
    for item in items:
        on_cluster = item.get_closest_marker("cluster")
        item.add_marker(pytest.mark.xdist_group("cluster" if on_cluster else item.location[0]))
