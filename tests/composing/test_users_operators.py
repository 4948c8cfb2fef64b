"""A user's operators, made with the decorator, beside the same ones in plain NumPy."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fitops as fo
from tests import users_operators as own
from tests.common import close, decay, plain_line, quiet, theil_sen, wig

X = np.arange(30.0)
RNG = np.random.default_rng(0)
Y = 1 + 2 * X + RNG.normal(0, 0.5, (4, 30)) + 25 * (RNG.random((4, 30)) < 0.06)


def line_by_numpy(x, y):
    return np.polynomial.Polynomial(plain_line(x, y))


PAIRS = {
    "clipping": (own.clipped, own.clipped_closure, (2.0,)),
    "a range": (own.between, own.between_closure, (4, 27)),
    "ransac": (own.ransac, own.ransac_closure, (1.0,)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_under_each_grouped_and_rolling(name):
    operator, closure, settings = PAIRS[name]
    by_hand = closure(line_by_numpy, *settings)
    for fitter in (
        fo.with_r2(operator(fo.linear_fit, *settings)),
        fo.with_r2(closure(fo.linear_fit, *settings)),
    ):
        rolled, by = fo.rolling(fitter, 20)(X, Y[0]), X % 4 == 0
        for fits, members in (
            (fo.each(fitter)(X, Y), [(X, y) for y in Y]),
            (fo.grouped(fitter)(X, Y[1], by=by), [(X[by == g], Y[1, by == g]) for g in (0, 1)]),
            (rolled, [(X[i : i + 20], Y[0, i : i + 20]) for i in range(11)]),
        ):
            curves = [by_hand(x, y) for x, y in members]
            scores = [
                1 - np.sum((y - c(x)) ** 2) / y.var() / len(y) for c, (x, y) in zip(curves, members)
            ]
            close(
                np.transpose(fits)[-len(members) :], np.c_[[c.coef for c in curves], scores], 1e-8
            )


def test_errors_and_counts_are_those_of_the_rows_that_were_kept():
    fit, inner = own.between(fo.linear_r2, 5, 20)(X, Y[0]), fo.linear_fit(X[5:21], Y[0, 5:21])
    close([*fit.stderr, *fit.band(9), fit.rss], [*inner.stderr, *inner.band(9), inner.rss])
    assert (fit.n_points, fit.dof) == (16, 14)


def test_other_data_and_options_for_each_member():
    @fo.batch_operator
    def through_first(fit, batch):
        level = fit(batch.replace(y=batch.y[:, :1]), slope=0).params["intercept"]
        return fit(batch.replace(weights=1 + batch.x), omit=batch.y > 50, intercept=level)

    for inner in (fo.linear_fit, own.wrap(fo.linear_fit)):
        fits = fo.each(through_first(inner))(X, Y)
        for i, y in enumerate(Y):
            w = (1 + X) * (y <= 50)
            close(fits.at(i), [y[0], (w * X) @ (y - y[0]) / ((w * X) @ X)])
    close(
        fo.each(own.in_percent(fo.linear_fit))(X, Y).at(2), plain_line(X, 100 * Y[2] / Y[2].max())
    )


def test_a_member_that_fails_touches_no_other():
    y = np.r_[Y[:1], np.zeros((1, 30)), Y[:1]]
    fits = quiet(fo.each(own.in_percent(fo.linear_r2)), X, y)
    assert fits.status.tolist() == ["ok", "invalid_data", "ok"]
    x = np.array([X, X + 100, X])
    for inner in (fo.linear_fit, fo.fitter(theil_sen, fo.line)):
        fits = quiet(fo.each(own.clipped(own.between(inner, 0, 50))), x, Y[:3])
        assert fits.status.tolist() == ["ok", "too_few_points", "ok"]
        close(fits.at(2), own.clipped(inner)(X, Y[2]))


def test_under_shared_parameters():
    by = np.repeat([0, 1, 2], [12, 9, 9])
    y = decay(X % 10, 3 + by, 2.5, 1) + wig(30) / 20
    fitter = fo.least_squares(decay)
    fits = fo.grouped(own.between(fitter, 1, 8), shared="tau")(X % 10, y, by=by)
    kept = (X % 10 >= 1) & (X % 10 <= 8)
    expected = fo.grouped(fitter, shared="tau")(X[kept] % 10, y[kept], by=by[kept])
    close([fits, fits.stderr], [expected, expected.stderr], 1e-6)
    y[4] += 9
    close(fo.grouped(fo.robust(fitter), shared="tau")(X % 10, y, by=by).tau, [2.5] * 3, 0.03)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda fit, batch: batch, "must return what fit"),
        (lambda fit, batch: fit(batch.y), "fit takes a batch"),
        (lambda fit, batch: fit(batch, omit=[0, 1]), "True for each row"),
        (lambda fit, batch: fit(batch, omit=[True, False]), "omit has shape"),
        (lambda fit, batch: fit(batch.replace(y=[1, 2])), "y has shape"),
        (lambda fit, batch: fit(batch.replace(weight=1)), "Did you mean 'weights'"),
        (lambda fit, batch: batch.y.sort(), "read-only"),
    ],
)
def test_mistakes_in_an_operator_are_named(body, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fo.each(fo.batch_operator(body)(fo.linear_fit))(X, Y)


def halved(fit, batch):
    return fit(batch.replace(y=batch.y / 2))


def test_an_operator_pickles_wherever_it_was_defined():
    fitter = fo.batch_operator(halved)(fo.linear_fit)
    close(pickle.loads(pickle.dumps(fitter))(X, Y[0]), plain_line(X, Y[0] / 2))
    script = """
