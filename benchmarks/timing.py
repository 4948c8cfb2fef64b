"""Time fitops and a peer side by side."""

import sys
import time
import warnings
from typing import NamedTuple


class Peer(NamedTuple):
    name: str
    call: object
    scale: float = 1  # a slow peer is timed on this fraction of the work, inverted


def _once(call, repeats):
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - began) / repeats


def best_times(calls):
    """The best of up to five rounds. The calls take turns, so that they meet the same noise."""
    for call in calls:
        call()  # imports and caches
    first = [_once(call, 1) for call in calls]
    repeats = [max(1, int(0.03 / took)) for took in first]
    rounds = [first] + [list(map(_once, calls, repeats)) for _ in range(5 if sum(first) < 1 else 2)]
    return [min(times) for times in zip(*rounds)]


def spelled(seconds):
    unit, name = next(
        (u, n) for u, n in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "")) if seconds >= u
    )
    return f"{seconds / unit:.3g} {name}"


def run(cases):
    """Print a row for each `(work, our call, *peers)` whose name has a command-line word in it."""
    warnings.simplefilter("ignore")
    print("| work | fitops | peer | its time | speed-up |\n|---|---|---|---|---|")
    for work, ours, *peers in cases:
        if sys.argv[1:] and not any(word in work for word in sys.argv[1:]):
            continue
        own, *others = best_times([ours, *(peer.call for peer in peers)])
        for i, (peer, took) in enumerate(zip(peers, others)):
            name = peer.name + (f", timed on 1/{peer.scale:g}" if peer.scale != 1 else "")
            head = f"| {work} | {spelled(own)} " if i == 0 else "| | "
            print(
                f"{head}| {name} | {spelled(took * peer.scale)} | {took * peer.scale / own:.3g}× |",
                flush=True,
            )
