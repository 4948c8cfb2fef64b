"""The root search behind `profiled`. Distances are in standard errors."""

import numpy as np

from fitops.support.arrays import Array

DEEPER = 0.995  # of the goal: a rise that is clearly short of it
_SKEW, _FAR = 0.2, 10  # how much a limit differs from the linearised one; and how many times
_CLOSE = 1e-5


class RootSearch:
    """For the distance at which each rise meets its goal: by secants, within a bracket."""

    def __init__(self, goal: Array, room: Array) -> None:
        self.goal, self.room, self.at, self.going = goal, room, np.minimum(goal, room), room > 0
        self.inside, self.last, self.rise, self.warmed_at, self.highest = np.zeros((5, len(goal)))
        self.outside = np.full(len(goal), np.inf)

    def learn(self, rise: Array) -> None:
        at, beyond = self.at, self.going & ~(rise < self.goal)
        self.inside = np.where(self.going & ~beyond, at, self.inside)
        self.outside = np.where(
            beyond, at, np.where(self.inside < self.outside, self.outside, np.inf)
        )
        reached = self.going & (rise < self.goal / DEEPER)
        self.highest = np.where(reached, rise, self.highest)
        self.warmed_at = np.where(beyond, self.inside, self.warmed_at)
        secant = at + (self.goal - rise) * (at - self.last) / (rise - self.rise)
        sound = (secant >= self.inside) & (secant <= np.minimum(self.outside, 4 * at))
        sound &= np.maximum(rise, self.rise) < 4 * self.goal
        ahead = np.where(sound, secant, self._fallback())
        ahead = np.where(self.going, np.minimum(ahead, self.room), at)
        step = np.abs(ahead - at)  # a secant's next one will be smaller by their ratio, at least
        nearly = sound & (np.abs(rise - self.goal) < 0.01 * self.goal)
        step = np.where(nearly, step * np.minimum(step / np.abs(at - self.last), 1), step)
        self.going &= step > _CLOSE * np.where(nearly, np.maximum(at, 1), 0.1 * at)
        self.last, self.at, self.rise = at, ahead, rise

    def is_skewed(self) -> Array:
        return np.asarray(
            (np.abs(self.at / self.goal - 1) > _SKEW)
            & ((self.at < self.room) | (self.room > self.goal))
        )

    def reopen(self, tried: Array, rise: Array) -> None:
        """Go on from the limits at which another fit has done better."""
        unfinished, self.going = self.going, tried & (rise < DEEPER * self.goal)
        self.outside = np.where(self.going, np.inf, self.outside)
        self.last, self.rise = (np.where(self.going, 0, own) for own in (self.last, self.rise))
        self.learn(rise)
        self.going |= unfinished

    def jumped(self) -> Array:
        """Whether it ended with no rise near its goal."""
        return np.asarray((self.highest < DEEPER * self.goal) & (self.outside < np.inf))

    def hit_a_wall(self, failed: Array) -> Array:
        """Far out, a rise that jumps, or a refit that failed, is overflow and not the data."""
        short = self.highest < DEEPER * self.goal
        return np.asarray((self.at > _FAR * self.goal) & (short | failed))

    def _fallback(self) -> Array:
        """A refit that started far off may have missed its optimum, so it is tried from nearer."""
        doubted = self.inside > (self.warmed_at + 2 * self.outside) / 3
        within = np.where(doubted, self.outside, (self.inside + self.outside) / 2)
        return np.where(self.outside < np.inf, within, 4 * self.at)
