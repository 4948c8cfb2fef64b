"""What a fitter returns for a batch: entries, one number for each member."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fitops.data.batch import Batch, Domain
from fitops.data.noise import is_absolute
from fitops.results.solutions.curves import Curves, predictions
from fitops.results.solutions.minimized import Minimized
from fitops.results.solutions.postponed import Postponed
from fitops.results.solutions.uncertainty import LINEARISED, Uncertainty
from fitops.solvers.linear.triangles import orthogonalize
from fitops.support.arrays import (
    Array,
    Entry,
    Flags,
    Index,
    across,
    every,
    extremes,
    filled,
    norm,
    side_by_side,
    some,
    take,
)
from fitops.support.errors import NO_SIGNAL, NOT_CONVERGED, OK, FitError

_EXPLAINED_FAILURES = 3  # in a batch; the rest have only their status


class Sums(NamedTuple):
    """All that a sum-of-squares score needs. Lengths, since their squares may overflow."""

    n: Entry
    free: Entry  # parameters that were fitted; NaN if that cannot be known
    weighting: str | None = None  # the keyword of the noise
    residual_norm: Entry | None = None  # √RSS
    total_norm: Entry | None = None  # √TSS, about the weighted mean
    weight_norm: Entry | None = None  # √(sum of weights)
    log_weight: Entry | None = None  # sum of the weights' logarithms


class ErrorScale(NamedTuple):
    """The deviation of a point of unit weight, and how well it is known (inf: exactly)."""

    sigma: Entry
    dof: Entry


class Extra(NamedTuple):
    """What an operator adds to a result, under a name of its own."""

    values: Array
    blank: object = 0  # for members that lack it
    shown: Callable[[Array], object] | None = None  # one member's, if it is no plain number
    remark: Callable[[int], str] | None = None  # a warning, if the values add up to something


class Causes(NamedTuple):
    """Why members are not `ok`."""

    reasons: Array | None = None  # a sentence, for the first few members of each status
    error: FitError | None = None  # that failed every member, before there were any parameters


class Rows(NamedTuple):
    """How the rows that were fitted differ from those of the batch that was given."""

    altered: bool = False  # whether the sums are of other data than that batch
    left_out: Array | None = None  # for each member, flags for the rows that a user's code omitted


class Structure(NamedTuple):
    """What the model and its solver show about the parameters."""

    bounds: Mapping[str, tuple[float, float]] | None = None  # of the free ones, if known
    iterative: bool = False  # whether the solver could have settled in a local optimum
    has_edges: bool = False  # whether a parameter moves a jump in the curve
    member_names: Array | None = None  # where members differ in which parameters they have


# The fields of a solution that have an entry for each member, and where in them: under these
# attributes of a record, under every key of a dict (...), or directly (None).
_PER_MEMBER: dict[str, Any] = {
    "params": ...,
    "scores": ...,
    "extras": ...,
    "status": None,
    "sums": ("n", "free", "residual_norm", "total_norm", "weight_norm", "log_weight"),
    "domain": ("low", "high"),
    "scale": ("sigma", "dof"),
    "causes": ("reasons",),
    "rows": ("left_out",),
    "structure": ("member_names",),
    "minimized": ("estimator", "norm", "xerr_norm", "joint_dof", "noises"),
}
Key = tuple[str, str | None]


class Solution(NamedTuple):
    """A fitter need give only the first four fields. Failed members' numbers mean nothing."""

    size: int
    params: dict[str, Entry]
    curves: Curves
    sums: Sums
    status: Entry = OK
    domain: Domain | None = None
    scale: ErrorScale | None = None  # None: from the sums
    scores: Mapping[str, Entry] = {}
    uncertainty: Uncertainty = LINEARISED
    extras: Mapping[str, Extra] = {}
    causes: Causes = Causes()
    rows: Rows = Rows()
    structure: Structure = Structure()
    minimized: Minimized = Minimized()

    def with_rows(self, **fields: Any) -> "Solution":
        return self._replace(rows=self.rows._replace(**fields))

    def with_minimized(self, **fields: Any) -> "Solution":
        return self._replace(minimized=self.minimized._replace(**fields))

    def with_error(self, error: FitError | None) -> "Solution":
        return self._replace(causes=Causes(self.causes.reasons, error))

    @property
    def usable(self) -> Flags:
        """Flags the members that have numbers."""
        return self.status <= NO_SIGNAL

    @property
    def dof(self) -> Entry:
        return (
            self.sums.n - self.sums.free
            if self.minimized.joint_dof is None
            else self.minimized.joint_dof
        )

    @property
    def objective_norm(self) -> Entry | None:
        return self.sums.residual_norm if self.minimized.norm is None else self.minimized.norm

    def predict(self, batch: Batch) -> Array:
        """The curves at the batch's x, in shape (members, n); NaN for a member that failed."""
        usable, batch = self.usable, self.arranged(batch.with_outputs_in_x())
        if every(usable):
            return predictions(self.curves, batch)
        if not some(usable):
            return np.full(batch.y.shape, np.nan)
        return np.where(across(usable), predictions(self.curves, batch), np.nan)

    def arranged(self, batch: Batch) -> Batch:
        """A closure may have fitted a frame's columns in another order, or only some of them."""
        return batch.with_columns(self.domain.names) if self.domain else batch

    def table(self) -> Array:
        """The parameters in shape (members, parameters); NaN for those that are no numbers."""
        numbers = [np.nan if np.asarray(v).dtype == object else v for v in self.params.values()]
        return side_by_side(numbers, self.size)

    def error_scale(self) -> ErrorScale:
        if self.scale is not None:
            return self.scale
        if is_absolute(self.sums.weighting):
            return ErrorScale(1.0, np.inf)
        dof, length = self.dof * 1.0, self.sums.residual_norm
        dof = dof if every(dof > 0) else np.where(dof > 0, dof, np.nan)[()]
        return ErrorScale((np.nan if length is None else length) / dof**0.5, dof)

    # Members

    def entries(self) -> dict[Key, Entry]:
        """Everything that it has for each member, but for its curves and uncertainty."""
        found: dict[Key, Entry] = {}
        for field, keys in _PER_MEMBER.items():
            held = getattr(self, field)
            if keys is ...:
                found |= {(field, name): entry for name, entry in held.items()}
            elif held is not None:
                found |= {(field, k): getattr(held, k) if k else held for k in keys or [None]}
        return {key: entry for key, entry in found.items() if entry is not None}

    def with_entries(self, entries: Mapping[Key, Entry], size: int) -> "Solution":
        fields: dict[str, Any] = {}
        for (field, key), entry in entries.items():
            fields.setdefault(field, {})[key] = entry
        for field, held in fields.items():
            if _PER_MEMBER[field] is None:
                fields[field] = held[None]
            elif _PER_MEMBER[field] is not ...:
                fields[field] = getattr(self, field)._replace(**held)
        return self._replace(size=size, **fields)

    def take(self, members: Index) -> "Solution":
        """Some of the members; an index array may repeat them."""
        size = len(range(self.size)[members] if isinstance(members, slice) else members)
        if size == 1 and type(self.curves) is Postponed:  # one need not keep all the rows alive
            return self.completed().take(members)
        taken = self.with_entries(take(self.entries(), members), size)._replace(
            curves=self.curves.take(members), uncertainty=self.uncertainty.take(members)
        )
        if size > 1 or taken.minimized.noises is None:
            return taken
        family, weighting = taken.minimized.noises[0] or (None, None)
        sums = taken.sums._replace(weighting=weighting)
        return taken._replace(sums=sums).with_minimized(family=family, noises=None)

    def require_one_noise(self, purpose: str) -> None:
        """A user's function may fit one member as counts, and the next by least squares."""
        if self.minimized.noises is not None:
            raise FitError(
                f"{purpose} needs one kind of noise, and these fits differ in theirs. Take them "
                "one at a time, with fits.at(i)."
            )

    def completed(self) -> "Solution":
        """With its curves and its range of x, if those were postponed."""
        if type(self.curves) is not Postponed:
            return self
        whole = self.curves.solution
        return self._replace(curves=whole.curves, domain=whole.domain)

    # Statuses

    def marked(self, members: Flags, status: Entry, explain: Callable[[int], str]) -> "Solution":
        """Give a status to the `members` (flags) that have not failed already."""
        return self.overruled(members & self.usable, status, explain)

    def overruled(self, members: Flags, status: Entry, explain: Callable[[int], str]) -> "Solution":
        """Give a status to the `members` (flags), whatever they had."""
        if not some(members):
            return self
        flags = filled(members, self.size)
        reasons = np.empty(self.size, object)
        if self.causes.reasons is not None:
            np.copyto(reasons, self.causes.reasons, where=~flags)
        for member in np.flatnonzero(flags)[:_EXPLAINED_FAILURES]:
            reasons[member] = explain(member)
        statuses = np.array(filled(self.status, self.size), np.int8)
        np.copyto(statuses, status, "unsafe", flags)
        return self._replace(status=statuses, causes=Causes(reasons, self.causes.error))

    def reason(self, member: int) -> str | None:
        reason: str | None = filled(self.causes.reasons, self.size)[member]
        return reason

    # Sums

    def measured(self, batch: Batch) -> "Solution":
        """With its domain and sums, taken from the data and predictions if it lacks them."""
        if self.sums.residual_norm is not None or not self.curves.predicts:
            return self if self.domain else self._replace(domain=domain_of(batch))
        solution = self.remeasured(batch)
        if every(self.sums.n == batch.n):
            return solution
        return solution._replace(sums=solution.sums._replace(n=self.sums.n)).with_rows(altered=True)

    def remeasured(self, batch: Batch, predicted: Array | None = None) -> "Solution":
        """With the sums of its curves on this data, whatever data they were fitted to."""
        predicted = self.predict(batch) if predicted is None else predicted
        sums = sums_of(batch, predicted, self.sums.free)
        rows = Rows(altered=False, left_out=self.rows.left_out)
        solution = self._replace(domain=self.domain or domain_of(batch), sums=sums, rows=rows)
        if every(sums.residual_norm < np.inf):
            return solution
        explain = partial(not_finite, batch, predicted)
        return solution.marked(~np.isfinite(sums.residual_norm), NOT_CONVERGED, explain)

    def unmeasured(self, scale: ErrorScale | None = None) -> "Solution":
        """Its errors stay, or get this `scale`; its sums are to be taken on the caller's data."""
        scale = scale or self.error_scale()
        return self._replace(sums=Sums(*self.sums[:3]), scale=scale, minimized=self._with_norm())

    def scored(self, scores: Mapping[str, Entry]) -> "Solution":
        """As `_replace`, which would take a twentieth of a small fit's time."""
        fields: list[object] = list(self)
        fields[_SCORES] = scores
        return tuple.__new__(Solution, fields)

    def self_contained(self) -> "Solution":
        """With what its sums would give on demand, so that it can join unlike ones."""
        return self._replace(scale=self.error_scale(), minimized=self._with_norm())

    def _with_norm(self) -> Minimized:
        return self.minimized._replace(norm=self.objective_norm)


