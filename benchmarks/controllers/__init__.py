"""Drawbar against Kubernetes' Job controller on a real API server. `__main__` gives the method."""
