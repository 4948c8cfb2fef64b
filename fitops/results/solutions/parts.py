"""The curves and uncertainty of a solution that was joined from several others.

The members of one result may be fitted in separate batches, such as groups of different lengths, or
even by different models, as under `best_of`. `assembly.py` copies their numbers into common arrays,
but curves of different kinds cannot be merged. So each batch's curves stay as they are, in a
`Piece`. `Parts` and `PartsUncertainty` pass each request to the pieces, and scatter the answers
back into the order of the members. A member that no piece covers gets NaN.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, FinishedCurves
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import Limits, Uncertainty
from fitops.support.arrays import Array, Entry, Index, filled, take
from fitops.support.errors import NoCurve
from fitops.support.expression import Function


class Piece(NamedTuple):
    """The curves and uncertainty of one of the solutions that were joined."""

    curves: Curves
    uncertainty: Uncertainty
    names: tuple[str, ...]  # the names of its parameters

    def take(self, members: Index) -> "Piece":
        return Piece(self.curves.take(members), self.uncertainty.take(members), self.names)


@dataclass(eq=False, repr=False)
class Parts(FinishedCurves):
    """Curves that find each member's curve in one of several pieces."""

    per_member = ("position",)
    pieces: tuple[Piece, ...]
    ends: tuple[int, ...]  # the cumulative sizes of the pieces
    position: Array  # each member's place when the pieces are laid end to end; -1 if it has none
    names: tuple[str, ...]  # the parameters of the whole, of which a piece may have only some
    same_columns: bool = True  # False if a closure chose other columns of x for some members

    def __post_init__(self) -> None:
        self.pointwise = all(piece.curves.pointwise for piece in self.pieces)
        self.predicts = all(piece.curves.predicts for piece in self.pieces)
        self.transformed = "".join({piece.curves.transformed for piece in self.pieces})

    def take(self, members: Index) -> Self:
        taken = super().take(members)
        if len(taken.position) == 1:  # drop the other pieces, so that their memory can be freed
            for _, piece in taken.groups(1):
                return type(self)((piece,), (1,), np.zeros(1, int), self.names, self.same_columns)
        return taken

    def groups(self, size: int) -> Iterator[tuple[Array, Piece]]:
        """Yield the members that each piece covers, and that piece cut down to them, in order."""
        position = filled(self.position, size)
        order = np.argsort(position, kind="stable")
        ordered = position[order]
        first = int(ordered.searchsorted(0))  # skip the members that have no piece
        while first < size:
            i = bisect_right(self.ends, ordered[first])
            last, start = int(ordered.searchsorted(self.ends[i])), self.ends[i - 1] if i else 0
            yield order[first:last], self.pieces[i].take(ordered[first:last] - start)
            first = last

    def require_same_columns(self) -> None:
        if not self.same_columns:
            raise NoCurve(
                "These fits were made to different columns of x, so they cannot predict together. "
                "Give each all the columns, and pin the slopes of the unwanted ones at 0."
            )

    def at_points(
        self,
        points: Batch,
        of_piece: Callable[[Array, Piece, Batch], Array | Limits],
        count: int = 0,
    ) -> Array:
        """Gather `of_piece(members, piece, their points)` into an array of shape (members, n).

        If `count` is given, each call returns that many arrays, and the shape is (count, members,
        n).
        """
        self.require_same_columns()
        table = np.full((count or 1, *points.y.shape), np.nan)
        for members, piece in self.groups(points.size):
            result = of_piece(members, piece, points.take(members))
            for plane, values in zip(table, result if count else [result]):
                plane[members] = values
        return table if count else table[0]

    def joined_factor(self, of_piece: Callable[[Array, Piece], Array | None]) -> Array | None:
        """Gather the covariance factors `of_piece(members, piece)`; None if no piece has one.

        A narrower factor is padded with columns of zeros, which leave its covariance unchanged. The
        row of a parameter that a member lacks is NaN.
        """
        size = len(self.position)
        factors = [
            (members, self.columns_of(piece), factor)
            for members, piece in self.groups(size)
            if (factor := of_piece(members, piece)) is not None
        ]
        if not factors and all(piece.curves.root(1.0) is None for piece in self.pieces):
            return None
        width = max((factor.shape[2] for *_, factor in factors), default=1)
        whole = np.full((size, len(self.names), width), np.nan)
        for members, columns, factor in factors:
            padding = [(0, 0), (0, 0), (0, width - factor.shape[2])]
            whole[members[:, None], columns] = np.pad(factor, padding)
        return whole

    def columns_of(self, piece: Piece) -> list[int]:
        """Return the positions of a piece's parameters among those of the whole."""
        return [self.names.index(name) for name in piece.names]

    def predict(self, points: Batch) -> Array:
        return self.at_points(points, lambda _, piece, subset: piece.curves.predict(subset))

    def root(self, sigma: Entry) -> Array | None:
        return self.joined_factor(lambda members, piece: piece.curves.root(take(sigma, members)))

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self.at_points(
            points,
            lambda members, piece, subset: piece.curves.deviation(subset, take(sigma, members)),
        )

    def components(self, points: Batch) -> dict[str, Array]:
        self.require_same_columns()
        terms: dict[str, Array] = {}
        for members, piece in self.groups(points.size):
            for name, values in piece.curves.components(points.take(members)).items():
                if name not in terms:
                    terms[name] = np.full(points.y.shape, np.nan)
                terms[name][members] = values
        return terms

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        for _, piece in self.groups(1):
            return piece.curves.equation({k: params[k] for k in piece.names if k in params}, x)
        return None

    def returned(self, member: int) -> object:
        for _, piece in self.take(slice(member, member + 1)).groups(1):
            return piece.curves.returned(0)
        return None

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        return all(piece.curves.is_given_by(fitted_fn, points) for piece in self.pieces)


