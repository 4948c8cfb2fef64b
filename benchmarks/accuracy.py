"""Correct digits on NIST's reference problems: python -m benchmarks.accuracy"""

import sys
import time

import numpy as np

import fitops as fo
from tests import nist


def linear():
    print("| problem | parameters | errors | streamed, 7 rows a chunk |\n|---|---|---|---|")
    for name, (model, pins) in nist.LINEAR.items():
        data, fitter = nist.load(name), fo.least_squares(model)
        fit = fitter(data.x, data.y, **pins)
        chunks = ((data.x[i : i + 7], data.y[i : i + 7]) for i in range(0, len(data.y), 7))
        found = (fit.params, fit.stderr, fo.streamed(fitter)(chunks, **pins).params)
        certified = (data.params, data.stderr, data.params)
        scores = (nist.digits(list(a)[len(pins) :], b) for a, b in zip(found, certified))
        print(f"| {name} |", " | ".join(f"{score:.1f}" for score in scores), "|")


def nonlinear():
    print(
        "\n| problem | parameters, start 1 and 2 | errors | no start | ms |\n|---|---|---|---|---|"
    )
    for name, formula in nist.NONLINEAR.items():
        data, fitter = nist.load(name), fo.least_squares(formula)
        fits = [fitter(data.x, data.y, start=start) for start in data.starts]
        params = ", ".join(f"{nist.digits(fit.params, data.params):.1f}" for fit in fits)
        errors = ", ".join(f"{nist.digits(fit.stderr, data.stderr):.1f}" for fit in fits)
        began = time.perf_counter()
        unaided = fitter(data.x, data.y)
        took = 1e3 * (time.perf_counter() - began)
        verdict = (
            "certified RSS"
            if nist.has_certified_rss(unaided, data)
            else f"RSS × {unaided.rss / data.rss:.4f}"
        )
        print(f"| {name} | {params} | {errors} | {verdict} | {took:.0f} |")


if __name__ == "__main__":
    if not nist.FOLDER:
        sys.exit(f"Skipped: {nist.ABSENT}.")
    np.set_printoptions(precision=4)
    linear()
    nonlinear()
