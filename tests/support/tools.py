"""Programs that tests need: where they are cached, and what happens when one cannot be had."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import pytest


def cache_dir() -> Path:
    """The folder for downloads that outlive a test run."""
    chosen = os.environ.get("DRAWBAR_TEST_CACHE")
    xdg = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(chosen or Path(xdg) / "drawbar-tests").expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def unavailable(reason: str) -> NoReturn:
    """Skip the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def cached(name: str, inputs: Sequence[str], build: Callable[[Path], object]) -> Path:
    """A folder filled by `build(folder)`, once for these inputs however many processes ask.

    Environments hold their own absolute path, so they cannot be built aside and renamed.
    A marker written last tells a finished folder from an interrupted one instead.
    """
    digest = hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:10]
    folder = cache_dir() / f"{name}-{digest}"
    marker = folder / ".complete"
    with (cache_dir() / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            marker.touch()
    return folder


def conda_env(name: str, specs: Sequence[str]) -> Path:
    """The prefix of an environment with these conda-forge packages; programs are in `bin/`."""

    def build(prefix: Path) -> None:
        # A thread of its own, because the caller may already be inside an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(specs, prefix)).result()

    try:
        return cached(name, sorted(specs), build)
    except Exception as error:  # rattler's errors share no base class
        unavailable(f"cannot install {', '.join(specs)} from conda-forge: {error}")


async def _install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    downloads = cache_dir() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        list(specs),
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
