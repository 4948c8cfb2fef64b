"""`Solution`: what a fitter returns for a batch.

A batch holds the data of one or more fits, its *members*. A solution holds their results as
*entries*: an entry is an array with a number for each member, or a scalar that they all share.
Operators receive solutions from the fitters inside them and return changed copies, and `Fit`
presents the last one to the user. A member that fails gets a status rather than an exception, so
that it cannot stop the others.

A solution is *measured* once its `Sums` hold the residual and total sums of squares. A fitter may
leave those out, and they are then computed from its predictions.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import EllipsisType
from typing import NamedTuple, Protocol, TypeAlias, TypedDict, Unpack

import numpy as np

from fitops.data.batch import Batch
from fitops.data.forms import Domain
from fitops.data.noise import is_absolute
from fitops.results.solutions.curves import Curves, predictions
from fitops.results.solutions.minimized import Minimized, MinimizedFields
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

# How many of the members that are marked together get a sentence that explains their status. Each
# sentence costs a call in Python, so explaining them all would be slow for a large batch.
_EXPLAINED_FAILURES = 3


class Sums(NamedTuple):
    """The counts and sums of squares of a fit, from which its scores and error scale follow.

    A plug-in puts one in its `Solution`. It need give only `n`, `free` and `weighting`: the norms
    are then computed from its predictions. A plug-in that streams has no rows left to predict at,
    so it gives the three norms too. Each number may be an array with a value for each member of
    the batch, or a scalar that they all share.

    Parameters
    ----------
    n : int or ndarray
        The number of rows that were fitted.
    free : int, float or ndarray
        The number of parameters that were fitted, or NaN if that cannot be known.
    weighting : {None, "weights", "yerr", "ycov"}, optional
        The keyword that gave the noise, which is `batch.weighting`.
    residual_norm : float or ndarray, optional
        √RSS, the root of the weighted residual sum of squares.
    total_norm : float or ndarray, optional
        √TSS, the root of the weighted sum of squares of y about its weighted mean.
    weight_norm : float or ndarray, optional
        The root of the sum of the weights, which is √n without weights.
    log_weight : float or ndarray, optional
        The sum of the logarithms of the weights, for `aic`, `aicc` and `bic`. By default it is
        computed from the batch.

    Notes
    -----
    The sums of squares are held as their roots, because the square of a value above about 10¹⁵⁴
    overflows.

    Examples
    --------
    >>> import fitops as fo
    >>> sums = fo.Sums(n=10, free=2, weighting="weights")
    >>> sums.n - sums.free, sums.residual_norm
    (8, None)
    """

    n: Entry
    free: Entry
    weighting: str | None = None
    residual_norm: Entry | None = None
    total_norm: Entry | None = None
    weight_norm: Entry | None = None
    log_weight: Entry | None = None


class MeasuredSums(Protocol):
    """The type of `Sums` whose norms have been filled in, as they are when a score reads them."""

    n: Entry
    free: Entry
    weighting: str | None
    residual_norm: Entry
    total_norm: Entry
    weight_norm: Entry
    log_weight: Entry | None


class ErrorScale(NamedTuple):
    """The standard deviation of a reading of unit weight, and the degrees of freedom behind it.

    `dof` is infinite if `sigma` is known rather than estimated, as it is with absolute errors.
    """

    sigma: Entry
    dof: Entry


class Extra(NamedTuple):
    """A value that an operator adds to a result under a name, such as `fit.failed_draws`."""

    values: Array  # with members on the first axis
    blank: object = 0  # the value for members that lack it, when solutions are joined
    shown: Callable[[Array], object] | None = None  # converts one member's values for the user
    remark: Callable[[int], str] | None = None  # words a warning from the values' sum, if nonzero


class Causes(NamedTuple):
    """The explanations of statuses other than `ok`."""

    reasons: Array | None = None  # for each member, a sentence or None; only a few have one
    error: FitError | None = None  # an error that failed all members before they had parameters


class Rows(NamedTuple):
    """How the rows that were fitted differ from those of the batch that was given."""

    altered: bool = False  # whether the sums describe other data than that batch
    left_out: Array | None = None  # for each member, flags for the rows that a user's code omitted


class _RowsFields(TypedDict, total=False):
    """The fields of `Rows`, as the keywords of `Solution.with_rows`."""

    altered: bool
    left_out: Array | None


class Structure(NamedTuple):
    """What the model and its solver show about the parameters."""

    bounds: Mapping[str, tuple[float, float]] | None = None  # of the free parameters, if known
    iterative: bool = False  # whether the solver could have settled in a local optimum
    has_edges: bool = False  # whether a parameter moves a jump in the curve
    member_names: Array | None = None  # each member's parameter names, if members differ in them


# The fields of a solution that hold entries, and so are sliced and joined with its members. The
# value says where in the field the entries are: a tuple lists attributes of a named tuple, `...`
# means every value of a dict, and None means that the field is itself an entry.
_PER_MEMBER: dict[str, tuple[str, ...] | EllipsisType | None] = {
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
# The address of one entry: a field of `Solution`, and the attribute or dict key within it, if any.
Key: TypeAlias = tuple[str, str | None]


class Solution(NamedTuple):
    """The results of fitting every member of a batch, as a plug-in or a batch operator sees them.

    A plug-in's `Fitter.fit` builds one from the first four fields, and a `status` if some members
    failed. A batch operator gets one from `fit(batch)`, reads its `params`, `usable` and
    `predict(batch)`, and returns one. The other fields and methods serve our own operators. It is a
    named tuple, so its methods return changed copies.

    A *member* is one fit of the batch. Each number here is an *entry*: an array of shape (size,),
    or a scalar that all members share. The numbers of a member that failed mean nothing.

    Parameters
    ----------
    size : int
        The number of members, which is `batch.size`.
    params : dict of str to entry
        The parameters by name, in the order in which the result is to show them.
    curves : Curves
        The fitted curves, which make the predictions.
    sums : Sums
        The numbers of rows and of free parameters, and optionally the sums of squares.
    status : entry, optional
        How each member ended, as a position in `list(Status)`. The default, 0, is `ok`.
    domain : Domain, optional
        The form and range of x. By default it is taken from the batch.
    scale : ErrorScale, optional
        The size of the noise. By default it follows from the sums.
    scores : mapping of str to entry, optional
        The scores by name.
    uncertainty : Uncertainty, optional
        How errors, intervals and bands are computed. The default linearises the curves.
    extras : mapping of str to Extra, optional
        Further results by name, such as the `winner` of `best_of`.
    causes : Causes, optional
        The explanations of statuses other than `ok`.
    rows : Rows, optional
        How the rows that were fitted differ from those of the batch.
    structure : Structure, optional
        What is known of the parameters, such as their bounds.
    minimized : Minimized, optional
        The objective of the fit. The default is least squares.

    Examples
    --------
    A plug-in that fits each curve by its mean:

    >>> import fitops as fo
    >>> class Levels(fo.Curves):
    ...     per_member = ("level",)
    ...
    ...     def __init__(self, level):
    ...         self.level = level
    ...
    ...     def predict(self, points):
    ...         return self.level[:, None]
    >>> class Mean(fo.Fitter):
    ...     def fit(self, batch):
    ...         level = batch.y.mean(axis=1)
    ...         sums = fo.Sums(batch.n, free=1)
    ...         return fo.Solution(batch.size, {"level": level}, Levels(level), sums)
    >>> fo.each(Mean())([1, 2, 3], [[1, 2, 3], [4, 4, 7]]).level
    array([2., 5.])
    """

    size: int
    params: dict[str, Entry]
    curves: Curves
    sums: Sums
    status: Entry = OK
    domain: Domain | None = None
    scale: ErrorScale | None = None
    scores: Mapping[str, Entry] = {}
    uncertainty: Uncertainty = LINEARISED
    extras: Mapping[str, Extra] = {}
    causes: Causes = Causes()
    rows: Rows = Rows()
    structure: Structure = Structure()
    minimized: Minimized = Minimized()

    def with_rows(self, **fields: Unpack[_RowsFields]) -> "Solution":
        """Return a copy in which these fields of `rows` are replaced."""
        return self._replace(rows=self.rows._replace(**fields))

    def with_minimized(self, **fields: Unpack[MinimizedFields]) -> "Solution":
        """Return a copy in which these fields of `minimized` are replaced."""
        return self._replace(minimized=self.minimized._replace(**fields))

    def with_error(self, error: FitError | None) -> "Solution":
        """Return a copy that records `error` as what failed every member. None clears it."""
        return self._replace(causes=Causes(self.causes.reasons, error))

    @property
    def usable(self) -> Flags:
        """A flag for each member: whether it has numbers, being `ok`, `at_bound` or `no_signal`."""
        return self.status <= NO_SIGNAL

    @property
    def dof(self) -> Entry:
        """The residual degrees of freedom: each member's, or under `shared=` the global fit's."""
        return (
            self.sums.n - self.sums.free
            if self.minimized.joint_dof is None
            else self.minimized.joint_dof
        )

    @property
    def objective_norm(self) -> Entry | None:
        """The square root of what was minimised, which for least squares is √RSS."""
        return self.sums.residual_norm if self.minimized.norm is None else self.minimized.norm

    def predict(self, batch: Batch) -> Array:
        """Evaluate each member's curve at its x in a batch.

        Parameters
        ----------
        batch : Batch
            A batch with as many members as the solution. Its rows need not be the fitted ones.

        Returns
        -------
        ndarray of shape (members, n)
            The predictions, which are NaN for a member that failed. Do not write to them.

        Examples
        --------
        An operator that refits without the rows that lie far from the curve:

        >>> import fitops as fo
        >>> @fo.batch_operator
        ... def trimmed(fit, batch):
        ...     residuals = batch.y - fit(batch).predict(batch)
        ...     return fit(batch, omit=abs(residuals) > 3)
        >>> trimmed(fo.linear_fit)([1, 2, 3, 4, 5], [1, 2, 9, 4, 5]).n_points
        4
        """
        usable, batch = self.usable, self.arranged(batch.with_outputs_in_x())
        if every(usable):
            return predictions(self.curves, batch)
        if not some(usable):
            return np.full(batch.y.shape, np.nan)
        return np.where(across(usable), predictions(self.curves, batch), np.nan)

    def arranged(self, batch: Batch) -> Batch:
        """Return the batch with the columns of x that were fitted, in the order of the fit.

        A user's closure may have reordered a frame's columns, or used only some of them.
        """
        return batch.with_columns(self.domain.names) if self.domain else batch

    def table(self) -> Array:
        """Return the parameters in shape (members, parameters), with NaN for any non-number."""
        numbers = [np.nan if np.asarray(v).dtype == object else v for v in self.params.values()]
        return side_by_side(numbers, self.size)

    def error_scale(self) -> ErrorScale:
        """Return the size of the noise: `scale` if it is set, else 1 or √(RSS/dof).

        It is 1 under absolute errors. Otherwise it is estimated from the residuals, and is NaN for
        a member with no degrees of freedom.
        """
        if self.scale is not None:
            return self.scale
        if is_absolute(self.sums.weighting):
            return ErrorScale(1.0, np.inf)
        dof, residual_norm = self.dof * 1.0, self.sums.residual_norm
        dof = dof if every(dof > 0) else np.where(dof > 0, dof, np.nan)[()]
        return ErrorScale((np.nan if residual_norm is None else residual_norm) / dof**0.5, dof)

    # Members

    def entries(self) -> dict[Key, Entry | Extra]:
        """Return all that is held for each member, except in `curves` and `uncertainty`."""
        found: dict[Key, Entry | Extra] = {}
        for field, keys in _PER_MEMBER.items():
            value = getattr(self, field)
            if keys is ...:
                found |= {(field, name): entry for name, entry in value.items()}
            elif value is not None:
                found |= {(field, k): getattr(value, k) if k else value for k in keys or [None]}
        return {key: entry for key, entry in found.items() if entry is not None}

    def with_entries(self, entries: Mapping[Key, Entry | Extra], size: int) -> "Solution":
        """Return a copy for `size` members, with `entries` put back where their keys say."""
        by_field: dict[str, dict[str | None, Entry | Extra]] = {}
        for (field, key), entry in entries.items():
            by_field.setdefault(field, {})[key] = entry
        fields: dict[str, object] = {}
        for field, by_key in by_field.items():
            if _PER_MEMBER[field] is None:
                fields[field] = by_key[None]
            elif _PER_MEMBER[field] is ...:
                fields[field] = by_key
            else:
                fields[field] = getattr(self, field)._replace(**by_key)  # type: ignore[arg-type]
        return self._replace(size=size, **fields)  # type: ignore[arg-type]  # named at run time

    def take(self, members: Index) -> "Solution":
        """Return the solution of some members, chosen by a slice or an index array.

        An index array may repeat members.
        """
        size = len(range(self.size)[members] if isinstance(members, slice) else members)
        if size == 1 and type(self.curves) is Postponed:
            # Postponed curves hold the rows of every member, which one fit should not keep alive.
            return self.completed().take(members)
        taken = self.with_entries(take(self.entries(), members), size)._replace(
            curves=self.curves.take(members), uncertainty=self.uncertainty.take(members)
        )
        if size > 1 or taken.minimized.noises is None:
            return taken
        # The members differed in their kind of noise, and a single one has just its kind.
        family, weighting = taken.minimized.noises[0] or (None, None)
        sums = taken.sums._replace(weighting=weighting)
        return taken._replace(sums=sums).with_minimized(family=family, noises=None)

    def require_one_noise(self, purpose: str) -> None:
        """Raise `FitError`, naming `purpose`, if the members differ in their kind of noise.

        A user's function may fit one member as counts, and the next by least squares.
        """
        if self.minimized.noises is not None:
            raise FitError(
                f"{purpose} needs one kind of noise, and these fits differ in theirs. Take them "
                "one at a time, with fits.at(i)."
            )

    def completed(self) -> "Solution":
        """Return the solution with its curves and range of x computed, if they were postponed."""
        if type(self.curves) is not Postponed:
            return self
        whole = self.curves.solution
        return self._replace(curves=whole.curves, domain=whole.domain)

    # Statuses

    def marked(self, members: Flags, status: Entry, explain: Callable[[int], str]) -> "Solution":
        """As `with_status`, but members that have already failed keep their status and reason."""
        return self.with_status(members & self.usable, status, explain)

    def with_status(
        self, members: Flags, status: Entry, explain: Callable[[int], str]
    ) -> "Solution":
        """Return a copy in which the flagged `members` have `status`, whatever they had before.

        `explain(member)` returns a sentence that says why. It is called for the first few only.
        """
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
        """Return the sentence that explains a member's status, or None if it was given none."""
        reason: str | None = filled(self.causes.reasons, self.size)[member]
        return reason

    # Sums

    def measured(self, batch: Batch) -> "Solution":
        """Return the solution with any missing domain and sums of squares taken from the batch.

        The sums stay missing if the curves cannot predict.
        """
        if self.sums.residual_norm is not None or not self.curves.predicts:
            return self if self.domain else self._replace(domain=domain_of(batch))
        solution = self.remeasured(batch)
        if every(self.sums.n == batch.n):
            return solution
        # The fitter used another number of rows than the batch has, and its count stands.
        return solution._replace(sums=solution.sums._replace(n=self.sums.n)).with_rows(altered=True)

    def remeasured(self, batch: Batch, predicted: Array | None = None) -> "Solution":
        """Return a copy whose sums are those of its curves on this batch, whatever was fitted.

        `predicted`, of shape (members, n), saves evaluating the curves again. A member whose
        residuals are not finite is marked `not_converged`.
        """
        predicted = self.predict(batch) if predicted is None else predicted
        sums = sums_of(batch, predicted, self.sums.free)
        rows = Rows(altered=False, left_out=self.rows.left_out)
        solution = self._replace(domain=self.domain or domain_of(batch), sums=sums, rows=rows)
        assert sums.residual_norm is not None
        if every(sums.residual_norm < np.inf):
            return solution
        explain = partial(not_finite, batch, predicted)
        return solution.marked(~np.isfinite(sums.residual_norm), NOT_CONVERGED, explain)

    def unmeasured(self, scale: ErrorScale | None = None) -> "Solution":
        """Return a copy without sums of squares, so that they are taken afresh on other data.

        An operator that fitted adjusted data uses this to have the sums describe the user's data.
        The error scale and the objective's value depend on the old sums, so they are stored first.
        A `scale`, if given, replaces the error scale.
        """
        scale = scale or self.error_scale()
        return self._replace(
            sums=Sums(*self.sums[:3]), scale=scale, minimized=self._with_objective_norm()
        )

    def scored(self, scores: Mapping[str, Entry]) -> "Solution":
        """Return a copy with these scores.

        This avoids `_replace`, which would take a twentieth of a small fit's time.
        """
        fields: list[object] = list(self)
        fields[_SCORES] = scores
        return tuple.__new__(Solution, fields)

    def self_contained(self) -> "Solution":
        """Return a copy that stores its error scale and the value of its objective.

        Both are otherwise derived from the sums on demand, by one rule for all members. Storing
        them lets this solution be joined with others that follow another rule.
        """
        return self._replace(scale=self.error_scale(), minimized=self._with_objective_norm())

    def _with_objective_norm(self) -> Minimized:
        return self.minimized._replace(norm=self.objective_norm)


