"""An operator applied to a fitter: the one way in which operators run, print and compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from toolz import keyfilter

from fitops.attempts import FitAll, require_some
from fitops.batch import Batch
from fitops.composing.closures import seeing_through
from fitops.composing.joint import in_step
from fitops.composing.nesting import Composite, Role
from fitops.composing.refit import Refit
from fitops.inputs.gate import GATE_OPTIONS
from fitops.lifting.seen import OtherData
from fitops.protocol import Fitter, Summary, Traits, able_to_take
from fitops.solutions.solution import Solution
from fitops.support.arrays import Array, read_only
from fitops.support.expression import Named, show

if TYPE_CHECKING:
    from fitops.composing.operator import Operator

R = TypeVar("R", covariant=True)
Settings = dict[str, Any]


class Rules(NamedTuple):
    """How an operator nests. The defaults are those of a user's."""

    role: Role = Role.REFINE
    goes_inside: Role = Role.REPORT  # which would otherwise judge the fit on altered data
    stops_at: Callable[..., object] | None = None  # of a transform's settings: it stays outside
    once: bool = False  # it only changes the batch before one fit, and the solution after
    at_core: bool = False  # it runs beneath those that fit `once`, in the fit's own units
    shares: bool = True  # it can run under shared=
    binds_options: bool = False  # its settings are options for the fitter
    prepare: Callable[..., tuple[Any, Settings]] | None = None  # checks the settings, when built
    build: Callable[..., Fitter] | None = None  # if applying it may need no new layer
    unstreamable: Callable[..., str | None] | None = None  # of the settings; None: never streams
    traits: Callable[..., Mapping[str, Any]] | None = None  # those that the settings change
    spelling: Callable[..., str] | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Application(Named):
    operator: "Operator[..., Any]"
    inner: Any
    settings: Settings
    written: tuple[object, Settings] | None = field(default=None)  # if `prepare` changed them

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
        return self.operator.apply(change(self.inner), self.settings)


def same_settings(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    def same(a: Any, b: Any) -> bool:
        return np.array_equal(a, b) if hasattr(a, "shape") or hasattr(b, "shape") else bool(a == b)

    return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)


class Spread(Application, Generic[R]):
    """Many fits, or one from many chunks. It is no fitter, so other operators go inside it."""

    @np.errstate(all="ignore")
    def __call__(self, *args: object, **options: object) -> R:
        options = {**self.defaults, **options}
        return able_to_take(options, self).call()(*args, **options)

    def call(self) -> Callable[..., R]:
        made: Callable[..., R] = self.operator.definition(self.inner, **self.settings)
        return made

    @property
    def defaults(self) -> Mapping[str, object]:
        held: Mapping[str, object] = self.inner.defaults
        return held


