"""`BatchFit`: the result of `each`, `grouped`, `rolling` and `expanding`.

It is a `Fit` with many members. Its solution holds them in one flat sequence, and its `Layout`
records the shape and labels that they had in the user's data. This class shows each number in that
shape, and adds ways to find a member by its label and to export them all.
"""

from functools import cached_property
from itertools import repeat
from typing import Any, cast

import numpy as np

from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.labels import LabelIndex, Labels, by_name
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import groups_of
from fitops.data.inputs.points import read_points
from fitops.data.segments import segment_batches
from fitops.results import report
from fitops.results.fit import Fit
from fitops.results.solutions.solution import Solution
from fitops.results.view import quietly
from fitops.support.arrays import Array, Entry, Flags, every, filled, take
from fitops.support.errors import STATUSES, FitError
from fitops.support.extras import require

_STATUS_NAMES = np.array([str(status) for status in STATUSES], dtype=object)


class BatchFit(Fit):
    """Many fits. Whatever a `Fit` gives as a number, this gives as an array in the batch's shape.

    Each separate fit is a *member*. Use `at` to get one as an ordinary `Fit`, and `to_dict` or
    `to_xarray` to get a table of them all. Indexing and unpacking run over the parameters and
    scores, as they do for one fit, and not over the members.

    Notes
    -----
    The arrays are read-only. A member that failed is NaN, and its `status` says why.

    Examples
    --------
    >>> import fitops as fo
    >>> fits = fo.each(fo.linear_r2)([0, 1, 2], [[1, 3, 5], [9, 8, 7]])
    >>> fits.slope
    array([ 2., -1.])
    >>> fits.at(1)
    Fit(intercept=9, slope=-1, r2=1)
    """

    def __init__(self, solution: Solution, layout: Layout) -> None:
        self.__dict__.update(_solution=solution, _layout=layout, _shape=layout.shape)

    @property
    def labels(self) -> Array:
        """Each member's label, or its flat position if the members have no labels.

        The labels are the groups of `grouped`, or the curves' own after `each` on a frame or a 2-D
        DataArray. With several columns of labels, each is a tuple.

        Examples
        --------
        >>> import fitops as fo
        >>> x, y = [0, 1, 2, 0, 1, 2], [1, 3, 5, 9, 8, 7]
        >>> fits = fo.grouped(fo.linear_r2)(x, y, by=list("aaabbb"))
        >>> fits.labels.tolist()
        ['a', 'b']
        """
        if self._layout.labels is None:
            return np.arange(self._solution.size).reshape(self._shape)
        return self._layout.labels.as_array()

    def at(self, *where: object) -> Fit:
        """Return one member as a single `Fit`.

        Parameters
        ----------
        *where
            The member's label, with a value for each column of labels. If there are no labels, its
            position, with an index for each axis of the batch. After `each`, a position is accepted
            beside labels too, unless the labels are numbers.

        Returns
        -------
        Fit
            That member. If it failed, its numbers are NaN and its `status` says why.

        Raises
        ------
        KeyError
            If no member has the label.
        IndexError
            If the position is not in the batch.

        Examples
        --------
        >>> import fitops as fo
        >>> x, y = [0, 1, 2, 0, 1, 2], [1, 3, 5, 9, 8, 7]
        >>> fits = fo.grouped(fo.linear_r2)(x, y, by=list("aaabbb"))
        >>> fits.at("b")
        Fit(intercept=9, slope=-1, r2=1)
        """
        member = self._position_of(where[0] if len(where) == 1 else where)
        return Fit(self._solution.take(slice(member, member + 1)))

    @cached_property
    def _directory(self) -> LabelIndex | None:
        """The index from labels to flat positions, or None if there are no labels."""
        return self._layout.labels and LabelIndex(self._layout.labels)

    def _position_of(self, key: object) -> int:
        """Return the flat position of the member with this label or, failing that, this index."""
        if self._directory:
            position = self._directory.position_of(key)
            if position is not None:
                return position
            if not (self._layout.takes_positions and hasattr(key, "__index__")):
                raise KeyError(f"No member has the label {key!r}. See fits.labels.")
        key = key if isinstance(key, tuple) else (key,)
        if len(key) != len(self._shape) or not all(
            hasattr(index, "__index__") and -length <= index < length
            for index, length in zip(key, self._shape)
        ):
            raise IndexError(f"{key} is not a position in a batch of shape {self._shape}.")
        return int(np.ravel_multi_index(key, self._shape, mode="wrap"))

    def _members_labelled(self, labels: Labels) -> Array:
        """Return the flat position of the member for each label, or raise `FitError`."""
        known = self._directory.positions_of(labels) if self._directory else repeat(None)
        try:
            pairs = zip(known, labels.as_array())
            return np.array([self._position_of(label) if i is None else i for i, label in pairs])
        except LookupError as error:
            raise FitError(*error.args) from None

    @quietly
    def __call__(self, x: object, by: object = None) -> Any:
        """Predict at x with every member or, given `by`, at each row with its own group's curve.

        Parameters
        ----------
        x : float or array_like
            The points. They are common to all members, unless their shape is the batch's followed
            by the points. For windows, an x with one value a row gives one prediction a row.
        by : array_like, optional
            A label for each row of x, which names the member that is to predict it.

        Returns
        -------
        ndarray
            The predictions, in the batch's shape followed by the points; with `by`, one for each
            row. They are NaN for a member that failed.

        Raises
        ------
        FitError
            If no member has one of the labels in `by`.

        Examples
        --------
        >>> import fitops as fo
        >>> x, y = [0, 1, 2, 0, 1, 2], [1, 3, 5, 9, 8, 7]
        >>> fits = fo.grouped(fo.linear_r2)(x, y, by=list("aaabbb"))
        >>> fits([0, 10]).round(2)
        array([[ 1., 21.],
               [ 9., -1.]])
        >>> fits([10, 10, 0], by=["a", "b", "b"]).round(2)
        array([21., -1.,  9.])
        """
        if by is None:
            return super().__call__(x)
        row_labels(x=x, **by_name(by))
        points, outline = read_points(x, self._domain, ())
        # Sort the rows by group, predict groups of equal length together, and scatter them back.
        grouping = groups_of(points, by)
        order, starts, stops = grouping.runs()
        members = self._members_labelled(grouping.labels)
        table, predicted = points.with_origin(rows=None).take_rows(order[None]), np.empty(points.n)
        for groups, batch in segment_batches(table, starts, stops, np.arange(len(starts))):
            assert batch.origin.rows is not None
            predicted[batch.origin.rows] = self._solution.take(members[groups]).predict(batch)
        predicted, outputs = predicted.reshape(outline), self._domain.outputs
        return outputs.from_cells(predicted) if outputs else predicted

    def to_dict(self) -> dict[str, Any]:
        """Return flat columns with a row for each member, for `pd.DataFrame` or `pl.DataFrame`.

        Returns
        -------
        dict of str to ndarray
            The labels, if any; then the parameters, each one's `<name>_stderr`, the scores,
            `n_points` and `status`. A label column whose name is taken gets the suffix `_label`.

        Examples
        --------
        >>> import fitops as fo
        >>> x, y = [0, 1, 2, 0, 1, 2], [1, 3, 5, 9, 8, 7]
        >>> fits = fo.grouped(fo.linear_r2)(x, y, by=list("aaabbb"))
        >>> columns = fits.to_dict()
        >>> columns["label"].tolist(), columns["slope"].round(2).tolist()
        (['a', 'b'], [2.0, -1.0])
        """
        columns = {name: values.reshape(-1) for name, values in self._arrays().items()}
        labels = self._layout.labels
        return (labels.as_columns(taken=columns) if labels else {}) | columns

    def to_xarray(self) -> Any:
        """Return the columns of `to_dict` as an xarray Dataset in the batch's shape.

        Returns
        -------
        xarray.Dataset
            If y was a DataArray, it lies on y's other dimensions and coordinates. Otherwise any
            labels are its coordinates, and without labels its dimensions are `dim_0`, `dim_1`, ….

        Raises
        ------
        ValueError
            If a coordinate of y has the name of a column.

        Examples
        --------
        >>> import fitops as fo
        >>> x, y = [0, 1, 2, 0, 1, 2], [1, 3, 5, 9, 8, 7]
        >>> fits = fo.grouped(fo.linear_r2)(x, y, by=list("aaabbb"))
        >>> round(float(fits.to_xarray().slope.sel(label="b")), 2)
        -1.0
        """
        columns, layout = self._arrays(), self._layout
        labels = layout.labels.as_columns(taken=columns) if layout.labels else {}
        unnamed = ["group"] if labels else [f"dim_{i}" for i in range(len(layout.shape))]
        dims = layout.dims or tuple(labels if len(labels) == 1 else unnamed)
        coords = layout.coords or {name: (dims, values) for name, values in labels.items()}
        for name in columns.keys() & {*dims, *coords}:
            raise ValueError(f"{name!r} is both a coordinate of y and a column here. Rename it.")
        variables = {name: (dims, np.array(values)) for name, values in columns.items()}
        return require("xarray", "to_xarray").Dataset(variables, coords)

    def _arrays(self) -> dict[str, Array]:
        """Return the columns of `to_dict`, without the labels and in the batch's shape."""
        return cast(dict[str, Array], dict(self._columns()))

    def __repr__(self) -> str:
        names = ", ".join([*self._solution.params, *self._solution.scores])
        tally = report.tally(filled(self._solution.status, self._solution.size))
        return f"Fit({names}; shape={self._shape}, {tally})"

    def _table(self) -> report.Table:
        """Lay out all the members or, if there are more than ten, the first and last five."""
        size = self._solution.size
        shown = np.arange(size) if size <= 10 else np.r_[:5, size - 5 : size]
        labels = self._layout.labels and take(self._layout.labels, shown)
        few = BatchFit(self._solution.take(shown), Layout((len(shown),), labels))
        columns = few._arrays()
        places = zip(*(index.tolist() for index in np.unravel_index(shown, self._shape)))
        heads = few.labels if labels else [", ".join(map(str, place)) for place in places]
        return report.batch_table(self._solution, list(heads), columns)

    @cached_property
    def _all_usable(self) -> bool:
        return every(self._usable)

    def _status(self) -> Array:
        return self._unmasked(_STATUS_NAMES[filled(self._solution.status, self._solution.size)])

    def _masked(self, entry: Entry) -> Array:
        return self._unmasked(entry if self._all_usable else np.where(self._usable, entry, np.nan))

    def _unmasked(self, entry: Entry | Flags) -> Array:
        return filled(entry, self._solution.size).reshape(self._shape)
