"""Arrays and labels as strict JSON, and the envelope and checksum around a whole document.

A saved fit may pass through a database or a formatter that writes numbers in another way. So only
what survives that is written as a number, and the checksum is of the values and not of the text.
"""

import datetime
import json
import zlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import FitError

Node: TypeAlias = dict[str, Any]
FORMAT, VERSION = "fitops.fit", 1
# A line takes about 350 characters, and opening a text some ten times its size in memory.
MAX_CURVES, MAX_CHARACTERS = 5_000_000, 2_000_000_000
_LONGEST_EXACT = 2**53  # many tools read every JSON number as a double, and round a greater integer


class Unsavable(FitError):
    """Some part of a fit would not come back as it is, so none of it is saved."""

    def __init__(self, message: str) -> None:
        super().__init__(f"This fit cannot be saved whole: {message}. Store its to_dict() instead.")


def require_room(curves: int) -> None:
    if curves > MAX_CURVES:
        raise Unsavable(f"it has {curves:,} members or draws, and the limit is {MAX_CURVES:,}")


def plain(values: object) -> object:
    """Numbers as nested lists.

    Those that JSON cannot be trusted with are text: "nan", "inf", "-inf" and long integers.
    """
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise Unsavable("it has parameters or scores that are no numbers")
    if array.dtype.kind == "f":
        array = np.asarray(array + 0.0)  # -0 becomes 0, as many tools would make it
    unusual = ~np.isfinite(array) if array.dtype.kind == "f" else _is_long(array)
    if unusual.any():
        words, array = array[unusual].astype(str).tolist(), array.astype(object)
        array[unusual] = words if array.ndim else words[0]
    return array.tolist()


def _is_long(values: Array | int) -> Array:
    return np.logical_or(values > _LONGEST_EXACT, values < -_LONGEST_EXACT)


def plain_integer(value: int) -> int | str:
    return str(value) if _is_long(value) else value


def integers(node: Iterable[float]) -> tuple[int, ...]:
    """A shape or some positions, which another tool may have written as 2.0."""
    return tuple(map(int, node))


def floats(node: object) -> Array:
    """Undo `plain`. A lone number comes back as a NumPy scalar."""
    values: Array = np.array(node, float)[()]
    return values


def plain_labels(labels: Array) -> Node:
    """Labels with their type. Dates are counts of their unit, and mixed labels go one by one."""
    if labels.dtype.kind in "Mm":
        return {"type": str(labels.dtype), "values": plain(labels.view(np.int64))}
    if labels.dtype.kind in "iuf":
        return {"type": labels.dtype.name, "values": plain(labels)}
    values = list(map(_plain_label, labels.flat))
    node = {"type": "any", "shape": list(labels.shape), "values": values}
    if not (read_labels(node) == labels).all():
        raise Unsavable("its labels would not come back as they are")
    return node


def _plain_label(label: object) -> object:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, datetime.date):
        return {"datetime" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
    if isinstance(label, tuple):
        return list(map(_plain_label, label))
    if not isinstance(label, str | int | float) or label != label:
        raise Unsavable(f"it has the label {label!r}, which is no text, number or date")
    if isinstance(label, float):
        return label + 0.0
    return {"integer": str(label)} if isinstance(label, int) and _is_long(label) else label


def read_labels(node: Node) -> Array:
    if node["type"] == "any":
        labels = np.fromiter(map(_read_label, node["values"]), object)
        return labels.reshape(integers(node["shape"]))
    dtype = np.dtype(node["type"])
    return np.array(node["values"], np.int64 if dtype.kind in "Mm" else dtype).view(dtype)


def _read_label(node: object) -> object:
    match node:
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"datetime": str(text)}:
            return datetime.datetime.fromisoformat(text)
        case {"integer": str(text)}:
            return int(text)
        case list():
            return tuple(map(_read_label, node))
    return node


def sealed(fit: Node) -> str:
    """The text of the document: the fit, with the format's name, its version and a checksum."""
    text = json.dumps(fit, allow_nan=False)
    if len(text) > MAX_CHARACTERS - 100:
        raise Unsavable(f"it would take more than {MAX_CHARACTERS:,} characters")
    checksum = _checksum(json.loads(text, parse_int=float))
    head = f'"format": "{FORMAT}", "version": {VERSION}, "crc32": {checksum}'
    return f'{{{head}, "fit": {text}}}'


def unsealed(text: str | bytes) -> Node:
    """Undo `sealed`. A text that is damaged, edited or of a later version is refused."""
    if not isinstance(text, str | bytes):
        raise TypeError(
            f"from_json needs the text itself, such as path.read_text(), not {type(text).__name__}."
        )
    if len(text) > MAX_CHARACTERS:
        raise FitError(
            f"A saved fit has at most {MAX_CHARACTERS:,} characters; this has {len(text):,}."
        )
    if isinstance(text, str):
        text = text.removeprefix("\ufeff")  # the byte-order mark that Windows tools write
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FitError(f"This text is damaged, or is no JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FitError(f'This JSON is no saved fit: it lacks "format": "{FORMAT}".')
    version = document.get("version")
    if isinstance(version, int | float) and version > VERSION:
        raise FitError(
            f"This fit was saved in format version {version:g}, and this release of fitops reads "
            f"up to version {VERSION}. Upgrade fitops."
        )
    content = json.loads(text, parse_int=float).get("fit")
    if version != VERSION or document.get("crc32") != _checksum(content):
        raise FitError("This saved fit is damaged or has been edited: its checksum does not match.")
    fit: Node = document["fit"]
    return fit


def _checksum(content: object) -> int:
    """The CRC-32 of content whose numbers are all floats, so that 2 and 2.0 are the same."""
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
