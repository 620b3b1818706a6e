"""Installs a requirements file: `python install.py FILE FOLDER [PROGRAM]`.

It travels with a job's code and runs under the image's Python, so it imports only the standard
library. FOLDER becomes a virtual environment on top of the Python that PROGRAM uses. pip then keeps
the packages that are there, such as PyTorch, and needs no right to write beside them.
`FOLDER/run COMMAND...` runs a command in the environment.
"""

from __future__ import annotations

import collections
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable
from pathlib import Path

_LAUNCHER = re.compile(r"python[0-9.]*|torchrun|accelerate|deepspeed")
_NO_INDEX = re.compile(r"Retrying .*connection broken by|Could not fetch URL")
_GENERAL = re.compile(r"Could not find a version|ResolutionImpossible|subprocess-exited-with")
_COLLECTING = re.compile(r"(?:Collecting|Processing|Obtaining) (\S+)")
_BUILDING = re.compile(r"Failed building (?:wheel|editable) for (\S+)")
_BUILD_FAILED = re.compile(r"subprocess-exited-with-error|metadata-generation-failed")
_BUILD_ERROR = re.compile(r"\s+(?:[\w.]+(?:Error|Exception)|error): (?!subprocess-exited)")
_KEPT_LINES = 500
# Exit codes, by which `findings/fitted_remedies.py` chooses a remedy.
FAILED, NO_PIP, NO_INDEX = 1, 10, 11


def main(file: str, folder: Path, program: str = "") -> None:
    _change_python(program)
    python = folder / "bin/python"
    if not (folder / "run").exists():
        _make_environment(folder)
    if not any(_succeeds(python, "-m", *words) for words in (["pip", "--version"], ["ensurepip"])):
        _fail(file, f"{sys.executable} has neither pip nor ensurepip", NO_PIP)
    print(f"Installing {file} on top of {sys.executable}.", flush=True)
    # An image's own settings must not send the packages elsewhere.
    elsewhere = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
    variables = {name: value for name, value in os.environ.items() if name not in elsewhere}
    variables.update(PIP_USER="0", PIP_NO_INPUT="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
    variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    if not os.access("/tmp", os.W_OK):  # as under readOnlyRootFilesystem
        variables.setdefault("TMPDIR", str(folder))
    command = [str(python), "-m", "pip", "install", "--progress-bar=off", f"--requirement={file}"]
    variables["PYTHONUNBUFFERED"] = "1"  # or pip's errors would come before what led to them
    lines: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
    output = subprocess.PIPE
    with subprocess.Popen(command, env=variables, stdout=output, stderr=subprocess.STDOUT) as pip:
        for line in pip.stdout or ():
            if line.startswith(b"Requirement already satisfied"):
                continue
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
            lines.append(line.decode(errors="replace").rstrip())
    if pip.returncode:
        why, code = cause(lines)
        _fail(file, why or f"pip exited with code {pip.returncode}", code)


def cause(lines: Iterable[str]) -> tuple[str, int]:
    """The line of pip's output that says the most, and the exit code for it."""
    lines = list(lines)
    errors = [line[6:].strip() for line in lines if line.lower().startswith("error:")]
    error = next((each for each in errors if not _GENERAL.search(each)), "".join(errors[:1]))
    absent = next((each for each in errors if each.startswith("No matching distribution")), "")
    if absent and any(map(_NO_INDEX.search, lines)):  # pip calls what it cannot fetch absent
        return f"{absent}, as pip cannot reach the package index", NO_INDEX
    building = [match[1] for match in map(_COLLECTING.match, lines) if match]
    if not absent and building and any(map(_BUILD_FAILED.search, lines)):
        raised = [line.strip() for line in lines if _BUILD_ERROR.match(line)]
        named = [match[1] for match in map(_BUILDING.search, lines) if match]
        return ": ".join([f"{[*building, *named][-1]} does not build", *raised[-1:]]), FAILED
    return absent or error, FAILED


def _change_python(program: str) -> None:
    """Start again under the Python that is beside the job's launcher, if that is another one."""
    path = shutil.which(program) if _LAUNCHER.fullmatch(Path(program).name) else None
    if path:
        found = Path(path).absolute()
        python = found if found.name.startswith("python") else found.with_name("python3")
        if python.exists():
            os.execv(python, [str(python), *sys.argv[:3]])


def _make_environment(folder: Path) -> None:
    venv.EnvBuilder(symlinks=True).create(folder)
    # `--system-site-packages` would pass over the packages of a Python that is itself a venv's.
    bases = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    bases += site.getsitepackages()
    (packages,) = folder.glob("lib/python*/site-packages")
    lines = (f"import site; site.addsitedir({base!a})\n" for base in bases)
    (packages / "zz-base.pth").write_text("".join(lines))
    # Commands such as torchrun name their own Python, which does not see the new packages.
    scripts = [Path(site.getuserbase(), "bin")] if site.ENABLE_USER_SITE else []
    scripts += [Path(sysconfig.get_path("scripts")), Path(sys.executable).parent]
    python = shlex.quote(str(folder / "bin/python"))
    for script in (each for there in scripts if there.is_dir() for each in there.iterdir()):
        if _is_python_script(script) and not (folder / "bin" / script.name).exists():
            command = f'exec {python} {shlex.quote(str(script))} "$@"'
            _write_script(folder / "bin" / script.name, command)
    ours = shlex.quote(str(folder / "bin"))
    theirs = "|".join(f"{shlex.quote(str(there))}/*" for there in scripts)
    _write_script(
        folder / "run",
        f'export PATH={ours}:"$PATH"\nprogram=$1; shift\n'
        f'case $program in {theirs}) [ -x {ours}/"${{program##*/}}" ] && program=${{program##*/}}'
        '; esac\nexec "$program" "$@"',
    )


def _is_python_script(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    # pip writes the second form where the interpreter's path is long or has a space.
    return bool(re.match(rb"#![^\n]*python|#!/bin/sh\n'''exec' ", start))


def _write_script(path: Path, text: str) -> None:
    path.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
    path.chmod(0o755)


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def _fail(file: str, why: str, code: int) -> None:
    print(f"ERROR: cannot install {Path(file).name}: {why}", flush=True)
    sys.exit(code)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
