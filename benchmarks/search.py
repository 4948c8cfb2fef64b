"""How often no start, or a rough one, does as well as SciPy from the truth, or is wrong but ok.

python -m benchmarks.search [first seed] [count] [word ...]
"""

import sys
import time
from collections import Counter

from tests import problems

_GROUPS = {"catalogue": problems.CATALOGUE, "sums": problems.SUMS, "formulas": problems.FORMULAS}
_HARD = [*problems.SPECTRA, *problems.WAVES, *problems.STEPS, *problems.UNTRACED]
_STARTED = [*problems.ORDINARY, *problems.SPECTRA, *problems.WAVES]


def rows(first, count):
    """Each row's title and its problems. A hardship draws from 41 kinds, so it gets more seeds."""
    seeds = range(first, first + count)
    for title, kinds in _GROUPS.items():
        yield title, [(kind, seed) for kind in kinds for seed in seeds]
    for family in problems.HARDSHIPS:
        yield family, [(family, seed) for seed in range(first, first + 4 * count)]
    for family in _HARD:
        yield family, [(family, seed) for seed in seeds]
    yield "rough start", [(kind, seed) for kind in _STARTED for seed in seeds]


def verdict(title, kind, seed):
    problem = problems.generate(kind, seed)
    options = {"start": problems.rough_start(problem, seed)} if title == "rough start" else {}
    return problems.verdict(problem, **options)


def shares(tally):
    judged = tally.total() - tally[None]
    cells = (f"{tally[name] / max(judged, 1):.1%}" for name in ("best", "wrong", "refused"))
    return f"{judged} | {' | '.join(cells)} | {tally[None]}"


def main(first=1000, count=20, *words):
    print("| family | judged | best | wrong but ok | refused | no optimum | seconds | missed |")
    print("|---" * 8 + "|")
    total = Counter()
    for title, cases in rows(int(first), int(count)):
        if words and not any(word in title for word in words):
            continue
        began = time.process_time()
        verdicts = {case: verdict(title, *case) for case in cases}
        tally = Counter(verdicts.values())
        if title != "rough start":
            total += tally
        missed = ", ".join(
            f"{kind + ' ' if kind != title else ''}{seed} {result}"
            for (kind, seed), result in verdicts.items()
            if result in ("wrong", "refused")
        )
        took = time.process_time() - began
        print(f"| {title} | {shares(tally)} | {took:.1f} | {missed} |", flush=True)
    print(f"| all with no start | {shares(total)} | | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
