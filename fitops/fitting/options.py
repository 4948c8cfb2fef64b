"""Read pins, ties, starts and bounds as users give them, check them, and index them by position.

A call's keywords are in `batch.options`. One that names a parameter is a *pin* if it is a number,
and a *tie* if it is a function of the other parameters. `least_squares.py` gathers what is read
here into a `ParameterMap`.
"""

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
from fitops.support.arrays import Array, Entry, Flags, are_bounded, side_by_side, some
from fitops.support.errors import FitError, counted, listed, suggestion, unknown_keyword


def read_ties(batch: Batch, names: tuple[str, ...], bounds: Iterable[str]) -> Ties:
    """Return the call's ties, by position. `bounds` has the names that the user bounded."""
    ties = {names.index(k): v for k, v in batch.options.items() if k in names and callable(v)}
    for name in {names[j] for j in ties} & set(bounds):
        raise ValueError(f"{name} has both a tie and bounds. Bound what it is tied to instead.")
    # Try the ties on arbitrary numbers, so that a circle or a wrong name raises before the fit.
    try:
        values: list[Any] = (
            with_ties(names, ties, list(np.linspace(0.6, 0.4, len(names)))) if ties else []
        )
    except ValueError as error:
        if isinstance(error, FitError):
            raise
        return ties  # the arbitrary numbers were outside a tie's domain
    if any(np.ndim(values[j]) or values[j] is None for j in ties):
        raise FitError("A tie must return one number, as lambda p: 2 * p.height does.")
    return ties


def read_pins(batch: Batch, names: tuple[str, ...], owner: object) -> dict[int, Entry]:
    """Return the call's pins, by position, and refuse any option that is not understood.

    `owner` is the fitter, which messages name.
    """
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


def sized_by(model: Model, start: object) -> Model:
    """Return the model; if it is `f(x, *p)` or `f(x, p)`, with a parameter for each start."""
    if start is None or not (isinstance(model, Formula) and is_open_ended(model)):
        return model
    start = getattr(start, "params", start)
    count = (*shape_of(start), 1)[0]
    sized = model.sized(count)
    return model.with_count(1) if sized is model and _wants_a_vector(model) else sized


def _wants_a_vector(model: Formula) -> bool:
    """Return whether `f(x, p)` treats p as a sequence, which a start of one value cannot show."""
    try:
        model.formula(None)(np.ones(3), np.float64(1))
    except Exception as error:  # any other error will be raised again on the real data
        return isinstance(error, NeedsStart)
    return False


def by_name(
    given: Any, names: tuple[str, ...], what: str, free: tuple[str, ...] = ()
) -> dict[str, object]:
    """Return a dict by parameter name, from a mapping, a named tuple, a `Fit` or a sequence.

    A sequence has a value for each of the `names`, or for each of the `free` ones. `what` is the
    name of the option, for messages.
    """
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
    bounds: Mapping[str, object] | None,
    names: tuple[str, ...],
    model_bounds: Mapping[str, tuple[float, float]] = NOTHING,
) -> Bounds:
    """Return every parameter's limits: the user's `bounds`, narrowed to the model's own.

    A name without its number, such as `sd`, bounds each of `sd_1`, `sd_2`, … that has no bounds
    under its full name.
    """
    if bounds is None and not model_bounds:
        return (-np.inf,) * len(names), (np.inf,) * len(names)
    if bounds is not None and not hasattr(bounds, "keys"):
        raise TypeError(f"Give bounds by name, such as bounds={{{names[-1]!r}: (0, np.inf)}}.")
    base_names = {name: base for name in names if (base := re.sub(r"_\d+$", "", name)) not in names}
    given = by_name(bounds, (*names, *set(base_names.values())), "bounds")

    def limits(name: str) -> tuple[float, float]:
        low, high = _read_bound(
            name, given.get(name, given.get(base_names.get(name, name), (None, None)))
        )
        least, most = model_bounds.get(name, (low, high))
        return _read_bound(name, (max(low, least), min(high, most)))

    lower, upper = zip(*map(limits, names))
    return lower, upper


def _read_bound(name: str, bound: Any) -> tuple[float, float]:
    """Check one `(low, high)`, and return it as floats, with None as an infinity."""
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


class OutOfBounds(FitError):
    """A pin or a start lies outside its bounds, for the members that `members` flags."""

    members: Flags = True


def require_within(
    values: Mapping[int, Entry], names: tuple[str, ...], limits: Bounds, what: str
) -> None:
    """Raise if a value lies outside its parameter's limits. `what` is "pin" or "start"."""
    for j, value in values.items():
        low, high = limits[0][j], limits[1][j]
        if (low, high) != (-np.inf, np.inf) and np.any(outside := (value < low) | (value > high)):
            error = OutOfBounds(
                f"The {what} of {names[j]} lies outside its bounds, ({low:g}, {high:g})."
            )
            error.members = outside
            raise error


def read_starts(
    batch: Batch, parameters: ParameterMap, fitter_start: object, defaults: Mapping[str, float]
) -> tuple[Array, bool]:
    """Return the starts, in shape (members, free parameters), and whether they are warm.

    A *warm* start is one that an operator passes on from a fit to nearly the same data. It comes
    first, then the call's start, the fitter's, and the model's `defaults`. A value that none of
    them gives, or that is infinite, is NaN. The rest are clipped to the bounds.
    """
    names, free, free_names = parameters.names, parameters.free, parameters.free_names
    given = by_name(fitter_start, names, "start", free_names) | by_name(
        batch.options.get("start"), names, "start", free_names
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
