"""A read-only web page of the jobs on a cluster, served on loopback."""
