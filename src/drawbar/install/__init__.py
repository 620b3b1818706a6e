"""Private. The objects that install Drawbar in a cluster. `deploy/` is generated from them."""
