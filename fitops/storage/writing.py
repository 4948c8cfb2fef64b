"""A solution as JSON, in the terms of the format that docs/reference.md describes.

The file says what the numbers mean, and not how the classes are laid out, so the classes may change
while the format stays. Curves and errors are trees, and each node has a `kind`.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fitops.composing.lifting.fitted import PlainCurves
from fitops.composing.lifting.returned import unpack
from fitops.data.batch import Batch
from fitops.data.forms import Domain, Source
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import as_cells
from fitops.fitting.model_curves import LinearCurves, NonlinearCurves
from fitops.operators.profiled import Profiled
from fitops.results.solutions.curves import Curves, NoCurves
from fitops.results.solutions.minimized import Minimized
from fitops.results.solutions.parts import Parts, PartsUncertainty
from fitops.results.solutions.resampled import Resampled
from fitops.results.solutions.solution import Extra, Solution
from fitops.results.solutions.uncertainty import DelegatedUncertainty, Uncertainty
from fitops.results.solutions.units import TransformedCurves, TransformedUncertainty, Units
from fitops.storage.functions import plain_family, plain_function, plain_users_function
from fitops.storage.values import (
    Node,
    Unsavable,
    plain,
    plain_integer,
    plain_labels,
    require_room,
    sealed,
)
from fitops.support.arrays import Entry, filled, side_by_side
from fitops.support.errors import STATUSES
from fitops.support.expression import Function, show

_SAMPLE_POINTS = 7  # enough to tell one model from another; each is stored as text


@np.errstate(all="ignore")
def to_json(solution: Solution, layout: Layout, despite_failure: bool) -> str:
    require_room(size := solution.size)
    solution.require_one_noise("to_json")
    solution = solution.completed()
    sums, domain = solution.sums, solution.domain or Domain(None, None, False)

    def by_member(entry: Entry | None) -> object:
        return None if entry is None else plain(filled(entry, size))

    def named(entries: Mapping[str, Entry]) -> list[Node]:
        return [{"name": name, "values": by_member(entry)} for name, entry in entries.items()]

    writer, scale = _Writer(sample_of(domain, solution)), solution.error_scale()
    member_names = solution.structure.member_names
    return sealed(
        {
            "members": _layout(layout),
            "x": {
                "columns": domain.columns,
                "names": domain.names,
                "one_column": domain.one_column,
                "tuple_of_shape": domain.packed,
                "low": by_member(domain.low),
                "high": by_member(domain.high),
            },
            "outputs": domain.outputs
            and {"shape": domain.outputs.shape, "complex": domain.outputs.is_complex},
            "family": solution.minimized.family and plain_family(solution.minimized.family),
            "root_objective": by_member(_root_objective(solution.minimized)),
            "parameters": named(solution.params),
            "own_parameters": None if member_names is None else filled(member_names, size).tolist(),
            "scores": named(solution.scores),
            "status": [str(STATUSES[status]) for status in filled(solution.status, size)],
            "message": filled(solution.causes.reasons, size).tolist(),
            "best_of_failure": despite_failure,
            "n_points": by_member(sums.n),
            "n_free": by_member(sums.free),
            "dof": by_member(solution.minimized.joint_dof),
            "noise": sums.weighting,
            "root_rss": by_member(sums.residual_norm),
            "root_tss": by_member(sums.total_norm),
            "root_xerr": by_member(solution.minimized.xerr_norm),
            "other_data": solution.rows.altered,
            "sigma": by_member(scale.sigma),
            "sigma_dof": by_member(scale.dof),
            "extras": {name: _extra(extra, size) for name, extra in solution.extras.items()},
            "curves": writer.curves(solution.curves, size),
            "errors": writer.errors(solution.uncertainty, size),
        }
    )


def _root_objective(minimized: Minimized) -> Entry | None:
    """The format has NaN for a fit that maximises no likelihood."""
    if minimized.norm is None:
        return None
    return np.where(minimized.has_likelihood, minimized.norm, np.nan)


def _layout(layout: Layout) -> Node:
    labels, coords = layout.labels, layout.coords or {}
    return {
        "shape": layout.shape,
        "one_a_row": layout.by_row,
        "labels": labels
        and [{"name": name, **plain_labels(column)} for name, column in zip(*labels)],
        "takes_positions": layout.takes_positions,
        "dims": layout.dims,
        "coords": [
            {"name": name, "dims": dims, **plain_labels(values)}
            for name, (dims, values) in coords.items()
        ],
    }


def _extra(extra: Extra, size: int) -> object:
    """A plain count for each member, or else `best_of`'s ranking."""
    values = np.broadcast_to(extra.values, (size, *extra.values.shape[1:]))
    if extra.shown is None:
        return plain(values)
    rankings: Any = map(extra.shown, values)
    return [
        [line._asdict() | {"criterion": plain(line.criterion)} for line in ranking]
        for ranking in rankings
    ]


