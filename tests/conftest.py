"""Fixtures live in `tests/support`, one module for each subject."""

pytest_plugins = [
    "tests.support.apiserver",
    "tests.support.commands",
    "tests.support.fault_proxy",
    "tests.support.cluster.fixtures",
    "tests.support.cluster.installed",
    "tests.support.cluster.submitted",
]
