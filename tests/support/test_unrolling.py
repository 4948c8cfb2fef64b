"""Unrolled code computes what its loops do."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fitops.support.unrolling import unrolled
from tests.common import close


@given(st.lists(st.floats(-1e200, 1e200), min_size=3, max_size=3))
def test_unrolled_code_computes_what_the_loops_do(values):
    def ratios(power, entries):
        return [sum(entries[:j], 0.0) / abs(entry) ** power for j, entry in enumerate(entries, 1)]

    with np.errstate(all="ignore"):
        close(unrolled(ratios)(2, values), ratios(2, list(np.array(values))), 1e-15)
