"""The default search, beside mclust's."""

import warnings

import numpy as np

import bayesmix as bm
from benchmarks.harness import cpu_seconds, print_table, run_r
from tests.reference import load

SEARCH = """
suppressMessages(library(mclust)); set.seed(1)
seconds <- min(replicate({repeats}, cpu(fit <<- Mclust(X, verbose=FALSE))))
cat(seconds, fit$modelName, fit$G, format(fit$bic, digits=12))
"""


def graft_versus_host():
    words = run_r('data(GvHD, package="mclust"); cat(t(GvHD.pos))')
    return np.array(words, dtype=float).reshape(-1, 4)


def compare(name, X, repeats, target):
    seconds, code, count, bic = run_r(SEARCH.format(repeats=repeats), X=X)
    fit = bm.EMMixture(random_state=0, progress=False)
    ours = cpu_seconds(lambda: fit.fit(X), repeats)
    return (
        f"{name} ({len(X):,} × {X.shape[1]})",
        f"{ours:.2f} s",
        f"{float(seconds):.2f} s",
        f"{float(seconds) / ours:.2f}×",
        target,
        f"{fit.bic_:.1f} ({fit.covariance_type_}, {fit.n_components_})",
        f"{float(bic):.1f} ({code}, {count})",
    )


def rows():
    for name in ("faithful", "iris", "penguins_complete", "wine"):
        yield compare(name.removesuffix("_complete"), load(name)[0].to_numpy(float), 5, "0.5×")
    yield compare("GvHD.pos", graft_versus_host(), 1, "3×")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    print_table(["Data", "bayesmix", "mclust", "Speed", "Target", "Our BIC", "mclust's BIC"], rows())
