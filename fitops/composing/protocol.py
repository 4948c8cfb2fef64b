"""What a fitter is: one method over a batch. Everything else here has a default."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from fitops.composing import lazy
from fitops.data.batch import NOTHING, Batch
from fitops.data.inputs.containers import is_lazy
from fitops.data.inputs.gate import read, read_bare
from fitops.results.fit import Fit
from fitops.results.outcome import single
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array
from fitops.support.errors import OK
from fitops.support.expression import Named

FittingFunction: TypeAlias = Callable[..., object]  # (x, y, **options) -> parameters, or a Fit


class Traits(NamedTuple):
    """What is known of a fitter before it runs. An operator has those of the fitter in it.

    A plain function shows little more than its keywords. The rest is read from what it returns.
    """

    takes_weights: bool = False
    iterative: bool = False  # it may settle in a local optimum, and so gains from `Batch.warm`
    reads_all_x: bool = False  # it may need the x of omitted rows
    black_box: bool = False  # a user's function, operator or plug-in is somewhere in it
    may_share_state: bool = False  # the next fit may overwrite what this one predicts with
    keywords: Sequence[str] = ()  # those that a user's function names, or a plug-in declares
    loss: object = None  # if it is robust
    draws: int = 0  # how many refits its result keeps for each member
    fitted_fns: tuple[object, ...] = ()  # the function that it predicts with, in any of its forms


class Summary(Protocol):
    """All that a fitter needs of some rows, in a size that does not grow with them."""

    def merge(self, *others: Self) -> Self:
        """The summary of its own rows and the others'."""


class Fitter(Named):
    """A fitting function written over a batch. Subclass it, and define `fit`.

    Plain functions need none of this; it is for plug-ins that want array speed under `each`.

    `takes` declares all that the plug-in uses besides x and y: any of "weights", "yerr", "xerr"
    and "ycov", the names of its keywords, and "*args" for further positional arguments. A call
    with anything else is refused.
    """

    takes: Sequence[str] = ()
    traits = Traits()
    defaults: Mapping[str, Any] = NOTHING  # for the input gate, bound with `partial`

    def fit(self, batch: Batch) -> Solution:
        """Fit every member. One that fails gets a status; a FitError fails them all."""
        raise NotImplementedError

    def __call__(self, x: object, y: object, *args: object, **options: object) -> Fit:
        """Fit y against x.

        Options: a parameter's name (to pin it), `weights`, `yerr`, `xerr`, `ycov`, `nan_policy`,
        `start` and `progress`. Anything else goes to the fitting function.
        """
        from fitops.composing.lifting.plug_ins import PlugIn

        return PlugIn(self)(x, y, *args, **options)

    def has_outputs(self, batch: Batch) -> bool:
        """Whether its model returns several values for each row of this batch's x."""
        return False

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


class Native(Fitter):
    """One of the library's own fitters. A user's code always runs inside one of these.

    A subclass defines `_fit` and `_fit_shared`. Errors in x travel inward with the batch, and
    reach those methods only if the fitter `passes_xerr`.
    """

    notices_nan = False  # it fails on any value that is not finite, so no pass need look first

    @np.errstate(all="ignore")
    def __call__(self, x: object, y: object, *args: object, **options: object) -> Fit:
        """Fit y against x.

        Options: a parameter's name (to pin it), `weights`, `yerr`, `xerr`, `ycov`, `nan_policy`,
        `start` and `progress`. Anything else goes to the fitting function.
        """
        if self.defaults:
            options = {**self.defaults, **options}
        if not options and self.notices_nan and (batch := read_bare(x, y, args, options)):
            solution = self._fit(batch)
            if solution.status is not OK:
                read(x, y)  # which names the row, if one is to blame
            return single(solution, options)
        if not type(x) is type(y) is np.ndarray and (is_lazy(x) or is_lazy(y)):
            return single(self.finish(*lazy.reduce(self, x, y, args, options)), options)
        batch = read(x, y, args, options)
        return single(self.fit(batch).measured(batch), options)

    def fit(self, batch: Batch) -> Solution:
        if batch.noise.xerr is None or self.passes_xerr:
            return self._fit(batch)
        return self._orthogonal.fit(batch)

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        if batches[0].noise.xerr is None or self.passes_xerr:
            return self._fit_shared(batches, shared)
        return self._orthogonal.fit_shared(batches, shared)

    def _fit(self, batch: Batch) -> Solution:
        raise NotImplementedError

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        return super().fit_shared(batches, shared)

    @property
    def passes_xerr(self) -> bool:
        """Whether something inside it deals with errors in x. If not, it is refitted for them."""
        return "xerr" in self.traits.keywords

    @cached_property
    def _orthogonal(self) -> Fitter:
        from fitops.composing.refitting.orthogonal import with_errors_in_x

        return with_errors_in_x(self)
