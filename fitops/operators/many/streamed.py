"""`streamed`: one fit from chunks of data, in one pass (APL's "reduce").

The fitter reduces each chunk to a *summary*, whose size does not grow with the rows. Summaries can
be merged, and the fit is solved from the last one. For linear least squares a summary is a
triangular factor, and merging them is TSQR. The merges form a tree, as in pairwise summation, so
rounding error and the number of summaries in memory grow only with the logarithm of the chunks.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from fitops.composing.applied import Settings
from fitops.composing.lazy import FAN_IN, Chunk, merge_chunks, require_rows, summarize_chunk
from fitops.composing.operator import spreading
from fitops.composing.protocol import Fitter
from fitops.data.inputs.containers import computed, materialized, shape_of
from fitops.data.noise import NOISE_OPTIONS, given_noise
from fitops.operators.many.segmented import require_fitter
from fitops.results.fit import Fit
from fitops.results.outcome import single
from fitops.support.errors import FitError
from fitops.support.extras import tracked


def _prepare(inner: Fitter) -> tuple[Fitter, Settings]:
    require_fitter(inner, "streamed")
    if reason := inner.unstreamable:
        raise TypeError(f"{inner} cannot stream: {reason}.")
    return inner, {}


@spreading(_prepare)
def streamed(fitter: Fitter) -> Callable[..., Fit]:
    """Make one fit from chunks of data, in one pass, for data that does not fit in memory.

    `streamed(fitting_fn)` returns a function, which you then call with the chunks:

        fit = streamed(fitting_fn)(chunks, *args, **options)

    Parameters
    ----------
    fitting_fn : callable
        `least_squares` of a model that is linear in its parameters, without bounds or ties, such as
        `linear_fit` or `least_squares(polynomial(3))`. It may have scores that need only sums of
        squares, which is any of ours but `mae`. A plug-in that can summarise its rows works too.

    Other Parameters
    ----------------
    These belong to the call that takes the data.

    chunks : iterable
        It is read once, so it may be a generator. Each chunk is `(x, y)`, `(x, y, {"weights": w})`
        or `(x, y, {"yerr": e})`, and may be empty. All must have the same columns in x, and the
        same kind of noise.
    weights, yerr : float, optional
        One number for all the rows. Values for each row go with their chunk.
    nan_policy : "raise" or "omit", default "raise"
        Whether a missing value is an error, or its row is left out.
    progress : bool, default False
        Whether to show a bar, which counts the chunks.
    *args, **options
        Anything else goes to `fitting_fn`, such as the pin `intercept=0`.

    Returns
    -------
    callable
        It returns an ordinary `Fit` of all the rows, with its errors and scores.

    Raises
    ------
    TypeError
        At once, if `fitting_fn` cannot stream, as a nonlinear, robust or bootstrapped one cannot.
        From the call, for `xerr` or `ycov`, which need all the rows at once.
    FitError
        From the call, if a chunk has another form, if there are no rows, or if the fit fails.

    Notes
    -----
    One pass cannot refine its answer, so on very ill-conditioned problems it has fewer correct
    digits than a fit in memory. Dask arrays need no operator: pass them to the fitter itself.

    Examples
    --------
    >>> from fitops import linear_r2, streamed
    >>> streamed(linear_r2)([([0, 1], [1, 3]), ([], []), ([2], [5])])
    Fit(intercept=1, slope=2, r2=1)

    From a large file, the chunks might be
    `((part.x, part.y) for part in pandas.read_csv(path, chunksize=100_000))`.
    """
    return partial(_fit_chunks, fitter)


def _fit_chunks(
    fitter: Fitter, /, chunks: Iterable[object], *args: object, **options: object
) -> Fit:
    """The call that `streamed` returns, once the fitter is bound."""
    if any(map(shape_of, given_noise(options).values())):
        raise FitError('Weights by row go with their chunk: (x, y, {"weights": w}).')
    # `pending` works like the digits of a counter in base FAN_IN: whenever it ends in that many
    # summaries of equally many chunks, they merge into one, which may carry further.
    pending: list[Chunk] = []
    first_row, shown = 0, bool(options.get("progress"))
    for count, chunk in enumerate(tracked(chunks, shown, None, lambda _: 1, "chunk"), 1):
        x, y, noise = _unpacked(chunk)
        pending.append(summarize_chunk(fitter, x, y, args, {**options, **noise}, first_row))
        first_row += math.prod(shape_of(y))
        while count % FAN_IN == 0:
            pending[-FAN_IN:], count = [merge_chunks(*pending[-FAN_IN:])], count // FAN_IN
    return single(fitter.finish(*require_rows(merge_chunks(*pending))), options)


def _unpacked(chunk: object) -> tuple[object, object, Mapping[str, object]]:
    """A chunk's x, its y in memory, and its noise by keyword."""
    match chunk:
        case (x, y):
            return x, computed(materialized(y, "y")), {}
        case (x, y, Mapping() as noise) if noise.keys() <= set(NOISE_OPTIONS):
            return x, computed(materialized(y, "y")), noise
    raise FitError(
        'Each chunk must be (x, y) or (x, y, {"weights": w}), as from '
        "((chunk.x, chunk.y) for chunk in reader)."
    )
