"""Whether default fits settle when rows are many, and what that costs.

python -m benchmarks.settling
"""

import time
import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np

import bayesmix as bm
from bayesmix.estimators.base import result_of
from benchmarks.harness import print_table, run_r
from benchmarks.simulation import SEPARATIONS, Design, simulate

SIZES, DIMENSIONS, COUNTS = (1000, 3000, 10_000), (1, 2, 5), (1, 2, 3, 5)
# The means of the five scales of psych::bfi (Revelle), with seven items reversed, and empty where an item is.
BFI = """
items <- as.matrix(psych::bfi[, 1:25])
reversed <- c("A1", "C4", "C5", "E1", "E2", "O2", "O5")
items[, reversed] <- 7 - items[, reversed]
cat(sprintf("%.1f", t(sapply(0:4, function(scale) rowMeans(items[, 5 * scale + 1:5])))))
"""
GVHD = 'data(GvHD, package="mclust"); cat(t(GvHD.pos))'


def timed_fit(X: np.ndarray, **options: object) -> tuple[bm.BayesMixture, float]:
    start = time.process_time()
    fit = bm.BayesMixture(random_state=0, progress=False, **options).fit(X)
    return fit, time.process_time() - start


def clean(n_rows: int) -> list[object]:
    """Gaussian clusters in each dimension and count, with the study's other factors at random."""
    rng, settled, right, times = np.random.default_rng(n_rows), [], [], []
    for number, (d, count) in enumerate(product(DIMENSIONS, COUNTS)):
        factors = (SEPARATIONS, ("equal", "unequal"), ("equal", "varying"))
        design = Design(number, n_rows, d, count, "Gaussian", *(rng.choice(each).item() for each in factors))
        fit, seconds = timed_fit(simulate(design, n_rows)[0])
        settled.append(fit.converged_)
        right.append(fit.n_components_ == count)
        times.append(seconds)
    return [
        f"{n_rows:,}",
        len(times),
        sum(settled),
        sum(right),
        f"{np.median(times):.1f}",
        f"{max(times):.1f}",
    ]


def real(name: str, X: np.ndarray, max_sweeps: int | None = None) -> list[object]:
    fit, seconds = timed_fit(X, max_sweeps=max_sweeps)
    diagnosis, counts = fit.diagnostics_, result_of(fit).posterior.draws.n_components
    return [
        name,
        f"{diagnosis.sweeps:,}",
        f"{seconds:.0f}",
        *("yes" if diagnosis.can_quote(part) else "no" for part in ("density", "groups", "n_components")),
        f"{counts.mean():.1f} ± {counts.std():.1f}",
        f"{diagnosis.table.loc['n_components', 'ess_bulk']:.0f}",
    ]


def real_data() -> Iterator[list[object]]:
    bfi = np.array([word.replace("NA", "nan") for word in run_r(BFI)], dtype=float).reshape(-1, 5)
    yield real("bfi", bfi)
    yield real("GvHD.pos", np.array(run_r(GVHD), dtype=float).reshape(-1, 4))


def clear_clusters(count: int) -> list[object]:
    """Of 50 rows each, ten standard deviations apart on a grid."""
    rng = np.random.default_rng(count)
    centres = 10.0 * np.column_stack(np.divmod(np.arange(count), 7))
    fit, seconds = timed_fit(centres.repeat(50, axis=0) + rng.normal(size=(50 * count, 2)))
    return [count, fit.n_components_, "yes" if fit.converged_ else "no", f"{seconds:.0f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    timed_fit(np.random.default_rng(0).normal(size=(500, 2)), draws=10, tune=10)
    print_table(
        ["Rows", "Fits", "Settled (target 95%)", "Right", "Median seconds", "Most"], map(clean, SIZES)
    )
    print_table(["Clear clusters", "Found", "Settled", "Seconds"], map(clear_clusters, (20, 40)))
    print_table(
        ["Data", "Sweeps", "Seconds", "Density", "Groups", "K", "Mean K", "ESS of K (target 100)"],
        real_data(),
    )
