"""`bootstrap`: errors, intervals and bands from refits on resampled data."""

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
from fitops.results.solutions.curves import treats_rows_alone
from fitops.results.solutions.fit_units import FitUnits, untransformed
from fitops.results.solutions.resampled import with_draws
from fitops.results.solutions.solution import Extra, Solution
from fitops.support.arrays import Array, across, along_rows, blocks, filled
from fitops.support.errors import NOT_CONVERGED, FitError, counted, require_choice, require_count
from fitops.support.extras import tracked

MAX_DRAWS = 1_000_000
_MOST_FAILED = 0.1  # past this share, the draws that are left no longer represent the data


def _prepare(inner: Fitter, draws: int, seed: int, resample: str) -> tuple[Fitter, Settings]:
    require_choice("resample", resample, ("rows", "residuals"))
    draws, seed = require_count("draws", draws, 2, MAX_DRAWS), require_count("seed", seed, 0)
    return inner, {"draws": draws, "seed": seed, "resample": resample}


def _traits(draws: int, **others: object) -> dict[str, int]:
    return {"draws": draws}


@nested_by(Rules(Rung.BOOTSTRAP, shares=False, prepare=_prepare, traits=_traits))
def bootstrap(
    fit: Refit,
    batch: Batch,
    draws: int = 1000,
    seed: int = 0,
    resample: Literal["rows", "residuals"] = "rows",
) -> Solution:
    """Keep the fit's parameters, and take their errors, intervals and bands from `draws` refits.

    It serves plain functions too, and gives bands for one that returns a spline or an estimator.
    `fit.failed_draws` counts the refits that failed and were left out.

    >>> from fitops import linear_fit
    >>> fit = bootstrap(linear_fit)(range(10), [0, 2, 3, 7, 8, 9, 13, 14, 15, 19])
    >>> round(fit.slope, 2), round(fit.stderr.slope, 1)
    (2.04, 0.1)
    """
    of_rows = resample == "rows"
    solution = fit.screened(Screened(batch if of_rows else fit.judging(batch)))
    if not np.any(solution.usable):
        return solution
    steps = _draws(partial(_rows if of_rows else _residuals, fit), batch, solution, draws, seed)
    steps = tracked(steps, batch.hints.progress, batch.size * draws, lambda step: len(step[0]))
    refits = assemble(((at, fit.quickly(drawn)) for at, drawn in steps), batch.size * draws)
    if of_rows and fit.traits.black_box:
        _require_no_hidden_rows(fit, batch, solution)
        _require_choice_by_value(fit, batch, solution, refits)
    resampled = with_draws(solution, refits, batch, seed, of_rows)
    return _with_failures(resampled, refits, resample)


_Drawer = Callable[[Batch, Solution], Callable[[Array], Batch]]


def _draws(
    drawer: _Drawer, batch: Batch, solution: Solution, draws: int, seed: int
) -> Iterator[tuple[Array, Batch]]:
    """Every member gets the draws that it would get alone, whatever the size of a step."""
    width = batch.x[0].size
    budget = batch_budget(batch.size * draws, width, batch.hints.progress)
    batch = batch.with_hints(warm=solution.params, form=solution.params, progress=False)
    batch = batch.with_guard(refusal=None)
    members = np.flatnonzero(filled(solution.usable, batch.size))
    for group in blocks(len(members), draws * width, budget):
        chosen, rng = members[group], np.random.default_rng(seed)
        everyone = len(chosen) == batch.size
        own = (batch, solution) if everyone else (batch.take(chosen), solution.take(chosen))
        draw = drawer(*own)
        for run in blocks(draws, width, budget):
            rows = rng.integers(batch.n, size=(run.stop - run.start, batch.n))
            yield (chosen[:, None] * draws + np.arange(run.start, run.stop)).ravel(), draw(rows)


def _rows(fit: Refit, batch: Batch, solution: Solution) -> Callable[[Array], Batch]:
    if not batch.noise.independent:
        raise TypeError(
            'Rows with ycov are correlated, so they cannot be resampled. Use resample="residuals".'
        )
    if solution.curves.predicts and not treats_rows_alone(
        solution.curves, solution.arranged(batch)
    ):
        raise FitError(
            "The model looks at more than one row, so rows cannot be resampled. "
            'Use resample="residuals".'
        )
    if fit.traits.black_box:  # a user's code may rely on the order of the rows
        return lambda rows: batch.take_rows(np.sort(rows))
    return batch.take_rows


