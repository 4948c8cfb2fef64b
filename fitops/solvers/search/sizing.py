"""Draw each parameter on its likely scale, by a kind of dimensional analysis of a traced formula.

The formula's graph is walked from the output down, and each node is given a *target*, the size that
it should have. The output should be about as large as y. The argument of exp should be of order one
somewhere in the data, the operands of a sum should be comparable, and a sine should turn as often
as the data do. A target that reaches a parameter becomes its value. So the draws suit the data in
any units, with no knowledge of the particular model.

For example, in `a * exp(-((x - c) / w) ** 2)` the linear `a` is solved for later, so it asks
nothing of the exp. The exp asks that its argument be of order one, and the square passes that on to
`(x - c) / w`. There `c` is drawn so that `x - c` is zero at a random row, and `w` is then a typical
size of `x - c` divided by the target.

All of this is done at once for many *candidates*, so every size is an array of shape (count,) with
random variation from a `Sampler`. The weights and ranges of its mixtures are heuristic: they set
only how often each reading of the formula is tried. The terms used below are:

node
    A position in the traced program. It is *rowwise* if its value varies from row to row.
open, closed
    A node is open while some parameter under it has no values. A closed one can be evaluated.
role
    What a constant does when it is added to a rowwise value under the node. For a "shape" it sets a
    centre, which should lie within the data. For a "pole", as in a divisor or a logarithm, it sets
    a singularity, which should mostly lie outside. For a "wave" it is a phase.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from fitops.solvers.calculus.derivatives import COMPARISONS
from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.terms import PERIODIC_FUNCTIONS
from fitops.support.arrays import Array

# Functions of two operands that should be comparable. All but "add" are sized as differences, since
# what matters is where one operand overtakes the other.
_SUMS = {"add", "subtract", "maximum", "minimum", "heaviside", "logaddexp", "hypot", *COMPARISONS}
# Functions whose magnitude is a fixed power of their argument's.
_POWERS = {"square": 2.0, "absolute": 1.0, "fabs": 1.0, "sqrt": 0.5, "cbrt": 1 / 3}

# Draws the wanted size for each candidate; None asks for no size in particular. It is a function so
# that y is read only if a parameter needs it, since draws that ignore y can serve a whole batch.
_Target: TypeAlias = Callable[[], Array] | None
_Role: TypeAlias = Literal["shape", "pole", "wave"]


class Sizer:
    """One walk over a formula, for one curve.

    `values` maps a parameter's index to its value in each candidate. It comes with the linear and
    the known parameters, and `fill_values` adds the others in place.
    """

    def __init__(self, model: Traced, sampler: Sampler, values: dict[int, Array]) -> None:
        self.program, self.sampler, self.values = model.program, sampler, values
        self.inputs = [column[0] for column in model.inputs]
        self.pointwise = model.pointwise
        self.wave_column: int | None = None  # of x, along which the wave that is being sized runs
        self.linear = set(sampler.problem.linear)
        # The first and last rows, and those at which any input is least or greatest.
        ends = {int(row) for column in self.inputs for row in (column.argmin(), column.argmax())}
        self.end_rows = np.array(sorted({0, sampler.problem.n - 1, *ends}), float)

    def fill_values(self) -> None:
        """Draw values for the open parameters, such that the output is about as large as y."""
        self.size(self.program.output, self.sampler.y_size, "shape")

    # Reading the graph

    def is_open(self, node: int) -> bool:
        return not self.program.depends[node] <= self.values.keys()

    def has_linear(self, node: int) -> bool:
        """Whether the node depends on a linear parameter, which makes its size arbitrary."""
        return bool(self.program.depends[node] & self.linear)

    def operation(self, node: int) -> tuple[str, list[int]]:
        """The name of the node's function, and its operands.

        For the leaves "param" and "rows", the one operand is the index of a parameter or an input.
        """
        function, *args = self.program.nodes[node]
        return function if isinstance(function, str) else function.__name__, args

    def factors(self, node: int, exponent: float) -> list[tuple[int | None, float]]:
        """Flatten nested products and quotients into (node, exponent ±1). None stands for -1."""
        name, args = self.operation(node)
        if name == "negative":
            return [(None, 1), *self.factors(args[0], exponent)]
        if name not in ("multiply", "divide"):
            return [(node, exponent)]
        second_exponent = exponent if name == "multiply" else -exponent
        return self.factors(args[0], exponent) + self.factors(args[1], second_exponent)

    def only_column(self, nodes: list[int]) -> int | None:
        """The column of x that these nodes read, if it is known and there is just one."""
        read, pending = set(), {*nodes}
        while pending:
            name, args = self.operation(node := pending.pop())
            if name == "rows":
                read.add(args[0])
            elif self.program.rowwise[node]:
                pending.update(args)
        return read.pop() if self.pointwise and len(read) == 1 else None

    # Measuring closed nodes

    def evaluate(self, node: int) -> Array:
        """A closed node's values, in shape (count, 1 + len(end_rows)).

        Column 0 is at a random position in the data. The rest are at `end_rows`, so column 1 is at
        the first row. A complex value gives its modulus.
        """
        rows = np.empty((self.sampler.count, 1 + len(self.end_rows)))
        rows[:, 0], rows[:, 1:] = self.sampler.positions(), self.end_rows
        inputs = [
            np.interp(rows, np.arange(len(c)), c) if len(c) > 1 else c[0] for c in self.inputs
        ]
        params = {j: values[:, None] for j, values in self.values.items()}
        (values,) = self.program.run((node,), params, inputs)
        values = np.abs(values) if np.iscomplexobj(values) else values
        return np.broadcast_to(values, rows.shape).astype(float)

    def typical_size(self, node: int, exponent: float, role: _Role) -> Array:
        """A random size that is typical of a closed node raised to the power ±1.

        A constant has just its value. In a wave, the size is the range over the data, since that
        sets the number of cycles. Otherwise it is a share of that range, which suits a width; the
        change since the first row, which suits a decay; or about the value itself.
        """
        name, args = self.operation(node)
        if self.program.rowwise[node] and name in _POWERS and role != "wave":
            return np.abs(self.typical_size(args[0], exponent, role)) ** _POWERS[name]
        values = self.evaluate(node) ** exponent
        here = values[:, 0]
        if not self.program.rowwise[node]:
            return here
        spread, sampler = _finite_range(values), self.sampler
        if role == "wave":
            return spread
        from_start = np.abs(here - values[:, 1])
        size = sampler.mix(
            (5, spread * sampler.widths()),
            (2, np.where((from_start > 0) & (from_start < np.inf), from_start, spread)),
            (3, np.abs(here) * sampler.log_uniform(0.3, 3)),
        )
        return np.copysign(size, here)

    # Closing open nodes

    def size(self, node: int, target: _Target, role: _Role, level: _Target = None) -> None:
        """Draw the open parameters under a node, so that it is about as large as `target`.

        `level` matters only if the node is a sum of a rowwise value and a constant. It is the value
        that the sum should pass through within the data, and is zero if None.
        """
        if not self.is_open(node):
            return
        name, args = self.operation(node)
        sampler = self.sampler
        if name == "param":
            self.values[args[0]] = target() if target else sampler.order_one()
        elif name in ("multiply", "divide", "negative"):
            self.size_product(node, target, role)
        elif name in _SUMS:
            self.size_sum(args, 1.0 if name == "add" else -1.0, target, role, level)
        elif name in _POWERS:
            root = target and (lambda: np.abs(target()) ** (1 / _POWERS[name]))
            self.size(args[0], root, "shape" if _POWERS[name] >= 1 else "pole")
        elif name == "power":
            self.size_power(args[0], args[1], target)
        elif name == "remainder":
            # In args[0] % args[1], either a frequency in the first or the period may be open.
            self.size(args[0], lambda: sampler.cycles(self.wave_column), "wave")
            self.size(
                args[1], lambda: self.typical_size(args[0], 1, "wave") / sampler.cycles(), "shape"
            )
        elif name in PERIODIC_FUNCTIONS:
            self.size(args[0], lambda: 2 * np.pi * sampler.cycles(self.wave_column), "wave")
        elif name in ("real", "imag"):
            self.size(args[0], target, role)
        elif name == "where":  # The target applies to both branches, and not to the condition.
            for arg, wanted in zip(args, (None, target, target)):
                self.size(arg, wanted, role)
        elif name == "exp" and target and not self.program.rowwise[node]:
            self.size(args[0], lambda: np.log(np.abs(target())), role)
        elif name.startswith("log") and not name.startswith("logical"):
            self.size(args[0], None, "pole")
        else:
            # Other functions are taken to change most where their argument is of order one. In
            # exp(a + b * x), the constant must also give the result its size.
            level = (lambda: np.log(np.abs(target()))) if target and name == "exp" else None
            for arg in args:
                self.size(arg, self.unit_argument, "shape", level)

    def unit_argument(self) -> Array:
        """The target for the argument of a function such as exp or tanh: near 1 or -1."""
        return self.sampler.log_uniform(0.4, 2.5) * self.sampler.sign()

    def size_power(self, base: int, exponent: int, target: _Target) -> None:
        """Close `base ** exponent`.

        With a constant exponent, the base is the root of the target. With a rowwise one this is an
        exponential, so exponent × log(base) should be of order one.
        """
        if not self.program.rowwise[exponent]:
            self.size(exponent, None, "shape")
            root = target and (lambda: np.abs(target()) ** (1 / self.evaluate(exponent)[:, 0]))
            self.size(base, root, "pole")
        elif self.is_open(exponent):
            self.size(exponent, self.unit_argument, "shape")
            self.size(base, lambda: np.exp(self.unit_argument()), "pole")
        else:
            self.size(
                base,
                lambda: np.exp(self.unit_argument() / self.typical_size(exponent, 1, "shape")),
                "pole",
            )

    def size_product(self, node: int, target: _Target, role: _Role) -> None:
        """Close a product: only the last open factor gets a target, which makes up the product's.

        Rowwise factors go first, so that the last is a constant such as a rate or a width, if there
        is one. A product with a linear parameter needs no target, and a rowwise one that was given
        none is made of order one.
        """
        with_signs = self.factors(node, 1)
        factors = [(factor, exponent) for factor, exponent in with_signs if factor is not None]
        factors.sort(
            key=lambda f: (not self.program.rowwise[f[0]], self.operation(f[0])[0] in _SUMS, f[1])
        )
        if self.has_linear(node):
            target = None
        elif self.program.rowwise[node]:
            target = target or self.sampler.order_one
        for i, (factor, exponent) in enumerate(factors):
            others = factors[:i] + factors[i + 1 :]

            def factor_target(
                others: list[tuple[int, float]] = others, exponent: float = exponent
            ) -> Array:
                assert target
                rest = np.prod([self.typical_size(*other, role) for other in others], axis=0)
                # A wave's target reads this, so it must be set before the target is drawn.
                self.wave_column = self.only_column([other for other, _ in others])
                sign = (-1) ** (len(with_signs) - len(factors))
                return np.asarray((sign * target() / rest) ** exponent)

            is_last = target and not any(self.is_open(other) for other, _ in others)
            is_divisor = exponent < 0 and self.program.rowwise[factor]
            # In sin(w * (x - c)), c is a position along x and not a phase.
            factor_role: _Role = (
                "pole" if is_divisor else "shape" if role == "wave" and not is_last else role
            )
            self.size(factor, factor_target if is_last else None, factor_role)

    def size_sum(
        self, args: list[int], sign: float, target: _Target, role: _Role, level: _Target
    ) -> None:
        """Close `args[0] + sign * args[1]`: first one operand, then the other to suit it.

        The first is one that is closed already, or else one that is rowwise.
        """
        rowwise, sampler = self.program.rowwise, self.sampler
        first, second = sorted(args, key=lambda arg: (self.is_open(arg), not rowwise[arg]))
        flip = sign if first == args[1] else 1.0  # the sum is flip * (first + sign * second)
        self.size(first, target, role)
        if not self.is_open(second):
            return
        if self.has_linear(first) or self.has_linear(second) or (target and rowwise[second]):
            # These are separate terms, each of which may be as large as the whole.
            return self.size(second, target, role, level)
        values = self.evaluate(first)
        comparable = values[:, 0] * sampler.log_uniform(0.05, 20) * sampler.sign(0.8)
        if rowwise[second] or not rowwise[first]:
            # Two constants can meet a target exactly. Otherwise the second is made comparable.
            exact = (
                target and not rowwise[second] and (lambda: sign * (flip * target() - values[:, 0]))
            )
            return self.size(
                second,
                exact or (lambda: np.where(comparable != 0, comparable, sampler.order_one())),
                role,
            )
        # What is left is a constant that shifts a rowwise value, as in x - c.
        if role == "wave":
            return self.size(second, lambda: np.pi * (2 * sampler.uniform() - 1), "shape")
        # The sum crosses zero (or `level`) at a random row with the shift `inside`, and crosses
        # zero a random margin beyond the data with the shift `outside`.
        inside = -values[:, 0] + (flip * level() if level else 0)
        margin = _finite_range(values) * sampler.log_uniform(0.003, 10)
        outside = -sampler.mix(
            (3, np.fmin.reduce(values, axis=1) - margin),
            (1, np.fmax.reduce(values, axis=1) + margin),
        )
        weights = (1, 3, 4) if role == "pole" else (8, 1, 1)
        shift = sampler.mix(*zip(weights, (inside, outside, sign * comparable)))
        return self.size(second, lambda: sign * shift, role)


def _finite_range(values: Array) -> Array:
    """The range of each row, in which a value that is not finite counts as the row's first."""
    return np.asarray(np.ptp(np.where(np.isfinite(values), values, values[:, :1]), axis=1))
