"""`poisson`: Poisson maximum likelihood, by iteratively reweighted least squares (IRLS).

The model gives each bin's mean μ directly: there is no link function. The likelihood is greatest
where Σ (yᵢ − μᵢ) / μᵢ · ∂μᵢ/∂θ = 0, which is the condition of a least-squares fit with weights
1 / μ. So any fitter that takes weights can be refitted with the last curve's weights until the
curve stops moving. That is Fisher scoring. Its steps are shared with the operator `reweighted`.

Plain Fisher scoring fails where μ is near 0, so it is changed in these ways:

- A tiny pseudocount is added to y. It acts as a logarithmic barrier, which keeps μ positive.
- A bin's variance may fall only tenfold in a round, so a curve that dips below 0 can recover.
- A count in a bin of small μ instead gets Newton's weight, y / μ², however great, since scoring
  would oscillate there.
- If the inner fitter is robust, y is offset to cancel the bias that its loss has on skewed noise.
  The offsets are worked out for bins of weight 1, so with `weights=` that bias remains.

The errors come from the Fisher information at the fitted curve, and are not scaled by residuals.
The exception is a bin whose mean has vanished, where that information is infinite (see `finished`).
"""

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
from fitops.operators.reweighted import VarianceIRLS
from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Array, along_rows, any_along

# Added to the counts, so that the likelihood keeps the mean above zero. A larger one would bias
# the fit, and a smaller one would let means, and so weights, grow more extreme.
_PSEUDOCOUNT = 1e-8
# The floor of `variance`, which keeps its weight finite. It must lie well below the
# pseudocount, or the barrier could not hold.
_MIN_VARIANCE = 1e-12
# A mean below this is as good as 0. It must lie well above the means that the pseudocount holds
# up, and well below any that counts could measure.
_NEGLIGIBLE_MEAN = 1e-5
# A bin whose mean is below this is *sparse*, and a count in it gets Newton's step. That step alters
# y, which a user's function may read, so it is kept to the bins where scoring would oscillate.
_SPARSE_MEAN = 0.5
# A bin's variance stays above this share of its last one. Nearer to 1, the weights need more
# rounds to follow a falling mean; nearer to 0, one overshoot would give a bin a huge weight.
_MIN_VARIANCE_RATIO = 0.1
# The means at which a robust fit's offsets are tabulated. Past the last, the offset is steady.
_OFFSET_MEANS = np.geomspace(0.05, 100, 80)
# After this many rounds, a robust fit no longer changes which bins it takes as sparse. With fewer,
# a poor early curve would decide; with no limit, a bin near the threshold could flip for ever.
_RECLASSIFYING_ROUNDS = 6


@nested_by(Rules(Rung.NOISE))
def poisson(fit: Refit, batch: Batch) -> Solution:
    """Make a fitter maximise the Poisson likelihood, for y that is counts.

    `poisson(fitting_fn)` returns a fitter. Use it for histograms, photon counts and the like,
    above all where some counts are small: weighting by `yerr=np.sqrt(y)` instead biases the curve
    downward, and cannot use empty bins. The model gives the mean count itself, not its logarithm.

    Parameters
    ----------
    fitting_fn : callable
        A fitter that takes `weights`, such as `linear_fit` or `least_squares(model)`. A plain
        function that returns only parameters must be paired with its curve:
        `fitter(fitting_fn, fitted_fn)`.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, counts, **options)`, to get a `Fit`. In that
        call, `weights=` counts a bin so many times.

    Raises
    ------
    FitError
        From the call, if a count is negative: fit the background, and do not subtract it. Also,
        with the status `not_converged`, if the fit has not settled in 500 refits.
    TypeError
        From the call: with `yerr=` or `ycov=`, since the noise comes from the curve; if
        `fitting_fn` transforms y; or if it does not use its weights.

    See Also
    --------
    reweighted : For any other noise whose variance follows the curve.

    Notes
    -----
    Errors are absolute: they do not scale with the residuals, and intervals use the normal
    distribution. `deviance` is the Poisson deviance, and `aic`, `aicc` and `bic` use the Poisson
    likelihood. R² is of your own data and weights.

    The fitted mean is not negative in any bin. If the true background is zero, the parameter for
    it may still be slightly negative, so bound it if that matters.

    With `robust`, residuals are measured in Poisson standard deviations, and corrected for their
    skew. With `weights` too they are not, which biases a fit to few counts downward.

    Examples
    --------
    >>> from fitops import constant, least_squares, models, poisson
    >>> fit = poisson(least_squares(constant))(range(4), [0, 3, 0, 1])
    >>> round(fit.level, 6), round(fit.stderr.level, 6)
    (1.0, 0.5)
    >>> counts = [31, 17, 12, 4, 5, 1, 0, 1, 0, 0]
    >>> round(poisson(least_squares(models.decay))(range(10), counts).tau, 2)
    1.67
    """

    def maximize_likelihood(counts: Batch) -> Solution:
        return fixed_point(_PoissonIRLS(fit, counts), counts)

    negative = batch.y < 0
    if negative.any() and has_rung(fit.fitter, Rung.USERS):
        # A user's operator may omit those rows, which only a trial fit can show.
        first = _PoissonIRLS(fit, batch).first(fit.guarded(batch))
        negative &= ~left_out_flags(first, batch)
    if not negative.any():
        return maximize_likelihood(batch)
    # Only the members that have a negative count fail.
    row = batch.row_number(*np.argwhere(negative)[0])
    complaint = f"y is negative in row {row}, and poisson needs counts. Fit the background too."
    return fit_screened(one_by_one(maximize_likelihood), Screened(batch, None, negative, complaint))


