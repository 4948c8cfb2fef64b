"""`grouped`: one fit for the rows of each label, as in a group-by (APL's "key").

There are two ways to do it. A fitter that has `fit_groups`, as a linear one does, can take the
whole table without sorting it. Otherwise the rows are sorted by label, so that each group is a run
of rows, and groups of equal length are fitted together as a batch (`segmented.py`).
"""

from collections.abc import Callable, Iterable, Mapping

from fitops.composing.applied import Settings
from fitops.composing.operator import spreading
from fitops.composing.protocol import Fitter
from fitops.data.inputs.alignment import along_y, row_labels
from fitops.data.inputs.containers import is_lazy
from fitops.data.inputs.gate import Screened, read_rows, usable_rows
from fitops.data.inputs.labels import Groups, by_name
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import groups_of
from fitops.data.noise import given_noise
from fitops.operators.many.segmented import Segments, read_shared, require_fitter
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.results.solutions.solution import Solution

# `Fitter.fit_groups` is tried from this many groups, or this many rows. With fewer of both, sorting
# costs little and the groups make few batches, so they are solved just as single fits would be.
_MANY_GROUPS, _MANY_ROWS = 200, 100_000


def _prepare(inner: Fitter, shared: str | Iterable[str]) -> tuple[Fitter, Settings]:
    require_fitter(inner, "grouped")
    return inner, read_shared(shared)


@spreading(_prepare)
def grouped(fitter: Fitter, shared: str | Iterable[str] = ()) -> Callable[..., BatchFit]:
    """Fit the rows of each label separately, as a group-by does, at array speed.

    `grouped(fitting_fn, shared=())` returns a function, which you then call with the data:

        fits = grouped(fitting_fn)(x, y, *args, by=labels, **options)

    Use it for a long table with a column that says which site, sample or patient each row is from.
    The groups may differ in size, and their rows may come in any order. Each result equals a
    separate fit of that group, and a group that fails does not stop the others. Given only
    keywords, as in `grouped(shared="slope")`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`, with any operators around it; or
        any function of `(x, y)`. For windows within groups, give `by=` to `rolling` instead.
    shared : str or iterable of str, optional
        The names of parameters that are common to all the groups, which makes one global fit.

    Other Parameters
    ----------------
    These belong to the call that takes the data.

    x, y : array_like
        All n rows, in memory, as for a single fit.
    by : array_like
        A label for each row, such as text, a number or a date; none may be missing. A list or
        DataFrame of several such columns groups by their combinations. It is required, and may be
        given as the third positional argument.
    weights, yerr : array_like, optional
        Relative weights or absolute errors: one number, or one for each row.
    nan_policy : "raise" or "omit", default "raise"
        Whether a missing x or y fails its group, or is left out of it.
    progress : bool, default False
        Whether to show a bar.
    *args, **options
        Anything else goes to `fitting_fn` for every group, such as `start=` or the pin
        `intercept=0`, which is one number for all. Each group takes its part of `xerr=` or `ycov=`.

    Returns
    -------
    callable
        It returns one `Fit` of read-only arrays of shape (groups,), in the sorted order of the
        labels. Categories keep their own order.

        - `fits.labels`, `fits.slope`, `fits.stderr.slope` and `fits.status` have that shape.
        - `fits.at(label)` is one group's `Fit`. With several columns in `by`, a label is a tuple.
        - `fits(x)` predicts with every group, in shape (groups, points). `fits(x, by=labels)`
          predicts each row with its own group's curve.
        - `fits.to_dict()` gives columns for a DataFrame, the labels first.

    Warns
    -----
    FitWarning
        Once, with a count, if any fits are not ok. A failed fit is NaN, and `status` says why.

    See Also
    --------
    each : For curves that lie along an axis of an array, or in a list.

    Notes
    -----
    With `shared`, errors come from the joint covariance, with one residual variance, and `dof`,
    `aic`, `aicc` and `bic` are the global fit's. The cost is linear in the number of groups. It
    needs `least_squares`, with any of `with_scores`, `robust`, `poisson`, `reweighted`,
    `transformed` and your own batch operators around it.

    A plain function's ValueError, RuntimeError or ArithmeticError fails only its group. Other
    exceptions propagate, as does one that is raised for every group. Its own keywords go unchanged
    to every group, so one with a value for each row is refused.

    Examples
    --------
    >>> from fitops import grouped, linear_fit
    >>> x, y, site = [0, 0, 1, 1], [5, 1, 4, 3], ["b", "a", "b", "a"]
    >>> fits = grouped(linear_fit)(x, y, by=site)
    >>> fits.labels.tolist(), fits.slope.tolist()
    (['a', 'b'], [2.0, -1.0])
    >>> fits.at("b")
    Fit(intercept=5, slope=-1)
    >>> fits([2, 2], by=["a", "b"]).round(6)
    array([5., 3.])
    >>> grouped(linear_fit, shared="slope")(x, y, by=site).slope.round(6)
    array([0.5, 0.5])
    """

    def fit_groups(
        x: object, y: object, *args: object, by: object = None, **options: object
    ) -> BatchFit:
        if by is None:
            if not args:
                raise TypeError("grouped needs the rows' labels: call it as (x, y, by=labels).")
            by, args = args[0], args[1:]
        screened = read_table(x, y, args, options, by=by)
        groups = groups_of(screened.batch, by)
        solution = None if shared else _fit_without_sorting(fitter, screened, groups)
        if solution is None:
            order, starts, stops = groups.runs()
            solution = Segments.of(screened, starts, stops, order).fit(fitter, tuple(shared))
        report_failures(solution, options)
        return BatchFit(solution, Layout((groups.size,), groups.labels))

    return fit_groups


def _fit_without_sorting(fitter: Fitter, screened: Screened, groups: Groups) -> Solution | None:
    """All the groups' fits by `Fitter.fit_groups`, or None if they must be fitted in batches.

    That way can neither fail a group for an invalid row, nor show its progress.
    """
    small = groups.size < _MANY_GROUPS and screened.batch.n < _MANY_ROWS
    if small or screened.invalid is not None or screened.batch.hints.progress:
        return None
    codes = groups.codes if screened.omitted is None else groups.codes[~screened.omitted[0]]
    return fitter.fit_groups(usable_rows(screened), codes, groups.size)


def read_table(
    x: object,
    y: object,
    args: tuple[object, ...],
    options: Mapping[str, object],
    by: object,
    on: object = None,
) -> Screened:
    """Read the data as one table, a batch of one, with its missing and invalid rows flagged.

    `by` and `on` are not read here. They are only checked to be in memory and, if they carry an
    index, to line up with the rows.
    """
    if any(map(is_lazy, (x, y, on, *by_name(by).values()))):
        raise TypeError("Groups and windows need their rows in memory. Call .compute() first.")
    row_labels(x=along_y(x, y), y=y, on=on, **by_name(by), **given_noise(options))
    return read_rows(x, y, args, options)
