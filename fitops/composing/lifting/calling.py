"""Call a plain fitting function on one member of a batch, as its user would have called it.

The function gets copies of x and y, with x in the form that the user gave, and that member's noise
and options. Being a black box, it could silently ignore some of them, or pair them with the wrong
rows. `Caller` checks for that before and after each call, and raises an error that says what to
write instead.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from toolz import valmap

from fitops.composing.protocol import FittingFunction
from fitops.data.batch import CURRENT_CURVE, Batch, ByMember, current_curve
from fitops.data.forms import Outputs
from fitops.data.inputs.containers import shape_of
from fitops.data.inputs.outputs import as_given
from fitops.results.batch_fit import BatchFit
from fitops.results.fit import Fit
from fitops.results.solutions.curves import is_pointwise
from fitops.support.arrays import filled, of_member
from fitops.support.errors import (
    FitError,
    NoCurve,
    NoiseOfOtherRows,
    Status,
    unknown_keyword,
    without_fit_warnings,
)
from fitops.support.expression import show, signature_of

# With more rows than this, an option as long as the data is taken to have a value for each row. A
# lower limit would refuse options, such as starting values, that have that length by chance. A
# higher one would let more options be paired with the wrong rows.
_FEW_ROWS = 8
# How to get a `w` that means 1/σ, as np.polyfit's does, from each keyword. It is for messages.
_ROOTS_OF_WEIGHTS = {"weights": "np.sqrt(weights)", "yerr": "1 / yerr", "sigma": "1 / yerr"}


class Caller:
    """A plain fitting function, with what its signature says about the keywords that it takes.

    `named` lists the arguments that can be given by keyword, and `open_ended` says whether it takes
    `**options`. A function whose signature cannot be read is assumed to take any keyword.
    """

    def __init__(self, function: FittingFunction) -> None:
        self.function, self.name = function, show(function)
        try:
            arguments = list(signature_of(function).parameters.values())
        except ValueError:
            arguments = [inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)]
        self.named = [
            a.name for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)
        ]
        self.open_ended = any(a.kind is a.VAR_KEYWORD for a in arguments)

    def require_callable_on(self, batch: Batch) -> None:
        """Refuse a batch without rows, or with noise or options that the function cannot take."""
        if batch.source.outputs and not batch.noise.independent:
            raise batch.source.outputs.refusal(", called directly")
        if not self.open_ended:
            for keyword in (*batch.options, *batch.noise.arrays()):
                if keyword not in self.named:
                    raise self._refusal(keyword)
        if batch.origin.table_length > _FEW_ROWS:
            self._require_no_option_by_row(batch)
        if not batch.n:
            raise FitError("There are no rows to fit.", Status.TOO_FEW_POINTS)

    def on(self, batch: Batch, member: int) -> object:
        """Call the function on one member of the batch, and return its result."""
        if (
            batch.origin.rows is not None
            and (np.diff(rows := of_member(batch.origin.rows, member)) < 0).any()
        ):
            # Resampled rows are put back in their original order, since some functions, such as
            # splines, need x to be sorted.
            one = batch.take(slice(member, member + 1))
            batch, member = one.take_rows(np.argsort(rows, kind="stable")[None]), 0
        if batch.source.outputs:
            return self._on_outputs(batch.take(slice(member, member + 1)), batch.source.outputs)
        data = batch.given_x(member), batch.y[member].copy()
        result = self._call(batch, member, data, batch.noise.as_options(member))
        if batch.origin.full_x is not None and isinstance(result, Fit):
            self._require_no_omitted_x(result, batch.take(slice(member, member + 1)))
        if batch.noise.xerr is not None and "xerr" not in self.named:
            self._require_xerr_used(result)
        return result

    def _require_no_omitted_x(self, fit: Fit, one: Batch) -> None:
        """Refuse a fit whose model reads all of x, as a convolution does, when rows were omitted.

        Such a model needs the x of the omitted rows too. Our fitters supply it, but a closure gets
        only the rows that count, so wrapping a fitter in one would change the result.
        """
        curves, one = fit._solution.curves, fit._solution.arranged(one)
        with suppress(NoCurve):
            if not is_pointwise(curves, one.with_origin(full_x=None), reverse=False):
                raise TypeError(
                    f"{self.name} gets only the rows that count, but its model reads all of x. "
                    "Write it as a @batch_operator, or mask the rows inside it: "
                    "lambda x, y: f(x, np.ma.array(y, mask=omitted))."
                )

    def _require_xerr_used(self, result: object) -> None:
        """Refuse a result that shows no use of `xerr`, which `**options` may have swallowed."""
        if not (isinstance(result, Fit) and result._solution.minimized.xerr_norm is not None):
            raise TypeError(
                f"{self.name} got xerr among its keywords, but returned no Fit that was made with "
                "it. Name what it uses: (x, y, xerr, yerr), or else (x, y, yerr) or "
                "(x, y, weights), and it is refitted for the errors in x."
            )

    def _on_outputs(self, one: Batch, outputs: Outputs) -> Fit:
        """Call the function on a member whose y has several columns, or is complex.

        It must return a `Fit`, since nothing else can show that y was read as one model's outputs.
        """
        x, y, as_table = as_given(one)
        try:
            result = self._call(one, 0, (x, y), valmap(as_table, one.noise.as_options(0)))
        except (TypeError, ValueError, IndexError) as error:
            if isinstance(error, FitError):
                raise
            raise outputs.refusal() from error
        if not (isinstance(result, Fit) and result._domain.outputs == outputs):
            raise outputs.refusal()
        return result

    def _call(
        self, batch: Batch, member: int, data: tuple[object, object], noise: Mapping[str, object]
    ) -> object:
        """Make the call, with `data` as x and y, and explain the errors that we recognise."""
        options = {
            k: v.item(member) if isinstance(v, ByMember) else v for k, v in batch.options.items()
        }
        position = 0 if batch.origin.members is None else of_member(batch.origin.members, member)
        place = (not batch.origin.shape and CURRENT_CURVE.get()) or (batch.origin.shape, position)
        form = valmap(lambda entry: filled(entry, batch.size)[member], batch.hints.form or {})
        try:
            # A fitter of ours that the function calls learns here which curve it has, so that it
            # can pick its value from an option that has one for each curve. It must not warn,
            # since its status is kept, and the outermost call reports it.
            with current_curve(*place, form), without_fit_warnings():
                result = self.function(*data, *batch.args, **options, **noise)
        except (TypeError, ValueError) as error:
            if isinstance(error, NoiseOfOtherRows) and batch.guard.refusal:
                raise batch.guard.refusal("drops rows without omit=") from error
            batch.require_numbers()  # If x is text or dates, that is the likely cause.
            if "must not exceed" in str(error):  # This is how curve_fit reports too few points.
                raise FitError(str(error), Status.TOO_FEW_POINTS) from error
            raise
        if result is None or isinstance(result, BatchFit):
            what = "None" if result is None else "many fits"
            raise TypeError(f"{self.name} returned {what} instead of parameters, or one Fit.")
        return result

    def _require_no_option_by_row(self, batch: Batch) -> None:
        """Refuse an argument with a value for each original row, as this batch has other rows."""
        bound = getattr(self.function, "keywords", {})
        for name, value in {**dict(enumerate(batch.args)), **bound, **batch.options}.items():
            shape = () if isinstance(value, tuple) else shape_of(value)
            by_member = isinstance(value, ByMember) or (
                self.open_ended and shape == batch.origin.shape
            )
            if shape[:1] == (batch.origin.table_length,) and not by_member:
                raise TypeError(
                    f"The option {name!r} has a value for each row, but this fit uses other rows. "
                    "Only weights= and yerr= follow their rows: adapt the function to take one."
                )

    def _refusal(self, keyword: str) -> TypeError:
        """The error for a keyword that the function does not take."""
        if not (keyword in _ROOTS_OF_WEIGHTS and "w" in self.named):
            error = unknown_keyword(keyword, self.named[2:], self.name)
            return TypeError(f"{error} If an operator added it, take **options and pass them on.")
        name, adapter = self.name, _ROOTS_OF_WEIGHTS[keyword]
        return TypeError(
            f"{name} takes no keyword {keyword!r}. If its w means 1/σ, adapt it: "
            f"lambda x, y, {keyword.replace('sigma', 'yerr')}: {name}(x, y, ..., w={adapter})."
        )
