"""Default calls, whole, beside their peers: CPU time on one thread, compiled.

`python -m benchmarks.whole_calls [--em] [row ...]`. With `--em`, only the EM half of each `compare`, and of the
classifier. "The loop" is scikit-learn's `GaussianMixture(n_init=3)` over K = 1 to 9 and its four types, scored by
BIC. The simulated sets have four unit Gaussians, 6 apart. The row n1000000 runs only when it is named.
"""

import os
import resource
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from benchmarks.em_search import SEARCH, graft_versus_host
from benchmarks.harness import cpu_seconds, print_table, run_r
from tests.reference import folds, load, separated_clusters

EM_ONLY = "--em" in sys.argv


def simulated(n_rows, n_features):
    return separated_clusters(n_rows, n_features, 4, np.random.default_rng(0), gap=6)[0]


def the_loop(X):
    def search():
        for count in range(1, 10):
            for kind in ("spherical", "diag", "tied", "full"):
                GaussianMixture(count, covariance_type=kind, n_init=3, random_state=0).fit(X).bic(X)

    return cpu_seconds(search, 2 if X.size < 5000 else 1), "the loop"


def mclust(X):
    return float(run_r(SEARCH.format(repeats=3 if len(X) < 1000 else 1), X=X)[0]), "mclust"


def timed(work, repeats=1):
    found = []
    return cpu_seconds(lambda: found.append(work()), repeats), found[-1]


def line(name, seconds, peer, target, answer):
    """The memory is the most that this process has held, so measure a row alone for it."""
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    figures = f"{seconds:.2f} s", f"{peer[0]:.2f} s ({peer[1]})", f"{seconds / peer[0]:.2f}×", f"{target:g}×"
    return name, *figures, f"{megabytes:.0f} MB", answer


def by_em(X, repeats=1):
    seconds, fit = timed(lambda: bm.EMMixture(random_state=0, progress=False).fit(X), repeats)
    return seconds, f"{fit.covariance_type_}, {fit.n_components_}; BIC {fit.bic_:.1f}"


def compared(name, rows, peer, target):
    X = rows()
    repeats = 2 if X.size < 5000 else 1
    if EM_ONLY:
        seconds, answer = by_em(X, repeats)
        return [line(f"EM of `compare`, {name}", seconds, peer(X), 0.4 * target, answer)]

    def answered():
        result = bm.compare(X, random_state=0, progress=False)
        return result.groups.n_groups, result.bayes.diagnostics_.can_quote("groups")

    seconds, (count, settled) = timed(answered, repeats)
    answer = f"{count} groups, {'settled' if settled else 'unsettled'}"
    return [line(f"`compare`, {name}", seconds, peer(X), target, answer)]


def wide():
    seconds, answer = by_em(X := simulated(1000, 100))
    return [line("`EMMixture`, n = 1,000, d = 100", seconds, the_loop(X), 3, answer)]


def digits():
    X = PCA(30, svd_solver="full").fit_transform(load_digits().data)
    seconds, ours = timed(lambda: bm.EMMixture(10, "EEE", random_state=0, progress=False).fit(X))
    theirs, peer = timed(
        lambda: GaussianMixture(10, covariance_type="tied", n_init=10, random_state=0).fit(X)
    )
    answer = f"log L {ours.log_likelihood_:.1f}, against {len(X) * peer.score(X):.1f}"
    return [
        line("`EMMixture(10, 'EEE')`, 30 components of digits", seconds, (theirs, "ten starts"), 2, answer)
    ]


def vehicle():
    words = run_r('data(Vehicle, package="mlbench"); cat(t(data.matrix(Vehicle)))')
    X, y = np.hsplit(np.array(words, dtype=float).reshape(-1, 19), [18])

    def held_out(model):
        probabilities = np.empty((len(X), 4))
        for train, test in folds(len(X)):
            probabilities[test] = model.fit(X[train], y[train, 0]).predict_proba(X[test])
        return log_loss(y, probabilities)

    forest = cpu_seconds(partial(held_out, RandomForestClassifier(random_state=0)), 2), "a random forest"
    for inference in ("em", "bayes")[: 1 if EM_ONLY else 2]:
        model = bm.MixtureDiscriminant(inference=inference, random_state=0, progress=False)
        seconds, loss = timed(partial(held_out, model))
        yield line(
            f"Five folds of vehicle, {inference}", seconds, forest, 2, f"log loss {loss:.3f}, of at most 0.44"
        )


def command():
    def wall():
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "bayesmix", "compare", "penguins"], capture_output=True, check=True
        )
        return time.perf_counter() - start

    seconds = min(wall(), wall())
    return [
        (
            "`bayesmix compare penguins`, wall time",
            f"{seconds:.2f} s",
            "",
            "",
            "5 s",
            "",
            f"{os.cpu_count()} cores",
        )
    ]


ROWS = {
    "penguins": partial(
        compared, "penguins", lambda: load("penguins_complete")[0].to_numpy(float), mclust, 3
    ),
    "wine": partial(compared, "wine", lambda: load("wine")[0].to_numpy(float), mclust, 0.7),
    "gvhd": partial(compared, "GvHD", graft_versus_host, mclust, 1),
    **{
        name: partial(compared, f"n = {n:,}, d = {d}", partial(simulated, n, d), the_loop, target)
        for name, n, d, target in [
            ("n300", 300, 4, 4),
            ("n20000", 20_000, 6, 2),
            ("d30", 1000, 30, 4),
            ("n100000", 100_000, 5, 1),
            ("n1000000", 1_000_000, 5, 1),
        ]
    },
    "d100": wide,
    "digits": digits,
    "vehicle": vehicle,
    "command": command,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = [name for name in sys.argv[1:] if name != "--em"] or [name for name in ROWS if name != "n1000000"]
    by_em(simulated(100, 4))  # the first call imports
    if not EM_ONLY and set(names) - {"d100", "digits", "command"}:
        # The first calls load or compile the kernels.
        bm.compare(simulated(100, 4), draws=20, tune=20, random_state=0, progress=False).summary()
        bm.MixtureDiscriminant(draws=20, tune=20, random_state=0, progress=False).fit(*load("iris"))
    header = ["Default call", "bayesmix", "Peer", "Ratio", "Target", "Peak memory", "Answer"]
    print_table(header, (each for name in names for each in ROWS[name]()))