def _residuals(fit: Refit, batch: Batch, solution: Solution) -> Callable[[Array], Batch]:
    """Residuals change places in the units of the fit, where they have one distribution."""
    if solution.minimized.family or batch.noise.xerr is not None or batch.source.outputs:
        raise TypeError(
            "Residuals can change places only if they have one distribution, which under poisson, "
            'reweighted, xerr or several outputs they lack. Use resample="rows".'
        )
    ignored = fit.ignored_rows(solution, batch)
    units, given = FitUnits(solution.curves, batch.size), batch
    batch = units.entered(given)
    counted = np.ones(batch.y.shape, bool) if ignored is None else ~ignored
    predicted = np.where(counted, units.forth(solution.predict(given)), batch.y)
    n = counted.sum(axis=1)
    noise = _noise(batch.weighted(batch.y - predicted), n, solution)
    noise = along_rows(noise, np.argsort(~counted, axis=1, kind="stable"))  # those that count first

    def draw(rows: Array) -> Batch:
        owners = np.arange(batch.size).repeat(len(rows))
        copies = batch.take(owners)
        if ignored is None:
            offsets = noise[:, rows].reshape(len(owners), batch.n)
        else:  # a neighbour gives a second digit, so that all are as likely
            shares = (rows + (np.roll(rows, 1, axis=1) + 0.5) / batch.n) / batch.n
            places = (np.tile(shares, (batch.size, 1)) * n[owners, None]).astype(int)
            offsets = along_rows(noise[owners], places) * counted[owners]
        drawn = copies._replace(y=predicted[owners] + copies.noise.unwhiten(offsets))
        if "y" not in solution.curves.transformed:
            return drawn
        drawn = FitUnits(solution.curves.take(owners), len(owners)).left(drawn)
        return drawn._replace(y=np.where(counted[owners], drawn.y, given.y[owners]))

    return draw


def _noise(residuals: Array, n: Array, solution: Solution) -> Array:
    """Centred as the fit would have them: one that resists outliers leaves their mean alone."""
    mean, resists = residuals.sum(axis=1) / n, np.logical_not(solution.minimized.has_likelihood)
    if untransformed(solution.curves).root(1.0) is None:
        # Of a plain function, only its residuals can tell.
        resists = resists | (np.abs(np.median(residuals, axis=1)) < np.abs(mean))
    # Residuals are smaller than the noise, since the fit has absorbed some of it.
    inflation = np.sqrt(n / np.maximum(n - np.nan_to_num(solution.sums.free), 1))
    return np.asarray((residuals - across(np.where(resists, 0, mean))) * across(inflation))


def _require_no_hidden_rows(fit: Refit, batch: Batch, solution: Solution) -> None:
    """A closure over weights gives them to the wrong rows of a draw. It fits no other length."""
    one = batch.take(np.flatnonzero(filled(solution.usable, batch.size))[:1])
    for count in (batch.n - 1, batch.n + 1):
        with suppress(Exception):
            if np.all(fit.quickly(one.take_rows(np.arange(count)[None] % batch.n)).usable):
                return
    raise TypeError(
        f"{fit.fitter} fits these {batch.n} rows, but not one more or one fewer. If it holds "
        "values for each row, they would stay behind in a draw: pass them as weights= or yerr=."
    )


def _require_choice_by_value(
    fit: Refit, batch: Batch, solution: Solution, refits: Solution
) -> None:
    """Rows that are left out by their position would be other rows in each draw.

    The signs are that every draw loses equally many rows, and that the fit changes when the same
    rows come in another order.
    """
    member = int(np.argmax(solution.usable))
    kept, place = filled(solution.sums.n, batch.size)[member], slice(member, member + 1)
    draws = filled(refits.usable & (refits.sums.n != kept), refits.size).reshape(batch.size, -1)
    if kept == batch.n or draws[member].any() or batch.source.original is not None:
        return
    turned = batch.take(place).take_rows(np.roll(np.arange(batch.n), 1 + batch.n // 3)[None])
    other, first = fit.quickly(turned.with_origin(rows=None, table_length=0)), solution.take(place)
    same_names = other.params.keys() == first.params.keys()
    if not (same_names and np.allclose(other.table(), first.table(), 1e-4, 0, equal_nan=True)):
        raise fit.refusal("leaves rows out by their position, and resampling changes that")


def _with_failures(solution: Solution, refits: Solution, resample: str) -> Solution:
    lost = ~filled(refits.usable, refits.size).reshape(solution.size, -1)
    failed = np.where(solution.usable, lost.sum(axis=1), 0)
    cure = 'Try resample="residuals", which keeps every x.'
    cure = cure if resample == "rows" else "Use a simpler model."

    def too_many(member: int) -> str:
        share = f"{failed[member]} of {lost.shape[1]}"
        return f"{share} bootstrap draws failed, too many to trust the rest. {cure}"

    extras = {**solution.extras, "failed_draws": failed_draws(failed)}
    return solution._replace(extras=extras).marked(
        failed > _MOST_FAILED * lost.shape[1], NOT_CONVERGED, too_many
    )


def failed_draws(counts: Array) -> Extra:
    return Extra(counts, remark=_left_out)


def _left_out(count: int) -> str:
    return (
        f"The errors leave out {counted(count, 'bootstrap draw')} that failed; see .failed_draws."
    )
