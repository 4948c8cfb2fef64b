"""What a fitter is: an object whose `fit` method maps a `Batch` to a `Solution`.

A batch holds the data of one or more fits, called its members. `Fitter` is the public base class,
which a user subclasses to write a plug-in, and every method of it but `fit` has a default. `Native`
is the base of the library's own fitters. It adds the path from a user's call, `fitter(x, y, ...)`,
to a `Fit`, and the handling of errors in x.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from fitops.composing import lazy
from fitops.data.batch import NOTHING, Batch
from fitops.data.inputs.containers import is_lazy
from fitops.data.inputs.gate import read, read_bare
from fitops.results.fit import Fit
from fitops.results.outcome import single
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array
from fitops.support.errors import OK
from fitops.support.expression import Named

FittingFunction: TypeAlias = Callable[..., object]  # (x, y, **options) -> parameters, or a Fit


class Traits(NamedTuple):
    """What is known of a fitter before it runs. An operator inherits its inner fitter's.

    Little is known of a plain function but its keywords. The rest is read from what it returns.
    """

    takes_weights: bool = False
    iterative: bool = False  # it may settle in a local optimum, and so gains from a warm start
    reads_all_x: bool = False  # it may need the x of omitted rows
    black_box: bool = False  # a user's function, operator or plug-in is somewhere in it
    may_share_state: bool = False  # the next fit may overwrite what this one predicts with
    keywords: Sequence[str] = ()  # those that a user's function names, or a plug-in declares
    loss: object = None  # the loss that `robust` was given, if the fitter is robust
    draws: int = 0  # how many bootstrap refits its result keeps for each member
    fitted_fns: tuple[object, ...] = ()  # the function that it predicts with, in any of its forms


class Summary(Protocol):
    """All that a fitter needs of some rows, in a size that does not grow with their number."""

    def merge(self, *others: Self) -> Self:
        """The summary of this one's rows and the others' together."""


class Fitter(Named):
    """The base class of plug-ins: fitting methods that fit a whole batch of curves at once.

    A plain function `(x, y) -> params` works with every operator, but is called once for each
    curve. Subclass `Fitter` when your method can fit many curves at array speed, under `each` or
    `bootstrap` for example. Define `fit`, and declare `takes`. An instance is called as any other
    fitter is, `plug_in(x, y, **options)`, and can be given to any operator. `profiled` pins each
    parameter by keyword, so for that, list them in `takes` and read them from `batch.options`.

    Attributes
    ----------
    takes : sequence of str
        All that the plug-in uses besides x and y: any of "weights", "yerr", "xerr" and "ycov", the
        keywords that it reads from `batch.options`, and "*args" if it reads `batch.args`. A call
        with anything else raises `TypeError`. By default it is empty.

    See Also
    --------
    Batch, Solution, Sums, Curves : What `fit` is given, and what it builds its result from.
    batch_operator : To change the data or the rows that an existing fitter gets.

    Notes
    -----
    The other methods are optional:

    - `unstreamable = None`, `summarize` and `finish` give `streamed`, and fits on Dask arrays.
    - `fit_windows` gives `rolling` and `expanding` in linear time.
    - `fit_groups` gives `grouped` without sorting.
    - `fit_shared` gives `shared=`.

    Standard errors and intervals need `Curves.root`, and bands need `Curves.deviation`.

    A plug-in is called for every fit, including each draw, fold and refit. Its curves are checked
    against a few of their first values before each prediction, and raise `FitError` if those have
    changed. A fit with a plug-in's curves cannot be saved as JSON.

    Examples
    --------
    A line through the origin and the mean of the data:

    >>> import fitops as fo
    >>> class Rays(fo.Curves):
    ...     per_member = ("ratio",)  # the arrays that have members on their first axis
    ...
    ...     def __init__(self, ratio):
    ...         self.ratio = ratio
    ...
    ...     def predict(self, points):
    ...         return self.ratio[:, None] * points.x
    >>> class ThroughMeans(fo.Fitter):
    ...     def fit(self, batch):
    ...         ratio = batch.y.sum(axis=1) / batch.x.sum(axis=1)
    ...         sums = fo.Sums(batch.n, free=1)
    ...         return fo.Solution(batch.size, {"ratio": ratio}, Rays(ratio), sums)
    >>> ThroughMeans()([1, 2, 3], [2, 4, 6])
    Fit(ratio=2)
    >>> fo.each(ThroughMeans())([1, 2, 3], [[2, 4, 6], [3, 5, 10]]).ratio
    array([2., 3.])
    """

    takes: Sequence[str] = ()
    traits = Traits()
    # Options bound with `partial` that are needed as the data is read: the noise, `nan_policy` and
    # `progress`.
    defaults: Mapping[str, object] = NOTHING

    def fit(self, batch: Batch) -> Solution:
        """Fit every member of a batch. A subclass must define this.

        Parameters
        ----------
        batch : Batch
            The data. `batch.y` has shape (members, n). `batch.x` has shape (members, n), or (1, n)
            if the members share it, and a further axis if it has several columns. Every row is
            finite and counts. The arrays may be the caller's, so never write to them.

        Returns
        -------
        Solution
            `Solution(batch.size, params, curves, sums)`, where `params` maps each name to an array
            with a value for each member. To fail only some members, give it a `status` too.

        Raises
        ------
        FitError
            To fail the whole batch.
        """
        raise NotImplementedError

    def __call__(self, x: object, y: object, *args: object, **options: object) -> Fit:
        """Fit y against x with this plug-in.

        Parameters
        ----------
        x, y : array_like
            The data, with one row of x for each value of y.
        *args
            Passed on as `batch.args`, if `takes` has "*args".
        **options
            `nan_policy` ("raise" or "omit") and `progress` are always accepted. `weights`, `yerr`,
            `ycov` and the plug-in's keywords must be in `takes`. If `xerr` is not in it, a plug-in
            that takes `yerr` or `weights` is refitted to allow for the errors in x.

        Returns
        -------
        Fit
            The parameters by name, and the curve.

        Raises
        ------
        FitError
            If the data cannot give a fit.
        TypeError
            If the call has an argument that `takes` does not declare.
        """
        from fitops.composing.lifting.plug_ins import PlugIn

        return PlugIn(self)(x, y, *args, **options)

    def has_outputs(self, batch: Batch) -> bool:
        """Say whether the model returns several values for each row of x.

        `each` asks this to decide how to read a y with three axes. A plug-in cannot fit several
        outputs, and so has no need to define it.

        Parameters
        ----------
        batch : Batch
            The first curve's data.

        Returns
        -------
        bool
            False by default.
        """
        return False

    # Optional: a mergeable summary, for `streamed` and Dask arrays

    @property
    def unstreamable(self) -> str | None:
        """Why the fitter cannot work through its rows in chunks, or None if it can.

        The text goes into the error that `streamed` raises. A subclass that defines `summarize` and
        `finish` sets `unstreamable = None`.
        """
        return f"{self} needs all its rows at once"

    def summarize(self, batch: Batch) -> Summary:
        """Reduce one chunk of rows to a summary, for `streamed` and for Dask arrays.

        Parameters
        ----------
        batch : Batch
            One member, with at least one row.

        Returns
        -------
        object
            All that `finish` needs of these rows, in a size that does not grow with their number.
            Its method `merge(*others)` must return the summary of its rows and the others'.
        """
        raise NotImplementedError

    def finish(self, summary: Any, batch: Batch) -> Solution:
        """Make the fit from the summary of all the rows.

        Parameters
        ----------
        summary : object
            The results of `summarize`, merged into one.
        batch : Batch
            It has the call's options, and no rows.

        Returns
        -------
        Solution
            For one member. Scores can come only from its `Sums`, since the rows are gone.
        """
        raise NotImplementedError

    # Optional: quick ways to fit many parts of one table

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        """Fit many windows of one table at once, for `rolling` and `expanding`.

        Parameters
        ----------
        table : Batch
            One member, which has all the rows.
        starts, stops : ndarray of int, shape (windows,)
            Window `i` has the rows `starts[i]:stops[i]`. Neither array ever decreases.

        Returns
        -------
        Solution or None
            A member for each window. With None, the default, the windows go to `fit` in batches.
        """
        return None

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        """Fit all the groups of one table at once, so that `grouped` need not sort the rows.

        It is tried only from 200 groups or 100,000 rows on.

        Parameters
        ----------
        table : Batch
            One member, which has all the rows.
        codes : ndarray of int, shape (n,)
            Each row's group, from 0 to `count - 1`.
        count : int
            The number of groups.

        Returns
        -------
        Solution or None
            A member for each group. With None, the default, the groups go to `fit` in batches.
        """
        return None

    # Optional: parameters common to all members

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        """Make one global fit of many curves that have some parameters in common, for `shared=`.

        Parameters
        ----------
        batches : list of Batch
            All the curves. There may be several batches, since the members of any one have the
            same number of rows.
        shared : tuple of str
            The names of the parameters that are common to all members of all the batches.

        Returns
        -------
        list of Solution
            One for each batch, in the same order.

        Raises
        ------
        TypeError
            Unless a subclass defines it.
        """
        raise TypeError(
            f"shared= needs a model whose parameters it can solve for together, and {self} has "
            "none. Use least_squares(model), with scores or refining operators around it."
        )


class Native(Fitter):
    """The base of the library's own fitters. A user's code always runs inside one of these.

    A subclass defines `_fit`, and `_fit_shared` if it can serve `shared=`. A batch that has errors
    in x reaches those methods only if the fitter `passes_xerr`. Otherwise the fitter is run inside
    orthogonal distance regression, which calls it with errors in y alone.
    """

    # True if `_fit` is sure to fail on a value that is not finite. A plain call can then skip the
    # pass over the data that looks for one.
    notices_nan = False

    @np.errstate(all="ignore")
    def __call__(self, x: object, y: object, *args: object, **options: object) -> Fit:
        """Fit y against x.

        Parameters
        ----------
        x : array_like, shape (n,) or (n, columns)
            The predictors. A DataFrame will do, or a tuple of arrays that each have y's shape.
        y : array_like, shape (n,)
            The values to fit. It may have several columns, or be complex, if the model's values do.
        *args
            Passed on to a fitting function of yours, such as the degree for `np.polyfit`.
        **options
            The keywords below. Others go to the fitting function; one that nothing accepts is an
            error.

        Other Parameters
        ----------------
        <a parameter's name> : float or callable
            A number pins the parameter, as in `intercept=0`. It keeps its place in the result,
            with a standard error of 0. A function of the other parameters ties it to them.
        weights : float or array_like
            Relative weights, which multiply the squared residuals. Not together with `yerr`.
        yerr : float or array_like
            Absolute 1σ errors in y.
        xerr : float or array_like
            Absolute 1σ errors in x, given with `yerr`, for orthogonal distance regression.
        ycov : array_like, shape (n, n)
            The covariance matrix of y, for errors that are correlated.
        nan_policy : {"raise", "omit"}, default "raise"
            What to do with rows that have NaN, None or `pd.NA`. Masked rows are always omitted,
            and infinite ones never are.
        start : mapping or sequence, optional
            Starting values, by name or in order. They override those given to `least_squares`.
        progress : bool, default False
            Show a progress bar, in a call that makes many fits.

        Returns
        -------
        Fit
            The parameters and then any scores, by name or as a sequence. Call it to predict.

        Raises
        ------
        FitError
            If the data cannot give a fit. Its message names the cause, and its `status` the kind.

        Examples
        --------
        >>> from fitops import linear_fit
        >>> linear_fit([1, 2, 3], [2, 4, float("nan")], intercept=0, nan_policy="omit")
        Fit(intercept=0, slope=2)
        """
        if self.defaults:
            options = {**self.defaults, **options}
        if not options and self.notices_nan and (batch := read_bare(x, y, args, options)):
            solution = self._fit(batch)
            if solution.status is not OK:
                read(x, y)  # This raises an error that names the row, if one is not finite.
            return single(solution, options)
        if not type(x) is type(y) is np.ndarray and (is_lazy(x) or is_lazy(y)):
            return single(self.finish(*lazy.reduce(self, x, y, args, options)), options)
        batch = read(x, y, args, options)
        return single(self.fit(batch).measured(batch), options)

    def fit(self, batch: Batch) -> Solution:
        """Fit every member, by orthogonal distance regression if `xerr` is to be handled here."""
        if batch.noise.xerr is None or self.passes_xerr:
            return self._fit(batch)
        return self._orthogonal.fit(batch)

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        """Make one global fit of all the batches, and handle `xerr` as `fit` does."""
        if batches[0].noise.xerr is None or self.passes_xerr:
            return self._fit_shared(batches, shared)
        return self._orthogonal.fit_shared(batches, shared)

    def _fit(self, batch: Batch) -> Solution:
        raise NotImplementedError

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        return super().fit_shared(batches, shared)

    @property
    def passes_xerr(self) -> bool:
        """Whether errors in x are handled inside this fitter, which must then be given them."""
        return "xerr" in self.traits.keywords

    @cached_property
    def _orthogonal(self) -> Fitter:
        """The fitter that stands in for this one when errors in x are to be handled here."""
        from fitops.composing.refitting.orthogonal import with_errors_in_x

        return with_errors_in_x(self)