import pickle, cloudpickle, fitops as fo
@fo.batch_operator
def same(fit, batch):
    return fit(batch)
for module in (pickle, cloudpickle):
    print(pickle.loads(module.dumps(same(fo.linear_fit)))([0, 1], [1, 3]).slope)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["2.0", "2.0"]


@pytest.mark.parametrize("operator", [fo.rolling(window=9), fo.expanding])
@pytest.mark.parametrize("fitter", [fo.linear_r2, own.between(fo.linear_r2, 0, 26)])
def test_the_windows_of_many_series(operator, fitter):
    y = np.where(Y[1, 12] == Y, np.nan, Y)
    fits = fo.each(operator(fitter))(X, y.T, axis=0, nan_policy="omit", weights=1 + X)
    assert fits.slope.shape == fits(np.tile(X, (4, 1))).shape == (4, 30)
    for i in range(4):
        alone = operator(fitter)(X, y[i], nan_policy="omit", weights=1 + X)
        close(np.array([*fits, *fits.stderr])[:, i], [*alone, *alone.stderr], 1e-8, 1e-12)


def test_spans_and_pins_of_many_series():
    fitter = fo.rolling(fo.linear_fit, 40.0)
    close(fo.each(fitter)(X, Y, on=X**1.5).slope[3], fitter(X, Y[3], on=X**1.5).slope)
    fits = fo.each(fo.rolling(fo.linear_fit, 5))(X, Y, intercept=[1, 2, 3, 4])
    close(fits.slope[2], fo.rolling(fo.linear_fit, 5)(X, Y[2], intercept=3).slope)


@pytest.mark.parametrize("x", [np.arange(6.0), np.arange(18.0).reshape(6, 3) ** 2])
def test_a_curve_of_other_columns_is_not_scored_on_the_callers(x):
    def squares(x):
        first = x.reshape(6, -1)[:, 0]
        return np.c_[first, first**2]

    @fo.batch_operator
    def widened(fit, batch):
        return fit(batch.replace(x=squares(batch.x)[None]))

    y = 1 + squares(x) @ [2, 3]
    close(widened(fo.linear_fit)(x, y), [1, 2, 3], 1e-8)
    for fitter in (widened(fo.linear_fit), lambda x, y: fo.linear_fit(squares(x), y)):
        with pytest.raises(fo.FitError, match="fitted to 2 columns"):
            fo.with_r2(fitter)(x, y)


def test_an_operator_never_gets_a_batch_without_rows():
    fits = fo.rolling(own.in_percent(fo.linear_r2), 5)([1, 2, 3], [1, 2, 4])
    assert fits.status.tolist() == ["too_few_points"] * 3
    assert np.isnan(fits.slope).all()


