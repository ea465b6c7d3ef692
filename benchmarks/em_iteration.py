"""One VVV iteration beside scikit-learn and mclust, and the time and memory of a fit as n grows."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from benchmarks.harness import cpu_seconds, print_table, run_r

# Each figure is the difference between a long and a short run, so that reading and starting cancel out.
MCLUST = """
suppressMessages(library(mclust))
z <- unmap(start)
run <- function(steps) cpu(meVVV(X, z, control=emControl(tol=c(0, 0), itmax=c(steps, steps)), warn=FALSE))
cat((min(run(12), run(12)) - min(run(2), run(2))) / 10)
"""


def simulate(n_rows, n_features, n_components, separation):
    rng = np.random.default_rng(0)
    groups = rng.integers(n_components, size=n_rows)
    centres = separation * rng.standard_normal((n_components, n_features))
    X = rng.standard_normal((n_rows, n_features))
    X += centres[groups]
    return X, groups


def bayesmix_step(X, start):
    short, long = (bm.EMMixture(covariance_type="VVV", tol=0, max_iter=steps) for steps in (4, 154))
    seconds = cpu_seconds(lambda: long.fit(X, start=start)) - cpu_seconds(lambda: short.fit(X, start=start))
    return seconds / (long.n_iter_ - short.n_iter_)


def sklearn_step(X, n_components):
    options = {"tol": 0, "init_params": "random_from_data", "random_state": 0}
    short, long = (GaussianMixture(n_components, max_iter=steps, **options) for steps in (2, 12))
    return (cpu_seconds(lambda: long.fit(X), 2) - cpu_seconds(lambda: short.fit(X), 2)) / 10


def iteration(n_rows, n_features, n_components, sklearn_target, mclust_target):
    X, groups = simulate(n_rows, n_features, n_components, 1.0)
    ours, sklearn = bayesmix_step(X, groups), sklearn_step(X, n_components)
    mclust = float(run_r(MCLUST, X=X, start=groups[:, None])[0])
    ratios = f"{sklearn / ours:.1f}×", sklearn_target, f"{mclust / ours:.1f}×", mclust_target
    return f"{n_rows:,}", n_features, n_components, f"{1000 * ours:.1f} ms", *ratios


def forty_iterations():
    """Whole calls, with their reading and set-up. The clusters overlap, so neither stops early."""
    X, groups = simulate(150_000, 6, 7, 1.0)
    ours = bm.EMMixture(7, "VVV", tol=0, max_iter=40, random_state=0)
    theirs = GaussianMixture(7, tol=0, max_iter=40, init_params="random_from_data", random_state=0)
    sklearn = cpu_seconds(lambda: theirs.fit(X), 1)
    for name, start in (("a partition", groups), ("its own search", None)):
        seconds = cpu_seconds(lambda start=start: ours.fit(X, start=start))
        yield name, ours.n_iter_, f"{seconds:.2f} s", f"{sklearn:.2f} s", f"{sklearn / seconds:.1f}×", "8×"


def whole_fit(n_rows):
    """Run in a fresh process, whose peak memory includes the interpreter, the imports and the data."""
    X = simulate(n_rows, 8, 8, 2.0)[0]
    fit, began = bm.EMMixture(8, "VVV", random_state=0, progress=False), time.process_time()
    fit.fit(X)
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    times = f"{seconds:.1f} s", f"{1e6 * seconds / n_rows:.1f} µs", "no rise"
    return f"{n_rows:,}", *times, f"{peak / 1e6:.0f} MB", f"{4 * X.nbytes / 1e6 + 300:.0f} MB"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_table(
        ["150,000 × 6, K = 7, from", "Steps", "bayesmix", "scikit-learn", "Speed", "Target"],
        forty_iterations(),
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        print_table(
            ["Rows (d = 8, K = 8)", "Whole fit", "A row", "Target", "Peak memory", "Target"],
            fresh.map(whole_fit, [250_000, 500_000, 1_000_000]),
        )
    cases = [(100_000, 2, 5, "8×", "20×"), (100_000, 8, 8, "8×", "20×"), (20_000, 30, 5, "1.5×", "none")]
    print_table(
        ["Rows", "d", "K", "An iteration", "Against scikit-learn", "Target", "Against mclust", "Target"],
        (iteration(*case) for case in cases),
    )
