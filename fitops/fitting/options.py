"""Pins, starting values and bounds: from what users type to numbers by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, side_by_side
from fitops.batch import Batch
from fitops.errors import FitError, counted, listed, suggestion, unknown_keyword
from fitops.fitting.parameters import Limits, ParameterMap
from fitops.hushing import hushed
from fitops.inputs.containers import shape_of
from fitops.models import Model
from fitops.models.formula import Formula, NeedsStart, is_open_ended
from fitops.noise import KINDS


def read_pins(batch: Batch, names: tuple[str, ...], owner: object) -> dict[int, Entry]:
    if batch.args:
        raise TypeError(f"{owner} takes its options by keyword, such as {names[0]}=0 or weights=w.")
    pins = {}
    for name, value in batch.options.items():
        if name == "start":
            continue
        if name not in names:
            raise unknown_keyword(name, [*names, *KINDS, "start"], owner)
        if value is not None:
            pins[names.index(name)] = pin = batch.per_member(value, name)
            if np.ndim(pin) == 0 and not np.isfinite(pin):
                raise FitError(f"{name} cannot be pinned at {pin}. Give a finite number.")
    return pins


def sized_by(model: Model, start: Any) -> Model:
    """`f(x, *p)` and `f(x, p)` have as many parameters as the start has values."""
    if start is None or not (isinstance(model, Formula) and is_open_ended(model)):
        return model
    start = getattr(start, "params", start)
    count = (*shape_of(start), 1)[0]
    sized = model.sized(count)
    return model.with_count(1) if sized is model and _wants_a_vector(model) else sized


def _wants_a_vector(model: Formula) -> bool:
    try:
        with hushed():
            model.formula(None)(np.ones(3), np.float64(1))
    except Exception as error:  # any other will show again on the real data
        return isinstance(error, NeedsStart)
    return False


def by_name(
    given: Any, names: tuple[str, ...], what: str, free: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Values given by name, or in the order of the parameters (or of the `free` ones)."""
    if given is None:
        return {}
    given = given._asdict() if hasattr(given, "_asdict") else getattr(given, "params", given)
    if hasattr(given, "keys"):
        for name in given.keys():  # noqa: SIM118  (a Record iterates over its values)
            if name not in names:
                raise ValueError(
                    f"{what} names {name!r}, which is no parameter. {suggestion(str(name), names)}"
                )
        return dict(given)
    values = list(given) if np.iterable(given) else [given]
    if len(values) not in (len(names), len(free) or len(names)):
        raise ValueError(
            f"{what} has {counted(len(values), 'value')}, but the model has "
            f"{counted(len(names), 'parameter')}: {listed(names)}. To give only some, use a dict."
        )
    return dict(zip(names if len(values) == len(names) else free, values))


def read_limits(bounds: Mapping[str, Any] | None, names: tuple[str, ...]) -> Limits:
    if bounds is None:
        return (-np.inf,) * len(names), (np.inf,) * len(names)
    if not hasattr(bounds, "keys"):
        raise TypeError(f"Give bounds by name, such as bounds={{{names[-1]!r}: (0, np.inf)}}.")
    given = by_name(bounds, names, "bounds")
    lower, upper = zip(*(_pair(name, given.get(name, (None, None))) for name in names))
    return lower, upper


def _pair(name: str, bound: Any) -> tuple[float, float]:
    try:
        low, high = bound
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(
            f"The bounds of {name} must be a pair (low, high), not {bound!r}."
        ) from None
    if not low < high:
        raise ValueError(
            f"The bounds of {name} must have low < high, not {bound!r}. To fix "
            f"it, pin it: {name}=..."
        )
    return low, high


def require_within(
    values: Mapping[int, Entry], names: tuple[str, ...], limits: Limits, what: str
) -> None:
    for j, value in values.items():
        low, high = limits[0][j], limits[1][j]
        if (low, high) != (-np.inf, np.inf) and np.any((value < low) | (value > high)):
            raise FitError(
                f"The {what} of {names[j]} lies outside its bounds, ({low:g}, {high:g})."
            )


def read_starts(
    batch: Batch,
    parameters: ParameterMap,
    built: Any,
    defaults: Mapping[str, float],
) -> tuple[Array, bool]:
    """(members, free parameters) with NaN where none is given; and whether they are warm."""
    names, free, own = parameters.names, parameters.free, parameters.free_names
    given = by_name(built, names, "start", own) | by_name(
        batch.options.get("start"), names, "start", own
    )
    explicit = {
        j: batch.per_member(given[names[j]], f"The start of {names[j]}")
        for j in free
        if names[j] in given
    }
    require_within(explicit, names, parameters.limits, "start")
    warm = batch.warm or {}
    starts = [warm.get(names[j], explicit.get(j, defaults.get(names[j], np.nan))) for j in free]
    table = side_by_side(starts, batch.size)
    table[np.isinf(table)] = np.nan
    lower, upper = parameters.free_limits
    return np.minimum(np.maximum(table, lower), upper, order="C"), bool(warm)
