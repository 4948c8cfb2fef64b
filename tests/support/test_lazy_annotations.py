"""Annotations that only a type checker can read, which Python 3.14 evaluates lazily."""

import sys

import numpy as np
import pytest

import fitops as fo
from tests.common import close, decay, wig

X = np.linspace(1, 5, 20)
Y = decay(X, 4, 2, 1) + wig(20) / 20


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
def test_annotations_that_only_a_type_checker_can_read():
    def model(t: Vector, a: Real, tau: Real, c: Real) -> Vector:  # noqa: F821
        return decay(t, a, tau, c)

    def closure(x: Vector, y: Vector, weights: Vector = None) -> Result:  # noqa: F821
        return fo.least_squares(model)(x, y, weights=weights).params

    @fo.batch_operator
    def same(fit: Refit, batch: Batch, unused: Real = 0) -> Solution:  # noqa: F821
        return fit(batch)

    def worst(curve: Curve) -> Scorer:  # noqa: F821
        def score(x: Vector, y: Vector, weights: Vector = None) -> Real:  # noqa: F821
            return np.abs(y - curve(x)).max()

        return score

    fit = fo.with_scores(same(closure), model, worst=worst)(X, Y, weights=X)
    expected = fo.least_squares(decay)(X, Y, weights=X)
    close(fit, [*expected, np.abs(Y - expected(X)).max()], 1e-6)
