"""How often no start is as good as SciPy from the truth, and how often it is wrong but ok.

python -m benchmarks.search [first seed] [count] [word ...]
"""

import sys
import time
from collections import Counter

from tests import problems

_GROUPS = {"catalogue": problems.CATALOGUE, "sums": problems.SUMS, "formulas": problems.FORMULAS}
_HARD = [*problems.SPECTRA, *problems.WAVES, *problems.STEPS, *problems.UNTRACED]


def rows(first, count):
    """Each row's title and its problems. A hardship draws from 41 kinds, so it gets more seeds."""
    seeds = range(first, first + count)
    for title, kinds in _GROUPS.items():
        yield title, [(kind, seed) for kind in kinds for seed in seeds]
    for family in problems.HARDSHIPS:
        yield family, [(family, seed) for seed in range(first, first + 4 * count)]
    for family in _HARD:
        yield family, [(family, seed) for seed in seeds]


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
        verdicts = {case: problems.verdict(problems.generate(*case)) for case in cases}
        total += (tally := Counter(verdicts.values()))
        missed = ", ".join(
            f"{kind + ' ' if kind != title else ''}{seed} {verdict}"
            for (kind, seed), verdict in verdicts.items()
            if verdict in ("wrong", "refused")
        )
        took = time.process_time() - began
        print(f"| {title} | {shares(tally)} | {took:.1f} | {missed} |", flush=True)
    print(f"| all | {shares(total)} | | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
