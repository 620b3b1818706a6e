"""Private. Commands and terminal output."""
