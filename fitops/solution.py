"""What a fitter returns for a batch: entries, one number for each member."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, Index, across, every, extremes, filled, norm, some, take
from fitops.batch import Batch
from fitops.curves import Curves, predictions
from fitops.errors import NO_SIGNAL, NOT_CONVERGED, OK
from fitops.noise import is_absolute

_EXPLAINED_FAILURES = 3  # in a batch; the rest have only their status


class Sums(NamedTuple):
    """All that a sum-of-squares score needs. Lengths, since their squares may overflow."""

    n: Entry
    free: Entry  # parameters that were fitted; NaN if that cannot be known
    weighting: str | None = None  # "weights", "yerr" or None
    residual_norm: Entry = None  # √RSS
    total_norm: Entry = None  # √TSS, about the weighted mean
    weight_norm: Entry = None  # √(sum of weights)
    log_weight: Entry = None  # sum of the weights' logarithms


class ErrorScale(NamedTuple):
    """The deviation of a point of unit weight, and how well it is known (inf: exactly)."""

    sigma: Entry
    dof: Entry


class Domain(NamedTuple):
    """What a result remembers of x."""

    columns: tuple[str, ...] | None
    names: tuple[str, ...] | None  # a DataFrame's
    one_column: bool
    low: Entry = None
    high: Entry = None


class Solution(NamedTuple):
    """A fitter need give only the first four fields. Failed members' numbers mean nothing."""

    size: int
    params: dict[str, Entry]
    curves: Curves
    sums: Sums
    status: Entry = OK
    domain: Domain | None = None
    scale: ErrorScale | None = None  # None: from the sums
    joint_dof: Entry = None  # of a fit that shares parameters
    scores: dict[str, Entry] = {}  # noqa: RUF012  (never changed in place)
    details: dict[str, Any] = {}  # noqa: RUF012

    @property
    def usable(self) -> Entry:
        return self.status <= NO_SIGNAL

    @property
    def dof(self) -> Entry:
        return self.sums.n - self.sums.free if self.joint_dof is None else self.joint_dof

    def error_scale(self) -> ErrorScale:
        if self.scale is not None:
            return self.scale
        if is_absolute(self.sums.weighting):
            return ErrorScale(1.0, np.inf)
        dof = np.where(self.dof > 0, self.dof, np.nan)[()]
        return ErrorScale(
            (np.nan if self.sums.residual_norm is None else self.sums.residual_norm) / dof**0.5, dof
        )

    def take(self, members: Index, size: int) -> "Solution":
        taken: Solution = take(self, members)
        return taken._replace(size=size)

    def detailed(self, **details: Any) -> "Solution":
        return self._replace(details=self.details | details)

    def marked(self, members: Entry, status: Entry, explain: Callable[[int], str]) -> "Solution":
        """Give a status to the `members` (flags) that have not failed already."""
        flags = members & self.usable
        if not some(flags):
            return self
        flags = filled(flags, self.size)
        reasons = np.array(filled(self.details.get("reason"), self.size), dtype=object)
        reasons[flags] = None
        for member in np.flatnonzero(flags)[:_EXPLAINED_FAILURES]:
            reasons[member] = explain(member)
        return self._replace(status=np.where(flags, status, self.status)).detailed(reason=reasons)

    def reason(self, member: int) -> str | None:
        reason: str | None = filled(self.details.get("reason"), self.size)[member]
        return reason

    def measured(self, batch: Batch) -> "Solution":
        """With its domain and sums, taken from the data and predictions if it lacks them."""
        domain = self.domain or domain_of(batch)
        if self.sums.residual_norm is not None:
            return self if self.domain else self._replace(domain=domain)
        if not some(self.usable):
            blank = self.sums._replace(residual_norm=np.nan, total_norm=np.nan, weight_norm=np.nan)
            return self._replace(domain=domain, sums=blank)
        predicted = predictions(self.curves, batch)
        sums = sums_of(batch, predicted, self.sums.free)
        solution = self._replace(domain=domain, sums=sums)
        if every(sums.residual_norm < np.inf):
            return solution
        return solution.marked(
            ~np.isfinite(sums.residual_norm),
            NOT_CONVERGED,
            lambda i: not_finite(batch, predicted, i),
        )


def domain_of(batch: Batch) -> Domain:
    source, x = batch.source, batch.x
    if x.ndim == 3 or source.refusal or not batch.n:
        return Domain(batch.columns, source.names, source.one_column)
    return Domain(None, source.names, source.one_column, *extremes(x[0] if len(x) == 1 else x))


def sums_of(batch: Batch, predicted: Array, free: Entry) -> Sums:
    residuals = batch.weighted(batch.y - predicted)
    residual_norm = norm(residuals[0] if batch.size == 1 else residuals)
    return Sums(batch.n, free, batch.weighting, residual_norm, *total_and_weight_norms(batch))


def total_and_weight_norms(batch: Batch) -> tuple[Entry, Entry]:
    y, roots = batch.y, batch.noise.roots()
    if batch.size == 1:
        y, roots = y[0], None if roots is None else roots[0]
    centred = y - (
        y[0] if y.ndim == 1 else y[:, :1]
    )  # exactly zero for constant y, whose mean may round
    if roots is None:
        centred -= across(np.add.reduce(centred, axis=-1) / batch.n)
        return norm(centred), batch.n**0.5
    weight_norm = norm(roots)
    centred -= across(np.vecdot(centred, (roots / across(weight_norm)) ** 2))
    return norm(centred * roots), weight_norm


def not_finite(batch: Batch, predicted: Array, member: int) -> str:
    row = batch.row_number(member, int(np.argmin(np.isfinite(predicted[member]))))
    return f"The curve is not finite in row {row}, so it cannot be scored there."
