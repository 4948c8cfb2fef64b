"""Pins, starting values and bounds: from what users type to numbers by position."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fitops.data.batch import NOTHING, Batch
from fitops.data.inputs.containers import shape_of
from fitops.data.noise import NOISE_OPTIONS
from fitops.fitting.parameters import Bounds, ParameterMap
from fitops.fitting.ties import Ties, with_ties
from fitops.models import Model
from fitops.models.formula import Formula, NeedsStart, is_open_ended
from fitops.support.arrays import Array, Entry, are_bounded, side_by_side, some
from fitops.support.errors import FitError, counted, listed, suggestion, unknown_keyword


def read_ties(batch: Batch, names: tuple[str, ...], bounds: Iterable[str]) -> Ties:
    ties = {names.index(k): v for k, v in batch.options.items() if k in names and callable(v)}
    for name in {names[j] for j in ties} & set(bounds):
        raise ValueError(f"{name} has both a tie and bounds. Bound what it is tied to instead.")
    try:  # a circle shows on any numbers
        values = with_ties(names, ties, list(np.linspace(0.6, 0.4, len(names)))) if ties else []
    except ValueError as error:
        if isinstance(error, FitError):
            raise
        return ties  # these numbers were outside its domain
    if any(np.ndim(values[j]) or values[j] is None for j in ties):
        raise FitError("A tie must return one number, as lambda p: 2 * p.height does.")
    return ties


def read_pins(batch: Batch, names: tuple[str, ...], owner: object) -> dict[int, Entry]:
    if batch.args:
        raise TypeError(f"{owner} takes its options by keyword, such as {names[0]}=0 or weights=w.")
    pins = {}
    for name, value in batch.options.items():
        if name == "start":
            continue
        if name not in names:
            raise unknown_keyword(name, [*names, *NOISE_OPTIONS, "start"], owner)
        if value is not None and not callable(value):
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


def read_limits(
    bounds: Mapping[str, Any] | None,
    names: tuple[str, ...],
    natural: Mapping[str, tuple[float, float]] = NOTHING,
) -> Bounds:
    """Within the model's `natural` ones. A name without its number bounds every repeat."""
    if bounds is None and not natural:
        return (-np.inf,) * len(names), (np.inf,) * len(names)
    if bounds is not None and not hasattr(bounds, "keys"):
        raise TypeError(f"Give bounds by name, such as bounds={{{names[-1]!r}: (0, np.inf)}}.")
    stems = {name: stem for name in names if (stem := re.sub(r"_\d+$", "", name)) not in names}
    given = by_name(bounds, (*names, *set(stems.values())), "bounds")

    def limits(name: str) -> tuple[float, float]:
        low, high = _pair(name, given.get(name, given.get(stems.get(name, name), (None, None))))
        least, most = natural.get(name, (low, high))
        return _pair(name, (max(low, least), min(high, most)))

    lower, upper = zip(*map(limits, names))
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
    values: Mapping[int, Entry], names: tuple[str, ...], limits: Bounds, what: str
) -> None:
    for j, value in values.items():
        low, high = limits[0][j], limits[1][j]
        if (low, high) != (-np.inf, np.inf) and np.any((value < low) | (value > high)):
            raise FitError(
                f"The {what} of {names[j]} lies outside its bounds, ({low:g}, {high:g})."
            )


def read_starts(
    batch: Batch, parameters: ParameterMap, built: Any, defaults: Mapping[str, float]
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
    warm = batch.hints.warm or {}
    starts = [warm.get(names[j], explicit.get(j, defaults.get(names[j], np.nan))) for j in free]
    table = side_by_side(starts, batch.size)
    if some(infinite := np.isinf(table)):
        table[infinite] = np.nan
    if are_bounded(*parameters.limits):
        table = table.clip(*parameters.free_limits)
    return np.ascontiguousarray(table), bool(warm)
