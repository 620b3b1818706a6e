"""A tiny language model that learns to add. It downloads nothing."""
