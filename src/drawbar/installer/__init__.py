"""The program that installs `--requirements`, in pods and for local runs."""
