"""`robust`: refit until outliers stop pulling."""

from typing import Literal

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.composing.refitting.fixed_point import Round, Scheme, fixed_point
from fitops.composing.refitting.losses import Elementwise, Loss, empty_bins, read_loss, scale_of
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.operators.despiking import untrapped_fit
from fitops.results.solutions.fit_units import untransformed
from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Array, Entry, filled, norm, take

_WIDEST = 1.5  # the scale that true counts can seem to have; past it, they are overdispersed
_FAR = 50.0  # residuals are clipped here even when weighted, so a huge one costs no digits


def _prepare(inner: Fitter, loss: object) -> tuple[Fitter, Settings]:
    read_loss(loss)
    return inner, {"loss": loss}


@nested_by(Rules(Rung.ROBUST, prepare=_prepare, traits=lambda loss: {"loss": loss}))
def robust(
    fit: Refit, batch: Batch, loss: Literal["huber", "bisquare"] | Elementwise = "huber"
) -> Solution:
    """Resist outliers in y. "huber" limits their pull; "bisquare" ignores the far ones altogether.

    `loss` may be your own ψ: the pull of a residual, which it gets in units of their scale.

    >>> from fitops import linear_fit
    >>> round(robust(linear_fit)(range(8), [0, 1, 2, 3, 99, 5, 6, 7]).slope, 6)
    1.0
    """
    scheme = _Reweighting(fit, read_loss(loss), empty_bins(batch.y))
    return fixed_point(scheme, batch).with_minimized(loss=loss)


class _Reweighting(Scheme):
    name = "robust"

    def __init__(self, fit: Refit, loss: Loss, empty: Array | None) -> None:
        self.fit, self.loss, self.empty = fit, loss, empty
        self.unclipped: Solution | None = None  # the fit to y as it was measured

    def first(self, batch: Batch) -> Solution:
        batch.noise.roots()  # which refuses correlated rows
        solution = self.unclipped = None if self.fit.traits.iterative else super().first(batch)
        if solution is None or solution.structure.iterative:
            solution = untrapped_fit(self.fit, batch)
        if solution.minimized.family:
            raise self.fit.refusal("has poisson or reweighted in it")
        if solution.minimized.loss and not self.fit.traits.loss:
            raise TypeError(
                f"{self.fit.fitter} is robust already. Use it without robust around it."
            )
        if "y" in solution.curves.transformed:
            raise self.fit.refusal("transforms y, so its residuals are in other units")
        return solution

    def scale(self, present: Round) -> Array:
        residuals = present.residuals
        if present.ignored is not None:
            residuals = np.where(present.ignored, np.nan, residuals)
        if self.empty is not None and not present.batch.hints.unit_scale:
            others = np.where(take(self.empty, present.members), np.nan, residuals)
            residuals = np.where(np.isnan(others).all(axis=1, keepdims=True), residuals, others)
        pooled = self.fit.pooled(residuals)
        gaps = np.isnan(pooled) if residuals is not present.residuals or self.fit.jointly else None
        scale = filled(scale_of(pooled, gaps), len(residuals))
        return np.maximum(scale / _WIDEST, 1) if present.batch.hints.unit_scale else scale

    def adjusted(self, present: Round) -> Batch:
        u = present.residuals / present.scale[:, None]
        if not self.fit.traits.takes_weights:  # clipped residuals have the same fixed point
            return present.observing(self.loss.psi(u))
        u += 1e-200
        near = u.clip(-_FAR, _FAR)
        weights = np.maximum(self.loss.psi(u) / near, 1e-12)
        return present.observing(near)._replace(noise=present.batch.noise.reweighted(weights))

    def finished(self, present: Round) -> Solution:
        """At the fixed point, clipped residuals give the same fit with the user's own weights."""
        u = present.residuals / present.scale[:, None]
        solution = self.fit.screened(Screened(present.observing(self.loss.psi(u))))
        if self.fit.traits.black_box:
            solution = self._unless_it_reads_y(present, solution)
        u = self.fit.pooled(u if present.ignored is None else np.where(present.ignored, np.nan, u))
        counted, dof = ~np.isnan(u), np.where(solution.dof > 0, solution.dof, np.nan)[()]
        u, n = np.where(counted, u, 0), np.count_nonzero(counted, axis=1)
        free = (
            solution.sums.free
            if solution.minimized.joint_dof is None
            else n.sum() - np.max(solution.dof)
        )
        clipped = present.scale * norm(self.loss.psi(u)) / np.sqrt(n - free + 0 * dof)
        scale = ErrorScale(clipped * _inflation(self.loss.slope(u) * counted, n, free), dof)
        return solution.unmeasured(scale).with_minimized(estimator=Estimator.M_ESTIMATE)

    def _unless_it_reads_y(self, present: Round, last: Solution) -> Solution:
        """A user's code is given clipped y, which changes any pin that it takes from y."""
        if self.fit.traits.takes_weights:
            uses_all_rows = present.solution.rows.left_out is last.rows.left_out is None
            return self.unless_strayed(present, last, present.scale) if uses_all_rows else last
        # Without weights every refit was to clipped y, so only the first fit can show it.
        first = self.unclipped and self.unclipped.take(present.members)
        if first is None or first.params.keys() != last.params.keys():
            return last
        moved = ~np.isclose(first.table(), last.table(), 1e-9, 0) & _pins(first) & _pins(last)
        return self.failed_for_reading_y(last, moved.any(axis=1))


def _pins(solution: Solution) -> Entry:
    """Flags the parameters that were not fitted, in shape (members, parameters)."""
    factor = untransformed(solution.curves).root(1.0)
    return np.False_ if factor is None else (factor == 0).all(axis=2)


def _inflation(slopes: Array, n: Array, free: Entry) -> Entry:
    """Huber's (1981) ratio of an M-estimate's errors to those of the clipped residuals."""
    mean = slopes.sum(axis=1) / n
    variance = (norm(slopes) ** 2 - n * mean**2) / (n - 1)
    return (1 + free * variance / (n * mean**2)) / mean
