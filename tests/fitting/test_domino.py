"""`domino`, APL's least squares and matrix inverse."""

import numpy as np
import pytest

import fitops as fo
from tests.common import close


def test_domino():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    close(fo.domino(b, a), np.linalg.lstsq(a, b)[0])
    close(fo.domino(b[:, 0], a), np.linalg.lstsq(a, b[:, 0])[0])
    close(fo.domino(a), np.linalg.pinv(a))
    close(fo.domino(a[:3]), np.linalg.inv(a[:3]))
    close(fo.domino([3, 4]), [3 / 25, 4 / 25])
    assert (fo.domino([1, 2, 6], [1, 1, 1]), fo.domino(4), fo.domino(6, 3)) == pytest.approx(
        (3, 0.25, 2)
    )
    for singular in ([[1, 2], [2, 4]], [0, 0], [[1, 2, 3], [4, 5, 7]]):
        with pytest.raises(fo.FitError, match="singular"):
            fo.domino([1, 2], singular)
