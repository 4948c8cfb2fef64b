"""The three rules of composition, over random nestings of our operators and a user's code."""

import pickle
import re
from functools import partial, reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toolz import pipe

import fitops as fo
from tests import users_operators as own
from tests.common import close, quiet, theil_sen
from tests.users_operators import clipped, clipped_closure, unchanged, wrap

LOG = (np.log, np.exp)
quadratic = fo.least_squares(fo.polynomial(2))
CORES = [
    fo.linear_fit,
    fo.linear_r2,
    partial(fo.linear_fit, intercept=2),
    fo.least_squares(fo.models.exponential),
    fo.least_squares(fo.line, bounds={"slope": (0, 0.5)}),
    fo.fitter(theil_sen, fo.line),
    fo.best_of(fo.linear_fit, quadratic),
]
# Each is an operator and its settings. They are listed from the inside out.
ADJUSTING = [
    (fo.robust, {}),
    (fo.robust, {"loss": "bisquare"}),
    (fo.poisson, {}),
    (fo.reweighted, {"variance": np.square}),
    (fo.transformed, {"x": np.sqrt}),
    (fo.transformed, {"y": LOG}),
]
REPORTING = [
    (fo.bootstrap, {"draws": 4}),
    (fo.bootstrap, {"draws": 3, "resample": "residuals"}),
    (fo.with_r2, {}),
    (fo.with_scores, {"aic": fo.aic, "mae": fo.mae}),
    (fo.cross_validated, {"folds": 2}),
]
OURS = [*ADJUSTING, *REPORTING, (fo.profiled, {})]
SPREADING = [(fo.each, {}), (fo.grouped, {}), (fo.rolling, {"window": 23}), (fo.expanding, {})]
X = np.linspace(0.5, 4, 24)
cores, seeds = st.sampled_from(CORES), st.integers(0, 99)
few = settings(max_examples=settings.default.max_examples * 2 // 3)


def some(steps, least=0, most=2):
    """No two that refit many times, so that an example stays quick."""
    costly = (fo.robust, fo.bootstrap, fo.profiled)
    return st.lists(st.sampled_from(steps), min_size=least, max_size=most).filter(
        lambda chosen: sum(operator in costly for operator, _ in chosen) < 2
    )


def nested(core, steps):
    return reduce(lambda inner, step: step[0](inner, **step[1]), steps, core)


def curves(seed):
    """Three of different sizes, each with an outlier."""
    rng = np.random.default_rng(seed)
    y = 2 * np.exp(0.4 * X) + rng.normal(0, 0.1, (3, 24)) + 3 * (np.arange(24) == seed % 24)
    return y * rng.permutation([[0.5], [1], [2]])


def seen_in(fit):
    """All that a user can see of a fit: its numbers by name, and its statuses."""
    seen = fit.to_dict() | {"dof": fit.dof, "rss": fit.rss, "curve": fit([1.0, 5.0])}
    statuses = np.asarray(seen.pop("status")).tolist()
    if any(name.endswith("_stderr") for name in seen):
        seen |= {"interval": list(fit.interval()), "band": fit.band([1.0, 5.0])}
    return seen, statuses


def outcome(fitter, seed, spreader=None, **options):
    """None if the expression is refused."""
    options |= {"by": np.arange(24) % 2} if spreader is fo.grouped else {}
    y = curves(seed)
    try:
        return seen_in(quiet(fitter, X, y if spreader is fo.each else y[0], **options))
    except TypeError:
        return None
    except fo.FitError as error:
        return None if "Put it inside" in str(error) else ({}, str(error.status))


def assert_same(one, other, rtol=1e-5):
    assert (list(one[0]), one[1]) == (list(other[0]), other[1])
    for name, value in one[0].items():
        close(value, other[0][name], rtol, 1e-7)


# Rule 1: a user's code is a black box, and stays where it was put


def branching(f):
    return lambda x, y: (fo.transformed(f, y=LOG) if y.mean() > 5.5 else f)(x, y)


def pinning(f):
    def fit(x, y):
        free = f(x, y)
        name = list(free.params.keys())[-1]
        return free if free[name] < 0.45 * y.mean() else f(x, y, **{name: 0.4 * y.mean()})

    return fit


def raising(f):
    def fit(x, y):
        if y.max() > 16:
            raise ValueError("too bright")
        return f(x, y)

    return fit


def counting(f):
    """Its answer depends on how often it has been called, so one call too many shows."""
    calls = iter(range(10**9))
    return lambda x, y: f(x, y + next(calls) / 8)


wrappers = st.sampled_from([branching, pinning, raising, counting])
simple_cores = st.sampled_from([CORES[0], CORES[3]])


def by_hand(function, data):
    """Each member's parameters, or NaN where it raises."""
    for x, y in data:
        try:
            yield list(quiet(function, x, y).params)
        except ValueError:
            yield [np.nan] * 2


@few
@given(wrappers, simple_cores, st.sampled_from(["each", "grouped", "rolling"]), seeds)
def test_it_is_called_once_for_each_member(wrapper, core, way, seed):
    y = curves(seed)
    table = np.tile(X, 3), y.ravel()
    if way == "rolling":
        fits = quiet(fo.rolling(wrapper(core), 69), *table) if wrapper is not raising else None
        data = [(table[0][i : i + 69], table[1][i : i + 69]) for i in range(4)]
    else:
        grouping = partial(fo.grouped(wrapper(core)), *table, by=np.repeat(range(3), 24))
        fits = quiet(grouping) if way == "grouped" else quiet(fo.each(wrapper(core)), X, y)
        data = [(X, curve) for curve in y]
    if fits is not None:
        close(np.transpose(fits.params)[-len(data) :], list(by_hand(wrapper(core), data)), 1e-6)


@few
@given(wrappers, simple_cores, seeds)
def test_it_is_called_for_each_draw(wrapper, core, seed):
    y = curves(seed)[0] / curves(seed)[0].mean() * 5.4  # so that the draws take both branches
    rows = np.sort(np.random.default_rng(seed).integers(24, size=(12, 24)))
    first, *draws = by_hand(wrapper(core), [(X, y), *((X[r], y[r]) for r in rows)])
    fit = quiet(fo.bootstrap(wrapper(core), 12, seed), X, y)
    close([fit.params, fit.stderr], [first, np.std(draws, axis=0, ddof=1)], 1e-5)


@few
@given(wrappers, simple_cores, seeds)
def test_it_is_called_for_each_fold(wrapper, core, seed):
    y, labels, function = (
        curves(seed)[0] / curves(seed)[0].mean() * 5.5,
        np.arange(24) % 3,
        wrapper(core),
    )
    function(X, y)
    predicted = np.empty(24)
    for held in labels == np.arange(3)[:, None]:
        predicted[held] = function(X[~held], y[~held])(X[held])
    fit = fo.cross_validated(wrapper(core), labels)(X, y)
    close(fit.cv_r2, 1 - np.mean((y - predicted) ** 2) / y.var(), 1e-6)


@pytest.mark.parametrize(
    ("operator", "weights"),
    [
        (fo.poisson, lambda mean: 1 / mean),
        (fo.reweighted(variance=np.square), lambda mean: mean**-2),
    ],
)
@few
@given(seed=seeds)
def test_it_is_called_for_each_refit(operator, weights, seed):
    def not_below_three(x, y, weights):
        fit = fo.linear_fit(x, y, weights=weights)
        return fit if fit.intercept >= 3 else fo.linear_fit(x, y, weights=weights, intercept=3)

    y = mean = curves(seed)[0] + 2
    for _ in range(60):
        mean = not_below_three(X, y, weights(mean))(X)
    close(operator(not_below_three)(X, y)(X), mean, 1e-6)


@fo.batch_operator
def pinned_if_steep(fit, batch):
    slope = fit(batch).params["slope"]
    return fit(batch, slope=np.minimum(slope, 0.4 * batch.y.mean(axis=1)))


def pinned_if_steep_closure(f):
    return lambda x, y, **noise: f(x, y, **noise, slope=min(f(x, y, **noise).slope, 0.4 * y.mean()))


@few
@given(
    st.sampled_from([branching, pinning, raising, pinned_if_steep, partial(clipped, sigmas=2)]),
    some(OURS[:-1], 1),
    seeds,
)
def test_a_member_is_the_same_alone_and_in_a_batch(wrapper, outside, seed):
    fitter, y = nested(wrapper(fo.linear_fit), outside), curves(seed)
    alone = []
    for curve in y:
        try:
            alone.append(seen_in(quiet(fitter, X, curve)))
        except TypeError:
            with pytest.raises(TypeError):
                quiet(fo.each(fitter), X, y)
            return
        except ValueError:
            alone.append(None)
    fits = quiet(fo.each(fitter), X, y) if any(alone) else None
    for i, expected in enumerate(alone if fits is not None else []):
        if expected is None:
            assert not fits.ok[i]
        else:
            assert_same(seen_in(fits.at(i)), expected)


@given(cores, some(OURS, 0, 3), some(OURS, 0, 3), some(SPREADING, 0, 1))
def test_nothing_is_moved_across_a_users_operator(core, inside, outside, spread):
    held = unchanged(nested(core, inside))
    assert repr(held) == f"unchanged({nested(core, inside)})".replace("functools.", "")
    whole = nested(unchanged(nested(core, [*inside, *spread])), outside)
    expected = repr(nested(min, [*outside, *spread])).replace("(min", f"({held}")
    assert repr(whole) == (expected if outside or spread else repr(held))


def test_a_score_is_of_the_rows_where_it_was_put():
    y, late = curves(0)[0], X >= 2
    for select in (own.between, own.between_closure):
        inside, outside = select(fo.linear_r2, 2, 9), fo.with_r2(select(fo.linear_fit, 2, 9))
        close(fo.each(inside)(X, [y]).r2, [np.corrcoef(X[late], y[late])[0, 1] ** 2])
        residuals = y - np.polyval(np.polyfit(X[late], y[late], 1), X)
        close(outside(X, y).r2, 1 - np.mean(residuals**2) / y.var())


# Rule 2: our operators settle into one order when they are built, and print it


@given(st.sampled_from([*CORES[2:-1], wrap(quadratic), unchanged(fo.linear_r2)]), st.data())
def test_any_order_gives_the_ladders(core, data):
    rungs = [ADJUSTING[:2], ADJUSTING[2:4], ADJUSTING[4:5], REPORTING[:2], REPORTING[2:], SPREADING]
    chosen = [data.draw(st.sampled_from([None, *rung])) for rung in rungs]
    in_order = [step for step in chosen if step]
    found, right = nested(core, data.draw(st.permutations(in_order))), nested(core, in_order)
    assert (found, repr(found)) == (right, repr(right))
    names = [operator.__name__ for operator, _ in reversed(in_order)]
    assert repr(found).startswith("".join(f"{name}(" for name in names))


NAMES = {name: getattr(module, name) for module in (fo.models, fo, own) for name in dir(module)}
NAMES |= {"np": np, "partial": partial, "theil_sen": theil_sen}


@few
@given(cores, some([*OURS, (unchanged, {})], 1, 3), seeds)
def test_what_it_prints_is_what_runs(core, steps, seed):
    built = nested(core, steps)
    again = eval(repr(built), NAMES)
    assert repr(again) == repr(built)
    assert repr(outcome(again, seed)) == repr(outcome(built, seed))


@given(cores, some(OURS, 1, 4), some(SPREADING, 0, 1))
def test_operators_given_only_keywords_wait(core, steps, spread):
    steps += spread
    piped = pipe(core, *(operator(**keywords) for operator, keywords in steps))
    assert (piped, repr(piped)) == (nested(core, steps), repr(nested(core, steps)))
    copy = pickle.loads(pickle.dumps(piped))
    assert (copy, repr(copy)) == (piped, repr(piped))


@pytest.mark.parametrize(
    ("built", "text"),
    [
        (fo.robust(fo.linear_r2), "with_r2(robust(least_squares(line)))"),
        (fo.with_r2(fo.each(theil_sen), fo.line), "each(with_r2(theil_sen, line))"),
        (fo.robust(fo.with_r2(theil_sen, fo.line)), "with_r2(robust(fitter(theil_sen, line)))"),
        (clipped(fo.rolling(theil_sen, 5), 2), "rolling(clipped(theil_sen, sigmas=2), 5)"),
        (fo.bootstrap(fo.cross_validated(theil_sen)), "cross_validated(bootstrap(theil_sen))"),
        (fo.robust(fo.best_of(min, max)), "best_of(robust(min), robust(max))"),
        (fo.robust(fo.transformed(min, y=LOG)), "transformed(robust(min), y=(np.log, np.exp))"),
        (fo.poisson(fo.transformed(min, y=LOG)), "poisson(transformed(min, y=(np.log, np.exp)))"),
        (fo.transformed(fo.best_of(min, max), abs), "transformed(best_of(min, max), x=abs)"),
        (fo.profiled(fo.bootstrap(min)), "profiled(bootstrap(min))"),
        (fo.profiled(fo.bootstrap(fo.best_of(min))), "bootstrap(best_of(profiled(min)))"),
        (fo.best_of(fo.each(min), fo.each(max)), "each(best_of(min, max))"),
        (fo.best_of(criterion=fo.bic)(min, max), "best_of(min, max, criterion=bic)"),
        (fo.fitter(fitted_fn=fo.line)(fo.grouped(min)), "grouped(fitter(min, line))"),
        (fo.with_r2(partial(fo.grouped(min), by=0)).func, "grouped(with_r2(min))"),
    ],
)
def test_a_nesting_prints_in_the_form_that_it_runs_in(built, text):
    assert repr(built) == text


# Rule 3: the same, or refused


@settings(max_examples=settings.default.max_examples * 2)
@given(
    cores,
    some(OURS),
    st.sampled_from([wrap, unchanged]),
    some(OURS, 1),
    st.sampled_from([{}, {}, {"weights": X}, {"yerr": X / 9}, {"yerr": 0.1, "xerr": X / 99}]),
    seeds,
)
def test_a_wrapper_that_does_nothing_changes_no_number(core, inside, idle, outside, noise, seed):
    wrapped = outcome(nested(idle(nested(core, inside)), outside), seed, **noise)
    if wrapped is not None:
        bare = outcome(nested(core, [*inside, *outside]), seed, **noise)
        wrapped[0].update({name: wrapped[0].pop(name) for name in bare[0]})  # in one order
        assert_same(wrapped, bare)


@few
@given(
    st.sampled_from(
        [
            (partial(clipped, sigmas=2.0), partial(clipped_closure, sigmas=2.0)),
            (pinned_if_steep, pinned_if_steep_closure),
            (own.in_percent, lambda f: lambda x, y: f(x, 100 * y / y.max())),
        ]
    ),
    st.sampled_from(CORES[:2]),
    some(OURS[:-1]),
    st.sampled_from([(lambda f: f, {}), *SPREADING[:3]]),
    seeds,
)
def test_a_batch_operator_agrees_with_its_closure(pair, core, outside, spread, seed):
    both = [outcome(nested(form(core), [*outside, spread]), seed, spread[0]) for form in pair]
    if None not in both and all(np.all(np.array(statuses) == "ok") for _, statuses in both):
        assert_same(*both)


JUDGING = [
    fo.robust,
    fo.poisson,
    fo.reweighted(variance=np.abs),
    fo.bootstrap(draws=5, resample="residuals"),
]
shifted = fo.batch_operator(lambda fit, batch: fit(batch.replace(x=batch.x - 1)))
shifted.__name__ = "shifted"


@pytest.mark.parametrize("operator", JUDGING)
@pytest.mark.parametrize(
    "closure",
    [
        lambda f: lambda x, y, **noise: f(x, y + 3, **noise),
        lambda f: lambda x, y, **noise: f(x - 1, y, **noise),
        lambda f: lambda x, y, **noise: f(x[4:], y[4:], **{k: v[4:] for k, v in noise.items()}),
        lambda f: lambda x, y, **noise: f(x, y, weights=x),
        lambda f: wrap(own.between(f, 1, 9)),
        lambda f: wrap(fo.transformed(shifted(f), x=np.abs)),
    ],
)
def test_a_closure_that_fits_other_data_is_refused(operator, closure):
    with pytest.raises(TypeError, match=r"other data.*inside your own code"):
        operator(closure(fo.linear_fit))(X, curves(0)[0])


@pytest.mark.parametrize("operator", JUDGING)
def test_but_not_one_that_only_sorts_its_rows(operator):
    def reversing(x, y, weights=None):
        return fo.linear_fit(x[::-1], y[::-1], weights=None if weights is None else weights[::-1])

    assert_same(outcome(operator(reversing), 0), outcome(operator(fo.linear_fit), 0))


REPORTS = [fo.linear_r2, fo.bootstrap(fo.linear_fit, 5), fo.profiled(fo.linear_fit), CORES[-1]]


@pytest.mark.parametrize(
    ("operator", "inner"),
    [
        *((op, form(fo.linear_fit)) for op in JUDGING for form in (shifted, own.in_percent)),
        *(
            (op, unchanged(f))
            for op in JUDGING[:2]
            for f in REPORTS
            if (op, f) != (fo.robust, REPORTS[2])
        ),
        *((op, unchanged(f)) for op in [fo.transformed(y=LOG), JUDGING[3]] for f in REPORTS[:2]),
        (fo.transformed(y=LOG), unchanged(CORES[-1])),
        (fo.robust, unchanged(fo.poisson(fo.linear_fit))),
        (fo.robust, clipped(unchanged(fo.transformed(fo.linear_fit, y=LOG)))),
        (fo.profiled, unchanged(CORES[-1])),
    ],
)
def test_a_refusal_gives_an_expression_that_works(operator, inner):
    y = curves(0)[0]
    with pytest.raises(TypeError, match="cannot go around") as refusal:
        operator(inner)(X, y)
    (expression,) = re.findall(r"Write (.*)\.$", str(refusal.value))
    assert eval(expression, NAMES | {"shifted": shifted})(X, y).ok


def test_robust_candidates_are_ranked_alike_inside_closures():
    robust = [fo.robust(f) for f in (fo.linear_fit, quadratic)]
    rankings = [fo.best_of(*fs)(X, curves(0)[0]).ranking for fs in (map(wrap, robust), robust)]
    close(*([line.criterion for line in ranking] for ranking in rankings))
    with pytest.raises(TypeError, match="robust and ordinary"):
        fo.best_of(wrap(robust[0]), quadratic)(X, curves(0)[0])


@pytest.mark.parametrize("spread", [fo.grouped, fo.rolling(window=5), fo.expanding])
def test_the_limit_on_draws_holds_before_any_fit(spread):
    never = fo.bootstrap(lambda x, y: pytest.fail("it began to fit"), 1_000_000)
    by = np.arange(60).repeat(np.arange(8, 68))
    with pytest.raises(ValueError, match="50,000,000"):
        spread(never)(by, by, by=by)
