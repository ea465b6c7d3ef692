"""How good `BayesMixture()` is with no argument, beside the results of mclust in tests/reference."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.harness import print_table
from tests.reference import LABELLED, MCLUST, folds, load


def fit(X, seed: int = 0) -> bm.BayesMixture:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BayesmixWarning)
        return bm.BayesMixture(random_state=seed, progress=False).fit(X)


def gain(name: str) -> float:
    X = load(name)[0]
    densities = [fit(X[train]).score_samples(X[test]) for train, test in folds(len(X))]
    return np.concatenate(densities).mean() - MCLUST[name]["heldout_log_density"]


def rand_index(name: str) -> float:
    X, classes = load(name)
    return adjusted_rand_score(classes, fit(X).partition())


def finds_one(d: int, seed: int) -> bool:
    return fit(np.random.default_rng([d, seed]).normal(size=(200, d)), seed).n_components_ == 1


def main() -> None:
    with Parallel(-1) as parallel:
        gains = dict(zip(MCLUST, parallel(map(delayed(gain), MCLUST)), strict=True))
        indices = parallel(map(delayed(rand_index), LABELLED))
        ones = {d: sum(parallel(delayed(finds_one)(d, seed) for seed in range(50))) for d in (1, 2, 5)}
    worst = min(gains, key=gains.get)
    print_table(
        ["Measure", "Result", "Target"],
        [
            ["Held-out log density less mclust's, mean", f"{np.mean(list(gains.values())):+.3f}", "+0.08"],
            ["The same, least", f"{gains[worst]:+.3f} ({worst})", "−0.02"],
            [
                "Mean ARI",
                f"{np.mean(indices):.3f}",
                f"{np.mean([MCLUST[name]['ari'] for name in LABELLED]):.2f}",
            ],
            *(
                [f"One Gaussian called one cluster, d = {d}", f"{count} of 50", "45"]
                for d, count in ones.items()
            ),
        ],
    )


if __name__ == "__main__":
    main()
