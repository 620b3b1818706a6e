"""Copies files out of a job: from a running container, or else from its volumes."""
