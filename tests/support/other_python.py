"""Prints the `bin` of an environment that runs this checkout's tests on another Python."""

import subprocess
import sys
from pathlib import Path

from tests.support.tools import cached, conda_env

CHECKOUT = Path(__file__).parents[2]
PACKAGES = [
    "pytest",
    "pytest-asyncio",
    "pytest-timeout",
    "pytest-xdist",
    "playwright",
    "py-rattler",
]


def environment(version: str) -> Path:
    python = conda_env(f"python{version}", [f"python={version}"]) / "bin/python"

    def build(root):
        subprocess.run([python, "-m", "venv", root], check=True)
        install = [root / "bin/pip", "install", "--quiet", "--editable", CHECKOUT, *PACKAGES]
        subprocess.run(install, check=True, stdout=sys.stderr)

    inputs = [str(python), str(CHECKOUT), (CHECKOUT / "pyproject.toml").read_text(), *PACKAGES]
    return cached("tests-on-python", inputs, build)


if __name__ == "__main__":
    print(environment(sys.argv[1]) / "bin")
