"""Each documented hook of a plug-in, on one that knows nothing of the library's solvers."""

from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
from scipy import stats

import fitops as fo
from tests.common import close, wig

X = np.arange(1.0, 13)
Y = 3 * X + wig(12)
CURVES = np.array([Y, 2 * Y + wig(12, 2), -Y])
through_origin = fo.with_r2(fo.least_squares(lambda x, ratio: ratio * x))


class Rays(fo.Curves):
    def __init__(self, ratio, squares):
        self.ratio, self.squares = ratio, squares

    def predict(self, points):
        return self.ratio[:, None] * points.x


class RaysWithErrors(Rays):
    def root(self, sigma):
        return (sigma / self.squares**0.5)[:, None, None]

    def deviation(self, points, sigma):
        return self.root(sigma)[:, 0] * abs(points.x)


class Moments(NamedTuple):
    n: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray

    @classmethod
    def by_row(cls, batch):
        x, y = np.broadcast_arrays(batch.x, batch.y)
        return cls(np.ones(y.shape, int), y, x * x, x * y, y * y)

    @classmethod
    def of(cls, batch):
        return cls(*(rows.sum(axis=1) for rows in cls.by_row(batch)))

    def merge(self, *others):
        return Moments(*map(sum, zip(self, *others)))

    def solution(self, ratio=None):
        ratio = self.xy / self.xx if ratio is None else ratio
        rss, tss = self.yy - 2 * ratio * self.xy + ratio**2 * self.xx, self.yy - self.y**2 / self.n
        sums = fo.Sums(self.n, 1, None, abs(rss) ** 0.5, abs(tss) ** 0.5, self.n**0.5)
        return fo.Solution(len(ratio), {"ratio": ratio}, RaysWithErrors(ratio, self.xx), sums)


class Bare(fo.Fitter):
    takes = ("weights", "yerr")
    curves = Rays

    def fit(self, batch):
        x, y = np.broadcast_arrays(batch.weighted(batch.x), batch.weighted(batch.y))
        squares = (x * x).sum(axis=1)
        ratio = (x * y).sum(axis=1) / squares
        sums = fo.Sums(batch.n, free=1, weighting=batch.weighting)
        return fo.Solution(batch.size, {"ratio": ratio}, self.curves(ratio, squares), sums)


class WithErrors(Bare):
    curves = RaysWithErrors


class Hooks(fo.Fitter):
    """It has no `fit`, so only the hooks can give an answer."""

    unstreamable = None

    def summarize(self, batch):
        return Moments.of(batch)

    def finish(self, summary, batch):
        return summary.solution()

    def fit_windows(self, table, starts, stops):
        totals = [np.r_[0, rows.cumsum()] for rows in Moments.by_row(table)]
        return Moments(*(total[stops] - total[starts] for total in totals)).solution()

    def fit_shared(self, batches, shared):
        moments = [Moments.of(batch) for batch in batches]
        ratio = sum(m.xy.sum() for m in moments) / sum(m.xx.sum() for m in moments)
        return [m.solution(np.full(len(m.n), ratio)) for m in moments]


@pytest.mark.parametrize("options", [{}, {"weights": X}, {"yerr": X}])
def test_fit_and_predict_are_enough_for_scores(options):
    fits = fo.each(fo.with_r2(Bare()))(X, CURVES, **options)
    expected = fo.each(through_origin)(X, CURVES, **options)
    close([*fits, fits(5), fits.rss], [*expected, expected(5), expected.rss])
    close(fits.at(1)([1, 2]), expected.at(1)([1, 2]))
    with pytest.raises(fo.FitError, match="bootstrap"):
        fits.interval()


def test_root_gives_errors_and_deviation_gives_bands():
    fit, ratio = WithErrors()(X, Y), X @ Y / (X @ X)
    stderr = (np.sum((Y - ratio * X) ** 2) / 11 / (X @ X)) ** 0.5
    close(fit.stderr, [stderr])
    close(fit.interval().ratio, stats.t.interval(0.95, 11, ratio, stderr))
    close(fit.band(5), stats.t.interval(0.95, 11, 5 * ratio, 5 * stderr))
    close(fo.each(WithErrors())(X, CURVES).at(2).stderr, [stderr])


def test_a_summary_streams_and_runs_on_dask():
    fitter = fo.with_r2(Hooks())
    close(fo.streamed(fitter)(zip(np.split(X, 4), np.split(Y, 4))), through_origin(X, Y))
    close(fitter(da.from_array(X, 5), da.from_array(Y, 5)), through_origin(X, Y))
    with pytest.raises(TypeError, match="all its rows"):
        fo.streamed(Bare())


def test_fit_windows_serves_rolling():
    fits = fo.rolling(fo.with_r2(Hooks()), 5)(X, Y)
    close(list(fits), list(fo.rolling(through_origin, 5)(X, Y)))
    close(fits.at(7)(2), through_origin(X[3:8], Y[3:8])(2))


