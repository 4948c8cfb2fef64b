"""What holds across the whole library: imports, help, threads, and odd input."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fitops as fo
from tests.common import close, decay, quiet, theil_sen, wig
from tests.users_operators import clipped


def test_import_loads_no_extra():
    code = "import sys, fitops; fitops.linear_r2([1, 2, 3], [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"scipy", "matplotlib", "dask", "tqdm", "pandas"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("scipy.special", lambda: fo.linear_r2([1, 2, 3], [1, 2, 4]).interval()),
        ("matplotlib.pyplot", lambda: fo.plot([1, 2], [1, 2])),
        ("tqdm.auto", lambda: fo.each(fo.linear_r2)([1, 2], [[1, 2]], progress=True)),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.partition('.')[0]}$"):
        use()


def public_objects():
    for module in (fo, fo.models):
        yield from ((name, getattr(module, name)) for name in module.__all__ if name != "models")
    for result in (fo.Fit, type(fo.each(fo.linear_fit)([0, 1], [[0, 1]]))):
        for name, method in vars(result).items():
            if callable(method) and not name.startswith("_"):
                yield f"{result.__name__}.{name}", getattr(result, name)


PUBLIC = dict(public_objects())


@pytest.mark.parametrize("name", PUBLIC)
def test_help_has_an_example_that_runs(name):
    text = inspect.getdoc(PUBLIC[name])
    assert text.splitlines()[0] in pydoc.render_doc(PUBLIC[name], renderer=pydoc.plaintext)
    assert "Examples\n--------" in text
    if not inspect.isclass(PUBLIC[name]):
        assert "Returns\n-------" in text
    # A reader has the public names at hand, but nothing else of the module that defines this one.
    names = {key: value for key, value in PUBLIC.items() if "." not in key}
    example = doctest.DocTestParser().get_doctest(text, names | {"np": np}, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example)
    assert (failed, attempted > 0) == (0, True)


def test_threads_can_share_a_fitter():
    t = np.arange(30.0)
    curves = [decay(t, 5, tau, 1) + wig(30) / 9 for tau in range(2, 14)]
    for model in (decay, lambda t, a, tau, c: decay(t, a, float(tau), c), fo.polynomial(3)):
        fitter = fo.with_r2(fo.least_squares(model))
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(fitter, [t] * 12, curves)) == [fitter(t, y) for y in curves]


quadratic = fo.least_squares(fo.polynomial(2))
BASES = [
    fo.linear_fit,
    quadratic,
    fo.least_squares(fo.basis(np.sin, np.abs)),
    fo.least_squares(fo.models.exponential),
    fo.least_squares(decay, bounds={"tau": (0, None)}),
    partial(fo.least_squares(decay), offset=lambda p: p[0] / 10),
    lambda x, y, **options: quadratic(x, y, **options),
    fo.fitter(theil_sen, fo.line),
]
REFINE = [
    lambda f: f,
    fo.robust,
    lambda f: fo.transformed(f, x=np.arcsinh, y=(np.log, np.exp)),
    lambda f: fo.best_of(f, quadratic),
    fo.poisson,
    lambda f: fo.reweighted(f, np.square),
    clipped,
]
REPORT = [
    lambda f: f,
    lambda f: fo.bootstrap(f, draws=8),
    lambda f: fo.bootstrap(f, 8, resample="residuals"),
    lambda f: fo.cross_validated(f, 2),
    fo.profiled,
]
SPREAD = [
    lambda f, x, y, **options: f(x, y, **options),
    lambda f, x, y, **options: fo.each(f)(x, [y, y[::-1]], **options),
    lambda f, x, y, **options: fo.grouped(f)(x, y, by=np.arange(len(y)) % 2, **options),
    lambda f, x, y, **options: fo.rolling(f, 6)(x, y, **options),
    lambda f, x, y, **options: fo.expanding(f)(x, y, **options),
    lambda f, x, y, **options: fo.each(fo.rolling(f, 7))(x, [y, y[::-1]], **options),
]


@st.composite
def odd_columns(draw):
    n = draw(st.integers(0, 9))
    dtypes = st.sampled_from([bool, np.int8, np.int64, np.float16, float])
    ordinary = arrays.arrays(float, n, elements=st.integers(1, 50), fill=st.nothing())
    scaled = st.builds(lambda a, k: a * 10.0**k, ordinary, st.integers(-200, 200))
    column = st.one_of(ordinary, scaled, arrays.arrays(dtypes, n))
    x = draw(st.one_of(column, column, st.builds(lambda a, b: np.c_[a, b], column, column)))
    noise = draw(st.sampled_from([(), (), ("weights",), ("yerr",), ("yerr", "xerr"), ("ycov",)]))
    options = {name: draw(column) for name in noise}
    return x, draw(column), {k: np.diag(v) if k == "ycov" else v for k, v in options.items()}


def members_of(fits):
    return map(fits.at, fits.labels if fits.ok.ndim == 1 else np.ndindex(fits.ok.shape))


@settings(max_examples=settings.default.max_examples * 4)
@given(*map(st.sampled_from, (BASES, REFINE, REPORT, SPREAD, ["raise", "omit"])), odd_columns())
def test_any_nesting_gives_numbers_or_a_clear_error(base, refine, report, spread, policy, data):
    x, y, options = data
    plain = base is BASES[-1]
    x, options = x[:, 0] if plain and x.ndim == 2 else x, {} if plain else options
    before = x.copy(), y.copy()
    try:
        fit = quiet(spread, fo.with_r2(report(refine(base))), x, y, nan_policy=policy, **options)
    except ValueError as error:
        assert isinstance(error, fo.FitError) or str(error) == "no two x differ"  # noqa: PT017
        return
    except TypeError as error:
        refused = "poisson|reweighted|takes no keyword .weights"
        refused += "|ycov" if "ycov" in options else ""
        refused += "|refits to use the same rows" if refine is clipped else ""
        assert re.search(refused, str(error))  # noqa: PT017
        return
    finally:
        close(x, before[0], 0)
        close(y, before[1], 0)
    assert str(fit)
    assert fit.to_dict()
    if base in BASES[:2]:
        assert str(fo.Fit.from_json(fit.to_json())) == str(fit)
    for member in members_of(fit) if np.ndim(fit.ok) else [fit]:
        assert np.isfinite(member.params).all() or not member.ok
        assert not member.r2 > 1


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda x: fo.linear_fit(np.ones((2, 600)), [1, 2]), "500 parameters"),
        (
            lambda x: fo.least_squares(sum([fo.models.sine] * 16))(x, x),
            "30 nonlinear",
        ),
        (lambda x: fo.each(fo.bootstrap(fo.linear_fit, 10**6))(x, [x] * 60), "50,000,000"),
        (lambda x: fo.linear_fit(x.repeat(200), x.repeat(200), ycov=[[1]]), "10,000 rows"),
    ],
)
def test_limits_are_refused_before_the_work(call, limit):
    with pytest.raises(ValueError, match=limit):
        call(np.arange(60.0))
