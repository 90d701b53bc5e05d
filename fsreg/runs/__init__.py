"""A run: its folder, its loggers, its children, and its results."""
