"""`Model`, the base class of every model, and a few helpers for its subclasses.

A subclass gives `names` and `formula`; the other methods have defaults. Most methods take
`columns`, the names of x's columns, because the parameters may depend on them: `line` has a slope
for each. A sum or a product is a tree of models, and its *leaves* are those that are neither.
"""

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
from fitops.solvers.calculus.tracing import Operand, Symbol, SymbolTable
from fitops.support.arrays import Array
from fitops.support.errors import FitError, counted, listed
from fitops.support.expression import Expression, Function
from fitops.support.purity import is_compiled, state_of

Columns: TypeAlias = tuple[str, ...] | None  # the names of x's columns; None for a single one
# Given parameters of shape (members, p), flags the members that keep their pins and bounds.
Allowed: TypeAlias = Callable[[Array], Array]


class Model(Expression):
    """A function `(params, x) -> predictions` whose parameters have names.

    Take one from `fitops.models`, or make one from your own function with `model(f)`. Fit it with
    `least_squares(m)(x, y)`, and evaluate it with `m(params, x)`. Models add and multiply to give
    new models. The other methods are how a fitter learns about a model; fitting needs none of them.

    Notes
    -----
    The parameters of a sum or a product are those of its parts, in order. Repeated names get `_1`,
    `_2` and so on, and in `bounds` a name without its number means every repeat. For an offset,
    add `constant`. `sum([gaussian] * 3)` works. In a product, pin all the amplitudes but one, since
    only their product can be fitted.

    Repeats of a catalogue model come back in order, peaks by their centres, unless pins, ties or
    bounds fix them.

    Examples
    --------
    >>> import numpy as np
    >>> from fitops import least_squares
    >>> from fitops.models import constant, gaussian
    >>> two_peaks = gaussian + gaussian + constant
    >>> x = np.linspace(0, 10, 60)
    >>> y = two_peaks((2, 6, 1, 3, 4, 0.7, 0.5), x)
    >>> least_squares(two_peaks)(x, y)
    Fit(height_1=3, center_1=4, sd_1=0.7, height_2=2, center_2=6, sd_2=1, level=0.5)
    """

    # Whether `with_functions` reaches all the user's code that the model runs. If not, the model
    # may depend on anything, and its trace is never reused without tracing again.
    lists_functions: ClassVar[bool] = False

    def names(self, columns: Columns) -> tuple[str, ...]:
        """The names of the parameters, in order. A subclass must define this.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from fitops.models import line
        >>> line.names(None)
        ('intercept', 'slope')
        >>> line.names(("dose", "age"))
        ('intercept', 'dose', 'age')
        """
        raise NotImplementedError

    def formula(self, columns: Columns) -> Function:
        """The model in the form that SciPy's `curve_fit` takes. A subclass must define this.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        callable
            `f(x, *params)`, for x as an array or a number.

        Examples
        --------
        >>> from fitops.models import line
        >>> line.formula(None)(10, 1, 2)
        21
        """
        raise NotImplementedError

    def signature(self, columns: Columns) -> Signature:
        """The formula, with what the solvers need in order to call it and to cache its trace.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        Signature
        """
        return Signature(
            self.formula(columns), len(self.names(columns)), columns, self, self.state()
        )

    def starts(self, columns: Columns) -> dict[str, float]:
        """The starting values that the model declares, such as a function's numeric defaults.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        dict of str to float
            Only the parameters that have one.

        Examples
        --------
        >>> from fitops.models import model
        >>> model(lambda x, a, b=2: a * x**b).starts(None)
        {'b': 2.0}
        """
        return {}

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        """The bounds outside which the model's parameters have no meaning.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        dict of str to (float, float)
            The lower and upper bound of each parameter that has any.

        Examples
        --------
        >>> from fitops.models import pseudo_voigt
        >>> pseudo_voigt.bounds(None)
        {'fwhm': (0.0, inf), 'eta': (0.0, 1.0)}
        """
        return {}

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        """Among parameters that give the same curve, choose those that this model reports.

        For example, a width is made positive, and like peaks are put in order of centre.

        Parameters
        ----------
        params : ndarray of shape (members, p)
            The parameters of each fit in a batch.
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.
        allowed : callable
            Given such an array, flags the members that keep their pins and bounds. A change that is
            not allowed is not made.

        Returns
        -------
        ndarray of shape (members, p)

        Examples
        --------
        >>> import numpy as np
        >>> from fitops.models import gaussian
        >>> gaussian.canonical(np.array([[2, 5, -1]]), None, lambda params: np.array([True]))
        array([[2, 5, 1]])
        """
        return params

    def terms(self, columns: Columns) -> dict[str, tuple["Model", slice]]:
        """The terms of a sum. Any other model is its only term.

        Parameters
        ----------
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        dict of str to (Model, slice)
            Each term by its name, with the positions of its parameters among the model's.

        Examples
        --------
        >>> from fitops.models import gaussian, line
        >>> (gaussian + line).terms(None)["line"]
        (line, slice(3, 5, None))
        """
        return {self.title: (self, slice(None))}

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        """The right-hand side of the model's equation, with numbers for its parameters.

        Parameters
        ----------
        params : sequence of float
            The parameters, in order.
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.
        digits : int
            How many significant digits to show.

        Returns
        -------
        str
            The formula; or a call by name, if it cannot be traced or is too long to read.

        Examples
        --------
        >>> from fitops.models import decay
        >>> decay.expression((2, 1 / 3), None, 3)
        '2·exp(-x/0.333)'
        """
        written = written_out(self.signature(columns), params, digits)
        given = (f"{name}={value:.{digits}g}" for name, value in zip(self.names(columns), params))
        return written or f"{self.title}(x, {', '.join(given)})"

    def with_functions(self, change: Callable[[Function], Function]) -> "Model":
        """The same model, with each of the user's functions in it replaced.

        Parameters
        ----------
        change : callable
            Given one of those functions, returns the function to call in its place.

        Returns
        -------
        Model
        """
        return self

    def with_leaves(
        self, change: Callable[["Model", Columns], "Model"], columns: Columns
    ) -> "Model":
        """The same sum or product, with each of its `leaves` replaced.

        Parameters
        ----------
        change : callable
            Given a leaf and the columns of x that it gets, returns the model to put in its place.
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        Model
        """
        return change(self, columns)

    @cached_property
    def is_fixed(self) -> bool:
        """Whether the model runs none of a user's Python code, and so can never change."""
        return self._lists_its_functions and all(map(is_compiled, self.users_functions))

    @cached_property
    def users_functions(self) -> list[Function]:
        """The functions that the user gave to `model` or `basis`, anywhere in this model."""
        found: list[Function] = []
        self.with_functions(lambda function: found.append(function) or function)  # type: ignore[func-returns-value]
        return found

    @cached_property
    def _lists_its_functions(self) -> bool:
        return all(leaf.lists_functions for leaf in self.leaves)

    def state(self) -> Hashable | None:
        """A key that stays equal for as long as the user's functions must behave the same.

        A trace of the model can be reused while this key is unchanged.

        Returns
        -------
        hashable or None
            None if there is no telling, because a function reads more than numbers and NumPy.
        """
        if not self._lists_its_functions:
            return None
        states = tuple(map(state_of, self.users_functions))
        return None if None in states else states

    def given_tuples(self, shape: tuple[int, ...]) -> "Model":
        """The same model, for a user who gave x as a tuple of arrays, as from `np.meshgrid`.

        Inside fitops such an x is a table. The user's functions get it back as a tuple.

        Parameters
        ----------
        shape : tuple of int
            The shape of each array in the tuple.

        Returns
        -------
        Model
        """
        return self.with_functions(lambda function: partial(_with_tuple, function, shape))

    def sized(self, count: int) -> "Model":
        """The same model with `count` parameters, if it takes any number of them.

        Parameters
        ----------
        count : int
            How many parameters there are.

        Returns
        -------
        Model
            The model itself, if its number of parameters is already settled.

        Examples
        --------
        >>> from fitops.models import model
        >>> model(lambda x, *p: p[0] + p[1] * x).sized(2).names(None)
        ('p0', 'p1')
        """
        return self

    @property
    def title(self) -> str:
        """A short name for the model, which labels it as a term of a sum."""
        return repr(self).partition("(")[0]

    @property
    def guess(self) -> Callable[[Array, Array], dict[str, Array]] | None:
        """A quick function `(x, y) -> starting values`, or None if the model has none.

        It takes y of shape (members, n) and x of shape (members or 1, n), with the rows in order of
        x. It returns an array of shape (members,) for each nonlinear parameter, by name.
        """
        return None

    @property
    def order_by(self) -> str | None:
        """The parameter by which repeats of this model are sorted in a sum or product, or None."""
        return None

    def __call__(self, params: object, x: Any) -> Any:
        """Evaluate the model at x.

        Parameters
        ----------
        params : sequence, mapping or Fit
            The parameters. If they have the model's names they are read by name, and otherwise
            in order.
        x : array_like, DataFrame or tuple of arrays
            One number, n numbers, a table of n rows, or one array for each column.

        Returns
        -------
        ndarray or float
            One prediction for each row of x. For a tuple, it has the shape of the tuple's arrays.

        Raises
        ------
        FitError
            If the parameters, or the columns of x, are not those that the model takes.

        Examples
        --------
        >>> from fitops.models import line
        >>> line((1, 2), [0, 1, 2])
        array([1., 3., 5.])
        >>> float(line({"slope": 2, "intercept": 1}, 10))
        21.0
        """
        params, x = getattr(params, "params", params), materialized(x, "x")
        if (sized := self.sized(len(params) if isinstance(params, Sized) else 1)) is not self:
            return sized(params, x)
        if isinstance(x, tuple) and len(x) > 1 and all(isinstance(part, np.ndarray) for part in x):
            packed = Packed.of(x)
            return self.given_tuples(packed.shape)(params, packed.columns).reshape(packed.shape)
        columns = tuple(map(str, column_names(x))) if is_frame(x) else None
        xs = as_floats(x, "x")[0]
        result_shape = xs.shape[:1]
        if xs.ndim < 2 or xs.shape[1:] == (1,):
            xs, columns = xs.reshape(-1), None
        elif columns is None:
            columns = tuple(f"slope_{j}" for j in range(xs.shape[1]))
        values, formula = self.ordered(params, columns), self.formula(columns)
        predicted = call_on_rows(lambda rows: formula(rows, *values), xs, columns)
        return np.array(predicted, float).reshape(result_shape)[()]

    def ordered(self, params: Any, columns: Columns) -> Array:
        """The values of the parameters, in the model's order.

        Parameters
        ----------
        params : sequence or mapping
            If they have the model's names they are read by name, and otherwise in order.
        columns : tuple of str or None
            The names of x's columns, or None if it has only one.

        Returns
        -------
        ndarray of shape (p,)

        Raises
        ------
        FitError
            If there are too many or too few, or their names match only in part and so leave the
            order in doubt.

        Examples
        --------
        >>> from fitops.models import line
        >>> line.ordered({"slope": 2, "intercept": 1}, None)
        array([1., 2.])
        """
        names = self.names(columns)
        named = params._asdict() if hasattr(params, "_asdict") else params
        if hasattr(named, "keys"):
            keys = list(named.keys())
            misplaced = any(key in names and key != name for key, name in zip(keys, names))
            if set(names) <= set(keys):
                keys = list(names)
            elif misplaced or (isinstance(params, Mapping) and set(keys) & set(names)):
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
        """The model whose curve is the sum of the two."""
        from fitops.models.composite import Sum

        return Sum.of(self, other)

    def __radd__(self, other: object) -> "Model":
        """Treat `0 + model` as the model, so that the built-in `sum` works."""
        return self if type(other) is int and other == 0 else self + other  # type: ignore[operator]

    def __mul__(self, other: "Model") -> "Model":
        """The model whose curve is the product of the two."""
        from fitops.models.composite import Product

        return Product.of(self, other)

    __rmul__ = __mul__

    @property
    def leaves(self) -> tuple["Model", ...]:
        """The models that this is a sum or a product of, at any depth; or else just itself."""
        return (self,)