def sample_of(domain: Domain, solution: Solution | None = None) -> Batch:
    """Points at which to know a user's function again: in the range of x, where that is known."""
    count, low, high = _SAMPLE_POINTS, 1.0, 2.0
    if solution and np.any(solution.usable):
        first = int(np.argmax(solution.usable))
        if not solution.curves.pointwise:
            count = min(int(filled(solution.sums.n, solution.size)[first]), 10_000)
        if domain.low is not None:
            low, high = (filled(end, solution.size)[first] for end in (domain.low, domain.high))
    count = max(2, count // domain.outputs.cells) if domain.outputs else count
    x = np.linspace(low, high, count)
    x = x[:, None] * np.linspace(1, 0.5, len(domain.columns)) if domain.columns else x
    source = Source(names=domain.names, one_column=domain.one_column, packed=domain.packed)
    rows = Batch(x[None], np.zeros((1, count)), source=source)
    return as_cells(rows, domain.outputs) if domain.outputs else rows


class _Writer:
    """Writes the trees of curves and errors. Users' functions are sampled at the `sample`."""

    def __init__(self, sample: Batch) -> None:
        self.sample = sample

    def function(self, function: Function, curves: Curves, size: int) -> Node:
        return plain_function(function) or plain_users_function(
            show(function), curves, size, self.sample
        )

    def _model(self, curves: LinearCurves | NonlinearCurves, size: int) -> Node:
        node = self.function(curves.model, curves, size)
        return node | {"parameters": curves.model.names(curves.columns)} if "user" in node else node

    def curves(self, curves: Curves, size: int) -> Node:
        match curves:
            case Parts():
                return self._parts(curves, size, errors=False)
            case LinearCurves():
                return self._linear(curves, size)
            case NonlinearCurves():
                return {
                    "kind": "model",
                    "model": self._model(curves, size),
                    "parameters": plain(side_by_side(curves.params, size)),
                    "factor": plain(curves.unscaled_factor),
                    "row_by_row": curves.pointwise,
                }
            case TransformedCurves():
                inner = self._within(curves.units).curves(curves.inner, size)
                transform = self._units(curves, size)
                return {"kind": "transformed", "transform": transform, "curves": inner}
            case PlainCurves():
                function = curves.fitted_fn and self.function(curves.fitted_fn, curves, size)
                returned = list(map(_returned, filled(curves.results, size)))
                return {"kind": "fitted function", "function": function, "returned": returned}
            case NoCurves():
                return {"kind": "failed"}
        raise Unsavable("its curves are a plug-in's, whose meaning fitops does not know")

    def _linear(self, curves: LinearCurves, size: int) -> Node:
        frame, local = curves.frame, curves.frame.free is None
        rows = np.broadcast_arrays(*map(np.atleast_2d, frame.cov_factor(local)))
        return {
            "kind": "linear",
            "model": self._model(curves, size),
            "origin": plain(side_by_side(frame.origins, size)),
            "coefficients": plain(side_by_side(frame.coefs, size)),
            "factor": plain(np.stack(rows, axis=1)),
            "factor_about": "origin" if local else "zero",
            "row_by_row": curves.pointwise,
        }

    def _within(self, units: Units) -> "_Writer":
        """The writer for what is inside a transform, whose sample is in the transformed x."""
        return _Writer(units.with_x(self.sample))

    def _units(self, curves: TransformedCurves, size: int) -> Node:
        """A transform by its functions' names or, if any is a user's, by the curve's values."""
        x, y = curves.units
        nodes = [function and plain_function(function) for function in (x, *(y or (None, None)))]
        if nodes.count(None) > (x is None) + 2 * (y is None):
            return plain_users_function("transform", curves, size, self.sample)
        return dict(zip(("x", "y", "y_inverse"), nodes))

    def _parts(self, parts: Parts, size: int, errors: bool) -> Node:
        parts.require_same_columns()
        return {
            "kind": "by member",
            "parameters": parts.names,
            "parts": [
                {
                    "members": members.tolist(),
                    "parameters": piece.names,
                    "curves": self.curves(piece.curves, len(members)),
                    **({"errors": self.errors(piece.uncertainty, len(members))} if errors else {}),
                }
                for members, piece in parts.groups(size)
            ],
        }

    def errors(self, uncertainty: Uncertainty, size: int) -> Node:
        match uncertainty:
            case PartsUncertainty():
                return self._parts(uncertainty.parts, size, errors=True)
            case TransformedUncertainty():
                inner = self._within(uncertainty.units).errors(uncertainty.inner, size)
                curves = TransformedCurves(uncertainty.curves, uncertainty.units)
                return {"kind": "transformed", "curves": self.curves(curves, size), "errors": inner}
            case DelegatedUncertainty():
                curves_node = self.curves(uncertainty.curves, size)
                inner = self.errors(uncertainty.inner, size)
                return {"kind": "of other curves", "curves": curves_node, "errors": inner}
            case Profiled():
                inner = self.errors(uncertainty.inner, size)
                level, limits = uncertainty.level, plain(uncertainty.limits)
                return {"kind": "profiled", "level": level, "limits": limits, "errors": inner}
            case Resampled():
                require_room(uncertainty.usable.size)
                return {
                    "kind": "resampled",
                    "draws": plain(uncertainty.samples),
                    "usable": uncertainty.usable.tolist(),
                    "dof": plain(uncertainty.dof),
                    "absorbed_dof": plain(filled(uncertainty.absorbed, size)),
                    "seed": plain_integer(uncertainty.seed),
                    "curves": self.curves(
                        uncertainty.refits_of(slice(None), size), uncertainty.usable.size
                    ),
                }
        return {"kind": "linearised"}


def _returned(result: object) -> Node | None:
    """What a plain fitting function returned, so that its fitted function can have it again."""
    if result is None:
        return None
    parts = unpack(result)
    if parts is None:
        raise Unsavable(f"its fitting function returned a {type(result).__name__}, not numbers")
    names, values = parts
    if isinstance(result, np.ndarray | Real):
        return {"form": "array", "values": plain(result)}
    form = "dict" if isinstance(result, Mapping) else "named" if names else type(result).__name__
    numbers = [plain(float(v) if isinstance(v, Real) else None) for v in values]
    return {"form": form, "names": names, "values": numbers}
