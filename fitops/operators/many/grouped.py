"""`grouped`: one fit for each label (APL's key)."""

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

# With fewer of both, the groups make few batches, in which small fits get more care.
_MANY_GROUPS, _MANY_ROWS = 200, 100_000


def _prepare(inner: Fitter, shared: str | Iterable[str]) -> tuple[Fitter, Settings]:
    require_fitter(inner, "grouped")
    return inner, read_shared(shared)


@spreading(_prepare)
def grouped(fitter: Fitter, shared: str | Iterable[str] = ()) -> Callable[..., BatchFit]:
    """Fit the rows of each label, in label order. Parameters named in `shared` are common to all.

    In the call, `by` holds a label for each row: one column, or a list or DataFrame of several.

    >>> from fitops import linear_fit
    >>> fits = grouped(linear_fit)([0, 0, 1, 1], [5, 1, 4, 3], by=["b", "a", "b", "a"])
    >>> fits.labels.tolist(), fits.slope.tolist()
    (['a', 'b'], [2.0, -1.0])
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
        solution = None if shared else _all_at_once(fitter, screened, groups)
        if solution is None:
            order, starts, stops = groups.runs()
            solution = Segments.of(screened, starts, stops, order).fit(fitter, tuple(shared))
        report_failures(solution, options)
        return BatchFit(solution, Layout((groups.size,), groups.labels))

    return fit_groups


def _all_at_once(fitter: Fitter, screened: Screened, groups: Groups) -> Solution | None:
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
    """The gate, with a check that the columns which arrange the rows line up with them."""
    if any(map(is_lazy, (x, y, on, *by_name(by).values()))):
        raise TypeError("Groups and windows need their rows in memory. Call .compute() first.")
    row_labels(x=along_y(x, y), y=y, on=on, **by_name(by), **given_noise(options))
    return read_rows(x, y, args, options)
