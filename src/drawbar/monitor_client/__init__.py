"""Private. Talks to the monitor in a job's pods, for the operator, the commands and local runs."""
