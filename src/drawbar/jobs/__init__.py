"""Private. From a manifest to a `Job`: reading, old versions, defaults, validation, CRD schemas."""
