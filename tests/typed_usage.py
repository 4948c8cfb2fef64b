"""What users write must pass a type checker. CI checks this file; it runs as well."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

import fitops as fo


def logged(f: Callable[..., fo.Fit]) -> Callable[..., fo.Fit]:
    def fit(x: ArrayLike, y: ArrayLike, **options: object) -> fo.Fit:
        return f(x, y, **options)

    return fit


@fo.batch_operator
def up_to(fit: Callable[..., fo.Solution], batch: fo.Batch, limit: float = 9.0) -> fo.Solution:
    return fit(batch, omit=batch.x > limit)


x, y = [1, 2, 3, 4, 5], [2.0, 4.1, 5.9, 8.2, 9.9]
fit = fo.with_r2(fo.robust(logged(fo.linear_fit), loss="bisquare"))(x, y)
waiting = up_to(limit=4)
fits = fo.each(waiting(fo.linear_r2))(x, [y, y])
roots = np.sqrt(fit.stderr), np.abs(fit), np.sqrt(fits.stderr.slope)
name: str = fo.linear_r2.__name__
score: float = fo.r2(fit)(x, y) if fit.ok and fit.status == "ok" else fit.rss
first: fo.Fit = fits.at(0)
