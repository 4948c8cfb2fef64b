"""The operators that make many fits, or one fit from many chunks."""
