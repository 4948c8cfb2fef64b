"""Every script in examples/ runs, and gets its known answer."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import theilslopes

import fitops as fo
from tests.common import close, published

EXAMPLES = Path(__file__).parent.parent / "examples"
APL_TABLE = [
    [8.968943213, 4.961545417, 0.9971435494],
    [10, 4.900895018, 0.996948701],
    [0, 5.489130312, 0.9823995937],
]


def apl(e):
    close(e["table"], APL_TABLE)
    close([fo.linear_r2(e["x"], e["y"], intercept=pin) for pin in (None, 10, 0)], APL_TABLE)


CHECKS = {
    "apl": apl,
    "quickstart": lambda e: close(e["straight"].params, published("Cars").certified),
    "own_fitter": lambda e: close(e["fit"].slope, theilslopes([0.5, 2.5, 2, 4, 3.5, 6, 5.5]).slope),
    "own_operator": lambda e: close(
        e["fits"].at(0).params, np.polyfit(e["x"][:-1], e["curves"][0, :-1], 1)[::-1]
    ),
    "enzyme_kinetics": lambda e: close(
        e["fit"].params, published("PuromycinTreated").certified, 1e-7
    ),
    "two_peaks": lambda e: close([e["fit"].center_1, e["fit"].center_2], [54, 80], 0.03),
    "lifetime_map": lambda e: close(e["fits"].tau, e["true_tau"], 0.2),
    "dose_response": lambda e: close(e["fits"].ok, [1, 0, 1, 0]),
    "rolling_slope": lambda e: close(e["fits"].slope[[60, -1]], [0.2, -0.2], 0.2),
    "large_csv": lambda e: close(e["fit"].slope, np.polyfit(e["seconds"], e["drift"], 1)[0]),
    "calibration": lambda e: close(e["found"], 0.68 / e["fit"].slope),
    "model_choice": lambda e: close(e["fit"], [1, 1, 1], 0.2),
    "shared_lifetime": lambda e: close(e["together"].tau, [2.5] * 4, 0.05),
    "lifetime_from_counts": lambda e: close(e["fit"], [60, 3.2, 0.3], 0.2),
    "doublet": lambda e: close([e["fit"].area_1, e["fit"].area_2], [400, 300], 0.03),
    "method_comparison": lambda e: close(e["fit"].slope, 1, 0.1),
    "two_drugs": lambda e: close([*e["apart"].ec50, e["test"].p_value < 0.01], [1, 2, 1], 0.15),
    "two_species": lambda e: close(e["fit"].params, [2, 0.8, 0.3], 0.02),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKS[path.stem](runpy.run_path(str(path)))
