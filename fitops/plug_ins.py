"""A user's plug-in is not taken on trust: what it never read is refused, and it is never sliced."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from toolz import valmap

from fitops.batch import Batch
from fitops.noise import Noise
from fitops.solutions.curves import Curves, predictions
from fitops.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled
from fitops.support.freezing import frozen

HOOKS = ("fit", "summarize", "finish", "fit_windows", "fit_groups", "fit_shared")


def guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
    """One of a plug-in's `HOOKS`, under watch."""

    @wraps(hook)
    def checked(plug_in: object, *args: Any, **keywords: Any) -> Any:
        if getattr(type(plug_in), hook.__name__) is not checked:  # called through super()
            return hook(plug_in, *args, **keywords)
        watch = _Watch()
        result = hook(plug_in, *map(watch.over, args), **keywords)
        if result is not None:
            watch.require_all_read(plug_in, hook.__name__)
        return list(map(_secured, result)) if isinstance(result, list) else _secured(result)

    return checked


class _Watch:
    """Notes which of a call's options, and whether its noise, the plug-in has looked at."""

    def __init__(self) -> None:
        self.unread: set[str] = set()
        self.noise: str | None = None
        self.args = _WatchedArgs()

    def over(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self.over, given))
        if not isinstance(given, Batch):
            return given
        if given.source.outputs:
            raise given.source.outputs.refusal()
        self.unread |= given.options.keys()
        self.args = self.args or _WatchedArgs(given.args)
        batch = given._replace(options=_WatchedOptions(given.options, self), args=self.args)
        if all(
            (values == values[:, :1]).all() for values in given.noise.arrays().values()
        ):  # equal weights change no fit
            return batch
        self.noise = given.weighting
        return batch._replace(noise=_WatchedNoise(given.noise, self))  # type: ignore[arg-type]

    def require_all_read(self, plug_in: object, hook: str) -> None:
        if hook not in ("summarize", "finish"):  # each may leave the options to the other
            for name in sorted(self.unread):
                raise TypeError(
                    f"{plug_in} takes no keyword {name!r}: it never read it from batch.options."
                )
            if len(self.args) and not self.args.read:
                raise TypeError(f"{plug_in} takes only x and y: it never read batch.args.")
        if self.noise and hook != "finish":
            raise TypeError(
                f"{plug_in} was given {self.noise}, but its {hook} never read them. Multiply "
                "residuals by batch.weighted(...), or fit without them."
            )


@dataclass(eq=False)
class _WatchedOptions(Mapping[str, Any]):
    options: Mapping[str, Any]
    watch: _Watch

    def __getitem__(self, name: str) -> Any:
        self.watch.unread.discard(name)
        return self.options[name]

    def __iter__(self) -> Iterator[str]:
        self.watch.unread.clear()
        return iter(self.options)

    def __len__(self) -> int:
        return len(self.options)


class _WatchedArgs(tuple[object, ...]):
    read = False

    def __iter__(self) -> Iterator[object]:
        self.read = True
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        return tuple(iter(self))[index]


class _WatchedNoise:
    def __init__(self, noise: Noise, watch: _Watch) -> None:
        self._noise, self._watch, self.keyword = noise, watch, noise.keyword

    def map_arrays(self, change: Callable[[Array], Array]) -> "_WatchedNoise":
        return _WatchedNoise(self._noise.map_arrays(change), self._watch)

    def __getattr__(self, name: str) -> object:
        self._watch.noise = None
        return getattr(self._noise, name)


def _secured(result: object) -> object:
    """A solution that neither the plug-in nor the caller's data can change later."""
    if not isinstance(result, Solution) or type(result.curves).__module__.startswith("fitops."):
        return result
    curves = frozen(result.curves)
    if not curves.per_member:
        curves = _Unsliced(curves, result.size, np.arange(result.size))
    return result._replace(params=valmap(frozen, result.params), curves=curves)


@dataclass(eq=False, repr=False)
class _Unsliced(Curves):
    """Curves that do not say which arrays are per member: all are asked, and some answers kept."""

    per_member = ("chosen",)
    curves: Curves
    size: int
    chosen: Array

    def _each(self, points: Batch, ask: Callable[[Batch, Array], Array]) -> Array:
        """`ask` with each member's points in its old place; once more for each repeat of it."""
        chosen, table = filled(self.chosen, points.size), np.empty(points.y.shape)
        waiting = np.arange(points.size)
        while len(waiting):
            now = waiting[np.unique(chosen[waiting], return_index=True)[1]]
            sources = np.full(self.size, now[0])
            sources[chosen[now]] = now
            answers = ask(points.take(sources), sources)
            table[now] = np.broadcast_to(answers, (self.size, points.n))[chosen[now]]
            waiting = np.setdiff1d(waiting, now)
        return table

    def predict(self, points: Batch) -> Array:
        return self._each(points, lambda placed, _: predictions(self.curves, placed))

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        sigmas = filled(sigma, points.size)
        return self._each(points, lambda placed, at: self.curves.deviation(placed, sigmas[at]))

    def root(self, sigma: Entry) -> Array | None:
        sigmas = np.ones(self.size)
        sigmas[self.chosen] = sigma
        factor = self.curves.root(sigmas)
        return None if factor is None else factor[self.chosen if len(factor) > 1 else slice(1)]
