"""Tell when a function is sure to do what it did before, so that its trace can be used again.

That is so if every name in its code refers to a number, to NumPy or `math`, or to one of their pure
functions. The code and those numbers are then its *state*, which serves as the key of a cache. The
test is cautious: for any other function the state is None, and it is simply traced again.
"""

import math
from collections.abc import Hashable
from types import FunctionType

import numpy as np

from fitops.support.snapshot import names_in, outer_variables

# Values of these types cannot be changed in place.
_SIMPLE = {int, float, bool, type(None), np.float64}
_MODULES = {id(np), id(math)}
# The built-in functions, and the attributes of those modules, that depend only on their arguments.
_PURE_NAMES = {name for name, value in vars(np).items() if type(value) in (np.ufunc, float)} | {
    "abs", "float", "pow", "sum",
    "T", "clip", "column_stack", "ones_like", "polyval", "stack", "vstack", "where", "zeros_like",
}  # fmt: skip


def is_compiled(function: object) -> bool:
    """NumPy's functions and SciPy's ufuncs; but `np.frompyfunc` makes ufuncs that call Python."""
    if type(function) is np.ufunc:
        return not function.__name__.endswith("(vectorized)")
    return type(function) is type(np.polyval)


def state_of(function: object) -> Hashable | None:
    """All that decides what it does, if that is only its code, numbers and NumPy's arithmetic."""
    if is_compiled(function):
        return function
    if type(function) is not FunctionType or function.__kwdefaults__:
        return None
    variables = outer_variables(function)
    if not _PURE_NAMES.issuperset(names_in(function.__code__).difference(variables)):
        return None
    state: list[object] = [function.__code__]
    for value in (*variables.values(), *(function.__defaults__ or ())):
        if type(value) in _SIMPLE:
            state.append(repr(value))  # which tells 1 from True, and 0.0 from -0.0
        elif id(value) in _MODULES or is_compiled(value):
            state.append(value)
        else:
            return None
    return tuple(state)


def never_changes(function: object) -> bool:
    """Whether it names nothing but NumPy's arithmetic: not even a number that could be rebound."""
    if state_of(function) is None:
        return False
    variables = outer_variables(function) if type(function) is FunctionType else {}
    return _SIMPLE.isdisjoint(map(type, variables.values()))
