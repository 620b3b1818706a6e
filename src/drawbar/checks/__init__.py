"""Private. Judges a cluster from facts about it, for `check --cluster` and `doctor`."""
