"""Packs the monitor for a job's ConfigMap. This is the one module here that does not travel."""

from __future__ import annotations

import base64
import functools
import io
import zipfile
from pathlib import Path

_HERE = Path(__file__).parent
_PLAIN = ("start.sh", "supervisor.py")
_TOKEN = "unused\n"  # clients of the progress protocol send nothing without one
# The folder `hook` goes on the program's PYTHONPATH, so nothing in it may hide a user's module.
_MOVED = {"hook/startup/sitecustomize.py": "hook/sitecustomize.py"}


@functools.lru_cache(maxsize=None)
def files() -> dict[str, dict[str, str]]:
    """The `data` and `binaryData` of the ConfigMap. They are the same on every call."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(_HERE.rglob("*.py")):
            name = path.relative_to(_HERE).as_posix()
            if name not in (*_PLAIN, "bundle.py"):
                entry = zipfile.ZipInfo(_MOVED.get(name, f"drawbar_monitor/{name}"))
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return {
        "data": {**{name: (_HERE / name).read_text() for name in _PLAIN}, "token": _TOKEN},
        "binaryData": {"monitor.zip": base64.b64encode(packed.getvalue()).decode()},
    }
