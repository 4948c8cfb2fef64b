"""Plug a fitting function of your own, Theil-Sen, into a toolz pipeline."""

from itertools import combinations
from statistics import median

from toolz import curried, pipe

from fitops import line, on_points, with_r2


def theil_sen(x, y):
    pairs = combinations(zip(x, y), 2)
    slope = median((y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x1 != x2)
    return median(y - slope * x), slope


log = ["# hour,level", "1,0.5", "2,2.5", "3,2", "4,4", "5,3.5", "6,6", "7,5.5"]

fit = pipe(
    log,
    curried.remove(lambda text: text.startswith("#")),
    curried.map(lambda text: tuple(map(float, text.split(",")))),
    on_points(with_r2(theil_sen, line)),
)
print(fit)
