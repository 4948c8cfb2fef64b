"""`poisson`: maximum likelihood for counts."""

from itertools import count

import numpy as np

from fitops.composing.applied import Rules
from fitops.composing.attempts import fit_screened, one_by_one
from fitops.composing.ladder import Rung, has_rung
from fitops.composing.lifting.rows_fitted import left_out_flags, measured_on_kept_rows
from fitops.composing.operator import nested_by
from fitops.composing.refit import Refit
from fitops.composing.refitting.fixed_point import Round, fixed_point
from fitops.composing.refitting.losses import read_loss, skew_offsets
from fitops.data.batch import Batch
from fitops.data.families import Counts
from fitops.data.inputs.gate import Screened
from fitops.data.noise import Sigmas
from fitops.operators.reweighted import ByVariance
from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Array, along_rows, any_along

_TRACE = 1e-8  # of a count, added to every bin: the likelihood then keeps the mean above zero
_LEAST, _VANISHED = 1e-12, 1e-5  # means: the least that is given a weight; one that is as good as 0
_RARE = 0.5  # a mean under which a count is a stray one
_MEANS = np.geomspace(0.05, 100, 80)  # past the last, a robust fit's offset is steady
_OPEN_ROUNDS = 6  # after these, which bins a robust fit takes as rare is settled
_FALL = 0.1  # of a bin's last variance, below which it does not fall in one round


@nested_by(Rules(Rung.NOISE))
def poisson(fit: Refit, batch: Batch) -> Solution:
    """Maximum likelihood for counts; empty bins count too. The fitted mean stays positive.

    Errors are absolute, and `deviance`, `aic`, `aicc` and `bic` use the Poisson likelihood.

    >>> from fitops import constant, least_squares
    >>> fit = poisson(least_squares(constant))(range(4), [0, 3, 0, 1])
    >>> round(fit.level, 6), round(fit.stderr.level, 6)
    (1.0, 0.5)
    """

    def most_likely(counts: Batch) -> Solution:
        return fixed_point(_Counting(fit, counts), counts)

    negative = batch.y < 0
    if negative.any() and has_rung(fit.fitter, Rung.USERS):  # it may omit those rows
        first = _Counting(fit, batch).first(fit.judging(batch))
        negative &= ~left_out_flags(first, batch)
    if not negative.any():
        return most_likely(batch)
    row = batch.row_number(*np.argwhere(negative)[0])
    complaint = f"y is negative in row {row}, and poisson needs counts. Fit the background too."
    return fit_screened(one_by_one(most_likely), Screened(batch, None, negative, complaint))


class _Counting(ByVariance):
    name = "poisson"

    def __init__(self, fit: Refit, batch: Batch) -> None:
        super().__init__(fit, batch, Counts())
        self.rare, self.rounds = np.zeros(batch.y.shape, bool), count()
        self.offsets = []  # of counts that are not rare, and of those that are
        if fit.traits.loss and batch.weighting is None:
            loss = read_loss(fit.traits.loss)
            self.offsets = [skew_offsets(loss, _MEANS, nearer) for nearer in (False, True)]

    def first_variance(self, batch: Batch) -> Array:
        """From each bin's neighbours too: by its own count alone, low ones would weigh most."""
        order = np.argsort(np.atleast_3d(batch.x)[:, :, 0], axis=1, kind="stable")
        around = np.clip(np.add.outer(np.arange(-2, 3), np.arange(batch.n)), 0, batch.n - 1)
        means = along_rows(batch.y.clip(0), order)[:, around].mean(axis=1)
        return along_rows(means + 1, np.argsort(order, axis=1))

    def first(self, batch: Batch) -> Solution:
        solution = super().first(batch)
        if solution.minimized.loss and not self.fit.traits.loss:
            raise self.fit.refusal("has robust in it, which must know that y is counts")
        return solution

    def variance(self, present: Round) -> Array:
        variance = np.maximum(present.predicted, _FALL * self.working[present.members])
        return self.with_ignored_rows(variance.clip(_LEAST), present)

    def residuals(self, present: Round, values: Array) -> Array:
        return np.asarray(values / np.sqrt(np.abs(present.predicted) + 1))

    def scale(self, present: Round) -> Array:
        return np.full(present.batch.size, 10.0)

    def may_stop(self, present: Round) -> Array:
        least = np.where(present.batch.y > 0, _LEAST, 0.0)
        lagging = self.variance(present) > np.maximum(present.predicted, _VANISHED)
        return ~any_along(((present.predicted < least) | lagging) & present.counted, 1)

    def adjusted(self, present: Round) -> Batch:
        """A stray count would drag the curve all the way up to it, and the next round back down.

        Brought nearer, and weighted up to match, it pulls as hard but not as far: Newton's step.
        """
        mean, rare = present.predicted, present.predicted < _RARE
        if self.offsets:
            present, rare = self._unskewed(present, rare)
        batch = self.weighted_by_curve(present)
        traced = self.fit.is_least_squares or mean < _VANISHED  # a user's function may drop zeros
        y, far = batch.y + _TRACE * traced, (batch.y > mean) & (mean > 0) & rare
        if not far.any():
            return batch._replace(y=y)
        share = np.where(far, mean / y, 1)
        variance = np.where(far, mean * share, self.working[present.members])
        nearer = present.batch._replace(y=mean + share * (y - mean), hints=batch.hints)
        return self.weighted(nearer, variance)

    def _unskewed(self, present: Round, rare: Array) -> tuple[Round, Array]:
        if next(self.rounds) < _OPEN_ROUNDS:
            self.rare[present.members] = rare
        rare = self.rare[present.members]
        offsets = (np.interp(present.predicted, [0, *_MEANS], [0, *own]) for own in self.offsets)
        y = present.batch.y + np.choose(rare, list(offsets))
        return present._replace(batch=present.batch._replace(y=y).with_hints(unit_scale=True)), rare

    def finished(self, present: Round) -> Solution:
        """The errors come from a fit to the curve itself, with Poisson weights.

        A bin whose mean has vanished would fix the curve there exactly. In truth the data cannot
        tell that mean from one that gives a single count in all the bins together.
        """
        mean, batch = present.predicted, present.batch
        variance = self.with_ignored_rows(np.where(mean < _VANISHED, 1 / batch.n, mean), present)
        exact = self.weighted(batch._replace(y=mean), variance)
        exact = exact.with_hints(warm=present.solution.params)
        if self.fit.is_least_squares or present.solution.structure.has_edges:
            # The error of a step's edge depends on the size of the noise, not only on its shape.
            exact = exact._replace(noise=Sigmas(exact.noise.unwhiten(np.ones(mean.shape))))
        else:
            # A user's function may read y. Where no count is rare, the counts give the same fit.
            adjusted = any_along((mean < _RARE) & present.counted, 1) | bool(self.offsets)
            exact = exact._replace(y=np.where(adjusted[:, None], mean, batch.y))
        solution = self.fit.screened(Screened(self.handed_on(present, exact)))
        if not self.fit.is_least_squares:
            solution = self.unless_strayed(present, solution, 1.0)
        counts, means = (np.where(present.counted, values, 0) for values in (batch.y, mean))
        root_deviance = np.sqrt(np.abs(Counts().deviance(batch._replace(y=counts), means)))
        solution = solution.unmeasured(ErrorScale(1.0, np.inf))
        solution = solution.with_minimized(
            estimator=Estimator.POISSON, norm=root_deviance, family=self.family
        )
        return measured_on_kept_rows(solution, batch)
