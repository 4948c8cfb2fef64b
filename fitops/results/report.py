"""Format a result as text and as HTML.

`single_table` and `batch_table` lay a result out as a `Table` of strings, which `as_text` renders
for `print` and `as_html` for a notebook. The sentences about statuses are made here too, so that
`Fit.message`, errors and warnings all word them alike.
"""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fitops.data.noise import is_absolute
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, filled
from fitops.support.errors import OK, STATUSES, Status, counted

# The most significant digits in a cell. With more, an exact fit would show its rounding error, and
# with fewer, a precise value could be cut off before the digits that its error affects.
_MOST_DIGITS = 14


class Table(NamedTuple):
    """A result laid out as strings, with an optional title above and lines of notes below."""

    title: str | None
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def cell(value: object, error: float = math.nan) -> str:
    """Format a value on one line: a float to six digits, or to the second digit of its error."""
    if isinstance(value, float | np.floating):
        ratio = abs(float(value)) / error if error > 0 else math.inf if error == 0 else 1.0
        wanted = math.ceil(math.log10(min(max(ratio, 1.0), 1e20))) + 2 if value == value else 0
        digits = min(_MOST_DIGITS, wanted)
        return f"{value + 0.0:.{max(6, digits)}g}"  # adding 0.0 turns -0 into 0
    return " ".join(str(value).split())


def one_line(named: Sequence[tuple[str, object]], status: object) -> str:
    """Return the `repr` of a single fit, which shows its status unless that is `ok`."""
    parts = [f"{cell(name)}={cell(value)}" for name, value in named]
    return f"Fit({', '.join(parts + [f'status={status}'] * (status != Status.OK))})"


def tally(statuses: Array) -> str:
    """Count the status codes in words, such as "8 ok, 2 undetermined"."""
    counts = np.bincount(statuses)
    return ", ".join(f"{count} {status}" for status, count in zip(STATUSES, counts) if count)


def message(solution: Solution) -> str:
    """Return `Fit.message`: why a fit is not `ok` or has no R², or a tally for a batch."""
    statuses = filled(solution.status, solution.size)
    if solution.size > 1:
        return tally(statuses) if statuses.any() else ""
    if statuses[0] != OK:
        return solution.reason(0) or f"The fit ended as {STATUSES[statuses[0]]}."
    return "R² is undefined, because y is constant." if solution.sums.total_norm == 0 else ""


def remarks(solution: Solution) -> list[str]:
    """Return the warnings that the solution's extras call for, such as of failed draws."""
    noted = [
        (extra.remark, extra.values.sum()) for extra in solution.extras.values() if extra.remark
    ]
    return [remark(total) for remark, total in noted if total]


def single_table(
    solution: Solution,
    equation: str | None,
    params: Mapping[str, object],
    errors: Mapping[str, float],
    scores: Mapping[str, object],
) -> Table:
    """Lay out one fit, with a row for each parameter and score. `errors` may be empty."""
    rows = [
        [name, cell(value, errors[name]), cell(errors[name])] if errors else [name, cell(value), ""]
        for name, value in params.items()
    ]
    rows += [[name, cell(value), ""] for name, value in scores.items()]
    status = STATUSES[np.asarray(solution.status).item()]
    facts = [counted(np.asarray(solution.sums.n).item(), "point"), f"status {status}"]
    remarked = _goodness_of_fit(solution), message(solution), *remarks(solution)
    notes = [", ".join(facts), *filter(None, remarked)]
    return Table(equation, ["", "value", "stderr" if errors else ""], rows, notes)


def _goodness_of_fit(solution: Solution) -> str:
    """Return a line that sets χ² or the Poisson deviance beside its degrees of freedom.

    A ratio near 1 says that the model fits. That needs noise of a known size, so the line is empty
    for other fits. Under `shared=` the ratio is left out, since χ² is one member's and the degrees
    of freedom are the global fit's.
    """
    is_poisson = solution.minimized.family and solution.minimized.family.absolute
    root = solution.minimized.norm if is_poisson else solution.sums.residual_norm
    if not (is_poisson or is_absolute(solution.sums.weighting)) or root is None:
        return ""
    name = "deviance" if is_poisson else "χ²"
    total, dof = np.square(root).item(), np.asarray(solution.dof).item()
    ratio = (
        f", {name}/dof = {total / dof:.4g}"
        if dof > 0 and solution.minimized.joint_dof is None
        else ""
    )
    return f"{name} = {total:.6g}, dof = {dof:g}{ratio}"


def batch_table(
    solution: Solution, row_labels: Sequence[object], columns: Mapping[str, Array]
) -> Table:
    """Lay out a batch, with a row for each member in `columns`.

    If those are fewer than all the members, a row of ellipses goes in the middle.
    """
    cells = [
        list(map(cell, values, columns.get(f"{name}_stderr", repeat(math.nan))))
        for name, values in columns.items()
    ]
    rows = [list(row) for row in zip(map(cell, row_labels), *cells)]
    if len(rows) < solution.size:
        rows.insert(len(rows) // 2, ["…"] * len(rows[0]))
    note = f"{counted(solution.size, 'fit')}: {tally(filled(solution.status, solution.size))}"
    return Table(None, ["", *columns], rows, [note])


def as_text(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([head.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for head, *rest in rows
    ]
    return "\n".join([*filter(None, [table.title]), *lines, *table.notes])


def as_html(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in cells)}</tr>"

    caption = f"<caption>{escape(table.title)}</caption>" if table.title else ""
    body = "".join(row(cells, "td") for cells in table.rows)
    notes = "".join(f"<p>{escape(note)}</p>" for note in table.notes)
    # The classes keep a notebook from reading dollar signs in a name as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>{caption}'
        f"<thead>{row(table.header, 'th')}</thead><tbody>{body}</tbody></table>{notes}</div>"
    )
