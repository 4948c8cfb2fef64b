"""The `fit` that an operator is given."""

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
from fitops.support.arrays import Array, filled


@dataclass(frozen=True)
class Refit:
    """Fits any batch with the operator's inner fitter. It never raises for bad data: a member
    that fails has a status, and NaN predictions."""

    fitter: Fitter
    bare: Fitter  # the same, less the scores and resampling around it
    given: Batch  # to the operator
    refusal: Callable[[str], TypeError]  # from what the fitter does that the operator cannot bear
    jointly: FitAll | None = None  # under shared=
    pool: Callable[[Array], Array] | None = None

    @property
    def traits(self) -> Traits:
        return self.fitter.traits

    @cached_property
    def _beneath_operators(self) -> Fitter:
        """The fitter inside the user's operators that are outermost, if there are any."""
        beneath = fitter = self.fitter
        while isinstance(fitter, Composite) and fitter.rung <= Rung.USERS:
            is_users, (fitter,) = fitter.rung is Rung.USERS, fitter.parts
            beneath = fitter if is_users else beneath
        return beneath

    @property
    def is_least_squares(self) -> bool:
        """Then rows with the same pull give the same fit. A user's function may read y itself."""
        return self.traits.takes_weights and not self._beneath_operators.traits.black_box

    def as_measured(self, adjusted: Batch, y: Array) -> Batch:
        """So that a user's operator sees `y`, and only the fitter inside it the adjusted values."""
        if self._beneath_operators is self.fitter:
            return adjusted
        return adjusted._replace(y=y).with_guard(working_y=adjusted.y)

    def __call__(
        self, batch: Batch, /, omit: ArrayLike | None = None, **options: object
    ) -> Solution:
        """`omit` flags rows to leave out. An option may have a value for each member."""
        if not isinstance(batch, Batch):
            raise TypeError(
                f"fit takes a batch, such as batch.replace(y=...), not {type(batch).__name__}."
            )
        batch = batch.with_outputs_in_x()
        if options:
            own = {name: _by_member(value, batch.size) for name, value in options.items()}
            batch = batch._replace(options={**batch.options, **own})
        masks = [] if omit is None else [_read_omit(omit, batch)]
        if batch.guard.screened:
            screened = Screened(batch, masks[0] if masks else None)
        else:
            screened = screen(batch.with_guard(screened=True), masks, {})
            problem = screened.complaint.partition(". ")[0]
            screened = screened._replace(
                complaint=f"After batch.replace, {problem}. Flag such rows in fit(..., omit=)."
            )
        if batch.guard.working_y is not None and self._beneath_operators is self.fitter:
            working = screened.batch._replace(y=batch.guard.working_y).with_guard(working_y=None)
            screened = screened._replace(batch=working)
        solution = self.screened(screened)
        if batch.guard.refusal:
            solution = with_left_out(solution, self.given, batch, screened.omitted)
        return _widened(solution)

    def screened(self, screened: Screened) -> Solution:
        """For rows that have been judged already."""
        batch, fit_all = screened.batch, self.jointly or one_by_one(self.fitter.fit)
        if screened.omitted is None and screened.invalid is None:
            ((_, solution),) = fit_all([(slice(None), batch)])
            if all(mine is given for mine, given in zip(batch[:3], self.given[:3])):
                return solution
        else:
            solution = fit_screened(
                fit_all, screened._replace(batch=batch.with_hints(progress=False))
            )
        return solution.with_rows(altered=True)

    def quickly(self, batch: Batch) -> Solution:
        """Only the parameters and curves, for the many refits that no one will look at."""
        fit_all = self.jointly or one_by_one(self.bare.fit, measure=False)
        ((_, solution),) = fit_all([(slice(None), batch)])
        return solution

    def judging(self, batch: Batch) -> Batch:
        """For an operator that adjusts the data, and so must know what a user's code made of it."""
        return batch.with_guard(refusal=self.refusal) if self.traits.black_box else batch

    def ignored_rows(self, solution: Solution, batch: Batch) -> Array | None:
        """For an operator that judges residuals: flags for the rows that `omit=` left out.

        None if there are none. The fit must have been to a batch from `judging`.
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
        """A (members, k) array as it is; under shared=, all members' values in one line."""
        return values if self.pool is None else self.pool(values)


def _by_member(value: object, size: int) -> object:
    own = isinstance(value, np.ndarray) and value.shape == (size,) and value.dtype.kind in "iuf"
    return np.asarray(value, float).view(ByMember) if own else value


def _read_omit(omit: ArrayLike, batch: Batch) -> Array:
    flags = np.asarray(omit)
    if flags.dtype != bool:
        raise TypeError(f"omit must be True for each row to leave out, but it holds {flags.dtype}.")
    try:
        return np.broadcast_to(flags, batch.y.shape)
    except ValueError:
        raise ValueError(
            f"omit has shape {flags.shape}, but the batch has (members, rows) = {batch.y.shape}."
        ) from None


class _Unknown(dict[str, Array]):
    """The parameters of members that all failed before they had any: NaN under every name."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __missing__(self, name: str) -> Array:
        return np.full(self.size, np.nan)


def _widened(solution: Solution) -> Solution:
    """Operators see an array for each parameter, also in a batch of one."""
    size = solution.size
    params = {name: filled(entry, size) for name, entry in solution.params.items()}
    return solution._replace(params=params or _Unknown(size), status=filled(solution.status, size))
