"""Latent classes beside poLCA and StepMix.

Name `polca` or `stepmix` to run only that. The first needs R with poLCA, and the second `pip install stepmix`.
"""

import sys
import warnings
from importlib.util import find_spec

import numpy as np

import bayesmix as bm
from benchmarks.harness import cpu_seconds, print_table, run_r
from tests.reference import latent_classes

CARCINOMA = 'data(carcinoma, package="poLCA"); cat(t(data.matrix(carcinoma)))'
POLCA = """
suppressMessages(library(poLCA)); set.seed(1)
X[is.nan(X)] <- NA; X <- as.data.frame(X)
items <- as.formula(paste("cbind(", toString(names(X)), ") ~ 1"))
for (K in 2:4) {
  fit <- poLCA(items, X, K, maxiter=20000, na.rm=FALSE, nrep=30, verbose=FALSE, calc.se=FALSE)
  cat(sprintf("%.4f", fit$llik), fit$npar, "")
}
"""
SAME = 0.01  # two log-likelihoods


def carcinoma():
    return np.array(run_r(CARCINOMA), dtype=float).reshape(-1, 7)


def polca():
    def rows():
        simulated = latent_classes(400, missing=0.1)[0].to_numpy()
        for name, X in (("carcinoma", carcinoma()), ("simulated, as in the tests", simulated)):
            theirs = np.reshape(run_r(POLCA, X=X), (3, 2))
            for count, (log_likelihood, size) in enumerate(theirs, 2):
                fit = bm.EMMixture(count, categorical=range(X.shape[1]), random_state=0).fit(X)
                yield name, count, f"{fit.log_likelihood_:.4f}", log_likelihood, fit.n_parameters_, size

    print_table(["Data", "K", "log L", "poLCA's (target: within 0.01)", "Parameters", "poLCA's"], rows())


def race(codes, numbers, count):
    """StepMix runs at its default tolerance, and at the loosest of a few with which it reaches our likelihood."""
    from stepmix.stepmix import StepMix

    X, width = np.hstack([codes - 1, numbers]), codes.shape[1]
    kind = "categorical_nan" if np.isnan(codes).any() else "categorical"
    model = {"codes": {"model": kind, "n_columns": width}}
    if numbers.size:
        model["numbers"] = {"model": "gaussian_diag", "n_columns": numbers.shape[1]}
    ours = bm.EMMixture(count, "VVI", categorical=range(width), random_state=0)
    seconds = cpu_seconds(lambda: ours.fit(X))

    start = np.random.default_rng(0).integers(count, size=len(X))
    best, one_start = ours.log_likelihood_, cpu_seconds(lambda: ours.fit(X, start=start))
    assert ours.log_likelihood_ > best - SAME

    def ten_starts(**options):
        peer = StepMix(
            count, measurement=model, n_init=10, random_state=0, verbose=0, progress_bar=0, **options
        )
        return cpu_seconds(lambda: peer.fit(X), 1), peer.score(X) * len(X)

    default, theirs = ten_starts()
    loose = next(
        spent for spent, found in (ten_starts(abs_tol=10.0**-k) for k in range(4, 11)) if found > best - SAME
    )
    ratios = [default / seconds, loose / seconds, default / 10 / one_start, loose / 10 / one_start]
    return f"{best:.2f}", f"{theirs:.2f}", f"{seconds:.2f} s", *(f"{each:.1f}×" for each in ratios)


def stepmix():
    if not find_spec("stepmix"):
        return print("StepMix is not installed, so its comparison is left out.\n")
    rng, (mixed, truth) = np.random.default_rng(0), latent_classes(5000)
    cases = {
        "carcinoma, 118 × 7, K = 3": (carcinoma(), None, 3),
        "2,000 × 6, a tenth empty, K = 3": (latent_classes(2000, missing=0.1)[0], None, 3),
        "10,000 × 12, K = 5": (latent_classes(10_000, (2, 3, 4, 5) * 3, 5)[0], None, 5),
        "5,000 × 6 and 3 numeric, K = 3": (mixed, rng.normal(np.eye(3)[truth]), 3),
    }
    print_table(
        [
            "Data",
            "log L",
            "StepMix's",
            "Time",
            "Speed over ten starts (target: 5×)",
            "Loosest",
            "One start each",
            "Loosest",
        ],
        (
            (name, *race(np.asarray(codes), np.empty((len(codes), 0)) if numbers is None else numbers, count))
            for name, (codes, numbers, count) in cases.items()
        ),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (polca, stepmix):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
