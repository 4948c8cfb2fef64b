"""Learn by experiment what a trace would have shown of a model that cannot be traced."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from fitops.solvers.calculus.evaluators import Called
from fitops.solvers.calculus.metering import metered
from fitops.solvers.calculus.program import Couplings
from fitops.support.arrays import Array, take
from fitops.support.errors import NUMERICAL_FAILURES, FitError

_Limits = tuple[float, ...]
_TAME_PROBES, _PROBES = 24, 240  # the first are on x's scales, the rest on any
_FEWEST_POINTS, _MOST_POINTS = 2, 8  # more are used while some parameter has shown no effect
# Of work, in calls and returns. An ODE solver's step takes about 100.
_PROBE_BUDGET, _LEAST_BUDGET, _BUDGET_FACTOR = 1_000_000, 25_000, 10


def examined(
    model: Called, start: Array, lower: _Limits, upper: _Limits
) -> tuple[Called, Couplings]:
    """The model with its precision and budget; and its linear parameters, with their couplings."""
    prober = _Prober(take(model, slice(1)), lower, upper)
    usable = prober.usable_points(start)
    points = list(islice(usable, _FEWEST_POINTS))
    if not points:
        return model._replace(on_trial=True), {}
    linear, idle = prober.linear_parameters(points)
    if idle:
        points += islice(usable, _MOST_POINTS - _FEWEST_POINTS)
        linear, _ = prober.linear_parameters(points)
    found = prober.model
    probe = tuple(0.0 if j in linear else value for j, value in enumerate(points[0]))
    model = model._replace(
        on_trial=True, precision=found.precision, budget=found.budget, probe=probe
    )
    return model, prober.couplings(points, linear)


class _Prober:
    def __init__(self, model: Called, lower: _Limits, upper: _Limits) -> None:
        self.model, self.lower, self.upper = model._replace(on_trial=True), lower, upper

    def usable_points(self, start: Array) -> Iterator[Array]:
        """Points at which the model gives a curve.

        One that raises wherever it is tried has a bug, or wants other x: that error is passed on.
        """
        failure, works, has_returned = None, [], False
        for attempt, point in enumerate(_probe_points(self.model.x[0], start)):
            call = partial(self.model.call, 0, np.clip(point, self.lower, self.upper, out=point))
            trusted = attempt == 0 and not np.isnan(start).any()
            usual = self.model.budget or _PROBE_BUDGET + 200 * self.model.x.size
            try:
                if not has_returned:
                    # The model may be compiling or importing, which is not safe to interrupt,
                    # and says nothing of its usual work.
                    call()
                    has_returned = True
                values, work = metered(call, np.inf if trusted else usual)
            except Exception as error:
                failure = failure or error
                continue
            works.append(work)
            if np.isfinite(values).all() and (len(values) == 1 or np.ptp(values) > 0):
                self.model = self.model._replace(
                    precision=_precision(values), budget=_budget(works)
                )
                yield point
        if failure and not works:
            if isinstance(failure, FitError) or not isinstance(
                failure, (*NUMERICAL_FAILURES, TimeoutError)
            ):
                raise failure
            raise FitError(
                f"The model raised {failure!r} for all the values that were tried, on "
                f"{self.model.x.shape[1]} rows. If it uses an array as long as x, it must be "
                "fitted on all its rows. Otherwise give start=."
            ) from failure

    def linear_parameters(self, points: list[Array]) -> tuple[tuple[int, ...], bool]:
        """Those found; and whether some other had no effect to judge it by."""
        linear: tuple[int, ...] = ()
        idle = False
        for j in range(len(self.lower)):
            if self.lower[j] <= 0 <= self.upper[j]:  # finding linear terms calls the model at zero
                effect = False
                for point in points:
                    straight, moved = self._line_test(point, (*linear, j))
                    effect |= moved
                    if not straight:
                        break
                else:
                    linear, idle = linear + (j,) * effect, idle or not effect
        return linear, idle

    def _line_test(self, point: Array, moved: tuple[int, ...]) -> tuple[bool, bool]:
        """Whether multiples of these parameters give curves in line; whether the last matters."""
        chosen = list(moved)
        points = np.tile(point, (4, 1))
        points[:, chosen] = np.outer(
            [0, 0.4, 1, 1], np.where(point[chosen] == 0, 1.0, point[chosen])
        )
        points[3, moved[-1]] = 0
        zero, part, whole, without = self.model.evaluate(points)[0]
        tolerance = 100 * self.model.precision * np.abs([zero, whole]).max()
        bend, effect = np.abs([part - 0.6 * zero - 0.4 * whole, whole - without]).max(axis=1)
        return bool(bend <= tolerance), bool(effect > 1e3 * tolerance)

    def couplings(self, points: list[Array], linear: tuple[int, ...]) -> Couplings:
        """For each linear parameter, the others that change what it multiplies."""
        others = [j for j in range(len(self.lower)) if j not in linear]
        if not (linear and others):
            return dict.fromkeys(linear, ())
        coupled = np.zeros((len(linear), len(others)), bool)
        for point in points:
            trials = np.tile(point, (1 + len(others), 1))
            trials[1 + np.arange(len(others)), others] *= 0.7
            trials[:, linear] = 0
            offset, *terms = self.model.linear_terms(
                np.clip(trials, self.lower, self.upper), linear
            )
            columns = np.array(terms)
            sizes = np.abs(columns[:, 0]).max(axis=1) + offset.any()
            rounding = 1e3 * self.model.precision * sizes
            coupled |= ~(np.abs(columns[:, 1:] - columns[:, :1]).max(axis=2) <= rounding[:, None])
        return {k: tuple(j for j, on in zip(others, row) if on) for k, row in zip(linear, coupled)}


def _budget(works: list[int]) -> int | None:
    """None for a model whose work is fixed, or slight: metering would only slow it."""
    steady = max(works) == min(works) or min(works) < 300
    return None if steady else max(_LEAST_BUDGET, _BUDGET_FACTOR * min(works))


def _precision(values: Array) -> float:
    single = values.dtype != float or (
        (values.astype(np.float32) == values).all() and (values != values.round(4)).any()
    )
    return float(np.finfo(np.float32 if single else float).eps)


def _probe_points(x: Array, start: Array) -> Iterator[Array]:
    """The start; else ones, then places in the data, then x's scales, then values of any kind."""
    rng, count = np.random.default_rng(0), len(start)
    span, reach = np.ptp(x) or 1.0, np.abs(x).max() or 1.0
    scales = np.array([1.0, 1 / span, span / 4, np.median(x) or 1.0])
    for attempt in range(_PROBES):
        drawn = scales[rng.integers(len(scales), size=count)] if attempt else np.ones(count)
        if attempt == 1:
            drawn = np.quantile(x, rng.uniform(0.3, 0.7, count))
        if attempt >= _TAME_PROBES:
            decades = 10 ** rng.uniform(-9, 9, count)
            wild = [drawn, 2 * reach, -2 * reach, 0.3 / reach, -drawn, decades]
            drawn = np.choose(rng.integers(len(wild), size=count), np.broadcast_arrays(*wild))
        given = ~np.isnan(start) & (attempt < _TAME_PROBES // 2)
        yield np.where(given, start, drawn) * rng.uniform(0.97, 1.03, count)
