"""Drawbar: a Kubernetes operator for distributed training.

The interfaces are the `drawbar` command and the Kubernetes API. Every module in this package is
private, and may change in any release.
"""

__all__ = ["__version__"]
__version__ = "0.2.0"
