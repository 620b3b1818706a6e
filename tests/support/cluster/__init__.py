"""A whole Kubernetes cluster in private Linux namespaces. Start reading at `cluster.py`."""
