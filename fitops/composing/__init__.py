"""How operators are made, applied and nested."""
