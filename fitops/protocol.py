"""What a fitter is: one method over a batch. Everything else here has a default."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from fitops import lazy
from fitops.batch import NOTHING, Batch
from fitops.errors import OK
from fitops.inputs.containers import is_lazy
from fitops.inputs.gate import read, read_bare
from fitops.plug_ins import HOOKS, guarded
from fitops.results.fit import Fit
from fitops.results.outcome import single
from fitops.solutions.solution import Solution
from fitops.support.arrays import Array
from fitops.support.expression import Named

F = TypeVar("F")
FittingFunction: TypeAlias = Callable[..., object]  # (x, y, **options) -> parameters, or a Fit


class Traits(NamedTuple):
    """What operators may need to know of a fitter. An operator has those of the fitter in it."""

    takes_weights: bool = False
    iterative: bool = False  # it may settle in a local optimum, and so gains from `Batch.warm`
    reads_all_x: bool = False  # it may need the x of omitted rows
    plain: bool = False  # a user's function fits the members one by one
    keywords: Sequence[str] | None = None  # those that such a function names
    loss: object = None  # if it is robust
    fitted_fns: tuple[object, ...] = ()  # the function that it predicts with, in any of its forms


class Summary(Protocol):
    """All that a fitter needs of some rows, in a size that does not grow with them."""

    def merge(self, *others: Self) -> Self:
        """The summary of its own rows and the others'."""


def able_to_take(options: Mapping[str, object], fitter: F) -> F:
    """Errors in x need refits, so a fitter that is given them is wrapped in an operator."""
    if options.get("xerr") is None:
        return fitter
    from fitops.operators.orthogonal import with_errors_in_x

    able: F = with_errors_in_x(fitter)
    return able


class Fitter(Named):
    """A fitting function written over a batch. Subclass it, and define `fit`.

    Plain functions need none of this; it is for plug-ins that want array speed under `each`.
    """

    traits = Traits()
    defaults: Mapping[str, Any] = NOTHING  # for the input gate, bound with `partial`
    notices_nan = False  # it fails on any value that is not finite, so no pass need look first

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("fitops."):
            for name in vars(cls).keys() & HOOKS:
                setattr(cls, name, guarded(vars(cls)[name]))

    def fit(self, batch: Batch) -> Solution:
        """Fit every member. One that fails gets a status; a FitError fails them all."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def __call__(self, x: object, y: object, *args: object, **options: object) -> Fit:
        """Fit y against x.

        Options: a parameter's name (to pin it), `weights`, `yerr`, `xerr`, `ycov`, `nan_policy`,
        `start` and `progress`. Anything else goes to the fitting function.
        """
        if self.defaults:
            options = {**self.defaults, **options}
        if options and (able := able_to_take(options, self)) is not self:
            return able(x, y, *args, **options)
        if not options and self.notices_nan and (batch := read_bare(x, y, args, options)):
            solution = self.fit(batch)
            if solution.status is not OK:
                read(x, y)  # which names the row, if one is to blame
            return single(solution, options, self, batch)
        if not type(x) is type(y) is np.ndarray and (is_lazy(x) or is_lazy(y)):
            return single(self.finish(*lazy.reduce(self, x, y, args, options)), options, self)
        batch = read(x, y, args, options)
        return single(self.fit(batch).measured(batch), options, self, batch)

    # Optional: a mergeable summary, for `streamed`, `rolling`, `expanding` and Dask

    @property
    def unstreamable(self) -> str | None:
        """Why it has no summary; None if it has one."""
        return f"{self} needs all its rows at once"

    def summarize(self, batch: Batch) -> Summary:
        """Summarize a batch of one."""
        raise NotImplementedError

    def finish(self, summary: Any, batch: Batch) -> Solution:
        """The solution from a summary. The batch has the call's options, and no rows."""
        raise NotImplementedError

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        """Fit runs of a table's rows, whose ends never move back; None if it has no quick way."""
        return None

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        """Fit the rows that have each code, from 0 up to `count`; None if it has no quick way."""
        return None

    # Optional: parameters common to all members

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        """One fit of all the batches' members, in which the `shared` parameters are common."""
        raise TypeError(
            f"shared= needs a model whose parameters it can solve for together, and {self} has "
            "none. Use least_squares(model), with scores or refining operators around it."
        )
