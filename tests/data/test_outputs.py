"""Several outputs and complex data, against SciPy on the stacked values."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import fitops as fo
from tests.common import close
from tests.users_operators import between, between_closure

T = np.linspace(0.2, 10, 30)
OMEGA = np.geomspace(0.1, 1000, 30)
NOISE = np.random.default_rng(0).normal(size=(30, 2))


def species(t, a, k1, k2):
    first = np.exp(-k1 * t)
    return a * np.column_stack([first, 10 * k1 / (k2 - k1) * (first - np.exp(-k2 * t))])


def impedance(omega, series, parallel, tau):
    return series + parallel / (1 + 1j * omega * tau)


Y = species(T, 2, 0.8, 0.3) + NOISE * [0.02, 0.2]
TABLE = pd.DataFrame(Y, columns=["A", "B"])
Z = impedance(OMEGA, 10, 100, 0.05) + NOISE @ [1, 1j]
fit_species = fo.with_r2(fo.least_squares(species))


def same_as_stacked(fit, stacked, y, start, kept=slice(None), atol=0, **options):
    params, covariance = curve_fit(
        lambda _, *p: stacked(*p).ravel()[kept], None, y.ravel()[kept], start, ftol=1e-14, **options
    )
    close(fit.params, params, 2e-6)
    close(fit.covariance, covariance, 1e-3, atol)


def test_outputs_with_an_error_each():
    fit = fit_species(T, Y, yerr=[0.02, 0.2])
    noise = {"sigma": np.tile([0.02, 0.2], 30), "absolute_sigma": True}
    same_as_stacked(fit, lambda *p: species(T, *p), Y, [2, 0.8, 0.3], **noise)
    close(fit(T[:3]), species(T[:3], *fit.params))
    assert np.shape(fit.band(T[:3])) == (2, 3, 2)


def test_r2_is_about_each_outputs_own_mean():
    fit = fit_species(T, Y)
    expected = 1 - np.sum((Y - fit(T)) ** 2) / np.sum((Y - Y.mean(axis=0)) ** 2)
    close(fit.r2, expected)
    close(fo.r2(fit)(T, Y), expected)


@pytest.mark.parametrize("missing", [[(3, 0), (9, 1)], [(i, 0) for i in range(30)]])
def test_an_omitted_cell_drops_only_itself(missing):
    y = Y.copy()
    y[tuple(zip(*missing))] = np.nan
    fit = fit_species(T, y, nan_policy="omit", start=[2, 0.8, 0.3])
    same_as_stacked(fit, lambda *p: species(T, *p), y, [2, 0.8, 0.3], np.isfinite(y.ravel()))
    assert fit.dof == 57 - len(missing)
    assert 0.99 < fit.r2 < 1


def test_complex_data():
    def parts(z):
        return np.c_[z.real, z.imag]

    fit = fo.least_squares(impedance)(OMEGA, Z)
    same_as_stacked(fit, lambda *p: parts(impedance(OMEGA, *p)), parts(Z), [10, 100, 0.05])
    np.testing.assert_allclose(fit(OMEGA), impedance(OMEGA, *fit))


def as_parts(z):
    return np.ascontiguousarray(z).view(float)


FORMS = {
    "stack": (True, lambda t, a, k: np.stack([a * np.exp(-k * t), k * t], axis=-1)),
    "turned": (True, lambda t, a, k: np.sqrt(a * np.vstack([np.exp(-k * t), k * t])).T),
    "linear": (True, lambda t, a, k: np.column_stack([a + k * t, 50 * k - a * t])),
    "power": (True, lambda t, a, k: a / (1 + (1j * t) ** k)),
    "tanh": (True, lambda t, a, k: a * np.tanh(np.sqrt(1j * t * k)) / np.sqrt(1j * t * k)),
    "branch": (True, lambda t, a, k: a * np.sqrt(k - t / 4 + 0j)),
    "complex stack": (True, lambda t, a, k: np.column_stack([a / (k + 1j * t), a * 1j + k * t])),
    "array": (False, lambda t, a, k: np.array([a * np.exp(-k * t), k * t]).T),
    "by output": (False, lambda t, a, k: np.column_stack([a * t, t**k]) * [1, 3]),
    "modulus": (False, lambda t, a, k: a * 1j / np.abs(k + 1j * t) + k),
    "conjugate": (False, lambda t, a, k: a / np.conj(k + 1j * t)),
    "sign": (False, lambda t, a, k: a * np.sign(k + 1j * t)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_are_traced_and_forms_that_cannot_be(form):
    traced, formula = FORMS[form]
    calls = []

    def model(t, a, k):
        calls.append(t)
        return formula(t, a, k)

    y = formula(T, 2.0, 0.7)
    y = (as_parts(y) + np.random.default_rng(1).normal(0, 0.02, as_parts(y).shape)).view(y.dtype)
    fit = fo.with_r2(fo.least_squares(model))(T, y, start=[1.8, 0.72])
    assert (len(calls) < 10) == traced
    atol = 1e-12 if form == "sign" else 0  # its size and its angle have a covariance of exactly 0
    same_as_stacked(fit, lambda *p: as_parts(formula(T, *p)), as_parts(y), [2, 0.7], atol=atol)
    close(fit.r2, 1 - np.sum(abs(y - fit(T)) ** 2) / np.sum(abs(y - y.mean(axis=0)) ** 2))


def test_each_takes_a_stack_of_tables():
    fits = fo.each(fit_species)(T, np.stack([Y, 2 * Y]), axis=1, yerr=[[[0.02, 0.2]]])
    close(fits.at(1), fit_species(T, 2 * Y, yerr=[0.02, 0.2]), 1e-6)
    assert fits(T).shape == (2, 30, 2)
    assert fo.each(fo.best_of(fit_species))(T, np.stack([Y, Y, Y]), axis=1).ok.shape == (3,)


@pytest.mark.parametrize("yerr", [[0.02, 0.2], np.tile([0.02, 0.2], (30, 1))])
def test_each_takes_errors_by_output_or_by_cell(yerr):
    fits = fo.each(fit_species)(T, np.stack([Y] * 3), axis=1, yerr=yerr, start=[2, 0.8, 0.3])
    close(fits.at(2), fit_species(T, Y, yerr=yerr), 1e-6)


@pytest.mark.parametrize(
    "operator",
    [
        fo.with_r2,
        fo.robust,
        fo.profiled,
        lambda f: fo.bootstrap(f, 6),
        lambda f: fo.cross_validated(f, 3),
    ],
)
def test_a_closure_loses_nothing_of_several_outputs(operator):
    bare, y = fo.least_squares(species, [2, 0.8, 0.3]), Y.copy()
    y[3, 0] = y[7] = np.nan
    direct, wrapped = (
        operator(f)(T, y, nan_policy="omit", yerr=[0.02, 0.2])
        for f in (bare, lambda x, y, **options: bare(x, y, **options))
    )
    close([*wrapped, *wrapped.stderr, wrapped.dof], [*direct, *direct.stderr, direct.dof], 1e-4)
    close(wrapped(T), direct(T), 1e-5)


def test_a_closure_takes_complex_data():
    bare = fo.least_squares(impedance)
    wrapped = fo.each(fo.with_r2(lambda x, y, **options: bare(x, y, **options)))
    close(wrapped(OMEGA, [Z, 2 * Z], yerr=2).at(0), fo.with_r2(bare)(OMEGA, Z, yerr=2), 1e-6)


@pytest.mark.parametrize(("model", "x", "y"), [(species, T, Y), (impedance, OMEGA, Z)])
def test_windows_count_rows_and_not_cells(model, x, y):
    fitter = fo.with_r2(fo.least_squares(model, fo.least_squares(model)(x, y).params))
    fits = fo.rolling(fitter, 28)(np.repeat(x, 2), np.repeat(y, 2, 0), by=[0, 1] * 30)
    assert fits.ok.tolist() == [False] * 54 + [True] * 6
    close(fits.at(-1), fitter(x[2:], y[2:]), 1e-6)


def test_groups_predict_their_own_rows():
    fits = fo.grouped(fit_species)(np.r_[T, T], np.r_[Y, 2 * Y], by=["a"] * 30 + ["b"] * 30)
    expected = [species(t, *fits.at(label).params)[0] for t, label in zip([1, 2, 3], "bab")]
    close(fits([1, 2, 3], by=list("bab")), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fo.linear_fit(OMEGA, Z), "complex"),
        (lambda: fo.least_squares(fo.models.decay)(OMEGA, Z), "complex"),
        (lambda: fo.least_squares(impedance)(OMEGA, Z.real), "complex"),
        (lambda: fo.linear_fit(T, Y), "each"),
        (lambda: fo.with_r2(np.polyfit, np.polyval)(T, Y, 1), "each"),
        (lambda: fo.with_r2(lambda x, y: fo.linear_fit(x, y[:, 0]))(T, Y), "each"),
        (lambda: fo.rolling(fo.linear_fit, 5)(T, Y), "each"),
        (lambda: fit_species(T, np.c_[Y, Y]), "columns"),
        (lambda: fit_species(T, Y, yerr=[1, 2, 3]), "yerr has shape"),
        (lambda: fit_species(T, TABLE, yerr=pd.Series({"B": 0.2, "A": 0.02})), "indexes"),
        (lambda: fit_species(T, TABLE, yerr=TABLE[["B", "A"]].abs()), "indexes"),
        (lambda: fo.reweighted(fo.least_squares(impedance), np.square)(OMEGA, Z), "modulus"),
    ],
)
def test_mismatches_are_named(call, message):
    with pytest.raises((fo.FitError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("model", "x", "y"), [(species, T, Y), (impedance, OMEGA, Z)])
def test_a_users_operator_closure_and_score_see_only_their_own_x(model, x, y):
    bare = fo.least_squares(model)
    halved = fo.batch_operator(lambda fit, batch: fit(batch.replace(x=batch.x / 2)))
    close(halved(bare)(x, y), bare(x / 2, y), 1e-6)
    alone = fo.robust(bare)(x[x >= 1], y[x >= 1])
    for fitter in (fo.robust(between(bare, 1, 1e9)), between_closure(fo.robust(bare), 1, 1e9)):
        close(fitter(x, y), alone, 1e-5)
    fit = fo.with_scores(bare, worst=lambda curve: lambda x, y: abs(y - curve(x)).max())(x, y)
    close(fit.worst, abs(y - fit(x)).max())


def test_a_complex_wave_comes_back_as_the_slowest_of_its_aliases():
    def ringing(t, size, frequency, phase, tau):
        return size * np.exp(1j * (2 * np.pi * frequency * t + phase) - t / tau)

    t, rng = np.linspace(0, 10, 25), np.random.default_rng(0)
    for frequency in (-0.9, 0.4):
        y = ringing(t, 3, frequency, 1, 5) + rng.normal(0, 0.02, (25, 2)) @ [1, 1j]
        alias = [3, frequency + 2 / t[1], 1, 5]
        close(ringing(t, *alias).view(float), ringing(t, 3, frequency, 1, 5).view(float), 1e-6)
        close(fo.least_squares(ringing)(t, y), [3, frequency, 1, 5], 0.03)


class TestOutputsOrCurves:
    """y is (2, 12, 2). The model says what its last axis is, whatever the values are."""

    t = np.linspace(0.5, 6, 12)

    @staticmethod
    def pair(t, size, tau):
        return size * np.column_stack([np.exp(-t / tau), 1 - np.exp(-t / tau)])

    def tables(self):
        return np.array([self.pair(self.t, 5, 2), self.pair(self.t, 3, 1)])

    @pytest.mark.parametrize("traced", [True, False])
    def test_a_model_with_outputs(self, traced):
        f = fo.least_squares(lambda t, a, tau: self.pair(t, a, tau if traced else float(tau)))
        for fitter in (f, fo.with_r2(f), between(f, 0, 9)):
            close(fo.each(fitter)(self.t, self.tables(), axis=1).tau, [2, 1], 1e-6)
        close(fo.each(f)(self.t, self.tables(), axis=1, a=[5, 3]).tau, [2, 1], 1e-6)
        close(fo.each(f)([self.t] * 2, self.tables(), axis=1, yerr=[1, 2]).tau, [2, 1], 1e-6)

    def test_curves_that_all_fail_are_still_curves(self):
        with pytest.warns(fo.FitWarning, match="4 of 4"):
            fits = fo.each(fo.linear_fit)(0 * self.t, self.tables(), axis=1)
        assert fits.status.tolist() == [["undetermined"] * 2] * 2

    def test_a_closure_is_told_by_two_axes(self):
        closure = fo.each(lambda x, y: fo.least_squares(self.pair)(x, y))
        with pytest.raises(fo.FitError, match=r"axis=\(1, 2\)"):
            closure(self.t, self.tables(), axis=1)
        close(closure(self.t, self.tables(), axis=(1, 2)).tau, [2, 1], 1e-6)
