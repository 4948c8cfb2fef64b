"""Coverage and model choice, by seeded simulation: python -m benchmarks.statistics"""

from tests import simulations

if __name__ == "__main__":
    print("| fit | interval | confidence band | prediction band | inverse |\n" + "|---" * 5 + "|")
    for case in simulations.CASES:
        shares = simulations.coverage(case, 20_000, seed=1).values()
        print(f"| {case} |", " | ".join(f"{share:.1%}" for share in shares), "|")
    for name in ("lifetime", "errors_in_x", "profile"):
        print(f"Coverage, {name}: {getattr(simulations, f'{name}_coverage')(10_000, seed=1):.1%}")
    for resample in ("rows", "residuals"):
        share = simulations.bootstrap_coverage(resample, 2000, seed=1)
        print(f"Coverage, bootstrap of 6 {resample}: {share:.1%}")
    for case in simulations.NULLS:
        print(f"True null rejected, {case}: {simulations.rejected_share(case, 20_000, seed=1):.1%}")
    for loss in ("huber", "bisquare"):
        print(f"True degree, {loss}: {simulations.true_degree_share(2000, loss, seed=1):.1%}")
    real, flat = simulations.plate_ok_shares(2000, seed=1)
    print(
        f"Dose-response: {real:.1%} of real curves are ok, and {1 - flat:.1%} of flat ones are not"
    )