class TestOperatorsThatJudgeResiduals:
    """The first 22 rows are junk that the fit inside leaves out. Of the rest, two are outliers."""

    x = np.arange(40.0)
    clean = np.where(x < 22, 100, np.random.default_rng(0).normal(2 + 0.5 * x, 0.1))
    y = clean + 10 * np.isin(x, [37, 39])

    def test_robust_takes_no_scale_from_rows_left_out(self):
        fit = fo.robust(own.between(fo.linear_fit, 22, 99))(self.x, self.y)
        alone = fo.robust(fo.linear_fit)(self.x[22:], self.y[22:])
        close([*fit, *fit.stderr], [*alone, *alone.stderr], 1e-6)

    def test_nor_under_two_selections_and_a_shared_fit(self):
        twice = own.between(own.between(fo.linear_fit, 22, 99), 0, 38)
        y = np.array([self.y, self.y + 1])
        fits = fo.each(fo.robust(twice), shared="slope")(self.x, y)
        alone = fo.each(fo.robust(fo.linear_fit), shared="slope")(self.x[22:39], y[:, 22:39])
        close([*fits, *fits.stderr], [*alone, *alone.stderr], 1e-5)

    def test_a_bootstrap_draws_no_residuals_from_them(self):
        fit = fo.bootstrap(own.between(fo.linear_fit, 22, 99), 500, resample="residuals")
        close(
            fit(self.x, self.clean).stderr, fo.linear_fit(self.x[22:], self.clean[22:]).stderr, 0.1
        )

    @pytest.mark.parametrize("noise", [fo.poisson, lambda f: fo.reweighted(f, np.abs)])
    def test_the_curve_may_be_negative_there(self, noise):
        counts = (
            np.random.default_rng(0).poisson(5 * (self.x - 20) * (self.x >= 22)) - (self.x < 3) * 1
        )
        fit = noise(own.between(fo.linear_fit, 22, 99))(self.x, counts)
        alone = noise(fo.linear_fit)(self.x[22:], counts[22:])
        close([*fit, *fit.stderr], [*alone, *alone.stderr], 1e-6)


@pytest.mark.parametrize("noise", [fo.poisson, fo.reweighted(variance=lambda mean: 0.1 + mean)])
def test_an_operator_sees_the_counts_as_they_were_measured(noise):
    x, bare = np.linspace(0, 12, 50), fo.least_squares(fo.models.decay)
    counts = np.random.default_rng(0).poisson(60 * np.exp(-x / 1.5), (8, 50)) + 70 * (x == x[20])

    @fo.batch_operator
    def watching(fit, batch):
        assert np.isin(batch.y, counts).all()
        return fit(batch)

    fits = fo.each(noise(watching(own.clipped(bare, 4))))(x, counts)
    alone = fo.each(noise(bare))(x, np.ma.masked_where(np.tile(x == x[20], (8, 1)), counts))
    close([*fits, *fits.stderr, fits.rss], [*alone, *alone.stderr, alone.rss], 1e-5)


@pytest.mark.parametrize("idle", [own.wrap, own.unchanged])
def test_the_edge_of_a_step_in_counts_has_the_same_error(idle):
    step = fo.least_squares(lambda x, edge, low, high: np.where(x < edge, low, high))
    counts = np.random.default_rng(0).poisson(np.where(X < 12, 0.4, 9))
    close(*(fo.poisson(f)(X, counts).stderr for f in (idle(step), step)), 1e-5)


def test_robust_refuses_a_pin_that_its_own_clipping_would_move():
    def through_last(x, y, weights=None):
        return fo.linear_fit(x, y, weights=weights, intercept=y[-1] - 58)

    y = 1 + 2 * X + wig(30) / 4
    pinned = fo.robust(fo.linear_fit)(X, y, intercept=y[-1] - 58)
    close(fo.robust(through_last)(X, y), pinned, 1e-6)
    for closure in (through_last, lambda x, y: through_last(x, y)):
        with pytest.raises(fo.FitError, match="takes more from y"):
            fo.robust(closure)(X, y + 3 * (X == 29))


def test_weights_that_a_closure_does_not_cut_are_not_blamed_on_the_caller():
    with pytest.raises(TypeError, match=r"poisson cannot go around .* drops rows"):
        fo.poisson(lambda x, y, **options: fo.linear_fit(x[3:], y[3:], **options))(X, X + 1)


@pytest.mark.parametrize("columns", [["c", "b", "a"], ["b", "a"], ["a"]])
def test_a_closure_is_scored_on_the_columns_that_it_chose(columns):
    frame = pd.DataFrame({"a": X, "b": wig(30), "c": np.sqrt(X)})

    def closure(x, y):
        return fo.linear_fit(x[columns], y)

    for operator in (fo.with_r2, fo.cross_validated, fo.robust, fo.bootstrap(draws=9)):
        fit, expected = (
            operator(closure)(frame, Y[0]),
            operator(fo.linear_fit)(frame[columns], Y[0]),
        )
        close(
            [*fit, *fit.stderr, *fit(frame)], [*expected, *expected.stderr, *expected(frame)], 1e-6
        )


