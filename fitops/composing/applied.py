"""An operator applied to a fitter: the one way in which operators run, print and compare.

`robust(f, loss="bisquare")` is a record of three things: the operator, the inner fitter `f`, and
the settings. The record is an `Applied`, which is itself a fitter; or, for the operators that make
many fits, a `Spread`, which is not. Each operator's `Rules` say where it nests, and which shortcuts
it allows. `operator.py` builds these records.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from toolz import keyfilter

from fitops.composing.attempts import FitAll, member_by_member, raise_if_all_raised
from fitops.composing.joint import in_step
from fitops.composing.ladder import Composite, Rung, has_rung, layers
from fitops.composing.lifting.rows_fitted import require_no_reports
from fitops.composing.protocol import Fitter, Native, Summary, Traits
from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.data.inputs.gate import GATE_OPTIONS
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, read_only
from fitops.support.expression import Named, show

if TYPE_CHECKING:
    from fitops.composing.operator import Operator

R = TypeVar("R", covariant=True)
Settings = dict[str, Any]  # an operator's arguments after the fitter, as the user gave them


class Rules(NamedTuple):
    """How an operator nests and runs. The defaults are those of a user's operator.

    Attributes
    ----------
    rung
        Its place in the order of nesting.
    once
        It fits its batch once and unchanged, so it can be given the inner fitter's own `fit`
        method, which is quicker than a `Refit`.
    shares
        It can run under `shared=`.
    binds_options
        Its settings are default options for the inner fitter.
    prepare
        `(inner, **settings) -> (inner, settings)`. It checks them when the operator is applied,
        and may replace them.
    build
        `(inner, **settings) -> fitter`, which takes the place of the usual application. It is for
        an operator that may not need a layer of its own.
    unstreamable
        `(**settings) -> reason`: why it cannot work from sums over the rows, or None if it can.
        Without this function it never can.
    traits
        `(**settings) -> fields`: those of the inner fitter's `Traits` that it changes.
    spelling
        `(inner, **settings) -> text`, if it does not print as a call of its own name.
    """

    rung: Rung = Rung.USERS
    once: bool = False
    shares: bool = True
    binds_options: bool = False
    prepare: Callable[..., tuple[Fitter, Settings]] | None = None
    build: Callable[..., Fitter] | None = None
    unstreamable: Callable[..., str | None] | None = None
    traits: Callable[..., Mapping[str, Any]] | None = None
    spelling: Callable[..., str] | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Application(Named):
    """An operator with its inner fitter and its settings. It prints as the call that builds it."""

    operator: "Operator[..., object]"
    inner: Any  # a Fitter; or in `each(rolling(f, window))`, a Spread
    settings: Settings
    # The inner fitter and settings to print, if `prepare` changed which settings there are.
    written: tuple[object, Settings] | None = field(default=None)

    def __repr__(self) -> str:
        return self.operator.spelled(*(self.written or (self.inner, self.settings)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Application)
            and (self.operator, self.inner) == (other.operator, other.inner)
            and same_settings(self.settings, other.settings)
        )

    def __hash__(self) -> int:
        return hash((self.operator, self.inner))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.operator, self.inner, self.settings, self.written)

    def rebuilt(self, change: Callable[[Fitter], Fitter]) -> Any:
        """The same operator and settings around `change(inner)`, nested by the ladder."""
        return self.operator.apply(change(self.inner), self.settings)


def same_settings(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two operators' settings are equal, with arrays compared by their values."""

    def same(a: ArrayLike, b: ArrayLike) -> bool:
        return np.array_equal(a, b) if hasattr(a, "shape") or hasattr(b, "shape") else bool(a == b)

    return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)


class Spread(Application, Generic[R]):
    """What `each`, `grouped`, `rolling`, `expanding` or `streamed` returns, ready for the data.

    It makes many fits, or one from many chunks, so it is not a fitter of batches. Any other
    operator that is put around it therefore moves inside.
    """

    @np.errstate(all="ignore")
    def __call__(self, *args: object, **options: object) -> R:
        """Make the fits. `help` on the operator, such as `help(each)`, lists the arguments."""
        return self.call()(*args, **{**self.defaults, **options})

    def call(self) -> Callable[..., R]:
        """The function that makes the fits, as the operator's definition returns it."""
        fit_many: Callable[..., R] = self.operator.definition(self.inner, **self.settings)
        return fit_many

    @property
    def defaults(self) -> Mapping[str, object]:
        """The options for reading the data that were bound to the inner fitter with `partial`."""
        bound: Mapping[str, object] = self.inner.defaults
        return bound


