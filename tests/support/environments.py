"""Virtual environments that hold real training frameworks, built once and cached.

Each framework has its own, because their requirements clash and Drawbar depends on none.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import cached, conda_env, unavailable


@dataclass(frozen=True)
class Recipe:
    requirements: tuple[str, ...]
    module: str  # imported once, to prove that the environment works on this machine
    newest_python: tuple[int, int] | None = None


RECIPES = {
    "torch": Recipe(("torch==2.13.0", "numpy"), "torch"),
    "mxnet": Recipe(("mxnet==1.9.1", "numpy==1.23.5"), "mxnet", newest_python=(3, 11)),
    "kubeflow-sdk": Recipe(("kubeflow-training==1.9.4",), "kubeflow.training"),
    "trainer-sdk": Recipe(("kubeflow==0.5.0",), "kubeflow.trainer"),
    "tensorflow": Recipe(("tensorflow-cpu==2.22.0",), "tensorflow"),
    "jax": Recipe(("jax==0.10.2",), "jax"),
    "xgboost": Recipe(("xgboost-cpu==3.2.0", "lightgbm==4.6.0"), "xgboost, lightgbm"),
    "paddle": Recipe(("paddlepaddle==3.3.1", "setuptools"), "paddle", newest_python=(3, 13)),
}


def environment(name: str) -> Path:
    """Return the root of the named environment; its interpreter is `bin/python`."""
    recipe = RECIPES[name]
    python = _interpreter(recipe)
    inputs = [*recipe.requirements, str(python)]
    return cached(name, inputs, lambda root: _build(name, python, root))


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
