"""The Gibbs sampler beside bayesm's, and how its time and memory grow with the rows."""

import time
import tracemalloc
import warnings

import numpy as np

import bayesmix as bm
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.sampler import sample_gibbs
from bayesmix.spec.resolver import specify
from benchmarks.harness import cpu_seconds, print_table, run_r
from tests.reference import load

BAYESM = """
suppressMessages(library(bayesm))
sweep <- function() capture.output(
    invisible(rnmixGibbs(list(y=X), list(ncomp={count}), list(R={sweeps}, keep=1, nprint=0))))
cat(min(replicate(3, cpu(sweep()))))
"""


def blobs(n_rows: int, d: int = 5, count: int = 5) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(0, 3, (count, d))[rng.integers(count, size=n_rows)] + rng.normal(size=(n_rows, d))


def fit(X: np.ndarray, count: int, sweeps: int) -> bm.BayesMixture:
    return bm.BayesMixture(count, draws=sweeps, tune=0, chains=1, thin=1, random_state=0, progress=False).fit(
        X
    )


def beside_bayesm(name: str, X: np.ndarray, count: int, sweeps: int, target: str) -> list[object]:
    """Every sweep is kept, and the default share of jumps and collapsed scans is included."""
    spec, run = specify(prepare(X), count, "VVV"), Run(draws=sweeps, tune=0, chains=1, thin=1)
    ours, whole = cpu_seconds(lambda: sample_gibbs(spec, run)), cpu_seconds(lambda: fit(X, count, sweeps))
    theirs = float(run_r(BAYESM.format(count=count, sweeps=sweeps), X=X)[-1])
    return [
        name,
        f"{sweeps / ours:,.0f}",
        f"{sweeps / theirs:,.0f}",
        f"{theirs / ours:.1f}×",
        target,
        f"{theirs / whole:.1f}×",
    ]


def growth(n_rows: int) -> list[object]:
    X, peaks = blobs(n_rows), []
    for sweeps in (200, 800):
        tracemalloc.start()
        fit(X, 5, sweeps)
        peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
        tracemalloc.stop()
    return [f"{n_rows:,}", f"{cpu_seconds(lambda: fit(X, 5, 500), 2):.2f}", *peaks]


def main() -> None:
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    iris, start = load("iris")[0].to_numpy(), time.process_time()
    fit(iris, 3, 10)
    print(f"Loading, and compiling unless that is cached: {time.process_time() - start:.1f} s\n")
    print_table(
        ["Data", "Sweeps a second", "bayesm", "Ratio", "Target", "Whole fit, relabelled and diagnosed"],
        (
            beside_bayesm(*case)
            for case in (
                ("n = 10,000, d = 5, K = 5", blobs(10_000), 5, 2000, "2.5×"),
                ("iris, K = 3", iris, 3, 5000, "2×"),
            )
        ),
    )
    print_table(
        ["Rows", "Seconds for 500 sweeps (target: 12× a step)", "Peak MB, 200 draws", "800 draws"],
        map(growth, (10_000, 100_000)),
    )


if __name__ == "__main__":
    main()
