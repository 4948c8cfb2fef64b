"""Call a plain fitting function on one member of a batch, with the data as its user would."""

import inspect
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from toolz import valmap

from fitops.composing.protocol import FittingFunction
from fitops.data.batch import CURVE_IN_HAND, Batch, ByMember, Outputs, curve_in_hand
from fitops.data.inputs.containers import shape_of
from fitops.data.inputs.outputs import as_given
from fitops.results.batch_fit import BatchFit
from fitops.results.fit import Fit
from fitops.results.solutions.curves import treats_rows_alone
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

_FEW_ROWS = 8  # up to here, an option as long as the data may well be something else
_ROOTS_OF_WEIGHTS = {"weights": "np.sqrt(weights)", "yerr": "1 / yerr", "sigma": "1 / yerr"}


class Caller:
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
        if batch.source.outputs and not batch.noise.independent:
            raise batch.source.outputs.refusal(", called directly")
        if not self.open_ended:
            for keyword in (*batch.options, *batch.noise.arrays()):
                if keyword not in self.named:
                    raise self._refusal(keyword)
        if batch.origin.table_length > _FEW_ROWS:
            self._require_no_rows(batch)
        if not batch.n:
            raise FitError("There are no rows to fit.", Status.TOO_FEW_POINTS)

    def on(self, batch: Batch, member: int) -> object:
        if (
            batch.origin.rows is not None
            and (np.diff(rows := of_member(batch.origin.rows, member)) < 0).any()
        ):
            # Resampled rows go back in order, which a spline insists on.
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
        """Without the closure, a model that reads all of x would have had the omitted rows too."""
        curves, one = fit._solution.curves, fit._solution.arranged(one)
        with suppress(NoCurve):
            if not treats_rows_alone(curves, one.with_origin(full_x=None), reverse=False):
                raise TypeError(
                    f"{self.name} gets only the rows that count, but its model reads all of x. "
                    "Write it as a @batch_operator, or mask the rows inside it: "
                    "lambda x, y: f(x, np.ma.array(y, mask=omitted))."
                )

    def _require_xerr_used(self, result: object) -> None:
        """`**options` takes any keyword, so only the result can show that xerr was not dropped."""
        if not (isinstance(result, Fit) and result._solution.minimized.xerr_norm is not None):
            raise TypeError(
                f"{self.name} got xerr among its keywords, but returned no Fit that was made with "
                "it. Name what it uses: (x, y, xerr, yerr), or else (x, y, yerr) or "
                "(x, y, weights), and it is refitted for the errors in x."
            )

    def _on_outputs(self, one: Batch, outputs: Outputs) -> Fit:
        """Only a `Fit` can say that the columns of y were read as the outputs of one model."""
        x, y, table = as_given(one)
        try:
            result = self._call(one, 0, (x, y), valmap(table, one.noise.as_options(0)))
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
        options = {
            k: v.item(member) if isinstance(v, ByMember) else v for k, v in batch.options.items()
        }
        position = 0 if batch.origin.members is None else of_member(batch.origin.members, member)
        place = (not batch.origin.shape and CURVE_IN_HAND.get()) or (batch.origin.shape, position)
        form = valmap(lambda entry: filled(entry, batch.size)[member], batch.hints.form or {})
        try:
            # A status is kept, and reported by the outermost call.
            with curve_in_hand(*place, form), without_fit_warnings():
                result = self.function(*data, *batch.args, **options, **noise)
        except (TypeError, ValueError) as error:
            if isinstance(error, NoiseOfOtherRows) and batch.guard.refusal:
                raise batch.guard.refusal("drops rows without omit=") from error
            batch.require_numbers()  # if x is text or dates, that is the likely cause
            if "must not exceed" in str(error):  # curve_fit's TypeError for too few points
                raise FitError(str(error), Status.TOO_FEW_POINTS) from error
            raise
        if result is None or isinstance(result, BatchFit):
            what = "None" if result is None else "many fits"
            raise TypeError(f"{self.name} returned {what} instead of parameters, or one Fit.")
        return result

    def _require_no_rows(self, batch: Batch) -> None:
        """An option with a value for each row would no longer line up with the rows."""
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
        if not (keyword in _ROOTS_OF_WEIGHTS and "w" in self.named):
            error = unknown_keyword(keyword, self.named[2:], self.name)
            return TypeError(f"{error} If an operator added it, take **options and pass them on.")
        name, adapter = self.name, _ROOTS_OF_WEIGHTS[keyword]
        return TypeError(
            f"{name} takes no keyword {keyword!r}. If its w means 1/σ, adapt it: "
            f"lambda x, y, {keyword.replace('sigma', 'yerr')}: {name}(x, y, ..., w={adapter})."
        )
