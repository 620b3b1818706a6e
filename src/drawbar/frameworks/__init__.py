"""Private. One small module for each kind of job."""