def test_members_on_different_columns_are_scored_but_do_not_predict_together():
    frame = pd.DataFrame({"a": X, "b": wig(30)})
    choosing = fo.with_r2(lambda x, y: fo.linear_fit(x[["a" if y[-1] > 9 else "b"]], y))
    fits = fo.each(choosing)(frame, [2 * X, 3 * wig(30)])
    close(fits.r2, [1, 1])
    with pytest.raises(fo.FitError, match="different columns"):
        fits(frame)


def test_robust_settles_around_a_choice_of_rows_that_follows_the_fit():
    x = np.linspace(0, 1, 30)
    y = 1 + 2 * x + 0.1 * np.random.default_rng(1).standard_t(2, (100, 30))
    assert fo.each(fo.robust(own.clipped(fo.linear_fit, 2)))(x, y).ok.all()


def test_values_that_an_operator_spoils_are_blamed_on_it():
    logs = fo.batch_operator(lambda fit, batch: fit(batch.replace(y=np.log(batch.y))))
    with pytest.raises(fo.FitError, match=r"After batch\.replace, y is missing \(NaN\) in row 1"):
        logs(fo.linear_fit)([1, 2, 3], [1, -1, 2])


class TestRowsChosenByYOrByPosition:
    x = np.linspace(0, 10, 60)
    counts = np.random.default_rng(0).poisson(30 * np.exp(-x / 2)).astype(float)
    bare = fo.least_squares(fo.models.decay)

    @pytest.mark.parametrize("operator", [fo.poisson, fo.robust, fo.reweighted(variance=np.square)])
    def test_empty_bins_that_are_dropped_stay_dropped(self, operator):
        filled = fo.batch_operator(lambda fit, batch: fit(batch, omit=batch.y <= 0))
        alone = operator(self.bare)(self.x[self.counts > 0], self.counts[self.counts > 0])
        fit = operator(filled(self.bare))(self.x, self.counts)
        close([*fit, *fit.stderr, fit.dof], [*alone, *alone.stderr, alone.dof], 1e-5)

    def test_a_closure_under_poisson_may_take_a_pin_from_y(self):
        y, fitter = self.counts + 5, fo.least_squares(decay)
        fit = fo.poisson(lambda x, y, **own: fitter(x, y, offset=y[-9:].mean(), **own))(self.x, y)
        close(fit, fo.poisson(fitter)(self.x, y, offset=y[-9:].mean()), 1e-5)

    def test_but_not_where_rare_counts_have_to_be_adjusted(self):
        def closure(x, y, weights):
            return self.bare(x, y, amplitude=y[:3].mean(), weights=weights)

        with pytest.raises(fo.FitError, match="takes more from y"):
            fo.poisson(closure)(self.x, self.counts)

    def test_a_bootstrap_does_not_shuffle_what_is_cut_by_position(self):
        skip = fo.batch_operator(lambda fit, batch: fit(batch, omit=np.arange(batch.n) < 6))
        alone = fo.bootstrap(self.bare, 50)(self.x[6:], self.counts[6:])
        close(skip(fo.bootstrap(self.bare, 50))(self.x, self.counts).stderr, alone.stderr, 1e-5)
        for fitter in (skip(self.bare), lambda x, y: self.bare(x[6:], y[6:])):
            with pytest.raises(TypeError, match="by their position"):
                fo.bootstrap(fitter, 50)(self.x, self.counts)

    def test_but_takes_a_choice_by_value_or_by_chance(self):
        def without_the_worst(x, y):
            kept = np.argsort(abs(y - fo.linear_fit(x, y)(x)), kind="stable")[:-3]
            return fo.linear_fit(x[kept], y[kept])

        for fitter in (without_the_worst, own.ransac(fo.linear_fit, 1.0)):
            assert abs(fo.bootstrap(fitter, 30)(X, Y[0]).slope - 2) < 0.05

    def test_an_operator_gets_each_draw_in_order(self):
        last = fo.batch_operator(lambda fit, batch: fit(batch, intercept=batch.y[:, -1]))
        fits = (
            fo.bootstrap(fitter, 50)(self.x, self.counts)
            for fitter in (last(fo.linear_fit), lambda x, y: fo.linear_fit(x, y, intercept=y[-1]))
        )
        close(*(fit.stderr for fit in fits))

    def test_a_closure_may_make_its_own_weights_and_pass_options_on(self):
        def closure(x, y, **options):
            return self.bare(x, y, weights=1 / (y + 1), **options)

        close(fo.bootstrap(closure, 5)(self.x, self.counts), closure(self.x, self.counts))


