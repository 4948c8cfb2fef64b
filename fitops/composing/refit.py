"""`Refit`: the `fit` argument that an operator's definition is given.

A user's operator only calls it, as `fit(batch, omit=..., **options)`. That checks any data that the
operator replaced, leaves rows out, and runs the inner fitter so that no member can fail another.
Our own operators also use its other methods, to refit quickly and to learn what a user's code
inside them did with the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fitops.composing.attempts import FitAll, fit_screened, one_by_one
from fitops.composing.ladder import Composite, Rung
from fitops.composing.lifting.rows_fitted import left_out_flags, with_left_out
from fitops.composing.protocol import Fitter, Traits
from fitops.data.batch import Batch, ByMember
from fitops.data.inputs.gate import Screened, screen
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled


@dataclass(frozen=True)
class Refit:
    """Fits any batch with the fitter inside an operator.

    Bad data never makes it raise. A member that fails gets a status, and its predictions are NaN.
    """

    fitter: Fitter
    bare: Fitter  # the same fitter without the scores and resampling around it
    given: Batch  # the batch that the operator was given
    # Makes the error that refuses this nesting, from a phrase for what the inner fitter does.
    refusal: Callable[[str], TypeError]
    jointly: FitAll | None = None  # under shared=, makes a fit part of the one global fit
    pool: Callable[[Array], Array] | None = None  # under shared=, gathers all members' values

    @property
    def traits(self) -> Traits:
        return self.fitter.traits

    @cached_property
    def _beneath_operators(self) -> Fitter:
        """The fitter inside the outermost run of users' operators; the whole if there are none."""
        beneath = fitter = self.fitter
        while isinstance(fitter, Composite) and fitter.rung <= Rung.USERS:
            is_users, (fitter,) = fitter.rung is Rung.USERS, fitter.parts
            beneath = fitter if is_users else beneath
        return beneath

    @property
    def is_least_squares(self) -> bool:
        """Whether the fitter, beneath any user's operators, is one of ours that takes weights.

        Such a fit depends on a row only through its weight times its residual, so an operator may
        trade one for the other. A user's function may use y in any way.
        """
        return self.traits.takes_weights and not self._beneath_operators.traits.black_box

    def as_measured(self, adjusted: Batch, y: Array) -> Batch:
        """The `adjusted` batch, arranged so that a user's operator sees the measured `y`.

        The adjusted y waits in the batch's guard, and `__call__` puts it back for the fitter inside
        that operator. The operator thus chooses its rows by the real data.
        """
        if self._beneath_operators is self.fitter:
            return adjusted
        return adjusted._replace(y=y).with_guard(working_y=adjusted.y)

    def __call__(
        self, batch: Batch, /, omit: ArrayLike | None = None, **options: object
    ) -> Solution:
        """Fit every member of the batch.

        Parameters
        ----------
        batch : Batch
            The operator's batch, or one made from it by `batch.replace`.
        omit : array_like of bool, optional
            True for each row to leave out, in a shape that broadcasts to (members, rows).
        **options
            Further options for the fitter, such as pins. A numeric array of shape (members,)
            gives each member its own value.

        Returns
        -------
        Solution
            Each of its `params`, and its `status`, is an array of shape (members,).
        """
        if not isinstance(batch, Batch):
            raise TypeError(
                f"fit takes a batch, such as batch.replace(y=...), not {type(batch).__name__}."
            )
        batch = batch.with_outputs_in_x()
        if options:
            added = {name: _by_member(value, batch.size) for name, value in options.items()}
            batch = batch._replace(options={**batch.options, **added})
        masks = [] if omit is None else [_read_omit(omit, batch)]
        if batch.guard.screened:
            screened = Screened(batch, masks[0] if masks else None)
        else:
            screened = screen(batch.with_guard(screened=True), masks, {})
            problem = screened.complaint.partition(". ")[0]
            screened = screened._replace(
                complaint=f"After batch.replace, {problem}. Flag such rows in fit(..., omit=)."
            )
        # The innermost user's operator has now seen the measured y; see `as_measured`.
        if batch.guard.working_y is not None and self._beneath_operators is self.fitter:
            working = screened.batch._replace(y=batch.guard.working_y).with_guard(working_y=None)
            screened = screened._replace(batch=working)
        solution = self.screened(screened)
        if batch.guard.refusal:
            solution = with_left_out(solution, self.given, batch, screened.omitted)
        return _with_arrays(solution)

    def screened(self, screened: Screened) -> Solution:
        """Fit a batch whose omitted and invalid rows have been flagged already.

        Unless the data is just what the operator was given, the solution is marked as `altered`,
        so that scores will not trust its sums of squares.
        """
        batch, fit_all = screened.batch, self.jointly or one_by_one(self.fitter.fit)
        if screened.omitted is None and screened.invalid is None:
            ((_, solution),) = fit_all([(slice(None), batch)])
            # The first three fields of a batch are x, y and the noise.
            if all(used is given for used, given in zip(batch[:3], self.given[:3])):
                return solution
        else:
            solution = fit_screened(
                fit_all, screened._replace(batch=batch.with_hints(progress=False))
            )
        return solution.with_rows(altered=True)

    def params_only(self, batch: Batch) -> Solution:
        """Fit for the parameters and curves only, as an operator's intermediate refits do.

        The data is not checked, and scores, resampling and missing sums are not worked out.
        """
        fit_all = self.jointly or one_by_one(self.bare.fit, measure=False)
        ((_, solution),) = fit_all([(slice(None), batch)])
        return solution

    def guarded(self, batch: Batch) -> Batch:
        """The batch, marked so that a user's code inside is checked for what it does to the data.

        An operator that adjusts the data calls this before it fits. See `lifting/rows_fitted.py`.
        """
        return batch.with_guard(refusal=self.refusal) if self.traits.black_box else batch

    def ignored_rows(self, solution: Solution, batch: Batch) -> Array | None:
        """Flags (members, n) for the rows that a user's operator omitted; None if there are none.

        The solution must be of a batch from `guarded`. If it was fitted to other data than that
        batch, its residuals there mean nothing, and the nesting is refused.
        """
        if solution.rows.left_out is None:
            return None
        flags = left_out_flags(solution, batch)
        if np.any(solution.usable & flags.all(axis=1)):
            raise self.refusal(
                "fits other data than it is given: it changes x, y or their noise, or drops rows "
                "without omit="
            )
        return flags if flags.any() else None

    def pooled(self, values: Array) -> Array:
        """The (members, k) values as they are; under `shared=`, all members' as (1, total).

        A statistic along the last axis is thus of one member, or of the whole global fit.
        """
        return values if self.pool is None else self.pool(values)


