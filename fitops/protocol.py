"""What a fitter is: one method over a batch. Everything else here has a default."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from fitops import lazy
from fitops.arrays import Array
from fitops.batch import NOTHING, Batch
from fitops.errors import NO_SIGNAL, OK, STATUSES, FitError, counted, warn
from fitops.expression import Expression, show_call
from fitops.inputs.gate import GATE_OPTIONS, read
from fitops.results import report
from fitops.results.fit import Fit
from fitops.solution import Solution, domain_of


class Summary(Protocol):
    """All that a fitter needs of some rows, in a size that does not grow with them."""

    def merge(self, *others: Self) -> Self:
        """The summary of its own rows and the others'."""


class Fitter(Expression):
    """A fitting function written over a batch. Subclass it, and define `fit`.

    Plain functions need none of this; it is for plug-ins that want array speed under `each`.
    """

    stage: ClassVar[str] = "fit"  # or "refine", "report", "choose"

    def fit(self, batch: Batch) -> Solution:
        """Fit every member. One that fails gets a status; a FitError fails them all."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def __call__(self, x: Any, y: Any, *args: Any, **options: Any) -> Fit:
        """Fit y against x.

        Options: a parameter's name (to pin it), `weights`, `yerr`, `nan_policy`, `start` and
        `progress`. Anything else goes to the fitting function.
        """
        if self.gate_defaults:
            options = {**self.gate_defaults, **options}
        if not type(x) is type(y) is np.ndarray and (lazy.is_lazy(x) or lazy.is_lazy(y)):
            return self.single(self.finish(*lazy.reduce(self, x, y, args, options)), options)
        return self.single(self.solve(read(x, y, args, options)), options)

    def solve(self, batch: Batch) -> Solution:
        """`fit`, with the sums and domain that a result needs."""
        return self.complete(batch, self.fit(batch))

    def complete(self, batch: Batch, solution: Solution) -> Solution:
        if self.predicts:
            return solution.measured(batch)
        return solution._replace(domain=domain_of(batch))

    def single(self, solution: Solution, options: Mapping[str, Any]) -> Fit:
        """A batch of one as a result: its failure is an error."""
        if options:
            refuse_ambiguous(options, solution)
        if solution.status is not OK:
            status = np.asarray(solution.status).item()
            if status > NO_SIGNAL:
                raise FitError(report.message(solution), STATUSES[status])
            if status == NO_SIGNAL:
                warn(report.message(solution))
        if "failed_draws" in solution.details and (failed := solution.details["failed_draws"][0]):
            warn(f"The errors leave out {counted(failed, 'bootstrap draw')} that failed.")
        return Fit(solution)

    # What operators ask of a fitter

    @property
    def predicts(self) -> bool:
        """Whether its solutions' curves can predict."""
        return True

    @property
    def takes_weights(self) -> bool:
        return True

    @property
    def iterative(self) -> bool:
        """Whether it may settle in a local optimum, and so gains from `Batch.warm`."""
        return False

    @property
    def gate_defaults(self) -> Mapping[str, Any]:
        """Options for the input gate that were bound with `partial`."""
        return NOTHING

    def predicts_with(self, fitted_fn: Any) -> bool:
        """Whether `fitted_fn` is the function that it already predicts with."""
        return False

    def paired(self, fitted_fn: Callable[..., Any]) -> "Fitter | None":
        """Itself, predicting with `fitted_fn`, if it is a plain function that had none."""
        return None

    def nested(self) -> Iterator["Fitter"]:
        """Itself and every fitter inside it."""
        yield self

    def at_core(self, wrap: Callable[["Fitter"], "Fitter"]) -> "Fitter":
        """Apply `wrap` beneath any wrappers, where residuals are in the fit's own units."""
        return wrap(self)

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

    # Optional: parameters common to all members

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        raise TypeError(
            f"shared= needs a model whose parameters it can solve for together, and {self} has "
            "none. Use least_squares(model), with with_r2, robust or transformed around it."
        )


def refuse_ambiguous(keywords: Mapping[str, Any], solution: Solution) -> None:
    for name in (*GATE_OPTIONS, "start", "axis", "by", "on"):
        if keywords.get(name) is not None and name in solution.params:
            raise ValueError(
                f"{name}= is ambiguous: it is both an option and a parameter of this model. "
                "Rename the parameter."
            )


@dataclass(frozen=True, repr=False)
class Operator(Fitter):
    """A fitter made from another, which it answers for."""

    inner: Fitter

    @property
    def predicts(self) -> bool:
        return self.inner.predicts

    @property
    def takes_weights(self) -> bool:
        return self.inner.takes_weights

    @property
    def iterative(self) -> bool:
        return self.inner.iterative

    @cached_property
    def gate_defaults(self) -> Mapping[str, Any]:
        return dict(self.inner.gate_defaults)

    def predicts_with(self, fitted_fn: Any) -> bool:
        return self.inner.predicts_with(fitted_fn)

    def paired(self, fitted_fn: Callable[..., Any]) -> Fitter | None:
        inner = self.inner.paired(fitted_fn)
        return inner and replace(self, inner=inner)

    def nested(self) -> Iterator[Fitter]:
        yield self
        yield from self.inner.nested()


@dataclass(frozen=True, repr=False)
class Wrapper(Operator):
    """An operator that fits once: it only changes the batch before, and the solution after."""

    def before(self, batch: Batch) -> Batch:
        return batch

    def after(self, batch: Batch, solution: Solution) -> Solution:
        return solution

    def fit(self, batch: Batch) -> Solution:
        return self.after(batch, self.inner.fit(self.before(batch)))

    def at_core(self, wrap: Callable[[Fitter], Fitter]) -> Fitter:
        return replace(self, inner=self.inner.at_core(wrap))

    @property
    def unstreamable(self) -> str | None:
        return self.inner.unstreamable

    def summarize(self, batch: Batch) -> Summary:
        return self.inner.summarize(self.before(batch))

    def finish(self, summary: Any, batch: Batch) -> Solution:
        return self.after(batch, self.inner.finish(summary, self.before(batch)))

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        solution = (
            None if self.unstreamable else self.inner.fit_windows(self.before(table), starts, stops)
        )
        return solution and self.after(table, solution)

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        solutions = self.inner.fit_shared([self.before(batch) for batch in batches], shared)
        return [self.after(batch, solution) for batch, solution in zip(batches, solutions)]


@dataclass(frozen=True, repr=False)
class Bound(Wrapper):
    """A fitter with options bound by `functools.partial` or `toolz.curry`."""

    options: Mapping[str, Any]

    @cached_property
    def gate_defaults(self) -> Mapping[str, Any]:
        own = {name: self.options[name] for name in GATE_OPTIONS if name in self.options}
        return {**self.inner.gate_defaults, **own}

    def before(self, batch: Batch) -> Batch:
        own = {name: value for name, value in self.options.items() if name not in GATE_OPTIONS}
        return batch._replace(options={**own, **batch.options})

    def __repr__(self) -> str:
        return show_call("partial", self.inner, **self.options)

    def __hash__(self) -> int:
        return hash((self.inner, *self.options))


class Spreader(Expression):
    """An operator that makes many fits, or one from many chunks. Nothing can go around it."""

    inner: Fitter
