"""`grouped`: one fit for each label (APL's key)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.inputs.gate import Screened, read_rows, require_same_index
from fitops.inputs.labels import read_groups
from fitops.lazy import is_lazy
from fitops.lifting.lift import lift
from fitops.many.spreading import Segments, read_shared, report_failures
from fitops.protocol import Fitter, Spreader
from fitops.results.batch_fit import BatchFit


def grouped(fitting_fn: Callable[..., Any], shared: str | Iterable[str] = ()) -> "Grouped":
    """Fit the rows of each label, in label order. Parameters named in `shared` are common to all.

    >>> from fitops import linear_fit
    >>> fits = grouped(linear_fit)([0, 0, 1, 1], [5, 1, 4, 3], by=["b", "a", "b", "a"])
    >>> fits.labels.tolist(), fits.slope.tolist()
    (['a', 'b'], [2.0, -1.0])
    """
    return Grouped(lift(fitting_fn, "grouped"), read_shared(shared))


@dataclass(frozen=True, repr=False)
class Grouped(Spreader):
    spelling = "grouped"
    inner: Fitter
    shared: tuple[str, ...] = ()

    @np.errstate(all="ignore")
    def __call__(self, x: Any, y: Any, *args: Any, by: Any = None, **options: Any) -> BatchFit:
        """`by` holds a label for each row: one column, or a list or DataFrame of several."""
        if by is None:
            if not args:
                raise TypeError(f"{self} needs the rows' labels: call it as (x, y, by=labels).")
            by, args = args[0], args[1:]
        options = {**self.inner.gate_defaults, **options}
        screened = read_table(x, y, args, options, by=by)
        labels, order, starts, stops = read_groups(by, screened.batch.n)
        solution = Segments.of(screened, starts, stops, order).fit(self.inner, self.shared)
        report_failures(solution, options)
        return BatchFit(solution, (len(starts),), labels)


def read_table(
    x: Any, y: Any, args: tuple[Any, ...], options: Mapping[str, Any], by: Any, on: Any = None
) -> Screened:
    """The gate, with a check that the columns which arrange the rows line up with them."""
    several = isinstance(by, list | tuple) and len(by) > 0 and hasattr(by[0], "iloc")
    columns = {f"by[{j}]": column for j, column in enumerate(by)} if several else {"by": by}
    if any(map(is_lazy, (x, y, on, *columns.values()))):
        raise TypeError("Groups and windows need their rows in memory. Call .compute() first.")
    require_same_index(x=x, y=y, on=on, **columns)
    return read_rows(x, y, args, options)
