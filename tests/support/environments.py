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
    base: str = ""  # an environment whose packages it uses, to save installing them again


RECIPES = {
    "torch": Recipe(("torch==2.13.0", "numpy"), "torch"),
    "huggingface": Recipe(
        ("transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6"),
        "transformers, accelerate, lightning",
        base="torch",
    ),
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
    if recipe.base:
        inputs.append(str(environment(recipe.base)))
    return cached(name, inputs, lambda root: _build(name, python, root))


def _interpreter(recipe: Recipe) -> Path:
    if recipe.newest_python is None or sys.version_info[:2] <= recipe.newest_python:
        return Path(sys.executable).resolve()
    version = "{}.{}".format(*recipe.newest_python)
    return conda_env(f"python{version}", [f"python={version}"]) / "bin" / "python"


def _build(name: str, python: Path, root: Path) -> None:
    recipe = RECIPES[name]
    _run(name, [python, "-m", "venv", root])
    if recipe.base:
        _extend(environment(recipe.base), root)
    _run(name, [root / "bin/python", "-m", "pip", "install", "--quiet", *recipe.requirements])
    _run(name, [root / "bin/python", "-c", f"import {recipe.module}"])


def _extend(base: Path, root: Path) -> None:
    """Give the environment at `root` the packages and commands of the one at `base`."""
    (packages,) = base.glob("lib/python*/site-packages")
    (root / packages.relative_to(base) / "base.pth").write_text(f"{packages}\n")
    for command in (base / "bin").iterdir():
        if not (copy := root / "bin" / command.name).exists() and command.is_file():
            copy.write_bytes(command.read_bytes().replace(bytes(base), bytes(root), 1))
            copy.chmod(0o755)


def _run(name: str, command: list) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        unavailable(f"cannot build the {name} environment: {result.stderr[-2000:]}")
