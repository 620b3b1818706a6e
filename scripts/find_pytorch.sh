#!/bin/sh
# Prints a Python that has PyTorch, for the demos. If there is none, it installs PyTorch in .venv.
set -eu

has_pytorch='import importlib.util as u; exit(not all(map(u.find_spec, ["torch", "numpy"])))'
for python in "$@" python3 python .venv/bin/python; do
  if "$python" -c "$has_pytorch" 2>/dev/null; then
    command -v "$python"
    exit
  fi
done

cat >&2 <<'END'
The demo needs PyTorch and NumPy, and no Python on PATH has them. They will be installed in .venv.
On Linux, pip's usual PyTorch brings NVIDIA's libraries, which is a download of several gigabytes.
To avoid that, press Ctrl-C, and name a Python that has them: make demo PYTHON=/path/to/python
END
if [ -t 0 ]; then
  printf 'Press Enter to go on. ' >&2
  read -r _
fi
.venv/bin/pip install torch==2.13.0 numpy >&2
echo .venv/bin/python
