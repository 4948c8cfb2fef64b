"""Tell when a function is sure to do what it did before, so that its trace can be used again."""

import dis
import math
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType

import numpy as np

_SIMPLE = {int, float, bool, type(None), np.float64}
_MODULES = {id(np), id(math)}
_BUILTINS = {"abs", "float", "pow", "sum"}
_ATTRIBUTES = {name for name, value in vars(np).items() if type(value) in (np.ufunc, float)} | {
    "T", "clip", "column_stack", "ones_like", "stack", "vstack", "where", "zeros_like",
}  # fmt: skip
_REACHING_OUT = {"IMPORT_NAME", "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"}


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
    if (names := _globals_read(function.__code__)) is None:
        return None
    try:
        values = [function.__globals__.get(name, name in _BUILTINS or ...) for name in names]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet bound
        return None
    values += function.__defaults__ or ()
    for j, value in enumerate(values):
        if type(value) in _SIMPLE:
            values[j] = repr(value)  # which tells 1 from True, and 0.0 from -0.0
        elif id(value) not in _MODULES and not is_compiled(value):
            return None
    return function.__code__, *values


@lru_cache(maxsize=512)
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """None if it may reach anything else."""
    steps = list(dis.get_instructions(code))
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    if (
        not attributes <= _ATTRIBUTES
        or any(step.opname in _REACHING_OUT for step in steps)
        or any(isinstance(constant, CodeType) for constant in code.co_consts)
    ):
        return None
    return tuple({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
