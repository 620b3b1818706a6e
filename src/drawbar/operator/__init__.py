"""Private. Carries plans out on Kubernetes."""