def _by_member(value: object, size: int) -> object:
    """Mark an option that has a number for each member, so that it is sliced with the members."""
    is_per_member = (
        isinstance(value, np.ndarray) and value.shape == (size,) and value.dtype.kind in "iuf"
    )
    return np.asarray(value, float).view(ByMember) if is_per_member else value


def _read_omit(omit: ArrayLike, batch: Batch) -> Array:
    """A user's `omit=` as flags in shape (members, n)."""
    flags = np.asarray(omit)
    if flags.dtype != bool:
        raise TypeError(f"omit must be True for each row to leave out, but it holds {flags.dtype}.")
    try:
        return np.broadcast_to(flags, batch.y.shape)
    except ValueError:
        raise ValueError(
            f"omit has shape {flags.shape}, but the batch has (members, rows) = {batch.y.shape}."
        ) from None


class _UnknownParams(dict[str, Entry]):
    """The parameters of members that all failed before they had any: NaN under every name."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __missing__(self, name: str) -> Array:
        return np.full(self.size, np.nan)


def _with_arrays(solution: Solution) -> Solution:
    """The solution with arrays for its parameters and status, even in a batch of one."""
    size = solution.size
    params: dict[str, Entry] = {
        name: filled(entry, size) for name, entry in solution.params.items()
    }
    return solution._replace(
        params=params or _UnknownParams(size), status=filled(solution.status, size)
    )
