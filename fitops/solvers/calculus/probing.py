"""Find by experiment what a trace would have shown of a model that cannot be traced.

The solvers use variable projection, so they need to know which parameters are linear, and which
nonlinear ones each is *coupled* to: those that change the column that it multiplies. `probe_model`
finds that out from the first member of a batch, in three steps:

1. Try *probes*, seeded random parameter vectors, until a few give a finite curve that is not flat.
   These calls also show the model's precision (single or double) and its usual work (`metering`).
2. Take the parameters in order. One joins the linear set if scaling it and the set together moves
   the curve along a straight line, at every such point. So of `a * b * x`, only `a` is linear.
3. Change each nonlinear parameter in turn, and see which of the linear ones' columns change.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from fitops.solvers.calculus.evaluators import Called
from fitops.solvers.calculus.metering import metered
from fitops.solvers.calculus.program import Couplings
from fitops.support.arrays import Array, take
from fitops.support.errors import NUMERICAL_FAILURES, FitError

_Limits = tuple[float, ...]  # a bound for each parameter
# The first probes are on the scales of x, and the rest on any scale. More of them find a model that
# works only in a small region, but take longer to give up on one that never works.
_SCALED_PROBES, _PROBES = 24, 240
# How many usable points the tests run at; the larger number if some parameter has shown no effect.
# Each costs calls, but makes it less likely that a nonlinear parameter looks linear by chance.
_FEWEST_POINTS, _MOST_POINTS = 2, 8
# Budgets of work, in calls and returns; an ODE solver's step takes about 100. A probe gets the
# first, plus the second for each value in x. Once the model's usual work is known, a call gets a
# multiple of it, but at least the third. Smaller budgets abandon calls that would have been useful,
# and larger ones spend longer on hopeless parameters.
_PROBE_BUDGET, _BUDGET_PER_VALUE, _LEAST_BUDGET, _BUDGET_FACTOR = 1_000_000, 200, 25_000, 10
# A model that does less work than this is not metered. A larger limit would leave some iterative
# models without a budget, and a smaller one would slow simple models with the profiling hook.
_SLIGHT_WORK = 300
# A curve is straight if it bends by less than this many rounding errors. With fewer, rounding hides
# linear parameters; with more, a slightly nonlinear one passes.
_STRAIGHT_WITHIN = 100
# A change is real if it is this many times the tolerance or the rounding error. A smaller margin
# takes rounding for an effect, and a larger one overlooks weak effects.
_CLEAR_MARGIN = 1e3


def probe_model(
    model: Called, start: Array, lower: _Limits, upper: _Limits
) -> tuple[Called, Couplings]:
    """Probe a model. Return it ready for the search, with the couplings of its linear parameters.

    `start` has shape (p,), with NaN where none was given. The model that comes back has its
    precision and budget set, and gives NaN where it would raise. If no probe gives a usable curve,
    every parameter counts as nonlinear.
    """
    prober = _Prober(take(model, slice(1)), lower, upper)
    usable = prober.usable_points(start)
    points = list(islice(usable, _FEWEST_POINTS))
    if not points:
        return model._replace(errors_as_nan=True), {}
    linear, undecided = prober.linear_parameters(points)
    if undecided:
        points += islice(usable, _MOST_POINTS - _FEWEST_POINTS)
        linear, _ = prober.linear_parameters(points)
    found = prober.model
    probe = tuple(0.0 if j in linear else value for j, value in enumerate(points[0]))
    model = model._replace(
        errors_as_nan=True, precision=found.precision, budget=found.budget, probe=probe
    )
    return model, prober.couplings(points, linear)


class _Prober:
    """Runs the experiments on a model of one member, and notes its precision and budget."""

    def __init__(self, model: Called, lower: _Limits, upper: _Limits) -> None:
        self.model, self.lower, self.upper = model._replace(errors_as_nan=True), lower, upper

    def usable_points(self, start: Array) -> Iterator[Array]:
        """Yield the probes, clipped to the bounds, at which the curve is finite and not flat.

        A model that raises at every probe has a bug or needs other x, so its first error is passed
        on.
        """
        failure, work_done, has_returned = None, [], False
        for attempt, point in enumerate(_probe_points(self.model.x[0], start)):
            call = partial(self.model.call, 0, np.clip(point, self.lower, self.upper, out=point))
            trusted = attempt == 0 and not np.isnan(start).any()  # a whole start has no budget
            budget = self.model.budget or _PROBE_BUDGET + _BUDGET_PER_VALUE * self.model.x.size
            try:
                if not has_returned:
                    # A first call may compile or import, which is not safe to interrupt
                    # and says nothing of its usual work.
                    call()
                    has_returned = True
                values, work = metered(call, np.inf if trusted else budget)
            except Exception as error:
                failure = failure or error
                continue
            work_done.append(work)
            if np.isfinite(values).all() and (len(values) == 1 or np.ptp(values) > 0):
                self.model = self.model._replace(
                    precision=_precision(values), budget=_budget(work_done)
                )
                yield point
        if failure and not work_done:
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
        """The linear parameters, and whether another had too little effect to be judged."""
        linear: tuple[int, ...] = ()
        undecided = False
        for j in range(len(self.lower)):
            if self.lower[j] <= 0 <= self.upper[j]:  # finding linear terms calls the model at zero
                effect = False
                for point in points:
                    is_linear, matters = self._test_linearity(point, (*linear, j))
                    effect |= matters
                    if not is_linear:
                        break
                else:
                    linear, undecided = linear + (j,) * effect, undecided or not effect
        return linear, undecided

    def _test_linearity(self, point: Array, scaled: tuple[int, ...]) -> tuple[bool, bool]:
        """Whether the curve is linear in the `scaled` parameters, and whether the last matters.

        They are multiplied together by 0, 0.4 and 1, and the middle curve must interpolate the
        other two. A fourth curve has only the last of them at zero. But a model may never return
        if a volume, say, is 0. So it is called there only if it is straight from 0.8 to 1.
        """
        chosen = list(scaled)
        points = np.tile(point, (6, 1))
        points[:, chosen] = np.outer(
            [0.8, 0.88, 1, 0, 0.4, 1], np.where(point[chosen] == 0, 1.0, point[chosen])
        )
        points[-1, scaled[-1]] = 0
        near, between, whole = self.model.evaluate(points[:3])[0]
        if not self._is_straight(near, between, whole):
            return False, True
        zero, part, without = self.model.evaluate(points[3:])[0]
        matters = np.abs(whole - without).max() > _CLEAR_MARGIN * self._tolerance(zero, whole)
        return self._is_straight(zero, part, whole), bool(matters)

    def _is_straight(self, first: Array, middle: Array, last: Array) -> bool:
        """Whether the middle curve lies 0.4 of the way from the first to the last."""
        bend = np.abs(middle - 0.6 * first - 0.4 * last).max()
        return bool(bend <= self._tolerance(first, last))

    def _tolerance(self, *curves: Array) -> float:
        return float(_STRAIGHT_WITHIN * self.model.precision * np.abs(curves).max())

    def couplings(self, points: list[Array], linear: tuple[int, ...]) -> Couplings:
        """For each linear parameter, the nonlinear ones that change the column it multiplies."""
        others = [j for j in range(len(self.lower)) if j not in linear]
        if not (linear and others):
            return dict.fromkeys(linear, ())
        coupled = np.zeros((len(linear), len(others)), bool)
        for point in points:
            # The first trial is the point itself. Each other changes one nonlinear parameter.
            trials = np.tile(point, (1 + len(others), 1))
            trials[1 + np.arange(len(others)), others] *= 0.7
            trials[:, linear] = 0
            offset, *terms = self.model.linear_terms(
                np.clip(trials, self.lower, self.upper), linear
            )
            columns = np.array(terms)
            sizes = np.abs(columns[:, 0]).max(axis=1) + offset.any()
            rounding = _CLEAR_MARGIN * self.model.precision * sizes
            coupled |= ~(np.abs(columns[:, 1:] - columns[:, :1]).max(axis=2) <= rounding[:, None])
        return {k: tuple(j for j, on in zip(others, row) if on) for k, row in zip(linear, coupled)}


def _budget(work_done: list[int]) -> int | None:
    """The most work to allow a call, or None if the work seen so far is constant or slight."""
    steady = max(work_done) == min(work_done) or min(work_done) < _SLIGHT_WORK
    return None if steady else max(_LEAST_BUDGET, _BUDGET_FACTOR * min(work_done))


def _precision(values: Array) -> float:
    """The machine epsilon of the arithmetic that seems to have produced these values.

    Doubles that all fit in single precision were probably computed in it, unless they are all
    round numbers.
    """
    single = values.dtype != float or (
        (values.astype(np.float32) == values).all() and (values != values.round(4)).any()
    )
    return float(np.finfo(np.float32 if single else float).eps)


def _probe_points(x: Array, start: Array) -> Iterator[Array]:
    """Yield parameter vectors to try, the most plausible first.

    They are all ones, then places within the range of x, then mixtures of x's scales, and finally
    values of either sign or any size. The earliest keep whatever the `start` gives. Each value is
    jittered by up to 3%, so that no two parameters are equal and none is exactly 1.
    """
    rng, count = np.random.default_rng(0), len(start)
    span, reach = np.ptp(x) or 1.0, np.abs(x).max() or 1.0
    scales = np.array([1.0, 1 / span, span / 4, np.median(x) or 1.0])
    for attempt in range(_PROBES):
        drawn = scales[rng.integers(len(scales), size=count)] if attempt else np.ones(count)
        if attempt == 1:
            drawn = np.quantile(x, rng.uniform(0.3, 0.7, count))
        if attempt >= _SCALED_PROBES:
            decades = 10 ** rng.uniform(-9, 9, count)
            choices = [drawn, 2 * reach, -2 * reach, 0.3 / reach, -drawn, decades]
            drawn = np.choose(rng.integers(len(choices), size=count), np.broadcast_arrays(*choices))
        given = ~np.isnan(start) & (attempt < _SCALED_PROBES // 2)
        yield np.where(given, start, drawn) * rng.uniform(0.97, 1.03, count)
