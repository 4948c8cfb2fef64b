"""How often no start is as good as the truth: python -m benchmarks.search [first seed] [count]"""

import sys
import time

from tests.problems import CATALOGUE, FORMULAS, SUMS, generate, is_solved


def main(first=1000, count=50):
    print(
        "| models | solved | share | no optimum from the truth | seconds | missed |\n"
        + "|---" * 6
        + "|"
    )
    for title, kinds in (("catalogue", CATALOGUE), ("sums", SUMS), ("formulas", FORMULAS)):
        began = time.perf_counter()
        verdicts = {
            (kind, seed): is_solved(generate(kind, seed))
            for kind in kinds
            for seed in range(first, first + count)
        }
        judged = [verdict for verdict in verdicts.values() if verdict is not None]
        missed = ", ".join(
            f"{kind} {seed}" for (kind, seed), solved in verdicts.items() if solved is False
        )
        print(
            f"| {title} | {sum(judged)} of {len(judged)} | {sum(judged) / len(judged):.1%} | "
            f"{len(verdicts) - len(judged)} | {time.perf_counter() - began:.0f} | {missed} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
