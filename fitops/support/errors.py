"""How a fit can end, the errors and warnings that report it, and helpers for writing messages.

A single fit that fails raises `FitError`. In a batch, a member that fails only gets a `Status`, and
the call gives one `FitWarning`. A mistake in the expression, and not in the data, is a TypeError.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fitops.results.fit import Fit


class Status(StrEnum):
    """How a fit ended. Each member is a string, and equals its name in lower case.

    Attributes
    ----------
    OK
        The fit converged, and the data determine its parameters. For a nonlinear model that is no
        proof that a better optimum does not lie elsewhere.
    AT_BOUND
        An optimum with a parameter on its bound. `fit.ok` is true.
    NO_SIGNAL
        The nonlinear terms gain no more than noise would. The numbers are kept; `fit.ok` is false.
    TOO_FEW_POINTS
        There are fewer rows than free parameters.
    UNDETERMINED
        Other values of the parameters fit the data as well.
    NOT_CONVERGED
        No optimum was found. Often the best values are infinite.
    INVALID_DATA
        A value is missing or infinite, or a weight is bad.

    Notes
    -----
    With one of the last four, a single fit raises `FitError`, and a member of a batch is NaN.

    Examples
    --------
    >>> Status.NO_SIGNAL == "no_signal"
    True
    """

    OK = "ok"
    AT_BOUND = "at_bound"
    NO_SIGNAL = "no_signal"
    TOO_FEW_POINTS = "too_few_points"
    UNDETERMINED = "undetermined"
    NOT_CONVERGED = "not_converged"
    INVALID_DATA = "invalid_data"


# Batches hold a status as its position in this order. Past NO_SIGNAL a member has no numbers.
STATUSES = tuple(Status)
OK, AT_BOUND, NO_SIGNAL, TOO_FEW_POINTS, UNDETERMINED, NOT_CONVERGED, INVALID_DATA = range(7)

# What a user's function raises when the numbers defeat it, as opposed to a bug in it.
NUMERICAL_FAILURES = (ArithmeticError, RuntimeError, ValueError)


class FitError(ValueError):
    """The data cannot give a fit. It is a ValueError, whose message names the cause.

    Parameters
    ----------
    message : str
        The cause, and what to do about it.
    status : Status, default Status.INVALID_DATA
        The kind of failure. A member of a batch gets this status if your function raises it.

    Attributes
    ----------
    status : Status
    fit : Fit or None
        After `undetermined` or `not_converged`, the best curve that was found, to look at.

    Examples
    --------
    >>> from fitops import linear_fit
    >>> try:
    ...     linear_fit([1, 1, 1], [1, 2, 3])
    ... except FitError as error:
    ...     print(error.status)
    undetermined
    """

    fit: "Fit | None" = None
    # The failed fit, with its names and status. If a closure raises this error under `each`, it
    # becomes that member.
    _attempt: "Fit | None" = None

    def __init__(self, message: str, status: Status = Status.INVALID_DATA) -> None:
        super().__init__(message)
        self.status = status


class NoCurve(FitError, TypeError):
    """Predictions were wanted of a fitting function that has no fitted function."""


class NoiseOfOtherRows(FitError):
    """The weights or errors have another length than y."""


class SeveralOutputs(FitError):
    """A model returned a table, where y has one value a row."""


class CurveChanged(FitError):
    """A user's function no longer gives the values that it gave when the fit was made."""

    def __init__(self, function: object) -> None:
        super().__init__(
            f"{function} has changed since this fit was made: something that it reads is no "
            "longer the same. Undo that change or fit again. To keep several fits, give each its "
            "own objects, as partial(f, table=table.copy()) does."
        )
        self.function = str(function)

    def __reduce__(self) -> tuple[object, ...]:
        return CurveChanged, (self.function,)


class FitWarning(UserWarning):
    """A fit found no signal, some members of a batch failed, or some bootstrap draws did.

    A call on many curves gives one warning, which counts the failures. Read `fits.status` for each.

    Examples
    --------
    >>> import warnings
    >>> from fitops import each, linear_fit
    >>> with warnings.catch_warnings(action="ignore", category=FitWarning):
    ...     each(linear_fit)([[0, 1], [1, 1]], [[1, 3], [1, 3]]).ok
    array([ True, False])
    """


_QUIET = ContextVar("quiet", default=False)


@contextmanager
def without_fit_warnings() -> Iterator[None]:
    """Hold back our own warnings, in this thread or task only. The filters are never touched."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(message: str) -> None:
    """Warn at the user's own line, however deep the operators are nested."""
    if _QUIET.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("fitops", "numpy"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def listed(names: Iterable[object]) -> str:
    """Join as prose does: "a, b and c"."""
    *head, last = [str(name) for name in names] or ["nothing"]
    return f"{', '.join(head)} and {last}" if head else last


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 point", "3 points"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them."""
    from difflib import get_close_matches

    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The choices are {listed(choices)}."


# Keywords that people bring from curve_fit and polyfit, and what to write in their place.
_PEER_KEYWORDS = {
    "sigma": "Use yerr= for absolute 1σ errors, or weights= for relative ones.",
    "w": "Use weights=, which multiply squared residuals: polyfit's w, squared.",
    "p0": "Use start=, or give no starting values at all.",
    "bounds": "Give bounds when you build the fitter: least_squares(model, bounds=...).",
}


def unknown_keyword(name: str, known: Iterable[str], owner: object) -> TypeError:
    """The error for a keyword that `owner` does not take, with the nearest one that it does."""
    hint = _PEER_KEYWORDS.get(name) or suggestion(name, [*known, "nan_policy", "progress"])
    return TypeError(f"{owner} takes no keyword {name!r}. {hint}")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def require_count(name: str, value: object, least: int, most: float = float("inf")) -> int:
    """Return `value` as an int, if it is a whole number in range."""
    index = getattr(value, "__index__", None)
    if index is None or isinstance(value, bool) or not least <= index() <= most:
        reach = f"of at least {least}" if most == float("inf") else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {reach}, not {value!r}.")
    return int(index())


def require_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}.")
