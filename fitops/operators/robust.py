"""`robust`: refit until outliers stop pulling (APL's power operator, to a fixed point)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fitops.arrays import Array, across, filled, norm
from fitops.assembly import Part, assemble
from fitops.batch import Batch
from fitops.curves import predictions
from fitops.errors import NOT_CONVERGED, require_choice
from fitops.lifting.lift import predicting
from fitops.operators.losses import LOSSES, Loss, despiked, rounding_of, scale_of
from fitops.operators.nesting import refinable
from fitops.protocol import Fitter, Operator
from fitops.solution import ErrorScale, Solution, Sums

MAX_REFITS = 500
_SETTLED = 1e-9  # the greatest change in a residual, relative to their scale
_FAR = 50.0  # residuals are clipped here even when weighted, so a huge one costs no digits


def robust(fitting_fn: Callable[..., Any], loss: Literal["huber", "bisquare"] = "huber") -> Fitter:
    """Resist outliers in y. "huber" limits their pull; "bisquare" ignores the far ones altogether.

    >>> from fitops import linear_fit
    >>> round(robust(linear_fit)(range(8), [0, 1, 2, 3, 99, 5, 6, 7]).slope, 6)
    1.0
    """
    require_choice("loss", loss, LOSSES)
    return Robust(predicting(refinable(fitting_fn, "robust", ("report", "choose")), "robust"), loss)


@dataclass(frozen=True, repr=False)
class Robust(Operator):
    spelling, stage = "robust", "refine"
    loss: str = "huber"

    def fit(self, batch: Batch) -> Solution:
        return self.inner.at_core(lambda core: _Reweighting(core, LOSSES[self.loss])).fit(batch)

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        return self.inner.at_core(lambda core: _Reweighting(core, LOSSES[self.loss])).fit_shared(
            batches, shared
        )


class _Round(NamedTuple):
    """The present fit of some members."""

    batch: Batch
    solution: Solution
    predicted: Array
    residuals: Array
    scale: Array

    @classmethod
    def of(cls, batch: Batch, solution: Solution) -> "_Round":
        predicted = predictions(solution.curves, batch)
        residuals = batch.weighted(batch.y - predicted)
        return cls(batch, solution, predicted, residuals, scale_of(batch, residuals))

    def take(self, members: Array) -> "_Round":
        solution = self.solution.take(members, len(members))
        return _Round(self.batch.take(members), solution, *(array[members] for array in self[2:]))

    def observing(self, u: Array) -> Batch:
        """The batch, with y moved to lie `u` scales from the curve."""
        roots, offsets = self.batch.noise.roots(), u * self.scale[:, None]
        y = self.predicted + (offsets if roots is None else offsets / roots)
        return self.batch._replace(y=y, warm=self.solution.params)

    def has_settled(self, earlier: "_Round", tolerance: float) -> Array:
        moved = np.abs(self.batch.weighted(self.predicted - earlier.predicted)).max(axis=1)
        return moved <= tolerance * self.scale + 4 * rounding_of(self.batch)


@dataclass(frozen=True, repr=False)
class _Reweighting(Operator):
    loss: Loss

    def fit(self, batch: Batch) -> Solution:
        first = self._first_fit(batch)
        if not np.any(first.usable):
            return first
        parts: list[Part] = []
        members, present = np.arange(batch.size), _Round.of(batch, first)
        settled = np.zeros(batch.size, bool)
        for refit in range(MAX_REFITS + 1):
            failed = ~filled(present.solution.usable & np.isfinite(present.scale), len(members))
            settled = (settled | (refit == MAX_REFITS)) & ~failed
            for flags, finish in ((failed, _as_failed), (settled, self._finished)):
                if flags.any():
                    chosen = np.flatnonzero(flags)
                    solution = finish(present if flags.all() else present.take(chosen))
                    parts.append(
                        (members[chosen], _unsettled(solution) if refit == MAX_REFITS else solution)
                    )
            going = np.flatnonzero(~(failed | settled))
            if not len(going):
                break
            earlier = present if len(going) == len(members) else present.take(going)
            members, present = (
                members[going],
                _Round.of(earlier.batch, self.inner.fit(self._reweighted(earlier))),
            )
            settled = present.has_settled(earlier, self._tolerance(refit))
        return assemble(parts, batch.size)

    def _first_fit(self, batch: Batch) -> Solution:
        """For a fitter that can be trapped: without lone spikes or, if better, runs of them."""
        if not self.inner.iterative:
            return self.inner.fit(batch)
        narrow, wide = despiked(batch), despiked(batch, reach=5)
        first = self.inner.fit(narrow)
        if wide is batch or np.array_equal(narrow.y, wide.y):
            return first
        fits = (first, self.inner.fit(wide))
        scales = [np.where(fit.usable, _Round.of(batch, fit).scale, np.inf) for fit in fits]
        better = scales[1] < 0.8 * scales[0]
        return (
            self.inner.fit(batch._replace(y=np.where(better[:, None], wide.y, narrow.y)))
            if better.any()
            else first
        )

    def _tolerance(self, refit: int) -> float:
        """A fitter that iterates has its own noise, which the refits can never get below."""
        return _SETTLED * (100 if self.inner.iterative else 1) * 10.0 ** (refit // 100)

    def _reweighted(self, present: _Round) -> Batch:
        """Data whose ordinary fit is a step toward the robust one."""
        u = present.residuals / present.scale[:, None]
        if not self.inner.takes_weights:
            return present.observing(self.loss.psi(u))
        near = np.clip(u, -_FAR, _FAR) + 1e-200
        weights = np.maximum(self.loss.psi(near) / near, 1e-12)
        batch = present.observing(near)
        return batch._replace(noise=batch.noise.reweighted(weights))

    def _cleaned(self, present: _Round) -> Batch:
        """At the fixed point, this data gives the same fit with the user's own weights."""
        return present.observing(self.loss.psi(present.residuals / present.scale[:, None]))

    def _finished(self, present: _Round) -> Solution:
        solution = self.inner.fit(self._cleaned(present))
        u = present.residuals / present.scale[:, None]
        sigma = present.scale * self._inflation(u, solution.sums.free)
        return _with_noise(solution, sigma, solution.dof)

    def _inflation(self, u: Array, free: Any) -> Any:
        """Huber's (1981) residual deviation for an M-estimate, in units of the scale."""
        n, slopes = u.shape[-1], self.loss.slope(u)
        mean = slopes.mean(axis=-1)
        variance = ((slopes - across(mean)) ** 2).sum(axis=-1) / np.float64(n - 1)
        return (
            norm(self.loss.psi(u))
            / np.sqrt(np.where(n > free, n - free, np.nan))
            * (1 + free * variance / (n * mean**2))
            / mean
        )

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        """As `fit`, but all curves go round together, and have one scale."""
        rounds = self._joint_round(batches, [despiked(batch) for batch in batches], shared)
        for refit in range(MAX_REFITS):
            earlier, rounds = (
                rounds,
                self._joint_round(
                    batches, [self._or_data(r, self._reweighted) for r in rounds], shared
                ),
            )
            moving = (
                r.solution.usable & ~r.has_settled(e, 100 * self._tolerance(refit))
                for r, e in zip(rounds, earlier)
                if r.batch.n
            )
            if not any(map(np.any, moving)):
                break
        solutions = self.inner.fit_shared([self._or_data(r, self._cleaned) for r in rounds], shared)
        u, scale = _pooled(rounds)
        dof = max(np.max(s.joint_dof or 0) for s in solutions)
        solutions = [
            _with_noise(s, scale * self._inflation(u / scale, len(u) - dof), dof) for s in solutions
        ]
        return (
            solutions
            if refit < MAX_REFITS - 1
            else [_unsettled(solution) for solution in solutions]
        )

    def _joint_round(
        self, batches: list[Batch], fed: list[Batch], shared: tuple[str, ...]
    ) -> list[_Round]:
        solutions = self.inner.fit_shared(fed, shared)
        rounds = [
            _Round.of(b, s) if b.n else _Round(b, s, b.y, b.y, np.zeros(b.size))
            for b, s in zip(batches, solutions)
        ]
        scale = _pooled(rounds)[1]
        return [
            r._replace(scale=np.maximum(scale, rounding_of(r.batch))) if r.batch.n else r
            for r in rounds
        ]

    @staticmethod
    def _or_data(present: _Round, change: Callable[[_Round], Batch]) -> Batch:
        """A curve that has no fit keeps its own data."""
        return (
            change(present)
            if present.batch.n and np.isfinite(present.predicted).all()
            else present.batch
        )


def _pooled(rounds: list[_Round]) -> tuple[Array, float]:
    residuals = np.concatenate([r.residuals.ravel() for r in rounds])
    residuals = residuals[np.isfinite(residuals)]
    return residuals, float(np.median(np.abs(residuals))) / 0.6745 + 1e-300 if len(
        residuals
    ) else np.nan


def _with_noise(solution: Solution, sigma: Any, dof: Any) -> Solution:
    """Its sums are dropped, to be taken again on the user's own data."""
    sums = Sums(*solution.sums[:3])
    return solution._replace(sums=sums, scale=ErrorScale(sigma, np.where(dof > 0, dof, np.nan)[()]))


def _as_failed(present: _Round) -> Solution:
    solution = present.solution.marked(
        np.True_, NOT_CONVERGED, lambda _: "The curve is not finite."
    )
    return _with_noise(solution, np.nan, 0)


def _unsettled(solution: Solution) -> Solution:
    return solution.marked(
        np.True_, NOT_CONVERGED, lambda _: f"The robust fit did not settle in {MAX_REFITS} refits."
    )
