"""What comes in: the one place that knows the forms in which users hold their data."""
