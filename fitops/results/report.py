"""A result as text and as HTML."""

from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np

from fitops.arrays import Array, filled
from fitops.errors import OK, STATUSES, Status, counted
from fitops.solution import Solution


class Table(NamedTuple):
    title: str | None
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.6g}"  # adding 0.0 turns -0 into 0
    return " ".join(str(value).split())


def one_line(named: list[tuple[str, Any]], status: Status) -> str:
    parts = [f"{cell(name)}={cell(value)}" for name, value in named]
    return f"Fit({', '.join(parts + [f'status={status}'] * (status != Status.OK))})"


def tally(statuses: Array) -> str:
    counts = np.bincount(statuses)
    return ", ".join(f"{count} {status}" for status, count in zip(STATUSES, counts) if count)


def message(solution: Solution) -> str:
    statuses = filled(solution.status, solution.size)
    if solution.size > 1:
        return tally(statuses) if statuses.any() else ""
    if statuses[0] != OK:
        return solution.reason(0) or f"The fit ended as {STATUSES[statuses[0]]}."
    return "R² is undefined, because y is constant." if solution.sums.total_norm == 0 else ""


def remarks(solution: Solution) -> list[str]:
    noted = [
        (extra.remark, extra.values.sum()) for extra in solution.extras.values() if extra.remark
    ]
    return [remark(total) for remark, total in noted if total]


def single_table(
    solution: Solution,
    equation: str | None,
    params: Mapping[str, Any],
    errors: Mapping[str, float] | None,
    scores: Mapping[str, Any],
) -> Table:
    rows = [
        [name, cell(value), cell(errors[name]) if errors else ""] for name, value in params.items()
    ]
    rows += [[name, cell(value), ""] for name, value in scores.items()]
    status = STATUSES[np.asarray(solution.status).item()]
    facts = [counted(np.asarray(solution.sums.n).item(), "point"), f"status {status}"]
    notes = [note for note in (", ".join(facts), message(solution), *remarks(solution)) if note]
    return Table(equation, ["", "value", "stderr" if errors else ""], rows, notes)


def batch_table(solution: Solution, heads: list[Any], columns: Mapping[str, list[Any]]) -> Table:
    rows = [[cell(value) for value in row] for row in zip(heads, *columns.values())]
    if len(rows) < solution.size:
        rows.insert(len(rows) // 2, ["…"] * len(rows[0]))
    return Table(
        None,
        ["", *columns],
        rows,
        [f"{counted(solution.size, 'fit')}: {tally(filled(solution.status, solution.size))}"],
    )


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
