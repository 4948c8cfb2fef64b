"""`Fit`: a solution as users see it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fitops.data.batch import Batch
from fitops.data.families import Counts
from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.numbers import as_floats
from fitops.data.inputs.points import with_reading_noise
from fitops.results import report
from fitops.results.derived import derived
from fitops.results.inverse import inverted
from fitops.results.record import Record
from fitops.results.solutions.uncertainty import require_level, required
from fitops.results.view import View, quietly
from fitops.support.arrays import Array, norm
from fitops.support.errors import AT_BOUND, FitError, require_choice, suggestion

T = TypeVar("T")


def _unless_shadowed(getter: Callable[["Fit"], T]) -> Callable[["Fit"], T]:
    @wraps(getter)
    def checked(fit: "Fit") -> T:
        if getter.__name__ in fit._solution.params:
            raise _ambiguous(getter.__name__)
        return getter(fit)

    return checked


def _ambiguous(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is ambiguous: a parameter has the name of another part of the result. "
        f"Use fit.params[{name!r}], or rename the parameter."
    )


class Fit(View):
    """The result of a fit: its parameters, then its scores, by position or by name.

    Call it to predict. It cannot be changed, and it predicts as it first did or refuses.

    >>> from fitops import linear_r2
    >>> fit = linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
    >>> intercept, slope, score = fit
    >>> print(f"{fit.slope:.1f} ± {fit.stderr.slope:.2f}, and {fit(10):.1f} at x = 10")
    1.8 ± 0.42, and 19.5 at x = 10
    """

    # Parameters and scores

    @cached_property
    def params(self) -> Record:
        """The parameters, by position or by name."""
        return self._by_parameter(self._solution.params.values())

    @cached_property
    def scores(self) -> Record:
        """The scores, by position or by name."""
        return Record({name: self._shown(value) for name, value in self._solution.scores.items()})

    def __len__(self) -> int:
        return len(self.params) + len(self.scores)

    def __iter__(self) -> Iterator[Any]:
        yield from self.params
        yield from self.scores

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype)

    def __getitem__(self, key: int | slice | str) -> Any:
        return self._named(key) if isinstance(key, str) else tuple(self)[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_solution":
            raise AttributeError(name)
        try:
            return self._named(name)
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def _named(self, name: str) -> Any:
        solution = self._solution
        extras = solution.extras
        if name in solution.scores or name in extras:
            if name in solution.params:
                raise _ambiguous(name)
            return self._extra(name) if name in extras else self._shown(solution.scores[name])
        try:
            return self.params[name]
        except KeyError:
            known = [*self.params.keys(), *solution.scores, *extras]
            raise KeyError(f"This fit has no {name!r}. {suggestion(name, known)}") from None

    def _extra(self, name: str) -> Any:
        extra = self._solution.extras[name]
        if extra.shown is None:
            return self._counted(extra.values)
        values = np.broadcast_to(extra.values, (self._solution.size, *extra.values.shape[1:]))
        shown = list(map(extra.shown, values))
        return shown if self._shape else shown[0]

    # How it went

    @property
    @_unless_shadowed
    def status(self) -> Any:
        """How the fit ended: a `Status`, which is also a string."""
        return self._status()

    @property
    @_unless_shadowed
    def ok(self) -> Any:
        """Whether the status is `ok` or `at_bound`."""
        return self._counted(self._solution.status <= AT_BOUND)

    @property
    @_unless_shadowed
    def message(self) -> str:
        """Why the status is not `ok`, or why R² is NaN; empty if there is nothing to say."""
        return report.message(self._solution)

    @property
    @_unless_shadowed
    def n_points(self) -> Any:
        """The number of rows that were used."""
        return self._counted(self._solution.sums.n)

    @property
    @_unless_shadowed
    def dof(self) -> Any:
        """The residual degrees of freedom: rows less free parameters."""
        dof = self._solution.dof
        return self._counted(dof if np.isnan(dof).any() else np.asarray(dof, int))

    @property
    @_unless_shadowed
    @quietly
    def rss(self) -> Any:
        """The residual sum of squares, weighted if the fit is; χ² with absolute errors."""
        if self._solution.sums.residual_norm is None:
            self(0.0)  # raises, and says how to make it predict
        return self._shown(np.square(self._solution.sums.residual_norm))

    # Uncertainty

    @cached_property
    @_unless_shadowed
    @quietly
    def stderr(self) -> Record:
        """The parameters' standard errors, by position or by name; 0 for a pinned one."""
        return self._by_parameter(norm(required(self._cov_factor)).T)

    @property
    @_unless_shadowed
    @quietly
    def covariance(self) -> Array:
        """The parameters' covariance matrix; in a batch, one on the last two axes for each."""
        cov_factor = required(self._cov_factor)[:, [*self._own.values()]]
        shape = (*self._shape, len(self._own), len(self._own))
        return np.asarray(self._tabulated(cov_factor @ cov_factor.mT, shape))

    @quietly
    def interval(self, level: float | None = None) -> Record:
        """A `(low, high)` interval for each parameter: at 95%, or as it was profiled."""
        if level is not None:
            require_level(level)
        required(self._cov_factor)
        low, high = self._solution.uncertainty.interval(self._solution, level)
        lows, highs = self._by_parameter(low.T), self._by_parameter(high.T)
        return Record(dict(zip(lows.keys(), zip(lows, highs))), self._aliases())

    @quietly
    def band(
        self,
        x: object,
        level: float = 0.95,
        kind: Literal["confidence", "prediction"] = "confidence",
        *,
        weights: object = None,
        yerr: object = None,
    ) -> tuple[Any, Any]:
        """`(low, high)` at each x: for the curve, or with `kind="prediction"` for a new reading.

        After a weighted fit, a prediction band needs the new readings' `weights` or `yerr`.
        """
        require_level(level)
        require_choice("kind", kind, ("confidence", "prediction"))
        row_labels(x=x, weights=weights, yerr=yerr)
        points, outline = self._points(x)
        if kind == "prediction":
            self._solution.require_one_noise("A prediction band")
            points = with_reading_noise(
                points, outline, self._solution.sums.weighting, weights=weights, yerr=yerr
            )
        elif weights is not None or yerr is not None:
            raise TypeError(
                'weights and yerr describe new readings, so they need kind="prediction".'
            )
        low, high = self._solution.uncertainty.band(self._solution, points, level)
        if kind == "prediction" and isinstance(self._solution.minimized.family, Counts):
            low = np.maximum(low, 0)
        return self._at_points(low, points, outline), self._at_points(high, points, outline)

    @quietly
    def derive(self, fn: Callable[[Record], Any]) -> tuple[Any, Any]:
        """`(value, stderr)` of `fn(params)`, with the parameters' covariance taken into account."""
        own = [*self._own.values()]
        cov_factor = required(self._cov_factor)[:, own]
        value, stderr = derived(fn, [*self._own], self._solution.table()[:, own], cov_factor)
        return self._shown(value), self._shown(stderr)

    @quietly
    def inverse(
        self,
        y: object,
        *,
        within: tuple[float, float] | None = None,
        weights: object = None,
        yerr: object = None,
    ) -> tuple[Any, Any]:
        """`(x, stderr)` at which the curve meets each new reading, the reading's noise included.

        It must do so exactly once in the fitted range of x, or `within=(low, high)`. Of several
        readings, one that has no single answer is NaN.
        """
        self._solution.require_one_noise("inverse")
        row_labels(y=y, weights=weights, yerr=yerr)
        given = {"y": y, "weights": weights, "yerr": yerr}
        y, weights, yerr = map(self._layout.arranged, given.values(), given)
        values, shape = as_floats(y, "y")[0], self._shape
        if values.size == 1 and shape:
            values = values.reshape(())
        outline = values.shape if values.shape[: len(shape)] == shape else shape + values.shape
        table = np.broadcast_to(values, outline).reshape(self._solution.size, -1)
        readings = with_reading_noise(
            Batch(table, table), outline, self._solution.sums.weighting, weights=weights, yerr=yerr
        )
        x, stderr = inverted(self._solution.completed(), readings, within)
        return self._tabulated(x, outline), self._tabulated(stderr, outline)

    # Predictions

    @quietly
    def __call__(self, x: object) -> Any:
        """Predict at x."""
        points, outline = self._points(x)
        return self._at_points(self._solution.curves.predict(points), points, outline)

    @quietly
    def components(self, x: object) -> dict[str, Any]:
        """The prediction of each term of a sum of models, by the term's name."""
        points, outline = self._points(x)
        terms = self._solution.curves.components(points)
        return {name: self._at_points(values, points, outline) for name, values in terms.items()}

    # Export

    def to_dict(self) -> dict[str, Any]:
        """Parameters, each one's `<name>_stderr`, scores, `n_points` and `status`, flat."""
        return dict(self._columns())

    def to_json(self) -> str:
        """The whole result as numbers and names, for `Fit.from_json` of any later release."""
        from fitops.storage.writing import to_json

        return to_json(self._solution, self._layout, self._despite_failure)

    @staticmethod
    def from_json(text: str | bytes, fitting_fn: Callable[..., object] | None = None) -> "Fit":
        """Open what `to_json` wrote. It runs no code from the text.

        If the fit used functions of your own, give the `fitting_fn` that made it.
        """
        from fitops.storage.reading import from_json

        return from_json(text, fitting_fn)

    def _errors(self) -> dict[str, Any]:
        """Empty if it has none."""
        factor = self._cov_factor
        return {} if factor is None else dict(self._by_parameter(norm(factor).T))

    @quietly
    def _columns(self) -> list[tuple[str, Any]]:
        columns = [
            *dict(self.params).items(),
            *((f"{name}_stderr", value) for name, value in self._errors().items()),
            *dict(self.scores).items(),
            ("n_points", self._counted(self._solution.sums.n)),
            ("status", self._status() if self._shape else str(self._status())),
        ]
        names = [name for name, _ in columns]
        for name in names:
            if names.count(name) > 1:
                raise _ambiguous(name)
        return columns

    def __repr__(self) -> str:
        named = [*dict(self.params).items(), *dict(self.scores).items()]
        return report.one_line(named, self._status())

    def __str__(self) -> str:
        return report.as_text(self._table())

    def _repr_html_(self) -> str:
        return report.as_html(self._table())

    @quietly
    def _table(self) -> report.Table:
        params, scores = dict(self.params), dict(self.scores)
        return report.single_table(self._solution, self._equation(), params, self._errors(), scores)

    @quietly
    def _equation(self) -> str | None:
        low, high = self._domain.low, self._domain.high
        if not np.all(self._usable):
            return None
        sample = None if low is None else np.linspace(low, high, 257).reshape(-1)
        with suppress(FitError):  # the model has changed; its numbers can still be shown
            return self._solution.curves.equation(dict(self.params), sample)
        return None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fit):
            return NotImplemented
        return (self.params, self.scores) == (other.params, other.scores)

    def __hash__(self) -> int:
        return hash(self.params)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._own, *self._solution.scores, *self._solution.extras]


Sequence.register(Fit)
