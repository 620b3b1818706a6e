"""Virtual environments that hold real training frameworks, built once and cached.

Each framework has its own, because their requirements clash and Drawbar depends on none.
"""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import cache_dir, conda_env, unavailable


@dataclass(frozen=True)
class Recipe:
    requirements: tuple[str, ...]
    module: str  # imported once, to prove that the environment works on this machine
    newest_python: tuple[int, int] | None = None


RECIPES = {
    "torch": Recipe(("torch==2.13.0", "numpy"), "torch"),
    "mxnet": Recipe(("mxnet==1.9.1", "numpy==1.23.5"), "mxnet", newest_python=(3, 11)),
}


def environment(name: str) -> Path:
    """Return the root of the named environment; its interpreter is `bin/python`."""
    recipe = RECIPES[name]
    python = _interpreter(recipe)
    digest = hashlib.sha256(repr((recipe.requirements, str(python))).encode()).hexdigest()[:12]
    root = cache_dir() / "environments" / f"{name}-{digest}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / ".complete").exists():
            shutil.rmtree(root, ignore_errors=True)
            _build(name, python, root)
            (root / ".complete").touch()
    return root


def _interpreter(recipe: Recipe) -> Path:
    if recipe.newest_python is None or sys.version_info[:2] <= recipe.newest_python:
        return Path(sys.executable).resolve()
    version = "{}.{}".format(*recipe.newest_python)
    return conda_env(f"python{version}", [f"python={version}"]) / "bin" / "python"


def _build(name: str, python: Path, root: Path) -> None:
    recipe = RECIPES[name]
    for command in (
        [python, "-m", "venv", root],
        [root / "bin/python", "-m", "pip", "install", "--quiet", *recipe.requirements],
        [root / "bin/python", "-c", f"import {recipe.module}"],
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            unavailable(f"cannot build the {name} environment: {result.stderr[-2000:]}")
