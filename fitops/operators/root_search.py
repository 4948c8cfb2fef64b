"""The root search behind `profiled`: the secant method, safeguarded by bisection.

It solves rise(distance) = target for many independent problems at once. The *distance* is how far
a parameter is pinned from its estimate, in standard errors, and the *rise* is the root of how much
worse the fit has then become. The rise is 0 at distance 0, and for a linear model the two are
equal, so the first trial is at the target itself. Later trials move outward until the root is
bracketed. Each is a secant step if that is plausible, and otherwise bisects or expands.

Unlike a textbook's function, a rise cannot be trusted: it comes from an iterative refit, which may
miss its optimum and so come out too high, or NaN. So the far end of a bracket is tried again once
a nearer start is known, and may be dropped. And a search may end at a jump instead of a root.
"""

import numpy as np

from fitops.support.arrays import Array

# A rise below this share of the target is clearly short of it. Nearer to 1, the refits' own noise
# would pass for a jump or a deeper valley; further from 1, real ones would be missed.
CLEARLY_SHORT = 0.995
# A profile is skewed if a limit's distance differs from the linearised one by more than this share.
# A smaller value sends more fits to the costly check for a deeper valley; a larger one, fewer.
_SKEW_THRESHOLD = 0.2
# Beyond this many times the linearised distance, a jump or a failed refit is put down to overflow,
# and the side counts as open. A smaller value would take true jumps in the profile for that.
_OVERFLOW_RATIO = 10
# The relative accuracy of a root. Each further digit costs refits, and is soon lost in their noise.
_TOLERANCE = 1e-5
# A trial lies at most this many times as far out as the last. Faster growth brackets a far root in
# fewer refits, but starts each refit further from its optimum.
_MAX_GROWTH = 4


class RootSearch:
    """The state of the searches. Every array has one value for each, and none passes `farthest`.

    The caller works out the rise at `trial` for the searches that are `active`, and passes it to
    `update`, until none is. `trial` then holds the roots.
    """

    def __init__(self, target: Array, farthest: Array) -> None:
        self.target, self.farthest = target, farthest
        self.trial, self.active = np.minimum(target, farthest), farthest > 0
        (
            self.inside,  # the near end of the bracket, where the rise is below the target
            self.last_trial,
            self.last_rise,
            self.outside_tried_from,  # what `inside` was when `outside` was tried
            self.rise_reached,  # the latest rise that was not clearly over the target
        ) = np.zeros((5, len(target)))
        self.outside = np.full(len(target), np.inf)  # the far end; infinite until one is found

    def update(self, rise: Array) -> None:
        """Take in the rise at `trial`, narrow the bracket, and choose the next trial or stop."""
        trial, beyond = self.trial, self.active & ~(rise < self.target)  # NaN counts as beyond
        self.inside = np.where(self.active & ~beyond, trial, self.inside)
        # If a second try has put the far end inside, the bracket is open again.
        self.outside = np.where(
            beyond, trial, np.where(self.inside < self.outside, self.outside, np.inf)
        )
        not_over = self.active & (rise < self.target / CLEARLY_SHORT)
        self.rise_reached = np.where(not_over, rise, self.rise_reached)
        self.outside_tried_from = np.where(beyond, self.inside, self.outside_tried_from)

        secant = trial + (self.target - rise) * (trial - self.last_trial) / (rise - self.last_rise)
        reach = np.minimum(self.outside, _MAX_GROWTH * trial)
        use_secant = (secant >= self.inside) & (secant <= reach)
        # A secant through a rise far above the target says little about the root.
        use_secant &= np.maximum(rise, self.last_rise) < 4 * self.target
        next_trial = np.where(use_secant, secant, self._fallback())
        next_trial = np.where(self.active, np.minimum(next_trial, self.farthest), trial)

        # Within 1% of the target the secant converges superlinearly, so the error of the next
        # trial is at most this step times its ratio to the last one. That saves a refit. Elsewhere
        # the search stops only when its steps have all but vanished, as they do at a jump.
        step = np.abs(next_trial - trial)
        near_root = use_secant & (np.abs(rise - self.target) < 0.01 * self.target)
        contraction = np.minimum(step / np.abs(trial - self.last_trial), 1)
        error = np.where(near_root, step * contraction, step)
        self.active &= error > _TOLERANCE * np.where(near_root, np.maximum(trial, 1), 0.1 * trial)
        self.last_trial, self.trial, self.last_rise = trial, next_trial, rise

    def is_skewed(self) -> Array:
        """Flags the roots that lie far from the linearised limit, unless a bound cut them short."""
        return np.asarray(
            (np.abs(self.trial / self.target - 1) > _SKEW_THRESHOLD)
            & ((self.trial < self.farthest) | (self.farthest > self.target))
        )

    def reopen(self, tried: Array, rise: Array) -> None:
        """Resume those of the `tried` searches at whose root a new `rise` is clearly short."""
        unfinished, self.active = self.active, tried & (rise < CLEARLY_SHORT * self.target)
        # The earlier trials were in another valley, so the next secant is drawn from the origin.
        self.outside = np.where(self.active, np.inf, self.outside)
        self.last_trial, self.last_rise = (
            np.where(self.active, 0, values) for values in (self.last_trial, self.last_rise)
        )
        self.update(rise)
        self.active |= unfinished

    def jumped(self) -> Array:
        """Flags the searches that have a bracket but no rise near the target: it jumps past."""
        short = self.rise_reached < CLEARLY_SHORT * self.target
        return np.asarray(short & (self.outside < np.inf))

    def overflowed(self, failed: Array) -> Array:
        """Flags the searches that ended far out, short of the target or at a refit that `failed`.

        So far from the estimate, that comes from the limits of floating point, not from the data.
        """
        short = self.rise_reached < CLEARLY_SHORT * self.target
        return np.asarray((self.trial > _OVERFLOW_RATIO * self.target) & (short | failed))

    def _fallback(self) -> Array:
        """The next trial where the secant is of no use: bisect the bracket or, with none, expand.

        The refit at the far end may have missed its optimum, if it started far off. So that end is
        tried again once the near end has come two thirds of the way to it.
        """
        retry = self.inside > (self.outside_tried_from + 2 * self.outside) / 3
        within = np.where(retry, self.outside, (self.inside + self.outside) / 2)
        return np.where(self.outside < np.inf, within, _MAX_GROWTH * self.trial)
