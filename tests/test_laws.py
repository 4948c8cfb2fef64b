"""The four laws of composition, over random nestings of our operators and a user's."""

import pickle
from functools import partial, reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toolz import pipe

import fitops as fo
from tests.own_operators import clipped, clipped_closure, unchanged, wrap
from tests.support import close, quiet, theil_sen

quadratic = fo.least_squares(fo.polynomial(2))
CORES = [
    fo.linear_fit,
    fo.linear_r2,
    partial(fo.linear_fit, intercept=2),
    fo.least_squares(fo.models.exponential),
    fo.least_squares(fo.line, bounds={"slope": (0, 0.5)}),
    fo.fitter(theil_sen, fo.line),
]
# Each is an operator and its settings.
REFINING = [
    (fo.robust, {}),
    (fo.robust, {"loss": "bisquare"}),
    (fo.transformed, {"y": (np.log, np.exp)}),
    (fo.transformed, {"x": np.sqrt}),
    (clipped, {"sigmas": 2.0}),
    (unchanged, {}),
]
REPORTING = [
    (fo.with_r2, {}),
    (fo.with_scores, {"aic": fo.aic, "mae": fo.mae}),
    (fo.bootstrap, {"draws": 4}),
    (fo.bootstrap, {"draws": 3, "resample": "residuals"}),
    (fo.cross_validated, {"folds": 2}),
]
SPREADING = [(fo.each, {}), (fo.grouped, {}), (fo.rolling, {"window": 23}), (fo.expanding, {})]
CLOSURE = (wrap, {})
cores, seeds = st.sampled_from(CORES), st.integers(0, 99)
few = settings(max_examples=settings.default.max_examples * 2 // 3)


def some(steps, least=0, most=2):
    """No two that refit many times, so that an example stays quick."""
    costly = (fo.robust, fo.bootstrap)
    return st.lists(st.sampled_from(steps), min_size=least, max_size=most).filter(
        lambda chosen: sum(operator in costly for operator, _ in chosen) < 2
    )


def nested(core, steps):
    return reduce(lambda inner, step: step[0](inner, **step[1]), steps, core)


def outcome(fitter, seed, spreader=None):
    """All that a user can see of a fit: its numbers by name, and its statuses."""
    rng, x = np.random.default_rng(seed), np.linspace(0.5, 4, 24)
    y = 2 * np.exp(0.4 * x) + rng.normal(0, 0.1, (2, 24)) + 3 * (np.arange(24) == seed % 24)
    options = {"by": np.arange(24) % 2} if spreader is fo.grouped else {}
    options |= {"by": np.arange(24) // 12} if spreader is fo.expanding else {}
    try:
        fit = quiet(fitter, x, y if spreader is fo.each else y[0], **options)
    except fo.FitError as error:
        return {}, str(error.status)
    seen = fit.to_dict() | {"dof": fit.dof, "rss": fit.rss, "curve": fit([1.0, 5.0])}
    statuses = np.asarray(seen.pop("status")).tolist()
    if any(name.endswith("_stderr") for name in seen):
        seen |= {"interval": list(fit.interval()), "band": fit.band([1.0, 5.0])}
    return seen, statuses


def assert_same(one, other, rtol=1e-5):
    assert (list(one[0]), one[1]) == (list(other[0]), other[1])
    for name, value in one[0].items():
        close(value, other[0][name], rtol, 1e-7)


@few
@given(cores, some(REFINING + REPORTING), some(REFINING + REPORTING, 1), seeds)
def test_a_closure_loses_nothing(core, inside, outside, seed):
    fitter = nested(core, inside)
    assert_same(
        outcome(nested(wrap(fitter), outside), seed), outcome(nested(fitter, outside), seed)
    )


@few
@given(cores, some([*REFINING, *REPORTING, CLOSURE], 0, 3), st.sampled_from(SPREADING[:3]), seeds)
def test_a_closure_loses_nothing_in_many_fits(core, steps, spread, seed):
    bare = nested(core, [step for step in steps if step is not CLOSURE])
    wrapped = wrap(nested(core, steps))
    assert_same(*(outcome(nested(f, [spread]), seed, spread[0]) for f in (wrapped, bare)))


@few
@given(
    st.sampled_from([CORES[0], *CORES[2:], wrap(quadratic)]),
    some(REFINING, 1),
    some(REPORTING, 1),
    st.sampled_from(SPREADING),
    st.randoms(),
)
def test_any_order_gives_the_right_one(core, refining, reporting, spread, random):
    validating = [step for step in reporting if step[0] is fo.cross_validated]
    reporting = [step for step in reporting if step not in validating] + validating
    queues, mixed = [list(refining), list(reporting), [spread]], []
    while queues := list(filter(None, queues)):
        mixed.append(random.choice(queues).pop(0))
    found, right = nested(core, mixed), nested(core, [*refining, *reporting, spread])
    assert (found, repr(found)) == (right, repr(right))


@given(cores, some([*REFINING, *REPORTING], 1, 4), some(SPREADING, 0, 1))
def test_operators_given_only_keywords_wait(core, steps, spread):
    steps += spread
    piped = pipe(core, *(operator(**keywords) for operator, keywords in steps))
    assert (piped, repr(piped)) == (nested(core, steps), repr(nested(core, steps)))
    copy = pickle.loads(pickle.dumps(piped))
    assert (copy, repr(copy)) == (piped, repr(piped))


@few
@given(
    st.sampled_from([CORES[0], *CORES[2:]]),
    some([*REPORTING, *REFINING[2:]]),
    st.sampled_from([(lambda f: f, {}), *SPREADING[:3]]),
    seeds,
)
def test_a_users_operator_equals_its_closure_and_changes_nothing_else(core, outside, spread, seed):
    def of(fitter):
        return outcome(nested(fitter, [*outside, spread]), seed, spread[0])

    assert_same(of(clipped(core, 2.0)), of(clipped_closure(core, 2.0)))
    assert_same(of(unchanged(core)), of(core))


@pytest.mark.parametrize(
    ("built", "text"),
    [
        (fo.robust(fo.linear_r2), "with_r2(robust(least_squares(line)))"),
        (fo.with_r2(fo.each(theil_sen), fo.line), "each(with_r2(theil_sen, line))"),
        (fo.robust(fo.with_r2(theil_sen, fo.line)), "with_r2(robust(fitter(theil_sen, line)))"),
        (clipped(fo.rolling(theil_sen, 5), 2), "rolling(clipped(theil_sen, sigmas=2), 5)"),
        (fo.bootstrap(fo.cross_validated(theil_sen)), "cross_validated(bootstrap(theil_sen))"),
        (fo.robust(fo.best_of(min, max)), "best_of(robust(min), robust(max))"),
        (fo.best_of(fo.each(min), fo.each(max)), "each(best_of(min, max))"),
        (fo.best_of(criterion=fo.bic)(min, max), "best_of(min, max, criterion=bic)"),
        (fo.fitter(fitted_fn=fo.line)(fo.grouped(min)), "grouped(fitter(min, line))"),
        (fo.with_r2(partial(fo.grouped(min), by=0)).func, "grouped(with_r2(min))"),
    ],
)
def test_a_nesting_prints_in_the_form_that_it_runs_in(built, text):
    assert repr(built) == text


@pytest.mark.parametrize("operator", [fo.robust, fo.with_r2, partial(fo.bootstrap, draws=9)])
def test_the_closure_law_around_a_choice(operator):
    choose = fo.best_of(fo.linear_fit, quadratic)
    assert_same(outcome(operator(wrap(choose)), 0), outcome(operator(choose), 0))
    robust = [fo.robust(f) for f in (fo.linear_fit, quadratic)]
    assert_same(outcome(fo.best_of(*map(wrap, robust)), 0), outcome(fo.best_of(*robust), 0))
