"""Fits as JSON. The format is described in docs/reference.md, and every later release must open it.

`writing` and `reading` mirror each other. `values` turns arrays and labels into strict JSON, and
`functions` stores models and transforms by name, since no code is ever stored or run.
"""

from fitops.storage.reading import from_json
from fitops.storage.writing import to_json

__all__ = ["from_json", "to_json"]
