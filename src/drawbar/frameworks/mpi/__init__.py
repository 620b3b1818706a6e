"""MPI: a launcher that starts ranks in idle workers, through `kubectl exec` or SSH."""
