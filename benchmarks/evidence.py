"""The log evidence against exact and published answers, and against the jumps: python -m benchmarks.evidence"""

import time
import warnings

import numpy as np

import bayesmix as bm
from benchmarks.harness import print_table
from tests.reference import EXACT, RICHARDSON_GREEN, load


def against(name, truth, target, *arguments, prior):
    start = time.process_time()
    found = bm.log_evidence(*arguments, prior=prior, random_state=0)
    seconds = time.process_time() - start
    return name, f"{found.value - truth:+.3f}", f"{found.standard_error:.3f}", target, f"{seconds:.1f}"


def references():
    case = EXACT[1]
    for kind in ("EII", "VVV"):
        truth, prior = case["answers"][kind]["log_evidence"][3], bm.ConjugatePrior(**case["prior"])
        yield against(f"Eight rows, {kind}, K = 4", truth, 0.02, case["X"], 4, kind, prior=prior)
    for name in ("galaxy", "enzyme"):
        X = load(name)[0]
        for count in (3, 4):
            truth, prior = (
                RICHARDSON_GREEN[name]["log_evidence"][count - 1],
                bm.IndependentPrior.richardson_green(X),
            )
            yield against(f"{name}, K = {count}", truth, 0.05 if count < 4 else 0.15, X, count, prior=prior)
    for kind in ("EEE", "VVV"):
        truth, prior = RICHARDSON_GREEN["galaxy_chib_prior"][kind]["3"], bm.IndependentPrior(20, 100, 6, 40)
        yield against(
            f"galaxy, Chib's prior, {kind}, K = 3", truth, 0.05, load("galaxy")[0], 3, kind, prior=prior
        )


def jumps():
    for name, counts in (("faithful", [2, 3]), ("iris", [3, 4])):
        X = load(name)[0]
        fit = bm.BayesMixture(range(1, 9), "VVV", n_components_prior="uniform", random_state=0).fit(X)
        table = fit.n_components_table_.loc[counts]
        by_jumps = -2 * np.diff(np.log(table["probability"]))[0]
        error = 2 * (table["mc_error"] / table["probability"]).sum()
        factor = bm.bayes_factor(*(bm.log_evidence(X, count, random_state=0) for count in counts))
        yield (
            f"{name}, K = {counts[0]} against {counts[1]}",
            f"{by_jumps:.2f} ± {error:.2f}",
            f"{factor.value:.2f} ± {factor.standard_error:.2f}",
            "agree",
        )


def honesty():
    found = [bm.log_evidence(load("iris")[0], 3, effort=0.1, random_state=seed) for seed in range(20)]
    reported, spread = np.mean([e.standard_error for e in found]), np.std([e.value for e in found], ddof=1)
    yield "iris, K = 3, effort 0.1, 20 seeds", f"{reported:.4f}", f"{spread:.4f}", "within a factor of 2"


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    bm.log_evidence(load("galaxy")[0], 2, effort=0.01)
    print_table(["Case", "Error", "Standard error", "Target", "CPU seconds"], references())
    print_table(["2 log B", "From the jumps", "From log_evidence", "Target"], jumps())
    print_table(["Case", "Reported error", "Spread", "Target"], honesty())