@dataclass(eq=False, repr=False)
class PartsUncertainty(Uncertainty):
    """Uncertainty that each piece computes by its own method, such as by resampling."""

    per_member = ("parts",)
    parts: Parts

    @property
    def from_refits(self) -> bool:
        return any(piece.uncertainty.from_refits for piece in self.parts.pieces)

    @staticmethod
    def _solution_of(solution: Solution, members: Array, piece: Piece) -> Solution:
        """Return the solution of a piece's members, with the piece's parameters and curves."""
        params = {name: solution.params[name] for name in piece.names}
        bare = solution._replace(params=params, curves=Curves(), uncertainty=Uncertainty())
        return bare.take(members)._replace(curves=piece.curves, uncertainty=piece.uncertainty)

    def cov_factor(self, solution: Solution) -> Array | None:
        return self.parts.joined_factor(
            lambda members, piece: piece.uncertainty.cov_factor(
                self._solution_of(solution, members, piece)
            )
        )

    def interval(self, solution: Solution, level: float | None) -> Limits:
        low, high = np.full((2, solution.size, len(solution.params)), np.nan)
        for members, piece in self.parts.groups(solution.size):
            if piece.names:
                cells = members[:, None], self.parts.columns_of(piece)
                part = self._solution_of(solution, members, piece)
                low[cells], high[cells] = piece.uncertainty.interval(part, level)
        return low, high

    def deviation(self, solution: Solution, points: Batch) -> Array:
        def of_piece(members: Array, piece: Piece, subset: Batch) -> Array:
            return piece.uncertainty.deviation(self._solution_of(solution, members, piece), subset)

        return self.parts.at_points(points, of_piece)

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        def of_piece(members: Array, piece: Piece, subset: Batch) -> Limits:
            return piece.uncertainty.band(
                self._solution_of(solution, members, piece), subset, level
            )

        low, high = self.parts.at_points(points, of_piece, count=2)
        return low, high