_SCORES = Solution._fields.index("scores")


def domain_of(batch: Batch) -> Domain:
    x, has_span = batch.x, batch.n and batch.x.ndim == 2 and not batch.source.refusal
    return Domain.of(batch, extremes(x[0] if len(x) == 1 else x) if has_span else [])


def sums_of(batch: Batch, predicted: Array, free: Entry) -> Sums:
    if not batch.n:
        return Sums(0, free, batch.weighting, np.nan, np.nan, np.nan)
    residuals = batch.weighted(batch.y - predicted)
    residual_norm = norm(residuals[0] if batch.size == 1 else residuals)
    return Sums(batch.n, free, batch.weighting, residual_norm, *total_and_weight_norms(batch))


def total_and_weight_norms(batch: Batch) -> tuple[Entry, Entry]:
    if batch.source.outputs or not batch.noise.independent:
        return _norms_about_levels(batch)
    y, roots = batch.y, batch.noise.roots()
    if batch.size == 1:
        y, roots = y[0], None if roots is None else roots[0]
    centred = y - (y[0] if y.ndim == 1 else y[:, :1])  # zero for constant y, whose mean may round
    if roots is None:
        centred -= across(np.add.reduce(centred, axis=-1) / batch.n)
        return norm(centred), batch.n**0.5
    weight_norm = norm(roots)
    centred -= across(np.vecdot(centred, (roots / across(weight_norm)) ** 2))
    return norm(centred * roots), weight_norm


def _norms_about_levels(batch: Batch) -> tuple[Entry, Entry]:
    """About the best level for each output, also where the rows are correlated."""
    outputs = batch.source.outputs
    ones = [np.ones((1, batch.n))]
    levels = [batch.x[:, :, -1] == j for j in range(outputs.cells)] if outputs else ones
    columns = [
        np.broadcast_to(batch.weighted(1.0 * own), batch.y.shape) for own in (*levels, batch.y)
    ]
    return orthogonalize(columns)[0][-1][-1], norm(sum(columns[1:-1], columns[0]))


def not_finite(batch: Batch, predicted: Array, member: int) -> str:
    row = batch.row_number(member, int(np.argmin(np.isfinite(predicted[member]))))
    return f"The curve is not finite in row {row}, so it cannot be scored there."
