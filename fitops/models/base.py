"""What a model is: a fitted function with named parameters. Models add and multiply."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fitops.data.inputs.containers import column_names, is_frame, materialized
from fitops.data.inputs.numbers import as_floats
from fitops.data.inputs.predictors import Packed
from fitops.models.equations import written_out
from fitops.solvers.calculus.calling import call_on_rows
from fitops.solvers.calculus.evaluators import Signature
from fitops.solvers.calculus.tracing import Symbol, SymbolTable
from fitops.support.arrays import Array
from fitops.support.errors import FitError, counted, listed
from fitops.support.expression import Expression, Function
from fitops.support.purity import is_compiled, state_of

Columns: TypeAlias = tuple[str, ...] | None  # the names of x's columns; None for a single one
# Given parameters (members, p), which members may have them: pins and bounds must hold.
Allowed: TypeAlias = Callable[[Array], Array]


class Model(Expression):
    """A fitted function `(params, x) -> predictions` whose parameters have names."""

    # Whether `with_functions` reaches all the user's code that it runs. If not, it may depend on
    # anything.
    lists_functions: ClassVar[bool] = False

    def names(self, columns: Columns) -> tuple[str, ...]:
        """The parameters, which may depend on the columns of x."""
        raise NotImplementedError

    def formula(self, columns: Columns) -> Callable[..., Any]:
        """The model in SciPy's form, `f(x, *params)`."""
        raise NotImplementedError

    def signature(self, columns: Columns) -> Signature:
        return Signature(
            self.formula(columns), len(self.names(columns)), columns, self, self.state()
        )

    def starts(self, columns: Columns) -> dict[str, float]:
        return {}

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        """Those within which its parameters mean something."""
        return {}

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        """Parameters (members, p) for the same curves, in the form that this model reports."""
        return params

    def terms(self, columns: Columns) -> dict[str, tuple["Model", slice]]:
        """Each term by its name, with the places of its parameters."""
        return {self.title: (self, slice(None))}

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        """The right-hand side of the equation."""
        written = written_out(self.signature(columns), params, digits)
        given = (f"{name}={value:.{digits}g}" for name, value in zip(self.names(columns), params))
        return written or f"{self.title}(x, {', '.join(given)})"

    def with_functions(self, change: Callable[[Function], Function]) -> "Model":
        """The same model, calling each of the user's functions through `change`."""
        return self

    def with_leaves(
        self, change: Callable[["Model", Columns], "Model"], columns: Columns
    ) -> "Model":
        """The same sum or product, of each leaf as changed for the columns of x that it gets."""
        return change(self, columns)

    @cached_property
    def is_fixed(self) -> bool:
        """Whether it runs no code of a user's, and so can never change."""
        return self._lists_its_functions and all(map(is_compiled, self.users_functions))

    @cached_property
    def users_functions(self) -> list[Function]:
        found: list[Function] = []
        self.with_functions(lambda function: found.append(function) or function)  # type: ignore[func-returns-value]
        return found

    @cached_property
    def _lists_its_functions(self) -> bool:
        return all(leaf.lists_functions for leaf in self.leaves)

    def state(self) -> Hashable | None:
        """While this stays the same, so does the model. None if there is no telling."""
        if not self._lists_its_functions:
            return None
        states = tuple(map(state_of, self.users_functions))
        return None if None in states else states

    def given_tuples(self, shape: tuple[int, ...]) -> "Model":
        """The same model, whose functions get x's columns as a tuple of arrays of this shape."""
        return self.with_functions(lambda function: partial(_with_tuple, function, shape))

    def sized(self, count: int) -> "Model":
        """The same model with `count` parameters, if it takes any number of them."""
        return self

    @property
    def title(self) -> str:
        return repr(self).partition("(")[0]

    @property
    def guess(self) -> Callable[[Array, Array], dict[str, Array]] | None:
        """A quick `(x, y) -> params` over a batch whose rows are in order of x, if it has one."""
        return None

    @property
    def order_by(self) -> str | None:
        """The parameter by which repeats of this model in a sum are sorted."""
        return None

    def __call__(self, params: Any, x: Any) -> Any:
        """Predict at x, from parameters in order, by name, or in a `Fit`."""
        params, x = getattr(params, "params", params), materialized(x, "x")
        if (sized := self.sized(len(params) if isinstance(params, Sized) else 1)) is not self:
            return sized(params, x)
        if isinstance(x, tuple) and len(x) > 1 and all(isinstance(own, np.ndarray) for own in x):
            packed = Packed.of(x)
            return self.given_tuples(packed.shape)(params, packed.columns).reshape(packed.shape)
        columns = tuple(map(str, column_names(x))) if is_frame(x) else None
        xs = as_floats(x, "x")[0]
        outline = xs.shape[:1]
        if xs.ndim < 2 or xs.shape[1:] == (1,):
            xs, columns = xs.reshape(-1), None
        elif columns is None:
            columns = tuple(f"slope_{j}" for j in range(xs.shape[1]))
        values, formula = self.ordered(params, columns), self.formula(columns)
        predicted = call_on_rows(lambda rows: formula(rows, *values), xs, columns)
        return np.array(predicted, float).reshape(outline)[()]

    def ordered(self, params: Any, columns: Columns) -> Array:
        """Parameters that have the model's names are read by name; any others, in order."""
        names = self.names(columns)
        named = params._asdict() if hasattr(params, "_asdict") else params
        if hasattr(named, "keys"):
            keys = list(named.keys())
            moved = any(key in names and key != name for key, name in zip(keys, names))
            if set(names) <= set(keys):
                keys = list(names)
            elif moved or (isinstance(params, Mapping) and set(keys) & set(names)):
                raise FitError(f"{self} has the parameters {listed(names)}, not {listed(keys)}.")
            params = [named[key] for key in keys]
        values = as_floats(params, "params")[0].reshape(-1)
        if len(values) != len(names):
            raise FitError(
                f"{self} has {counted(len(names), 'parameter')} ({listed(names)}), "
                f"but was given {len(values)}."
            )
        return values

    def __add__(self, other: "Model") -> "Model":
        from fitops.models.composite import Sum

        return Sum.of(self, other)

    def __radd__(self, other: object) -> "Model":
        """So that `sum` can start from its 0."""
        return self if type(other) is int and other == 0 else self + other  # type: ignore[operator]

    def __mul__(self, other: "Model") -> "Model":
        from fitops.models.composite import Product

        return Product.of(self, other)

    __rmul__ = __mul__

    @property
    def leaves(self) -> tuple["Model", ...]:
        """The models that it is a sum or a product of, at any depth."""
        return (self,)


def _with_tuple(
    function: Function, shape: tuple[int, ...], x: Any, *args: object, **keywords: object
) -> object:
    if isinstance(x, SymbolTable | Symbol):
        return function(tuple(x.T) if isinstance(x, SymbolTable) else (x,), *args, **keywords)
    if not isinstance(x, np.ndarray):  # one point, for a function that takes only numbers
        return function(tuple(np.ravel(x).tolist()), *args, **keywords)
    columns = np.atleast_2d(np.asarray(x).T)
    image = len(shape) > 1 and len(x) == math.prod(shape)
    values = function(tuple(columns.reshape(-1, *shape) if image else columns), *args, **keywords)
    return values.reshape(-1) if image and isinstance(values, np.ndarray) else values


def private_copy(x: Any) -> Any:
    """One term of a sum may write to its x, whether that is an array or a symbol."""
    return +x if isinstance(x, np.ndarray | Symbol) else x


def signed_sum(terms: Iterable[str]) -> str:
    first, *rest = terms
    return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)


def require_one_column(model: Model, columns: Columns) -> None:
    if columns:
        raise FitError(
            f"{model} needs one column of x, but x has {len(columns)}. "
            "For several, use line, basis or a function of your own."
        )
