"""The numerical methods. They know nothing of operators, or of how results are shown."""