class Applied(Application, Composite):
    """The fitter that an operator returns. Call it as `fitter(x, y, **options)` to get a `Fit`.

    It fits a batch by calling the operator's definition with a way to run the inner fitter, the
    batch, and the settings.
    """

    inner: Fitter

    @property
    def rung(self) -> Rung:
        return self.operator.rules.rung

    @property
    def parts(self) -> tuple[Fitter, ...]:
        return (self.inner,)

    @property
    def transforms_y(self) -> bool:
        return self.rung is Rung.TRANSFORM and self.settings["y"] is not None

    @property
    def passes_xerr(self) -> bool:
        """A transform of y alone also passes errors in x inward, since it does not change them."""
        return (self.transforms_y and self.settings["x"] is None) or super().passes_xerr

    @cached_property
    def _orthogonal(self) -> Fitter:
        """Split a transform of both x and y in two, so that errors in x are handled between them.

        Distances to the curve are then in the caller's units of x, and in the transformed y.
        """
        if not self.transforms_y:
            return super()._orthogonal
        of_x = Applied(self.operator, self.inner, {**self.settings, "y": None})
        return Applied(self.operator, of_x, {**self.settings, "x": None})

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        if self.rung is Rung.USERS:
            return self.inner.traits._replace(black_box=True)
        changes = self.operator.rules.traits
        return self.inner.traits._replace(**(changes(**self.settings) if changes else {}))

    @cached_property
    def defaults(self) -> Mapping[str, object]:  # type: ignore[override]
        bound = self.settings if self.operator.rules.binds_options else {}
        return {**self.inner.defaults, **keyfilter(GATE_OPTIONS.__contains__, bound)}

    @cached_property
    def notices_nan(self) -> bool:  # type: ignore[override]
        rules = self.operator.rules
        only_scores = rules.once and rules.rung is Rung.SCORES
        return only_scores and isinstance(self.inner, Native) and self.inner.notices_nan

    def has_outputs(self, batch: Batch) -> bool:
        return self.inner.has_outputs(self._with_options(batch))

    @cached_property
    def _fit(self) -> Callable[[Batch], Solution]:
        """The function that fits a batch. It is put together once, to keep each call quick."""
        rules = self.operator.rules
        fit: Callable[[Batch], Solution] = self._run
        if rules.once and rules.binds_options:
            fit = partial(self._call_definition, self.inner.fit)
        elif rules.once:
            fit = partial(self.operator.definition, self.inner.fit, **self.settings)
        return partial(member_by_member, self.inner, fit)

    @cached_property
    def _bare(self) -> Fitter:
        """The inner fitter less the operators that only report on it, for `Refit.params_only`."""
        return _without_reports(self.inner)

    def _with_options(self, batch: Batch) -> Batch:
        """The batch with any options that this operator binds. Those of the call override them."""
        if not self.operator.rules.binds_options:
            return batch
        bound = keyfilter(lambda name: name not in GATE_OPTIONS, self.settings)
        return batch._replace(options={**bound, **batch.options})

    def _call_definition(self, fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
        """Call the operator's definition on the batch, with `fit` as its way to fit."""
        batch = self._with_options(batch)
        solution: Solution = self.operator.definition(fit, batch, **self.settings)
        return solution

    def _run(
        self,
        batch: Batch,
        jointly: FitAll | None = None,
        pool: Callable[[Array], Array] | None = None,
    ) -> Solution:
        """Run the operator with a `Refit`, and check what it returns.

        `jointly` and `pool` are given only under `shared=`, by `joint.in_step`.
        """
        batch = batch.with_arrays(read_only)
        refit = Refit(self.inner, self._bare, batch, self._refusal, jointly, pool)
        if self.rung is not Rung.USERS:
            solution = self._call_definition(refit, batch)
        else:
            # A batch without rows is fitted only to learn the parameters' names. A user's operator
            # need not expect one, so it is skipped.
            solution = (
                self._call_definition(refit, batch.with_outputs_apart())
                if batch.n
                else refit(batch)
            )
        if not (isinstance(solution, Solution) and solution.size == batch.size):
            raise TypeError(
                f"The operator {show(self.operator)} must return what fit(...) returned, for all "
                "the members of its batch."
            )
        if self.rung is Rung.USERS:
            require_no_reports(solution, batch)
        return solution if jointly else raise_if_all_raised(solution)

    def _refusal(self, reason: str) -> TypeError:
        """The error for a user's code inside this operator that does what it cannot allow.

        `reason` says what that code does, and follows "which". The message says what to write.
        """
        if self.rung is Rung.XERR and isinstance(self.inner, Applied):
            return self.inner._refusal(f"{reason}, while xerr= is given")
        around = self.operator.spelled(_F, self.settings)
        name = "xerr=" if self.rung is Rung.XERR else self.operator.__name__
        remedies = []
        if has_rung(self.inner, Rung.USERS):
            remedies.append(f"Write {self._beneath_users_operators(self.inner)}.")
        cores = (layer for layer in layers(self.inner) if not isinstance(layer, Composite))
        if not remedies or any(core.traits.black_box for core in cores):
            remedies.append(
                f"Put it inside your own code, around the fitter f that is called there: "
                f"lambda x, y, **options: {around}(x, y, **options)."
            )
        return TypeError(
            f"{name} cannot go around {self.inner}, which {reason}. {' '.join(remedies)}"
        )

    def _beneath_users_operators(self, fitter: Fitter) -> Fitter:
        """The fitter with this operator put inside all the user's operators, for a message."""
        if isinstance(fitter, Composite) and has_rung(fitter, Rung.USERS):
            return fitter.rebuilt(self._beneath_users_operators)
        applied: Fitter = self.operator.apply(fitter, self.settings)
        return applied

    @property
    def unstreamable(self) -> str | None:
        reason = self.operator.rules.unstreamable
        if reason is None:
            return f"{self} needs all its rows at once"
        return reason(**self.settings) or self.inner.unstreamable

    def summarize(self, batch: Batch) -> Summary:
        return self.inner.summarize(self._with_options(batch))

    def finish(self, summary: object, batch: Batch) -> Solution:
        return self._call_definition(lambda rowless: self.inner.finish(summary, rowless), batch)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        return self._from_sums(lambda batch: self.inner.fit_windows(batch, starts, stops), table)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        return self._from_sums(lambda batch: self.inner.fit_groups(batch, codes, count), table)

    def _from_sums(self, fit: Callable[[Batch], Solution | None], table: Batch) -> Solution | None:
        """Apply the operator to the result of a quick way to fit windows or groups.

        Returns None if the operator needs the rows themselves, or if `fit` has no quick way.
        """
        rules = self.operator.rules
        if rules.unstreamable is None or rules.unstreamable(**self.settings):
            return None
        solution = fit(self._with_options(table))
        return solution and self._call_definition(lambda _: solution, table)

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        if not self.operator.rules.shares:
            raise TypeError(
                f"{self.operator} does not work under shared=, which makes one fit of all the "
                f"curves. Leave it out: each({self.inner}, shared=...)."
            )
        return in_step(self._run, lambda asked: self.inner.fit_shared(asked, shared), batches)


class _AnyFitter:
    """Stands for the fitter in an expression that a message suggests."""

    def __repr__(self) -> str:
        return "f"


_F = _AnyFitter()


def _without_reports(fitter: Fitter) -> Fitter:
    """The fitter without its outer layers that only report, such as scores and bootstraps.

    Bound options stay. So does everything from the first operator that can change the fit inward,
    and a user's operator is always taken to be one of those.
    """
    if not isinstance(fitter, Applied) or Rung.USERS <= fitter.rung <= Rung.XERR:
        return fitter
    inner = _without_reports(fitter.inner)
    if fitter.rung is Rung.OPTIONS:
        return Applied(fitter.operator, inner, fitter.settings)
    return inner
