"""Read a traced formula from the top down, asking each part for a size.

The argument of exp should be of order one somewhere in the data, the terms of a sum should be
comparable, and a sine should turn as often as the data do. That fixes each parameter's likely
scale, in any units.
"""

from collections.abc import Callable

import numpy as np

from fitops.solvers.calculus.derivatives import COMPARISONS
from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.terms import WAVES
from fitops.support.arrays import Array

_SUMS = {"add", "subtract", "maximum", "minimum", "heaviside", "logaddexp", "hypot", *COMPARISONS}
_EXPONENTS = {"square": 2.0, "absolute": 1.0, "fabs": 1.0, "sqrt": 0.5, "cbrt": 1 / 3}

# A wanted size for each candidate. A function, so that y is looked at only if it is needed.
_Target = Callable[[], Array] | None


class Sizer:
    """Walks a formula, filling `values`. A part is *open* while it has a parameter without one.

    The role says what a shift of x would do there: move a "shape", a "pole" or a "wave".
    """

    def __init__(self, model: Traced, chance: Chance, values: dict[int, Array]) -> None:
        self.program, self.chance, self.values = model.program, chance, values
        self.inputs = [column[0] for column in model.inputs]
        self.pointwise = model.pointwise
        self.column: int | None = None  # of x, along which the wave that is being sized runs
        self.linear = set(chance.problem.linear)
        ends = {int(row) for column in self.inputs for row in (column.argmin(), column.argmax())}
        self.ends = np.array(sorted({0, chance.problem.n - 1, *ends}), float)

    def read(self) -> None:
        self.size(self.program.output, self.chance.y_size, "shape")

    def is_open(self, node: int) -> bool:
        return not self.program.depends[node] <= self.values.keys()

    def is_scaled(self, node: int) -> bool:
        """Whether a linear parameter makes its size arbitrary."""
        return bool(self.program.depends[node] & self.linear)

    def parts(self, node: int) -> tuple[str, list[int]]:
        function, *args = self.program.nodes[node]
        return function if isinstance(function, str) else function.__name__, args

    def only_column(self, nodes: list[int]) -> int | None:
        """The column of x that these parts read, if it is just one."""
        read, pending = set(), {*nodes}
        while pending:
            name, args = self.parts(node := pending.pop())
            if name == "rows":
                read.add(args[0])
            elif self.program.rowwise[node]:
                pending.update(args)
        return read.pop() if self.pointwise and len(read) == 1 else None

    def probe(self, node: int) -> Array:
        """A closed part's value at a random place, then at the ends of the data: (count, ...)."""
        rows = np.empty((self.chance.count, 1 + len(self.ends)))
        rows[:, 0], rows[:, 1:] = self.chance.places(), self.ends
        inputs = [
            np.interp(rows, np.arange(len(c)), c) if len(c) > 1 else c[0] for c in self.inputs
        ]
        params = {j: values[:, None] for j, values in self.values.items()}
        (values,) = self.program.run((node,), params, inputs)
        values = np.abs(values) if np.iscomplexobj(values) else values
        return np.broadcast_to(values, rows.shape).astype(float)

    def length(self, node: int, exponent: float, role: str) -> Array:
        """A size typical of a closed part, raised to the power ±1."""
        name, args = self.parts(node)
        if self.program.rowwise[node] and name in _EXPONENTS and role != "wave":
            return np.abs(self.length(args[0], exponent, role)) ** _EXPONENTS[name]
        values = self.probe(node) ** exponent
        here = values[:, 0]
        if not self.program.rowwise[node]:
            return here
        spread, chance = _spread(values), self.chance
        if role == "wave":
            return spread
        from_start = np.abs(here - values[:, 1])
        size = chance.mix(
            (5, spread * chance.widths()),
            (2, np.where((from_start > 0) & (from_start < np.inf), from_start, spread)),
            (3, np.abs(here) * chance.decades(0.3, 3)),
        )
        return np.copysign(size, here)

    def size(self, node: int, target: _Target, role: str, level: _Target = None) -> None:
        """Close a part, so that it is about as large as `target` (None: any natural size)."""
        if not self.is_open(node):
            return
        name, args = self.parts(node)
        chance = self.chance
        if name == "param":
            self.values[args[0]] = target() if target else chance.order_one()
        elif name in ("multiply", "divide", "negative"):
            self.product(node, target, role)
        elif name in _SUMS:
            self.sum(args, 1.0 if name == "add" else -1.0, target, role, level)
        elif name in _EXPONENTS:
            root = target and (lambda: np.abs(target()) ** (1 / _EXPONENTS[name]))
            self.size(args[0], root, "shape" if _EXPONENTS[name] >= 1 else "pole")
        elif name == "power":
            self.power(args[0], args[1], target)
        elif name == "remainder":  # args[0] % period
            self.size(args[0], lambda: chance.turns(self.column), "wave")
            self.size(args[1], lambda: self.length(args[0], 1, "wave") / chance.turns(), "shape")
        elif name in WAVES:
            self.size(args[0], lambda: 2 * np.pi * chance.turns(self.column), "wave")
        elif name in ("real", "imag"):
            self.size(args[0], target, role)
        elif name == "where":
            for arg, wanted in zip(args, (None, target, target)):
                self.size(arg, wanted, role)
        elif name == "exp" and target and not self.program.rowwise[node]:
            self.size(args[0], lambda: np.log(np.abs(target())), role)
        elif name.startswith("log") and not name.startswith("logical"):
            self.size(args[0], None, "pole")
        else:
            level = (lambda: np.log(np.abs(target()))) if target and name == "exp" else None
            for arg in args:
                self.size(arg, self.argument, "shape", level)

    def argument(self) -> Array:
        return self.chance.decades(0.4, 2.5) * self.chance.sign()

    def power(self, base: int, exponent: int, target: _Target) -> None:
        if not self.program.rowwise[exponent]:
            self.size(exponent, None, "shape")
            root = target and (lambda: np.abs(target()) ** (1 / self.probe(exponent)[:, 0]))
            self.size(base, root, "pole")
        elif self.is_open(exponent):
            self.size(exponent, self.argument, "shape")
            self.size(base, lambda: np.exp(self.argument()), "pole")
        else:
            self.size(
                base, lambda: np.exp(self.argument() / self.length(exponent, 1, "shape")), "pole"
            )

    def factors(self, node: int, exponent: float) -> list[tuple[int | None, float]]:
        """A product's factors with their exponents; None stands for -1."""
        name, args = self.parts(node)
        if name == "negative":
            return [(None, 1), *self.factors(args[0], exponent)]
        if name not in ("multiply", "divide"):
            return [(node, exponent)]
        second = exponent if name == "multiply" else -exponent
        return self.factors(args[0], exponent) + self.factors(args[1], second)

    def product(self, node: int, target: _Target, role: str) -> None:
        """Let each factor take its natural size, but the last, which makes up the target."""
        signed = self.factors(node, 1)
        factors = [(part, exponent) for part, exponent in signed if part is not None]
        factors.sort(
            key=lambda f: (not self.program.rowwise[f[0]], self.parts(f[0])[0] in _SUMS, f[1])
        )
        if self.is_scaled(node):
            target = None
        elif self.program.rowwise[node]:
            target = target or self.chance.order_one
        for i, (part, exponent) in enumerate(factors):
            others = factors[:i] + factors[i + 1 :]

            def remainder(
                others: list[tuple[int, float]] = others, exponent: float = exponent
            ) -> Array:
                assert target
                rest = np.prod([self.length(*other, role) for other in others], axis=0)
                self.column = self.only_column([other for other, _ in others])
                return np.asarray(
                    ((-1) ** (len(signed) - len(factors)) * target() / rest) ** exponent
                )

            last = target and not any(self.is_open(other) for other, _ in others)
            dividing = exponent < 0 and self.program.rowwise[part]
            inner_role = "pole" if dividing else "shape" if role == "wave" and not last else role
            self.size(part, remainder if last else None, inner_role)

    def sum(self, args: list[int], sign: float, target: _Target, role: str, level: _Target) -> None:
        """Size the term that is closed or varies with x, then the other in proportion."""
        rowwise, chance = self.program.rowwise, self.chance
        first, second = sorted(args, key=lambda arg: (self.is_open(arg), not rowwise[arg]))
        flip = sign if first == args[1] else 1.0  # the sum is flip * (first + sign * second)
        self.size(first, target, role)
        if not self.is_open(second):
            return
        if self.is_scaled(first) or self.is_scaled(second) or (target and rowwise[second]):
            return self.size(second, target, role, level)
        values = self.probe(first)
        alike = values[:, 0] * chance.decades(0.05, 20) * chance.sign(0.8)
        if rowwise[second] or not rowwise[first]:
            exact = (
                target and not rowwise[second] and (lambda: sign * (flip * target() - values[:, 0]))
            )
            return self.size(
                second, exact or (lambda: np.where(alike != 0, alike, chance.order_one())), role
            )
        if role == "wave":
            return self.size(second, lambda: np.pi * (2 * chance.unit() - 1), "shape")
        inside = -values[:, 0] + (flip * level() if level else 0)
        gap = _spread(values) * chance.decades(0.003, 10)
        outside = -chance.mix(
            (3, np.fmin.reduce(values, axis=1) - gap), (1, np.fmax.reduce(values, axis=1) + gap)
        )
        shares = (1, 3, 4) if role == "pole" else (8, 1, 1)
        offset = chance.mix(*zip(shares, (inside, outside, sign * alike)))
        return self.size(second, lambda: sign * offset, role)


def _spread(values: Array) -> Array:
    return np.asarray(np.ptp(np.where(np.isfinite(values), values, values[:, :1]), axis=1))