_SCORES = Solution._fields.index("scores")


def domain_of(batch: Batch) -> Domain:
    """Return the form of the batch's x and, if it is one numeric column, each member's range."""
    x, has_span = batch.x, batch.n and batch.x.ndim == 2 and not batch.source.refusal
    return Domain.of(batch, extremes(x[0] if len(x) == 1 else x) if has_span else [])


def sums_of(batch: Batch, predicted: Array, free: Entry) -> Sums:
    """Return the sums of (members, n) predictions that were made with `free` parameters."""
    if not batch.n:
        return Sums(0, free, batch.weighting, np.nan, np.nan, np.nan)
    residuals = batch.weighted(batch.y - predicted)
    residual_norm = norm(residuals[0] if batch.size == 1 else residuals)
    return Sums(batch.n, free, batch.weighting, residual_norm, *total_and_weight_norms(batch))


def total_and_weight_norms(batch: Batch) -> tuple[Entry, Entry]:
    """Return √TSS about the weighted mean of y, and the root of the sum of the weights."""
    if batch.source.outputs or not batch.noise.independent:
        return _norms_by_projection(batch)
    y, root_weights = batch.y, batch.noise.root_weights()
    if batch.size == 1:
        y, root_weights = y[0], None if root_weights is None else root_weights[0]
    # Subtracting the first value makes a constant y exactly zero, which its rounded mean may not.
    centred = y - (y[0] if y.ndim == 1 else y[:, :1])
    if root_weights is None:
        centred -= across(np.add.reduce(centred, axis=-1) / batch.n)
        return norm(centred), batch.n**0.5
    weight_norm = norm(root_weights)
    centred -= across(np.vecdot(centred, (root_weights / across(weight_norm)) ** 2))
    return norm(centred * root_weights), weight_norm


def _norms_by_projection(batch: Batch) -> tuple[Entry, Entry]:
    """As `total_and_weight_norms`, for several outputs or for correlated rows.

    √TSS is the residual norm of a generalised least-squares fit of one constant to each output.
    That is the last diagonal element of R in the QR factorisation of the whitened columns
    [indicator of each output, y].
    """
    outputs = batch.source.outputs
    ones = [np.ones((1, batch.n))]
    indicators = [batch.x[:, :, -1] == j for j in range(outputs.cells)] if outputs else ones
    columns = [
        np.broadcast_to(batch.weighted(1.0 * column), batch.y.shape)
        for column in (*indicators, batch.y)
    ]
    return orthogonalize(columns)[0][-1][-1], norm(sum(columns[1:-1], columns[0]))


def not_finite(batch: Batch, predicted: Array, member: int) -> str:
    """Return a message that names the first row in which a member's curve is not finite."""
    row = batch.row_number(member, int(np.argmin(np.isfinite(predicted[member]))))
    return f"The curve is not finite in row {row}, so it cannot be scored there."
