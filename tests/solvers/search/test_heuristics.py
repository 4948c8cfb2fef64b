"""Cases that fail when one of the search's heuristics is switched off. test_search.py has more."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import fitops as fo
from fitops import models as m
from fitops.solvers.calculus.program import Program
from fitops.solvers.search import stages
from fitops.solvers.search.best import BestFits
from tests import problems
from tests.common import close, peak, quiet

NEEDED = {
    "sizes from the formula": ("gompertz, as a base", 0),
    "periodogram": ("faint wave", 3),
    "joint periodogram": ("oblique wave", 1),
    "mutants": ("absorption lines", 0),
    "pursuit, and replacing terms": ("6 gaussians", 1),
    "pursuit, opposite sign": ("five dips", 0),
    "evenly spread peaks": ("peaks of either sign", 11),
    "mixing fractions": ("5 pseudo-Voigts", 0),
    "corners": ("three joined lines", 3),
    "sweep of the knots": ("noisy trapezium", 0),
    "edges that are not traced": ("step, by if", 0),
    "splits": ("close triplet", 20),
    "draws aimed at bumps": ("narrow absorption", 1),
    "wild values": ("SI decay", 2),
    "pursuit in detail": ("narrow on a curve", 11),
    "wild multistart": ("faint ringing", 4),
    "long multistart": ("long faint ringing", 1),
}
# The greatest work, in millions of values computed. Each lies between that with and without.
CHEAPER = {
    "detail around bumps": ("narrow peak on a line", 2, 18),
    "averaged view": ("faint peak", 0, 20),
    "pursuit, either sign": ("peaks of either sign", 2, 18),
    "pursuit, likely sign": ("6 gaussians", 2, 30),
    "swaps of unlike terms": ("unlike peaks", 4, 6.3),
    "wide scan": ("few points", 0, 1.7),
    "long pursuit": ("two faint waves", 0, 140),
    "wave scan": ("faint wave", 0, 40),
}


@pytest.fixture
def work(monkeypatch):
    """Gives the millions of values that traced models have computed since it was last asked."""
    sizes, run = [], Program.run

    def counted(*args, **options):
        values = run(*args, **options)
        sizes.extend(map(np.size, values))
        return values

    def since():
        total = sum(sizes)
        sizes.clear()
        return total / 1e6

    monkeypatch.setattr(Program, "run", counted)
    return since


@pytest.mark.parametrize("heuristic", NEEDED)
def test_it_finds_the_best_fit(heuristic):
    assert problems.verdict(problems.generate(*NEEDED[heuristic])) == "best"


@pytest.mark.parametrize("heuristic", CHEAPER)
def test_it_saves_work(heuristic, work):
    family, seed, limit = CHEAPER[heuristic]
    assert problems.verdict(problems.generate(family, seed)) == "best"
    assert work() < limit


def test_a_peak_with_a_dip_cut_into_it_must_be_clearly_better_than_two_peaks():
    pair = problems.generate("noisy pair", 24)  # the peak and dip have 3% less RSS
    close(fo.least_squares(pair.model)(pair.x, pair.y).params, pair.truth, 0.2)


X = np.linspace(0, 10, 50)
NOISE = np.random.default_rng(0).normal(0, 0.1, (100, 50))
PEAK = m.gaussian + m.constant


def test_a_wave_that_is_not_traced_comes_back_at_its_lowest_alias():
    rng = np.random.default_rng(3)
    x = np.arange(rng.integers(12, 40)) * rng.choice([1, 0.1, 7])
    rate = rng.uniform(0.3, 2.5)
    y = 2 * np.cos(rate * x + 1) + rng.normal(0, 0.1, len(x))
    close(fo.least_squares(lambda x, a, w, p: a * math.sin(w * x + p))(x, y).w, rate, 0.01)


def test_a_catalogue_guess_spares_the_scan(work):
    fo.least_squares(m.gaussian)(X, peak(X, 3, 5, 1) + NOISE[0])
    assert work() < 0.01


def test_a_close_fit_that_two_attempts_agree_on_needs_no_wide_scan(work):
    x = np.linspace(0, 10, 50)
    y = peak(x, 3, 5, 1) + 0.2
    fit = fo.least_squares(m.gaussian)(x, y)
    assert work() < 0.2
    close(fit, curve_fit(lambda x, *p: m.gaussian(p, x), x, y, [3, 5, 1])[0], 1e-4)


def test_a_quick_scan_is_enough_for_a_clear_peak(work):
    fo.least_squares(PEAK)(X, peak(X, 3, 5, 1) + NOISE[0])
    assert work() < 0.1


def test_pilots_spare_the_scans_of_like_members(work):
    fo.each(fo.least_squares(PEAK))(X + NOISE[::-1] / 5, peak(X, 3, 5, 1) + NOISE)
    assert work() < 1


def test_flat_curves_stop_after_the_quick_scan(work):
    quiet(fo.each(fo.least_squares(PEAK)), X, NOISE)
    assert work() < 3


def test_long_data_takes_its_first_steps_on_a_sample(work):
    x = np.linspace(0, 10, 100_000)
    y = np.random.default_rng(0).normal(peak(x, 3, 5, 1), 0.1)
    fo.least_squares(peak)(x, y, start=[1, 4, 2])
    assert work() < 2.2


def test_a_warm_start_is_not_searched_from(work):
    resampled = fo.bootstrap(fo.least_squares(PEAK), 100)
    resampled(X, peak(X, 3, 5, 1) + NOISE[0])
    assert work() < 0.5


def test_hinted_terms_start_together(work):
    shape, x = sum([m.gaussian] * 5, m.constant), np.linspace(0, 6, 100)
    y = sum(peak(x, 1, centre, 0.25) for centre in range(1, 6)) + NOISE[:2].ravel() / 10
    fo.least_squares(shape)(x, y, start={f"center_{i}": i + 0.1 for i in range(1, 6)})
    assert work() < 4


def test_an_ode_gets_tame_values_first():
    steps = []

    def chain(t, feed, first, second):
        def change(_, c):
            steps.append(None)
            return [feed - first * c[0] ** 2, first * c[0] ** 2 - second * c[1]]

        return solve_ivp(change, (0, 3), [1, 0], t_eval=t).y[1]

    t = np.linspace(0, 3, 25)
    y = chain(t, 0.2, 1.5, 0.6) + NOISE[0, :25] / 200
    close(fo.least_squares(chain)(t, y).params, [0.2, 1.5, 0.6], 0.1)
    assert len(steps) < 200_000


@pytest.mark.parametrize("centre", [10.3, 30], ids=["an optimum outside x", "an idle peak"])
def test_a_failed_search_is_neither_ok_nor_undetermined(centre, monkeypatch):
    def astray(best, members):  # it misses the peak at 6
        best.offer(members, np.array([[3, 2.5, 0.6, 2, centre, 0.8]]))

    only = stages.Stage(lambda _: True, astray, BestFits.is_convincing)
    monkeypatch.setattr(stages, "STAGES", {"astray": only})
    y = peak(X, 3, 2.5, 0.6) + peak(X, 2, 6, 0.5) + peak(X, 2, 10.3, 0.8) + NOISE[0]
    with pytest.raises(fo.FitError) as caught:
        fo.least_squares(m.gaussian + m.gaussian)(X, y)
    assert caught.value.status == "not_converged"
