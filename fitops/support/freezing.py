"""Freeze a user's function or object, so that a finished fit never changes with what it read."""

import dis
import pickle
import sys
from argparse import Namespace
from array import array
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from functools import cache, cached_property, lru_cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from toolz import curry, valfilter

from fitops.errors import FitError
from fitops.support.purity import is_compiled

_UNCHANGING = {int, float, complex, bool, str, bytes, type(None), np.float64, np.ufunc}
_HOLDERS = (SimpleNamespace, Namespace, np.vectorize)  # libraries' classes that hold users' values
_COLLECTIONS = (dict, list, set, deque, bytearray, array, ChainMap, UserDict, UserList, np.ndarray)
_Watch = tuple[str, Callable[[], object], object]  # a name, how to read it, and what it was


def frozen(value: Any) -> Any:
    """A copy that later changes cannot reach. A function keeps its outer variables' values."""
    if type(value) in _UNCHANGING:
        return value
    if type(value) is np.ndarray:
        return value.copy()
    return _Freezer().freeze(value, wanted=True)


def frozen_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `frozen`, for what will only be called: an object then goes with its `__call__`."""
    if is_compiled(function) or type(function) is FrozenFunction:
        return function
    is_object = _is_users(type(function).__module__)
    own: Callable[..., Any] = frozen(
        MethodType(type(function).__call__, function) if is_object else function
    )
    return own


class FrozenFunction:
    """Calls a function with the values that its outer variables once had."""

    def __init__(self, function: FunctionType) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__
        self.code = function.__code__  # which a reloaded module replaces
        self.captured: dict[str, object] = {}
        # What cannot be copied: attributes of users' modules and classes, and methods' globals.
        self.watched: list[_Watch] = []

    def __call__(self, *args: object, **keywords: object) -> Any:
        for name, read, value in self.watched:
            if not _is_same(read(), value):
                raise FitError(
                    f"{self.__name__} has changed since this fit was made: it reads {name}, which "
                    "is no longer the same. Fit again, or pass the value in with functools.partial."
                )
        return self._clone(*args, **keywords)

    @cached_property
    def _clone(self) -> Callable[..., object]:
        function, code = self.__wrapped__, self.code
        cells = tuple(
            CellType(self.captured[name]) if name in self.captured else cell
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
        )
        names = function.__globals__ | self.captured
        defaults: Any = self.captured.get(".defaults", function.__defaults__)
        clone = FunctionType(code, names, function.__name__, defaults, cells)
        keywords: Any = self.captured.get(".keywords", function.__kwdefaults__)
        clone.__kwdefaults__ = keywords
        return clone

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        own: Any = self.captured.get(".attributes", {})
        return own[name] if name in own else getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[object, ...]:
        return FrozenFunction, (self.__wrapped__,), {"captured": valfilter(_pickles, self.captured)}


def _pickles(value: object) -> bool:
    """Any other value is read live from where the function is defined, as pickle would have it."""
    if isinstance(value, FrozenFunction):
        value = value.__wrapped__
    with suppress(Exception):
        return bool(pickle.dumps(value))
    return False


def _is_same(now: object, then: object) -> bool:
    if isinstance(then, np.ndarray):
        return isinstance(now, np.ndarray) and now.tobytes() == then.tobytes()
    return now is then or (type(then) in _UNCHANGING and now == then)


class _Freezer:
    def __init__(self) -> None:
        self.done: dict[int, object] = {}
        self.namespaces: list[Mapping[str, object]] = []  # met since the present function began

    def freeze(self, value: Any, wanted: bool = False) -> Any:
        """What a library defines is left as it is, unless it holds data or is `wanted` itself."""
        kind = type(value)
        if kind in _UNCHANGING or id(value) in self.done:
            return self.done.get(id(value), value)
        if kind is FunctionType:
            own = wanted or _is_users(value.__module__)
            return self._function(value) if own else value
        if isinstance(value, ModuleType | type):
            self._note(value)
            return value
        if kind is MethodType:
            return self._method(value, wanted)
        if kind is BuiltinMethodType and isinstance(value.__self__, _COLLECTIONS):
            return getattr(self.freeze(value.__self__), value.__name__)
        if isinstance(value, partial | curry):
            function, args, keywords = map(self.freeze, (value.func, value.args, value.keywords))
            return partial(function, *args, **keywords)
        if kind in (list, tuple, dict):
            return self._container(value)
        if (
            hasattr(value, "__dict__")
            and not isinstance(value, dict | list | tuple)
            and (isinstance(value, _HOLDERS) or _is_users(kind.__module__))
        ):
            return self._instance(value)
        if (
            wanted
            or isinstance(value, _COLLECTIONS)
            or any(hasattr(kind, name) for name in ("__array__", "fit"))
        ):
            with suppress(Exception):  # a lock or a handle inside it; then only its attributes
                return deepcopy(value)
            return self._instance(value) if hasattr(value, "__dict__") else value
        return value

    def _method(self, method: MethodType, wanted: bool) -> MethodType:
        first = len(self.namespaces)
        owner, function = self.freeze(method.__self__, wanted), self.freeze(method.__func__)
        if isinstance(function, FrozenFunction):
            code = function.__wrapped__.__code__
            function.watched += _attributes(code, self.namespaces[first:], set())
        return MethodType(function, owner)

    def _container(self, held: Any) -> object:
        items = held.values() if isinstance(held, dict) else held
        if set(map(type, items)) <= _UNCHANGING:
            return copy(held)
        self.done[id(held)] = held  # one that holds itself
        copies = map(self.freeze, items)
        self.done[id(held)] = (
            dict(zip(held, copies)) if isinstance(held, dict) else type(held)(copies)
        )
        return self.done[id(held)]

    def _instance(self, value: object) -> object:
        twin = self.done[id(value)] = copy(value)
        if twin is not value:
            vars(twin).update({name: self.freeze(held) for name, held in vars(value).items()})
        self._note(type(value))
        return twin

    def _note(self, owner: ModuleType | type) -> None:
        if isinstance(owner, type):
            self.namespaces += [vars(own) for own in owner.__mro__ if _is_users(own.__module__)]
        elif _is_users(owner.__name__):
            self.namespaces.append(vars(owner))

    def _function(self, function: FunctionType) -> FrozenFunction:
        twin = self.done[id(function)] = FrozenFunction(function)
        first = len(self.namespaces)
        twin.captured = {name: self.freeze(value) for name, value in _outer_values(function)}
        own = function.__defaults__, function.__kwdefaults__, vars(function)
        for name, held in zip((".defaults", ".keywords", ".attributes"), own):
            if held:
                twin.captured[name] = self.freeze(held)
        twin.watched = list(_attributes(function.__code__, self.namespaces[first:], set()))
        return twin


def _outer_values(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name in _names_read(function.__code__)[0]:
        if name in function.__globals__:
            yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not yet bound
            yield name, cell.cell_contents


def _attributes(
    code: CodeType, namespaces: list[Mapping[str, object]], seen: set[CodeType]
) -> Iterator[_Watch]:
    """What the code may read in these namespaces, and what the functions found there read."""
    seen.add(code)
    for namespace in namespaces:
        for name in {"__call__", *_names_read(code)[1]} & namespace.keys():
            value = namespace[name]
            yield _watch(name, partial(namespace.get, name))
            if isinstance(value, property | staticmethod | classmethod):
                value = value.fget if isinstance(value, property) else value.__func__
            if isinstance(value, FunctionType) and value.__code__ not in seen:
                yield from _attributes(value.__code__, namespaces, seen)
                for outer, _ in _outer_values(value):
                    yield _watch(outer, partial(_outer_value, value, outer))


def _outer_value(function: FunctionType, name: str) -> object:
    return dict(_outer_values(function)).get(name)


def _watch(name: str, read: Callable[[], object]) -> _Watch:
    value = read()
    return name, read, value.copy() if type(value) is np.ndarray else value


@lru_cache(maxsize=512)
def _names_read(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals and the attributes that the code reads, functions within it included."""
    steps = list(dis.get_instructions(code))
    outer = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            more_outer, more_attributes = _names_read(constant)
            outer, attributes = outer | more_outer, attributes | more_attributes
    return outer, attributes


@cache
def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    return package == "__main__" or not (
        installed or package in {"fitops", *sys.stdlib_module_names}
    )