def _with_tuple(
    function: Function,
    shape: tuple[int, ...],
    x: "Operand | SymbolTable",
    *args: object,
    **keywords: object,
) -> object:
    """Call a function with the columns of x as a tuple.

    If `shape` is that of an image and no row is missing, the columns take that shape, and the
    result is flattened again.
    """
    if isinstance(x, SymbolTable | Symbol):
        return function(tuple(x.T) if isinstance(x, SymbolTable) else (x,), *args, **keywords)
    if not isinstance(x, np.ndarray):  # one point, for a function that takes only numbers
        return function(tuple(np.ravel(x).tolist()), *args, **keywords)
    columns = np.atleast_2d(np.asarray(x).T)
    image = len(shape) > 1 and len(x) == math.prod(shape)
    values = function(tuple(columns.reshape(-1, *shape) if image else columns), *args, **keywords)
    return values.reshape(-1) if image and isinstance(values, np.ndarray) else values


def private_copy(x: object) -> object:
    """A copy of an array or a symbol, so that a term which writes to x cannot affect the next."""
    return +x if isinstance(x, np.ndarray | Symbol) else x


def signed_sum(terms: Iterable[str]) -> str:
    """Join the terms of an equation, writing "a - b" rather than "a + -b"."""
    first, *rest = terms
    return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)


def require_one_column(model: Model, columns: Columns) -> None:
    if columns:
        raise FitError(
            f"{model} needs one column of x, but x has {len(columns)}. "
            "For several, use line, basis or a function of your own."
        )