class _PoissonIRLS(VarianceIRLS):
    """The steps of one round of Fisher scoring for counts, for `fixed_point` to repeat."""

    name = "poisson"

    def __init__(self, fit: Refit, batch: Batch) -> None:
        super().__init__(fit, batch, Counts())
        # The rest is used only if the inner fitter is robust.
        self.sparse, self.rounds = np.zeros(batch.y.shape, bool), count()
        self.offset_tables = []  # at `_OFFSET_MEANS`: for ordinary bins, and then for sparse ones
        if fit.traits.loss and batch.weighting is None:
            loss = read_loss(fit.traits.loss)
            self.offset_tables = [
                skew_offsets(loss, _OFFSET_MEANS, sparse) for sparse in (False, True)
            ]

    def first_variance(self, batch: Batch) -> Array:
        """1 + the mean count of the five bins around each, in order of x's first column.

        If each bin's own count were its variance, those that are low by chance would weigh most.
        """
        order = np.argsort(np.atleast_3d(batch.x)[:, :, 0], axis=1, kind="stable")
        neighbours = np.clip(np.add.outer(np.arange(-2, 3), np.arange(batch.n)), 0, batch.n - 1)
        means = along_rows(batch.y.clip(0), order)[:, neighbours].mean(axis=1)
        return along_rows(means + 1, np.argsort(order, axis=1))

    def first(self, batch: Batch) -> Solution:
        solution = super().first(batch)
        # A `robust` that is hidden in a user's function would get no offsets for skew.
        if solution.minimized.loss and not self.fit.traits.loss:
            raise self.fit.refusal("has robust in it, which must know that y is counts")
        return solution

    def variance(self, present: Round) -> Array:
        """The curve itself, but kept positive, and not allowed to fall far in one round."""
        floor = _MIN_VARIANCE_RATIO * self.last_variance[present.members]
        variance = np.maximum(present.predicted, floor)
        return self.with_ignored_rows(variance.clip(_MIN_VARIANCE), present)

    def residuals(self, present: Round, values: Array) -> Array:
        """Differences in y, in units of √(|μ| + 1): about a count's deviation, but never 0."""
        return np.asarray(values / np.sqrt(np.abs(present.predicted) + 1))

    def scale(self, present: Round) -> Array:
        """The size of `residuals` that convergence is judged against; more would stop sooner.

        It is fixed, and not estimated from them, since the noise of counts is known.
        """
        return np.full(present.batch.size, 10.0)

    def may_stop(self, present: Round) -> Array:
        """Flags the members whose means are all possible, and whose weights have caught up.

        No mean may be negative, nor zero in a bin that has a count.
        """
        least_mean = np.where(present.batch.y > 0, _MIN_VARIANCE, 0.0)
        lagging = self.variance(present) > np.maximum(present.predicted, _NEGLIGIBLE_MEAN)
        return ~any_along(((present.predicted < least_mean) | lagging) & present.counted, 1)

    def adjusted(self, present: Round) -> Batch:
        """Data for the next refit: y with weights 1 / μ, but for counts in bins of small μ.

        There 1 / μ far understates the likelihood's curvature, y / μ², so the curve would overshoot
        towards the count, and fall back in the next round. So the weight is raised to y / μ², and
        the residual shrunk by μ / y. That keeps the gradient, and is Newton's step.
        """
        mean, sparse = present.predicted, present.predicted < _SPARSE_MEAN
        if self.offset_tables:
            present, sparse = self._with_skew_offsets(present, sparse)
        batch = self.weighted_by_curve(present)  # which also updates `last_variance`
        # Our least squares gets a pseudocount in every bin. A user's function may drop the rows
        # where y is 0, so it gets one only where the mean is about to reach zero.
        gets_pseudocount = self.fit.is_least_squares or mean < _NEGLIGIBLE_MEAN
        y = batch.y + _PSEUDOCOUNT * gets_pseudocount
        damped = (batch.y > mean) & (mean > 0) & sparse
        if not damped.any():
            return batch._replace(y=y)
        shrinkage = np.where(damped, mean / y, 1)
        variance = np.where(damped, mean * shrinkage, self.last_variance[present.members])
        shrunk = present.batch._replace(y=mean + shrinkage * (y - mean), hints=batch.hints)
        return self.weighted(shrunk, variance)

    def _with_skew_offsets(self, present: Round, sparse: Array) -> tuple[Round, Array]:
        """The round with y offset for a robust inner fitter, and flags for the sparse bins.

        Counts are skewed, so a robust loss cuts more from above the curve than from below, and
        would bias it downward. The offsets make the expected pull of each bin zero again.
        """
        if next(self.rounds) < _RECLASSIFYING_ROUNDS:
            self.sparse[present.members] = sparse
        sparse = self.sparse[present.members]
        offsets = (
            np.interp(present.predicted, [0, *_OFFSET_MEANS], [0, *table])
            for table in self.offset_tables
        )
        y = present.batch.y + np.choose(sparse, list(offsets))
        return present._replace(
            batch=present.batch._replace(y=y).with_hints(unit_scale=True)
        ), sparse

    def finished(self, present: Round) -> Solution:
        """The result: a last fit with weights 1 / μ, to y = μ or, if they do as well, the counts.

        It gives the same parameters, and its covariance is the inverse of the Fisher information.
        A bin whose mean has vanished would seem to fix the curve there exactly. In truth the data
        cannot tell that mean from 1 / n, a single count in all the bins, so that is its variance.
        Any mean that is not negligible keeps the textbook's variance, however small.
        """
        mean, batch = present.predicted, present.batch
        variance = np.where(mean < _NEGLIGIBLE_MEAN, 1 / batch.n, mean)
        variance = self.with_ignored_rows(variance, present)
        final = self.weighted(batch._replace(y=mean), variance)
        final = final.with_hints(warm=present.solution.params)
        if self.fit.is_least_squares or present.solution.structure.has_edges:
            # The error in the position of a jump depends on the size of the noise, which these
            # residuals of zero cannot show. So the weights are given as absolute errors.
            final = final._replace(noise=Sigmas(final.noise.unwhiten(np.ones(mean.shape))))
        else:
            # A user's function may read y, as for a pin. It gets the true counts if they give the
            # same fit, which they do unless the refits may have altered them.
            has_sparse = any_along((mean < _SPARSE_MEAN) & present.counted, 1)
            may_be_altered = has_sparse | bool(self.offset_tables)
            final = final._replace(y=np.where(may_be_altered[:, None], mean, batch.y))
        solution = self.fit.screened(Screened(self.for_inner_fitter(present, final)))
        if not self.fit.is_least_squares:
            solution = self.failed_if_curve_moved(present, solution, scale=1.0)
        counts, means = (np.where(present.counted, values, 0) for values in (batch.y, mean))
        root_deviance = np.sqrt(np.abs(Counts().deviance(batch._replace(y=counts), means)))
        solution = solution.unmeasured(ErrorScale(sigma=1.0, dof=np.inf))
        solution = solution.with_minimized(
            estimator=Estimator.POISSON, norm=root_deviance, family=self.family
        )
        return measured_on_kept_rows(solution, batch)
