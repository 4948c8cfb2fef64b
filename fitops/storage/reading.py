"""Open a saved fit. Each function here undoes its namesake in `writing`.

Nothing in the text is run: its names only choose among functions that fitops has, or that the
caller supplied. Every file that a release has written must go on opening here.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np

from fitops.composing.lifting.finished import finished_units
from fitops.composing.lifting.fitted import PlainCurves, plain_curves
from fitops.data.batch import Batch
from fitops.data.forms import Domain, Outputs
from fitops.data.inputs.labels import Labels
from fitops.data.inputs.layout import Layout
from fitops.fitting.design import computed_design, declared_design
from fitops.fitting.model_curves import LinearCurves, ModelCurves, NonlinearCurves
from fitops.models import Model
from fitops.models.finished import finished_model
from fitops.models.formula import Formula, is_open_ended
from fitops.models.outputs import adapted
from fitops.operators.bootstrap import failed_draws
from fitops.operators.profiled import Profiled
from fitops.operators.ranking import Candidate, ranking_of, winners
from fitops.results.batch_fit import BatchFit
from fitops.results.fit import Fit
from fitops.results.record import Record
from fitops.results.solutions.curves import Curves, NoCurves
from fitops.results.solutions.minimized import Estimator, Minimized
from fitops.results.solutions.parts import Parts, PartsUncertainty, Piece
from fitops.results.solutions.resampled import Resampled
from fitops.results.solutions.solution import (
    Causes,
    ErrorScale,
    Extra,
    Rows,
    Solution,
    Structure,
    Sums,
)
from fitops.results.solutions.uncertainty import LINEARISED, DelegatedUncertainty, Uncertainty
from fitops.results.solutions.units import TransformedCurves, TransformedUncertainty, Units
from fitops.solvers.linear.solving import LocalCurve
from fitops.storage.functions import C, Supplied, read_family, read_function, recognised
from fitops.storage.values import Node, floats, integers, read_labels, unsealed
from fitops.storage.writing import sample_of
from fitops.support.arrays import Array, Entry, entries_of
from fitops.support.errors import STATUSES, FitError, Status

M = TypeVar("M", bound=ModelCurves)


@np.errstate(all="ignore")
def from_json(text: str | bytes, fitting_fn: object) -> Fit:
    saved, supplied = unsealed(text), Supplied(fitting_fn)
    try:
        layout, solution = _layout(saved["members"]), _solution(saved, supplied)
    except FitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FitError(f"This saved fit is damaged: reading it gave {error!r}.") from None
    if layout.shape:
        return BatchFit(solution, layout)
    return Fit(solution, despite_failure=saved["best_of_failure"])


def _layout(node: Node) -> Layout:
    columns = node["labels"]
    labels = columns and Labels(
        tuple(column["name"] for column in columns), list(map(read_labels, columns))
    )
    coords = {item["name"]: (tuple(item["dims"]), read_labels(item)) for item in node["coords"]}
    shape, dims = integers(node["shape"]), _tuple(node["dims"])
    return Layout(shape, labels, node["one_a_row"], dims, coords, node["takes_positions"])


def _tuple(items: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if items is None else tuple(items)


def _named(nodes: list[Node]) -> dict[str, Entry]:
    return {node["name"]: floats(node["values"]) for node in nodes}


def _entry(values: object) -> Entry | None:
    return None if values is None else floats(values)


def _solution(saved: Node, supplied: Supplied) -> Solution:
    x, size, member_names = saved["x"], len(saved["status"]), saved["own_parameters"]
    outputs, ends = saved["outputs"], (_entry(x["low"]), _entry(x["high"]))
    packed = None if x["tuple_of_shape"] is None else integers(x["tuple_of_shape"])
    outputs = outputs and Outputs(integers(outputs["shape"]), outputs["complex"])
    form = _tuple(x["columns"]), _tuple(x["names"]), x["one_column"], packed
    domain = Domain(*form, outputs, *ends)
    reader = _Reader(sample_of(domain), supplied)
    norms = _entry(saved["root_rss"]), _entry(saved["root_tss"])
    return Solution(
        size,
        _named(saved["parameters"]),
        reader.curves(saved["curves"], size),
        Sums(np.array(saved["n_points"], int), floats(saved["n_free"]), saved["noise"], *norms),
        np.array([STATUSES.index(Status(status)) for status in saved["status"]]),
        domain,
        ErrorScale(floats(saved["sigma"]), floats(saved["sigma_dof"])),
        _named(saved["scores"]),
        reader.errors(saved["errors"], size),
        {name: _EXTRAS[name](values) for name, values in saved["extras"].items()},
        Causes(np.fromiter(saved["message"], object)),
        Rows(saved["other_data"]),
        Structure(member_names=member_names and np.fromiter(map(_tuple, member_names), object)),
        _minimized(saved, supplied),
    )


def _minimized(saved: Node, supplied: Supplied) -> Minimized:
    """The format does not name the estimator. An objective of NaN means it had no likelihood."""
    family = saved["family"] and read_family(saved["family"], supplied)
    norm = _entry(saved["root_objective"])
    estimator: Entry = Estimator.LEAST_SQUARES
    if family:
        estimator = Estimator.POISSON if family.absolute else Estimator.QUASI_LIKELIHOOD
    elif norm is not None:
        estimator = np.where(np.isnan(norm), Estimator.M_ESTIMATE, estimator)
    xerr_norm, joint_dof = _entry(saved.get("root_xerr")), _entry(saved["dof"])
    return Minimized(estimator, norm, family, xerr_norm=xerr_norm, joint_dof=joint_dof)


def _ranking(members: list[list[Node]]) -> Extra:
    def candidate(line: Node) -> Candidate:
        return Candidate(**line)._replace(criterion=float(line["criterion"]))

    return ranking_of([list(map(candidate, lines)) for lines in members])


_EXTRAS: dict[str, Callable[..., Extra]] = {
    "winner": lambda values: winners(np.array(values, int)),
    "ranking": _ranking,
    "failed_draws": lambda values: failed_draws(np.array(values, int)),
}


class _Reader:
    """Reads the trees of curves and errors, with the user's functions from those `supplied`."""

    def __init__(self, sample: Batch, supplied: Supplied) -> None:
        self.sample, self.supplied = sample, supplied

    def _built(self, node: Node, offered: Iterable[object], build: Callable[..., C]) -> C:
        """From our function of that name; or from whichever of the user's gives the saved curve."""
        if "user" not in node:
            return build(read_function(node))

        def candidates() -> Iterator[C]:
            for function in offered:
                with suppress(TypeError, FitError):  # it has other parameters
                    yield build(function)

        return recognised(node, candidates(), self.sample, self.supplied.given)

    def _points(self, function: Node) -> Batch:
        """Where a user's function is known to work: at the x that was stored with its values."""
        return self.sample.at(floats(function["x"])[None]) if "x" in function else self.sample

    def _with_fingerprint(self, curves: M, function: Node, params: Array) -> M:
        """So that an opened fit, like a fresh one, refuses once its model has changed."""
        if not curves.model.is_fixed and curves.model.state() is None:
            curves.take_fingerprint(self._points(function).x[0], params)
        return curves

    def curves(self, node: Node, size: int) -> Curves:
        match node["kind"]:
            case "by member":
                return self._parts(node, size)
            case "linear":
                return self._built(
                    node["model"], self.supplied.models(), lambda model: self._linear(node, model)
                )
            case "model":
                return self._built(
                    node["model"], self.supplied.models(), lambda model: self._model(node, model)
                )
            case "transformed":
                return self._transformed(node, size)
            case "fitted function":
                return self._plain(node)
            case "failed":
                return NoCurves()
        raise KeyError(node["kind"])

    def _adapted(self, model: Model, count: int, node: Node) -> Model:
        """As the fit had it: with this many parameters, under their names, on its form of x."""
        names, columns = node["model"].get("parameters"), self.sample.columns
        if isinstance(model, Formula) and is_open_ended(model):
            model = model if names == [model.arguments[-1].name] else model.with_count(count)
        model = adapted(model, self.sample.source)
        if len(model.names(columns)) != count or names not in (None, list(model.names(columns))):
            raise TypeError
        return model

    def _model(self, node: Node, model: Model) -> Curves:
        params = floats(node["parameters"])
        model = self._adapted(model, params.shape[1], node)
        columns, pointwise = self.sample.columns, node["row_by_row"]
        model, factor = finished_model(model, columns, pointwise), floats(node["factor"])
        curves = NonlinearCurves(model, columns, entries_of(params), factor, pointwise)
        member = int(node["model"].get("member", 0))
        return self._with_fingerprint(curves, node["model"], params[member])

    def _linear(self, node: Node, model: Model) -> Curves:
        columns = self.sample.columns
        coefs, factor = floats(node["coefficients"]), floats(node["factor"])
        count, design = coefs.shape[1], declared_design(model, columns)
        if design is None:
            model = self._adapted(model, count - 2, node)
            design = computed_design(model, columns, node["row_by_row"])
        square = np.pad(factor, [(0, 0), (0, 0), (0, count - factor.shape[2])])
        rows = [entries_of(row) for row in square.swapaxes(0, 1)]
        free = None if node["factor_about"] == "origin" else tuple(range(count))
        frame = LocalCurve(
            design.basis, entries_of(floats(node["origin"])), entries_of(coefs), rows, free
        )
        model = finished_model(model, columns, node["row_by_row"])
        curves = LinearCurves(model, columns, frame, design.places)
        return self._with_fingerprint(curves, node["model"], np.ones(len(model.names(columns))))

    def _transformed(self, node: Node, size: int) -> TransformedCurves:
        inner, transform = self.curves(node["curves"], size), node["transform"]
        if "user" in transform:
            points = self._points(transform)
            points = points._replace(y=np.atleast_2d(floats(transform.get("y", 1.0))))
            offered = (finished_units(units, points) for units in self.supplied.units())
            return self._built(transform, offered, partial(TransformedCurves, inner))
        x, forth, back = (
            transform[key] and read_function(transform[key]) for key in ("x", "y", "y_inverse")
        )
        return TransformedCurves(inner, Units(x, forth and (forth, back)))

    def _plain(self, node: Node) -> Curves:
        results = np.fromiter(map(_returned, node["returned"]), object)
        if node["function"] is None:
            return PlainCurves(None, results, predicts=False)
        points = self._points(node["function"]).take(np.zeros(len(results), int))
        return self._built(
            node["function"],
            self.supplied.fitted_fns(),
            lambda function: plain_curves(function, results, points),
        )

    def _parts(self, node: Node, size: int) -> Parts:
        position, pieces = np.full(size, -1), []
        ends = tuple(accumulate(len(part["members"]) for part in node["parts"]))
        for part, end in zip(node["parts"], ends):
            count = len(part["members"])
            position[list(integers(part["members"]))] = np.arange(end - count, end)
            errors = self.errors(part["errors"], count) if "errors" in part else LINEARISED
            pieces.append(
                Piece(self.curves(part["curves"], count), errors, tuple(part["parameters"]))
            )
        return Parts(tuple(pieces), ends, position, tuple(node["parameters"]))

    def errors(self, node: Node, size: int) -> Uncertainty:
        match node["kind"]:
            case "linearised":
                return LINEARISED
            case "by member":
                return PartsUncertainty(self._parts(node, size))
            case "transformed":
                curves = self._transformed(node["curves"], size)
                return TransformedUncertainty(
                    self.errors(node["errors"], size), curves.inner, curves.units
                )
            case "of other curves":
                return DelegatedUncertainty(
                    self.errors(node["errors"], size), self.curves(node["curves"], size)
                )
            case "profiled":
                return Profiled(
                    self.errors(node["errors"], size), floats(node["limits"]), node["level"]
                )
            case "resampled":
                usable = np.array(node["usable"], bool)
                dofs = floats(node["dof"]), floats(node["absorbed_dof"])
                refits = self.curves(node["curves"], usable.size)
                draws, seed = floats(node["draws"]), int(node["seed"])
                return Resampled(draws, usable, *dofs, refits, np.arange(size), seed)
        raise KeyError(node["kind"])


def _returned(node: Node | None) -> object:
    """What a plain fitting function returned, in the form that its fitted function expects."""
    if node is None:
        return None
    values = floats(node["values"])
    if node["form"] == "array":
        return values
    if node["names"] is None:
        return values.tolist() if node["form"] == "list" else tuple(values.tolist())
    named = dict(zip(node["names"], values.tolist()))
    return named if node["form"] == "dict" else Record(named)