def test_fit_shared_serves_shared():
    fits = fo.grouped(fo.with_r2(Hooks()), shared="ratio")(X, Y, by=X > 4)
    close(fits.ratio, [X @ Y / (X @ X)] * 2)
    with pytest.raises(TypeError, match="shared="):
        fo.each(Bare(), shared="ratio")(X, CURVES)


def test_options_arrive_and_a_fit_error_fails_the_batch():
    class Picky(Bare):
        takes = ("refuse",)

        def fit(self, batch):
            if batch.options.get("refuse"):
                raise fo.FitError("as asked")
            return super().fit(batch)

    assert fo.each(Picky())(X, CURVES, refuse=False).ok.all()
    with pytest.raises(fo.FitError, match="as asked"):
        fo.each(Picky())(X, CURVES, refuse=True)


class Scaled(fo.Curves):
    def __init__(self, shape, size):
        self.shape, self.size = shape, size  # one shape for all the members, and a size for each

    def predict(self, points):
        return self.size[:, None] * np.polyval(self.shape, points.x)


class Declared(Scaled):
    per_member = ("size",)


class Careless(fo.Fitter):
    """It declares neither weights nor options."""

    def __init__(self, curves=Scaled):
        self.curves, self.shape = curves, np.array([1.0, 0.0, 2.0])

    def fit(self, batch):
        unit = np.polyval(self.shape, batch.x)
        size = (unit * batch.y).sum(axis=1) / (unit * unit).sum(axis=1)
        sums = fo.Sums(batch.n, 1, batch.weighting)
        return fo.Solution(batch.size, {"size": size}, self.curves(self.shape, size), sums)


@pytest.mark.parametrize("curves", [Scaled, Declared])
def test_only_what_is_per_member_is_sliced(curves):
    plug_in, y = Careless(curves), np.outer([1, 2, 3], X**2 + 2)
    fits = fo.each(fo.bootstrap(plug_in, 3))(X, y)
    plug_in.shape[:] = 0
    close(
        [fits.at(1)(2), *fits.at(2).band(2), *fits([[1], [2], [3]])[:, 0]], [12, 18, 18, 3, 12, 33]
    )


def test_robust_needs_no_weights_of_a_plug_in():
    y = X**2 + 2 + wig(12) + 900 * (X == 12)
    close(
        fo.robust(Careless())(X, y),
        fo.robust(fo.least_squares(lambda x, a: a * (x**2 + 2)))(X, y),
        1e-6,
    )


@pytest.mark.parametrize("options", [{"weights": X}, {"yerr": X}, {"size": 3}])
def test_what_a_plug_in_does_not_declare_is_refused(options):
    with pytest.raises(TypeError, match="does not declare"):
        fo.each(fo.with_r2(Careless()))(X, CURVES, **options)
    with pytest.raises(TypeError, match="does not declare"):
        fo.rolling(Hooks(), 5)(X, Y, **options)
    with pytest.raises(TypeError, match="does not declare"):
        fo.streamed(Hooks())([(X, Y, {"weights": X})])
    with pytest.raises(TypeError, match="does not declare"):
        Careless()(X, Y, 3)


def test_a_fit_that_is_inherited_or_assigned_is_held_to_the_same():
    class Mixin:
        fit = Careless.fit
        curves, shape = Scaled, np.array([1.0, 0.0])

    class Mixed(Mixin, fo.Fitter):
        pass

    assert "fit" not in vars(Mixed)
    assert Careless.fit is Mixin.fit
    close(Mixed()(X, Y), [X @ Y / (X @ X)])
    for call in (lambda: Mixed()(X, Y, weights=X), lambda: fo.poisson(Mixed())(X, Y)):
        with pytest.raises(TypeError, match=r"takes = \('weights',\)"):
            call()


@pytest.mark.parametrize(
    "options", [{"ycov": 0.01 * np.eye(12)}, {"xerr": 0.1, "yerr": X / 9}, {"intercept": 1}]
)
def test_a_plug_in_gets_a_real_batch_and_may_hand_it_on(options):
    class Relay(fo.Fitter):
        takes = ("ycov", "xerr", "yerr", "intercept")

        def fit(self, batch):
            assert type(batch.options) is dict
            return fo.linear_fit.fit(batch)

    fit, expected = Relay()(X, Y, **options), fo.linear_fit(X, Y, **options)
    assert fit.to_json() == expected.to_json()


def test_a_plug_in_that_takes_yerr_is_refitted_for_xerr():
    noise = {"xerr": 0.2, "yerr": X / 9}
    fit, expected = WithErrors()(X, Y, **noise), through_origin(X, Y, **noise)
    close([*fit, *fit.stderr], [*expected.params, *expected.stderr], 1e-6)


def test_a_large_table_is_not_copied_and_a_change_in_it_is_refused():
    plug_in = Careless(Declared)
    plug_in.shape = np.r_[np.zeros(10_000), plug_in.shape]
    fit = plug_in(X, 3 * (X**2 + 2))
    close(fit(2), 18)
    plug_in.shape[-1] = 0
    with pytest.raises(fo.FitError, match="has changed"):
        fit(2)
