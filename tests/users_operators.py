"""Operators as a user would write them: as closures, and with the decorator."""

import numpy as np

import fitops as fo


def wrap(f):
    return lambda x, y, **options: f(x, y, **options)


@fo.batch_operator
def unchanged(fit, batch):
    return fit(batch)


@fo.batch_operator
def clipped(fit, batch, sigmas=3.0):
    residuals = batch.y - fit(batch).predict(batch)
    return fit(batch, omit=abs(residuals) > sigmas * residuals.std(axis=1, keepdims=True))


def clipped_closure(f, sigmas=3.0):
    def fit(x, y):
        residuals = y - f(x, y)(x)
        kept = abs(residuals) <= sigmas * residuals.std()
        return f(x[kept], y[kept])

    return fit


@fo.batch_operator
def between(fit, batch, low, high):
    return fit(batch, omit=(batch.x < low) | (batch.x > high))


def between_closure(f, low, high):
    return lambda x, y: f(x[(x >= low) & (x <= high)], y[(x >= low) & (x <= high)])


@fo.batch_operator
def ransac(fit, batch, tolerance, trials=12):
    rng, best = np.random.default_rng(0), np.zeros(batch.y.shape, bool)
    for _ in range(trials):
        trial = fit(batch, omit=rng.permutation(batch.n) >= 2)
        near = abs(batch.y - trial.predict(batch)) < tolerance
        best = np.where((near.sum(axis=1) > best.sum(axis=1))[:, None], near, best)
    return fit(batch, omit=~best)


def ransac_closure(f, tolerance, trials=12):
    def fit(x, y):
        rng = np.random.default_rng(0)
        pairs = [rng.permutation(len(y)) < 2 for _ in range(trials)]
        best = max((abs(y - f(x[pair], y[pair])(x)) < tolerance for pair in pairs), key=sum)
        return f(x[best], y[best])

    return fit


@fo.batch_operator
def in_percent(fit, batch):
    return fit(batch.replace(y=100 * batch.y / batch.y.max(axis=1, keepdims=True)))
