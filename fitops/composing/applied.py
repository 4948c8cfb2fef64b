"""An operator applied to a fitter: the one way in which operators run, print and compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from toolz import keyfilter

from fitops.composing.attempts import FitAll, member_by_member, require_some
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
Settings = dict[str, Any]


class Rules(NamedTuple):
    """How an operator nests and runs. The defaults are those of a user's."""

    rung: Rung = Rung.USERS
    once: bool = False  # it fits its batch once, as it is, and so needs no `Refit`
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
        return self.call()(*args, **{**self.defaults, **options})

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
        """A transform of y alone leaves the errors in x as they are."""
        return (self.transforms_y and self.settings["x"] is None) or super().passes_xerr

    @cached_property
    def _orthogonal(self) -> Fitter:
        """Distances to the curve are in the caller's units of x, and in the fit's units of y."""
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
        own = self.settings if self.operator.rules.binds_options else {}
        return {**self.inner.defaults, **keyfilter(GATE_OPTIONS.__contains__, own)}

    @cached_property
    def notices_nan(self) -> bool:  # type: ignore[override]
        rules = self.operator.rules
        only_scores = rules.once and rules.rung is Rung.SCORES
        return only_scores and isinstance(self.inner, Native) and self.inner.notices_nan

    def has_outputs(self, batch: Batch) -> bool:
        return self.inner.has_outputs(self._with_options(batch))

    @cached_property
    def _fit(self) -> Callable[[Batch], Solution]:
        rules = self.operator.rules
        fit: Callable[[Batch], Solution] = self._run
        if rules.once and rules.binds_options:
            fit = partial(self._passed, self.inner.fit)
        elif rules.once:
            fit = partial(self.operator.definition, self.inner.fit, **self.settings)
        return partial(member_by_member, self.inner, fit)

    @cached_property
    def _bare(self) -> Fitter:
        return _without_reports(self.inner)

    def _with_options(self, batch: Batch) -> Batch:
        if not self.operator.rules.binds_options:
            return batch
        own = keyfilter(lambda name: name not in GATE_OPTIONS, self.settings)
        return batch._replace(options={**own, **batch.options})

    def _passed(self, fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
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
        refit = Refit(self.inner, self._bare, batch, self._refusal, jointly, pool)
        if self.rung is not Rung.USERS:
            solution = self._passed(refit, batch)
        else:  # with no rows only the names are wanted, and a user's need not expect that
            solution = self._passed(refit, batch.with_outputs_apart()) if batch.n else refit(batch)
        if not (isinstance(solution, Solution) and solution.size == batch.size):
            raise TypeError(
                f"The operator {show(self.operator)} must return what fit(...) returned, for all "
                "the members of its batch."
            )
        if self.rung is Rung.USERS:
            require_no_reports(solution, batch)
        return solution if jointly else require_some(solution)

    def _refusal(self, reason: str) -> TypeError:
        """The operator cannot go around a user's code that does this. It says what to write."""
        if self.rung is Rung.XERR and isinstance(self.inner, Applied):
            return self.inner._refusal(f"{reason}, while xerr= is given")
        around = self.operator.spelled(_F, self.settings)
        name = "xerr=" if self.rung is Rung.XERR else self.operator.__name__
        cures = []
        if has_rung(self.inner, Rung.USERS):
            cures.append(f"Write {self._beneath_users_operators(self.inner)}.")
        cores = (layer for layer in layers(self.inner) if not isinstance(layer, Composite))
        if not cures or any(core.traits.black_box for core in cores):
            cures.append(
                f"Put it inside your own code, around the fitter f that is called there: "
                f"lambda x, y, **options: {around}(x, y, **options)."
            )
        return TypeError(f"{name} cannot go around {self.inner}, which {reason}. {' '.join(cures)}")

    def _beneath_users_operators(self, fitter: Fitter) -> Fitter:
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
        return self._passed(lambda own: self.inner.finish(summary, own), batch)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        return self._from_sums(lambda own: self.inner.fit_windows(own, starts, stops), table)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        return self._from_sums(lambda own: self.inner.fit_groups(own, codes, count), table)

    def _from_sums(self, fit: Callable[[Batch], Solution | None], table: Batch) -> Solution | None:
        rules = self.operator.rules
        if rules.unstreamable is None or rules.unstreamable(**self.settings):
            return None
        solution = fit(self._with_options(table))
        return solution and self._passed(lambda _: solution, table)

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        if not self.operator.rules.shares:
            return super()._fit_shared(batches, shared)
        return in_step(self._run, lambda own: self.inner.fit_shared(own, shared), batches)


class _AnyFitter:
    """Stands for the fitter in an expression that a message suggests."""

    def __repr__(self) -> str:
        return "f"


_F = _AnyFitter()


def _without_reports(fitter: Fitter) -> Fitter:
    """Less its scores, bootstraps and profiles. What is inside a user's operator stays."""
    if not isinstance(fitter, Applied) or Rung.USERS <= fitter.rung <= Rung.XERR:
        return fitter
    inner = _without_reports(fitter.inner)
    if fitter.rung is Rung.OPTIONS:
        return Applied(fitter.operator, inner, fitter.settings)
    return inner