def test_noise_is_never_taken_beneath_a_transform_that_would_change_it():
    x = np.linspace(1, 50, 20)
    y = np.random.default_rng(0).normal(5 + 3 * np.log(x), 0.1)
    plain, wrapped = (
        fo.transformed(f, x=np.log) for f in (fo.linear_fit, own.unchanged(fo.linear_fit))
    )
    close(wrapped(x, y, xerr=0.3, yerr=0.1).stderr, plain(x, y, xerr=0.3, yerr=0.1).stderr)
    with pytest.raises(TypeError, match="a transform of y"):
        fo.poisson(fo.transformed(own.unchanged(fo.linear_fit), y=(np.log, np.exp)))(x, y)


class TestErrorsFollowTheirValues:
    noise = {"yerr": 0.5 + X / 30}  # noqa: RUF012

    @pytest.mark.parametrize(
        ("change", "noise", "cure"),
        [
            (lambda batch: {"y": batch.y / 100}, noise, "yerr=batch.yerr / 100"),
            (lambda batch: {"y": batch.y, "weights": None}, noise, "yerr=batch.yerr / 100"),
            (lambda batch: {"x": batch.x / 100}, noise | {"xerr": 0.1}, "xerr=batch.xerr / 100"),
            (lambda batch: {"y": batch.y / 100, "yerr": None}, {"ycov": np.eye(30)}, "ycov / 100"),
        ],
    )
    def test_they_are_never_left_behind(self, change, noise, cure):
        operator = fo.batch_operator(lambda fit, batch: fit(batch.replace(**change(batch))))
        with pytest.raises(TypeError, match=cure):
            operator(fo.linear_fit)(X, Y[0], **noise)

    def test_xerr_is_not_dropped_beside_a_covariance(self):
        operator = fo.batch_operator(lambda fit, batch: fit(batch.replace(xerr=1)))
        with pytest.raises(fo.FitError, match="xerr needs yerr"):
            operator(fo.linear_fit)(X, Y[0], ycov=np.eye(30))

    @pytest.mark.parametrize("noise", [{}, {"weights": 1 + X}, noise, noise | {"xerr": 0.3}])
    def test_what_is_not_named_stays(self, noise):
        @fo.batch_operator
        def per_second(fit, batch):
            yerr = None if batch.yerr is None else batch.yerr / 100
            return fit(batch.replace(y=batch.y / 100, yerr=yerr))

        fit, whole = per_second(fo.linear_fit)(X, Y[0], **noise), fo.linear_fit(X, Y[0], **noise)
        close(np.multiply(100, [*fit, *fit.stderr]), [*whole, *whole.stderr], 1e-6)

    def test_xerr_travels_inward_with_its_rows(self):
        def late(x, y, xerr, yerr):
            return fo.linear_fit(x[9:], y[9:], xerr=xerr[9:], yerr=yerr[9:])

        noise = {"xerr": 0.1 + X / 20, "yerr": 1 + X / 30}
        expected = late(X, Y[0], **noise)
        for fitter in (
            own.between(fo.linear_fit, 9, 99),
            own.between(own.wrap(fo.linear_fit), 9, 99),
            late,
        ):
            fit = fo.each(fitter)(X, Y, **noise).at(0)
            close([*fit, *fit.stderr, fit.rss], [*expected, *expected.stderr, expected.rss], 1e-6)
        with pytest.raises(TypeError, match="got xerr among its keywords"):
            fo.with_r2(lambda x, y, **ignored: fo.linear_fit(x, y))(X, Y[0], **noise)


def test_each_member_keeps_the_noise_that_its_closure_chose():
    def by_size(x, y):
        return (fo.poisson(fo.linear_fit) if y.max() < 500 else fo.linear_fit)(x, y)

    y = np.random.default_rng(0).poisson([10 + 2 * X, 1000 + 20 * X])
    fits = fo.each(fo.with_scores(by_size, aic=fo.aic))(X, y)
    for i in range(2):
        alone = by_size(X, y[i])
        close(fits.aic[i], fo.aic(alone)(X, y[i]))
        close(fits.at(i).band(3, kind="prediction"), alone.band(3, kind="prediction"))
    with pytest.raises(fo.FitError, match=r"fits\.at\(i\)"):
        fits.band(3, kind="prediction")
