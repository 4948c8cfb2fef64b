"""`bootstrap`: the nonparametric bootstrap, of rows (cases) or of residuals.

A *draw* is one resampled data set. Resampling rows picks n of the n rows, with replacement.
Resampling residuals keeps every x, and adds to the fitted curve residuals that are picked in the
same way. They are first whitened, centred unless the fit is robust, and inflated by √(n / (n − p))
if the number of parameters p is known.

The draws of all the members (the fits of the batch) become the members of larger batches, so the
refits run at array speed, each starting from its member's own fit. This file makes and fits the
draws, and refuses what resampling would silently get wrong. The errors, intervals and bands
are worked out from the refits in `results/solutions/resampled.py`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.segments import batch_budget
from fitops.results.solutions.assembly import assemble
from fitops.results.solutions.curves import is_pointwise
from fitops.results.solutions.fit_units import FitUnits, untransformed
from fitops.results.solutions.resampled import with_draws
from fitops.results.solutions.solution import Extra, Solution
from fitops.support.arrays import Array, across, along_rows, blocks, filled
from fitops.support.errors import NOT_CONVERGED, FitError, counted, require_choice, require_count
from fitops.support.extras import tracked

MAX_DRAWS = 1_000_000  # the result keeps every draw's parameters, so this bounds its memory
# If more than this share of the draws fail, those that are left no longer represent the data. A
# smaller share would reject small data sets, of which a few draws have too few distinct x.
_MAX_FAILED_SHARE = 0.1

# From random row numbers, in shape (draws, n), to a batch with that many draws of every member.
_Resampler = Callable[[Array], Batch]


def _prepare(inner: Fitter, draws: int, seed: int, resample: str) -> tuple[Fitter, Settings]:
    require_choice("resample", resample, ("rows", "residuals"))
    draws, seed = require_count("draws", draws, 2, MAX_DRAWS), require_count("seed", seed, 0)
    return inner, {"draws": draws, "seed": seed, "resample": resample}


def _traits(draws: int, **others: object) -> dict[str, int]:
    """Declare the number of draws, so that `each` can refuse a result too large to hold."""
    return {"draws": draws}


@nested_by(Rules(Rung.BOOTSTRAP, shares=False, prepare=_prepare, traits=_traits))
def bootstrap(
    fit: Refit,
    batch: Batch,
    draws: int = 1000,
    seed: int = 0,
    resample: Literal["rows", "residuals"] = "rows",
) -> Solution:
    """Make a fitter take its errors, intervals and bands from refits on resampled data.

    `bootstrap(fitting_fn, draws=1000, seed=0, resample="rows")` returns a fitter. Use it if the
    noise is not Gaussian, if the model is strongly curved, or if `fitting_fn` gives no errors of
    its own. Given only keywords, as in `bootstrap(draws=200)`, it returns an operator that waits
    for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, or any function of `(x, y)`. One that returns numbers gets errors and intervals,
        and one that returns a spline or an estimator gets bands.
    draws : int, default 1000
        How many resampled data sets to fit, from 2 to 1,000,000.
    seed : int, default 0
        Of the random numbers. The same seed gives the same result.
    resample : "rows" or "residuals", default "rows"
        "rows" draws whole rows, with replacement. "residuals" keeps every x and adds drawn
        residuals to the fitted curve, which suits small or designed experiments, and splines that
        allow no repeated x. It needs a `fitting_fn` that can predict.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)`, to get a `Fit`; `progress=True`
        shows a bar. The parameters are those of the fit to your own data. `stderr` is the standard
        deviation of the draws' parameters. `interval()` and `band(x)` come from percentiles.
        `failed_draws` counts the draws whose fit failed. They are left out, with a warning.

    Raises
    ------
    FitError
        From the call, if more than 10% of the draws fail, or if rows are resampled for a model
        whose value at one x depends on the other x.
    TypeError
        From the call: for rows with `ycov=`; for residuals that differ in distribution, as under
        `poisson`, `reweighted`, `xerr=` and several outputs; under `shared=`; and as in the notes.

    Notes
    -----
    Below 30 degrees of freedom, percentiles are too narrow, so they are stretched about the fit by
    about the ratio of Student's quantile for that level to its value at 30 degrees. With none they
    are NaN. Each draw keeps the fit's order of like terms, such as two peaks, and its multiple of
    2π in a phase. After a transform of y, it is the transformed residuals that are drawn.

    Pass values that belong to rows as `weights=` or `yerr=`: inside a closure they could not follow
    their rows. When rows are resampled, up to three more calls test whether your function holds
    such values, or leaves rows out by their position, and it is then refused. One that trims its
    values to fit, as by `w[:len(x)]`, cannot be told.

    Of `bootstrap` and `profiled` together, the outer one gives `interval()`.

    The result keeps each draw's parameters. Under `each` and its kin, draws × fits may be at most
    50,000,000, and every fit gets the draws that it would get alone. So fits with equally many rows
    draw the same row numbers.

    Examples
    --------
    >>> import numpy as np
    >>> from fitops import bootstrap, linear_fit
    >>> x, y = range(10), [0, 2, 3, 7, 8, 9, 13, 14, 15, 19]
    >>> fit = bootstrap(linear_fit)(x, y)
    >>> round(fit.slope, 2), round(fit.stderr.slope, 1), fit.failed_draws
    (2.04, 0.1, 0)

    A plain function gets errors too:

    >>> fit = bootstrap(lambda x, y: {"median": np.median(y)}, draws=200)(x, y)
    >>> fit.median, 2 < fit.stderr.median < 4
    (8.5, True)
    """
    of_rows = resample == "rows"
    # Residuals mean nothing if a user's code inside fitted other data, which a guard detects.
    solution = fit.screened(Screened(batch if of_rows else fit.guarded(batch)))
    if not np.any(solution.usable):
        return solution
    make_resampler = partial(_row_resampler if of_rows else _residual_resampler, fit)
    steps = _batches_of_draws(make_resampler, batch, solution, draws, seed)
    steps = tracked(steps, batch.hints.progress, batch.size * draws, lambda step: len(step[0]))
    refits = assemble(
        ((places, fit.params_only(drawn)) for places, drawn in steps), batch.size * draws
    )
    if of_rows and fit.traits.black_box:
        _require_no_hidden_rows(fit, batch, solution)
        _require_omission_by_value(fit, batch, solution, refits)
    resampled = with_draws(solution, refits, batch, seed, of_rows)
    return _with_failed_draws(resampled, refits, resample)


def _batches_of_draws(
    make_resampler: Callable[[Batch, Solution], _Resampler],
    batch: Batch,
    solution: Solution,
    draws: int,
    seed: int,
) -> Iterator[tuple[Array, Batch]]:
    """Yield `(places, batch)`: the draws of the usable members, in batches of bounded size.

    Draw d of member m has the place `m * draws + d` among all the refits. The generator is seeded
    afresh for each group of members, so every member gets the draws that it would get alone.
    """
    values_per_draw = batch.x[0].size
    budget = batch_budget(batch.size * draws, values_per_draw, batch.hints.progress)
    # Each refit starts from the fit, and is reported in its form: terms in the same order, say.
    batch = batch.with_hints(warm=solution.params, form=solution.params, progress=False)
    batch = batch.with_guard(refusal=None)  # the residuals of a draw are never used
    members = np.flatnonzero(filled(solution.usable, batch.size))
    for group in blocks(len(members), draws * values_per_draw, budget):
        chosen, rng = members[group], np.random.default_rng(seed)
        is_all = len(chosen) == batch.size
        originals = (batch, solution) if is_all else (batch.take(chosen), solution.take(chosen))
        resampler = make_resampler(*originals)
        for run in blocks(draws, values_per_draw, budget):
            rows = rng.integers(batch.n, size=(run.stop - run.start, batch.n))
            places = (chosen[:, None] * draws + np.arange(run.start, run.stop)).ravel()
            yield places, resampler(rows)


def _row_resampler(fit: Refit, batch: Batch, solution: Solution) -> _Resampler:
    """Resample whole rows, which must be independent both in their noise and in the model."""
    if not batch.noise.independent:
        raise TypeError(
            'Rows with ycov are correlated, so they cannot be resampled. Use resample="residuals".'
        )
    if solution.curves.predicts and not is_pointwise(solution.curves, solution.arranged(batch)):
        raise FitError(
            "The model looks at more than one row, so rows cannot be resampled. "
            'Use resample="residuals".'
        )
    if fit.traits.black_box:  # a user's code may rely on the order of the rows
        return lambda rows: batch.take_rows(np.sort(rows))
    return batch.take_rows


def _residual_resampler(fit: Refit, batch: Batch, solution: Solution) -> _Resampler:
    """Resample whitened residuals, after any transform of y, where they have one distribution.

    A row that a user's operator left out keeps its y, and gives no residual to the pool.
    """
    if solution.minimized.family or batch.noise.xerr is not None or batch.source.outputs:
        raise TypeError(
            "Residuals can change places only if they have one distribution, which under poisson, "
            'reweighted, xerr or several outputs they lack. Use resample="rows".'
        )
    ignored = fit.ignored_rows(solution, batch)
    units, given = FitUnits(solution.curves, batch.size), batch
    batch = units.to_fit_units(given)
    used = np.ones(batch.y.shape, bool) if ignored is None else ~ignored
    predicted = np.where(used, units.forth(solution.predict(given)), batch.y)
    n_used = used.sum(axis=1)
    pool = _centred_and_inflated(batch.weighted(batch.y - predicted), used, solution)
    pool = along_rows(pool, np.argsort(~used, axis=1, kind="stable"))  # the used rows come first

    def resample(rows: Array) -> Batch:
        member_of_draw = np.arange(batch.size).repeat(len(rows))
        copies = batch.take(member_of_draw)
        if ignored is None:
            noise = pool[:, rows].reshape(len(member_of_draw), batch.n)
        else:
            # `rows` is uniform below n, but must pick among a member's n_used residuals, and mere
            # rescaling would favour some. So each number and its neighbour are read as two base-n
            # digits of a fraction in (0, 1), which is fine enough to pick nearly evenly.
            fractions = (rows + (np.roll(rows, 1, axis=1) + 0.5) / batch.n) / batch.n
            picks = (np.tile(fractions, (batch.size, 1)) * n_used[member_of_draw, None]).astype(int)
            noise = along_rows(pool[member_of_draw], picks) * used[member_of_draw]
        drawn = copies._replace(y=predicted[member_of_draw] + copies.noise.unwhiten(noise))
        if "y" not in solution.curves.transformed:
            return drawn
        # The inner fitter transforms y itself, so it must get the draw in the user's units.
        drawn = FitUnits(solution.curves.take(member_of_draw), len(member_of_draw)).to_user_units(
            drawn
        )
        return drawn._replace(y=np.where(used[member_of_draw], drawn.y, given.y[member_of_draw]))

    return resample


def _centred_and_inflated(residuals: Array, used: Array, solution: Solution) -> Array:
    """The (members, rows) residuals as a sample of the noise. Those not `used` are 0 on entry.

    We do not centre a robust fit's residuals: their mean is that of the outliers, and to subtract
    it would move all the other rows off the curve.
    """
    n = used.sum(axis=1)
    # Of the fits whose residuals may be resampled, only robust ones have no likelihood.
    mean, is_robust = residuals.sum(axis=1) / n, np.logical_not(solution.minimized.has_likelihood)
    has_no_covariance = untransformed(solution.curves).root(1.0) is None
    if has_no_covariance:
        # A plain function does not say whether it is robust. It is taken to be if the median of
        # its residuals is nearer to 0 than their mean.
        median = np.nanmedian(np.where(used, residuals, np.nan), axis=1)
        is_robust = is_robust | (np.abs(median) < np.abs(mean))
    # Residuals are smaller than the noise, since the fit has absorbed some of it.
    inflation = np.sqrt(n / np.maximum(n - np.nan_to_num(solution.sums.free), 1))
    return np.asarray((residuals - across(np.where(is_robust, 0, mean))) * across(inflation))


def _require_no_hidden_rows(fit: Refit, batch: Batch, solution: Solution) -> None:
    """Refuse a user's function that holds a value for each row, as a closure over weights does.

    Those values would go to the wrong rows of a draw. The sign of such a function is that it can
    fit neither one row fewer nor one more.
    """
    sample = batch.take(np.flatnonzero(filled(solution.usable, batch.size))[:1])
    for count in (batch.n - 1, batch.n + 1):
        with suppress(Exception):
            if np.all(fit.params_only(sample.take_rows(np.arange(count)[None] % batch.n)).usable):
                return
    raise TypeError(
        f"{fit.fitter} fits these {batch.n} rows, but not one more or one fewer. If it holds "
        "values for each row, they would stay behind in a draw: pass them as weights= or yerr=."
    )


def _require_omission_by_value(
    fit: Refit, batch: Batch, solution: Solution, refits: Solution
) -> None:
    """Refuse a user's code that leaves rows out by their position: other rows in each draw.

    The signs are that every draw keeps as many rows as the fit did, and that the fit changes when
    the same rows come in another order, rotated by a third. Only the first usable member is tested.
    The test renumbers the rows, so it is skipped for a frame x, which is read by those numbers.
    """
    member = int(np.argmax(solution.usable))
    n_kept, place = filled(solution.sums.n, batch.size)[member], slice(member, member + 1)
    n_differs = filled(refits.usable & (refits.sums.n != n_kept), refits.size)
    n_differs = n_differs.reshape(batch.size, -1)
    if n_kept == batch.n or n_differs[member].any() or batch.source.original is not None:
        return
    rotated = batch.take(place).take_rows(np.roll(np.arange(batch.n), 1 + batch.n // 3)[None])
    other, first = (
        fit.params_only(rotated.with_origin(rows=None, table_length=0)),
        solution.take(place),
    )
    same_names = other.params.keys() == first.params.keys()
    if not (
        same_names and np.allclose(other.table(), first.table(), rtol=1e-4, atol=0, equal_nan=True)
    ):
        raise fit.refusal("leaves rows out by their position, and resampling changes that")


def _with_failed_draws(solution: Solution, refits: Solution, resample: str) -> Solution:
    """The solution with each member's count of failed draws. A member with too many fails."""
    failed = ~filled(refits.usable, refits.size).reshape(solution.size, -1)  # (members, draws)
    counts = np.where(solution.usable, failed.sum(axis=1), 0)
    advice = 'Try resample="residuals", which keeps every x.'
    advice = advice if resample == "rows" else "Use a simpler model."

    def explain(member: int) -> str:
        share = f"{counts[member]} of {failed.shape[1]}"
        return f"{share} bootstrap draws failed, too many to trust the rest. {advice}"

    extras = {**solution.extras, "failed_draws": failed_draws(counts)}
    return solution._replace(extras=extras).marked(
        counts > _MAX_FAILED_SHARE * failed.shape[1], NOT_CONVERGED, explain
    )


def failed_draws(counts: Array) -> Extra:
    """What a result shows as `failed_draws`, from each member's count. A failure is warned of."""
    return Extra(counts, remark=_failed_draws_warning)


def _failed_draws_warning(count: int) -> str:
    return (
        f"The errors leave out {counted(count, 'bootstrap draw')} that failed; see .failed_draws."
    )
