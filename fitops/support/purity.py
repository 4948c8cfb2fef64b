"""Tell when a function is sure to do what it did before, so that its trace can be used again."""

import dis
import math
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType

import numpy as np

NUMPYS_OWN = (np.ufunc, type(np.polyval))
_SIMPLE = {int, float, bool, type(None), np.float64, np.ufunc}
_MODULES = {id(np), id(math)}
_BUILTINS = {"abs", "float", "pow", "sum"}
_ATTRIBUTES = {name for name, value in vars(np).items() if type(value) in (np.ufunc, float)} | {
    "T", "clip", "ones_like", "where", "zeros_like",
}  # fmt: skip
_REACHING_OUT = {"IMPORT_NAME", "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"}


def state_of(function: object) -> Hashable | None:
    """All that decides what it does, if that is only its code, numbers and NumPy's arithmetic."""
    if type(function) in NUMPYS_OWN:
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
    for value in values:
        if type(value) not in _SIMPLE and id(value) not in _MODULES:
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
