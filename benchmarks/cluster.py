"""Classical clustering beside scikit-learn's k-means and mclust's `hc`."""

import tracemalloc
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans

from bayesmix import BayesmixWarning
from bayesmix.cluster import Agglomerative, IterativeOptimizer, SpanningTree
from benchmarks.harness import cpu_seconds, print_table, run_r

SEEDS = range(3)


def groups(n_rows: int, n_features: int, spread: float, seed: int = 0) -> np.ndarray:
    """Eight unit Gaussians whose means have the standard deviation `spread`."""
    rng = np.random.default_rng(seed)
    means = spread * rng.normal(size=(8, n_features))
    return means[rng.integers(8, size=n_rows)] + rng.normal(size=(n_rows, n_features))


def _beside_k_means(X: np.ndarray, seed: int) -> tuple[float, float, float]:
    ours, theirs = IterativeOptimizer(8, random_state=seed), KMeans(8, n_init=1, random_state=seed)
    seconds = cpu_seconds(lambda: ours.fit(X), 2), cpu_seconds(lambda: theirs.fit(X), 2)
    return *seconds, ours.criterion_ / theirs.inertia_


def single_row_moves() -> Iterator[list[str]]:
    for name, spread in [("far apart", 5.0), ("touching", 2.0), ("overlapping", 0.7), ("none", 0.0)]:
        runs = np.array([_beside_k_means(groups(100_000, 8, spread, seed), seed) for seed in SEEDS])
        ours, theirs, error = runs.mean(axis=0)
        worst = (runs[:, 0] / runs[:, 1]).max()
        yield [
            name,
            f"{ours:.3f}",
            f"{theirs:.3f}",
            f"{ours / theirs:.1f}×",
            f"{worst:.1f}×",
            "≤ 5×",
            f"{error:.4f}",
        ]


def likelihood_merging() -> Iterator[list[object]]:
    for n_features in (2, 5, 10):
        X = groups(2_000, n_features, 2.0)
        ours = cpu_seconds(lambda X=X: Agglomerative(8, linkage="likelihood").fit(X))
        script = 'suppressMessages(library(mclust)); cat(min(replicate(2, cpu(hc(X, "VVV", use="VARS")))))'
        theirs = float(run_r(script, X=X)[0])
        yield [n_features, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}×", "≤ 2×"]


def spanning_tree() -> Iterator[list[str]]:
    for n_rows in (12_500, 25_000, 50_000):
        X = groups(n_rows, 8, 2.0)
        seconds = cpu_seconds(lambda X=X: SpanningTree(8).fit(X), 1)
        tracemalloc.start()
        SpanningTree(8).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"{n_rows:,}", f"{seconds:.1f}", f"{peak / 1e6:.1f}", f"{peak / n_rows:.0f}", "constant"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", BayesmixWarning)
    print("Single-row optimisation of 100,000 × 8 rows into 8 clusters; CPU seconds, mean of three tables.\n")
    print_table(
        [
            "Groups",
            "bayesmix",
            "KMeans(n_init=1)",
            "Ratio",
            "Worst ratio",
            "Target",
            "Squared error over KMeans'",
        ],
        single_row_moves(),
    )
    print("Likelihood agglomeration of 2,000 rows; CPU seconds.\n")
    print_table(["Columns", "bayesmix", "mclust hc", "Ratio", "Target"], likelihood_merging())
    print("The spanning tree, with 8 columns.\n")
    print_table(["Rows", "CPU seconds", "Peak MB", "Bytes a row", "Target"], spanning_tree())