class Applied(Application, Composite):
    inner: Fitter

    @property
    def role(self) -> Role:
        return self.operator.rules.role

    @property
    def beneath(self) -> Role:
        rules = self.operator.rules
        return rules.goes_inside | (Role.TRANSFORM | Role.REFINE if rules.at_core else Role.NONE)

    @property
    def parts(self) -> tuple[Fitter, ...]:
        return (self.inner,)

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        changes = self.operator.rules.traits
        return self.inner.traits._replace(**(changes(**self.settings) if changes else {}))

    @cached_property
    def defaults(self) -> Mapping[str, object]:  # type: ignore[override]
        own = self.settings if self.operator.rules.binds_options else {}
        return {**self.inner.defaults, **keyfilter(GATE_OPTIONS.__contains__, own)}

    @cached_property
    def notices_nan(self) -> bool:  # type: ignore[override]
        return self.role is Role.SCORE and self.inner.notices_nan

    def fit(self, batch: Batch) -> Solution:
        return self._fit(batch)

    @cached_property
    def _fit(self) -> Callable[[Batch], Solution]:
        rules = self.operator.rules
        if rules.role in (Role.NONE, Role.SCORE):  # these need no more than the inner's own method
            if rules.binds_options:
                return partial(self._passed, self.inner.fit)
            return partial(self.operator.definition, self.inner.fit, **self.settings)
        return seeing_through(self) or (self._sunk.fit if self._sunk else self._run_or_sink)

    @cached_property
    def _sunk(self) -> Fitter | None:
        """What runs in its place, if it belongs beneath the operator that it holds."""
        held = self.inner
        if self.operator.rules.at_core and isinstance(held, Applied) and held.operator.rules.once:
            return self._under(held)
        return None

    def _under(self, held: "Applied") -> "Applied":
        own = Applied(self.operator, held.inner, self.settings)
        return Applied(held.operator, own, held.settings)

    def _under_a_users(self) -> "Applied | None":
        """With the nearest operator of a user's brought to the outside."""
        if not isinstance(self.inner, Applied):
            return None
        held = self.inner if self.inner.role is Role.REFINE else self.inner._under_a_users()
        return held and self._under(held)

    def _run_or_sink(self, batch: Batch) -> Solution:
        """Only running it shows whether a user's operator changes the units of the data."""
        try:
            return self._run(batch)
        except OtherData:
            if not (self.operator.rules.at_core and (sunk := self._under_a_users())):
                raise
        return sunk.fit(batch)

    @cached_property
    def _bare(self) -> Fitter:
        return _without_reports(self.inner)

    def _with_options(self, batch: Batch) -> Batch:
        own = keyfilter(lambda name: name not in GATE_OPTIONS, self.settings)
        return batch._replace(options={**own, **batch.options})

    def _passed(self, fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
        if self.operator.rules.binds_options:
            batch = self._with_options(batch)
        solution: Solution = self.operator.definition(fit, batch, **self.settings)
        return solution

    def _run(
        self,
        batch: Batch,
        jointly: FitAll | None = None,
        pool: Callable[[Array], Array] | None = None,
    ) -> Solution:
        batch = batch.with_arrays(read_only)
        refit = Refit(self.inner, self._bare, batch, jointly, pool)
        if self.role is not Role.REFINE:
            solution = self._passed(refit, batch)
        else:  # with no rows only the names are wanted, and a user's need not expect that
            solution = self._passed(refit, batch.with_outputs_apart()) if batch.n else refit(batch)
        if not (isinstance(solution, Solution) and solution.size == batch.size):
            raise TypeError(
                f"The operator {show(self.operator)} must return what fit(...) returned, for all "
                "the members of its batch."
            )
        if solution.scores and self.role & Role.ALTER:
            solution = solution._replace(scores={})  # from inside a closure, and of altered data
        return solution if jointly else require_some(solution)

    @property
    def unstreamable(self) -> str | None:
        reason = self.operator.rules.unstreamable
        if reason is None:
            return f"{self} needs all its rows at once"
        return reason(**self.settings) or self.inner.unstreamable

    def summarize(self, batch: Batch) -> Summary:
        binds = self.operator.rules.binds_options
        return self.inner.summarize(self._with_options(batch) if binds else batch)

    def finish(self, summary: object, batch: Batch) -> Solution:
        return self._passed(lambda own: self.inner.finish(summary, own), batch)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        return self._from_sums(lambda own: self.inner.fit_windows(own, starts, stops), table)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        return self._from_sums(lambda own: self.inner.fit_groups(own, codes, count), table)

    def _from_sums(self, fit: Callable[[Batch], Solution | None], table: Batch) -> Solution | None:
        rules = self.operator.rules
        if rules.unstreamable is None or rules.unstreamable(**self.settings):
            return None
        solution = fit(self._with_options(table) if rules.binds_options else table)
        return solution and self._passed(lambda _: solution, table)

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        if not self.operator.rules.shares:
            return super().fit_shared(batches, shared)
        if self._sunk:
            return self._sunk.fit_shared(batches, shared)
        return in_step(self._run, lambda own: self.inner.fit_shared(own, shared), batches)


def _without_reports(fitter: Fitter) -> Fitter:
    if not isinstance(fitter, Applied) or fitter.role & Role.ALTER:
        return fitter
    inner = _without_reports(fitter.inner)
    return inner if fitter.role & Role.REPORT else Applied(fitter.operator, inner, fitter.settings)
