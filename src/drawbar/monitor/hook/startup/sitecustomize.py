"""Starts Drawbar's hook, and then gives way to the image's own `sitecustomize`, if it has one.

Every Python that the job starts runs this file, so it keeps to what Python 2.7 can parse.
"""

import os
import sys

_here = os.path.dirname(__file__)

# A final slash on this folder says that PYTHONPATH was empty. A script's `$PYTHONPATH:/more` would
# then have had an empty entry here, which Python reads as the working folder.
_entries = os.environ.get("PYTHONPATH", "").split(":")
if len(_entries) > 1 and _here + "/" in _entries and _here in sys.path:
    try:
        _place, _folder = sys.path.index(_here), os.getcwd()
        if _folder not in sys.path[:_place]:
            sys.path[_place:] = [_folder] + [each for each in sys.path[_place:] if each != _folder]
    except OSError:
        pass
sys.path[:] = [entry for entry in sys.path if entry != _here]

try:
    if sys.version_info >= (3, 8) and sys.implementation.name == "cpython":
        _path = os.path.join(os.path.dirname(_here), "drawbar_monitor", "hook", "start.py")
        _read = globals()["__loader__"].get_data
        _hook = {"__name__": "drawbar_hook", "__file__": _path}
        exec(compile(_read(_path), _path, "exec"), _hook)
        _hook["start"](_read)  # type: ignore[operator]
except Exception:
    pass

_this = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to
try:
    __import__("sitecustomize")
except BaseException:
    # `site` treats the error, such as that there is none, as it would have without this file.
    sys.modules["sitecustomize"] = _this  # before 3.10, zipimport expects to remove it
    raise
