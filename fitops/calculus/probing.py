"""Learn by experiment what a trace would have shown of a model that cannot be traced."""

from collections.abc import Iterator

import numpy as np

from fitops.arrays import Array, take
from fitops.calculus.evaluators import Called
from fitops.errors import NUMERICAL_FAILURES, FitError

_PROBES = 24


def examined(
    model: Called, start: Array, lower: tuple[float, ...], upper: tuple[float, ...]
) -> tuple[Called, tuple[int, ...]]:
    """The model with its precision, and the parameters in which it is linear.

    A model that raises wherever it is tried has a bug, or wants other x: that error is passed on.
    """
    points, failure, answered = [], None, False
    for point in _probe_points(model.x[0], start, lower, upper):
        try:
            values = model.call(0, point)
        except Exception as error:
            failure = failure or error
            continue
        answered = True
        if np.isfinite(values).all() and np.unique(values).size > min(3, len(values) - 1):
            points.append(point)
            model = model._replace(precision=_precision(values))
        if len(points) == 2:
            break
    if failure and not answered:
        if isinstance(failure, FitError) or not isinstance(failure, NUMERICAL_FAILURES):
            raise failure
        raise FitError(
            f"The model raised {failure!r} for all the values that were tried, on "
            f"{model.x.shape[1]} rows. If it uses an array as long as x, it must be fitted on all "
            "its rows, with none omitted."
        ) from failure
    model = model._replace(on_trial=True)
    linear: tuple[int, ...] = ()
    for j in range(len(start) if points else 0):
        if all(_is_straight(model, point, (*linear, j), lower, upper) for point in points):
            linear += (j,)
    return model, linear


def _precision(values: Array) -> float:
    single = values.dtype != float or (
        (values.astype(np.float32) == values).all() and (values != values.round(4)).any()
    )
    return float(np.finfo(np.float32 if single else float).eps)


def _probe_points(
    x: Array, start: Array, lower: tuple[float, ...], upper: tuple[float, ...]
) -> Iterator[Array]:
    rng = np.random.default_rng(0)
    span = np.ptp(x) or 1.0
    scales = np.array([1.0, 1 / span, span / 4, np.median(x) or 1.0])
    for attempt in range(_PROBES):
        drawn = (
            scales[rng.integers(len(scales), size=len(start))] if attempt else np.ones(len(start))
        )
        given = ~np.isnan(start) & (attempt < _PROBES // 2)
        point = np.where(given, start, drawn) * rng.uniform(0.97, 1.03, len(start))
        yield np.clip(point, lower, upper)


def _is_straight(
    model: Called,
    point: Array,
    moved: tuple[int, ...],
    lower: tuple[float, ...],
    upper: tuple[float, ...],
) -> bool:
    """Whether the model at zero and at two multiples of these parameters lies on a line."""
    chosen = list(moved)
    if any(lower[j] > 0 or upper[j] < 0 for j in chosen):
        return False  # finding linear terms calls the model at zero
    points = np.tile(point, (4, 1))
    points[:, chosen] = np.outer([0, 0.4, 1, 1], np.where(point[chosen] == 0, 1.0, point[chosen]))
    points[3, moved[-1]] = 0
    zero, part, whole, without = take(model, slice(1)).evaluate(points)[0]
    tolerance = 100 * model.precision * np.abs([zero, whole]).max()
    return bool(
        np.abs(part - 0.6 * zero - 0.4 * whole).max()
        <= tolerance
        < 1e-3 * np.abs(whole - without).max()
    )
