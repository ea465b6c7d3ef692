"""The bootstrap and its test beside mclust, `relate` beside StepMix, and both in simulation.

Name any of `speed`, `stepmix`, `relate` and `size` to run only those. StepMix is `pip install stepmix`.
"""

import sys
import warnings
from importlib.util import find_spec

import numpy as np

import bayesmix as bm
from benchmarks.harness import cpu_seconds, print_table, run_r
from tests.reference import MEANS_OF_OUTCOME, SLOPES, profiles_with_covariate

MCLUST = """
suppressMessages(library(mclust)); set.seed(1)
fit <- Mclust(X, 2, "VVV", verbose=FALSE)
cat(min(replicate(3, cpu(MclustBootstrap(fit, nboot=999, verbose=FALSE)))), "")
cat(cpu(mclustBootstrapLRT(X, "EEE", nboot=999, maxG=3, verbose=FALSE)))
"""


def speed():
    X = bm.datasets.load("faithful")
    fit = bm.EMMixture(2, "VVV", random_state=0).fit(X)
    ours = [
        cpu_seconds(lambda: bm.bootstrap(fit, X, 999, random_state=0)),
        cpu_seconds(
            lambda: bm.likelihood_ratio_test(X, [1, 2, 3], "EEE", n_replicates=999, random_state=0), 1
        ),
    ]
    names, theirs = ["Standard errors, VVV", "Three tests, EEE"], map(float, run_r(MCLUST, X=X))
    print_table(
        ["Faithful, 999 replicates", "bayesmix", "mclust", "Speed"],
        [
            (name, f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.1f}×")
            for name, a, b in zip(names, ours, theirs, strict=True)
        ],
    )


def stepmix():
    if not find_spec("stepmix"):
        return print("StepMix is not installed, so its comparison is left out.\n")
    from stepmix.stepmix import StepMix

    X, z, y = profiles_with_covariate(2000, np.random.default_rng(0))
    fit = bm.EMMixture(3, "VVI", random_state=0).fit(X)
    shared = {
        "n_steps": 3,
        "n_init": 3,
        "max_iter": 5000,
        "abs_tol": 1e-12,
        "random_state": 0,
        "progress_bar": 0,
    }
    newton = {"method": "newton-raphson", "lr": 1.0}
    rows = []
    for assignment, theirs in (("modal", "modal"), ("proportional", "soft")):
        found = bm.relate(fit, X, z, y, assignment=assignment, n_replicates=0)
        options = {"measurement": "gaussian_diag", "assignment": theirs, **shared}
        by_bch = StepMix(3, structural="gaussian_unit", correction="BCH", **options).fit(X, y[:, None])
        by_ml = StepMix(3, structural="covariate", structural_params=newton, correction="ML", **options)
        means, logits = (
            peer["structural"][name][peer["measurement"]["means"][:, 0].argsort()]
            for peer, name in (
                (by_bch.get_parameters(), "means"),
                (by_ml.fit(X, z[:, None]).get_parameters(), "beta"),
            )
        )
        gaps = (
            found.outcomes["estimate"] - means.ravel(),
            found.covariates["estimate"] - (logits - logits[0])[1:].ravel(),
        )
        rows.append((assignment, *(f"{gap.abs().max():.4f}" for gap in gaps)))
    print_table(["Largest gap to StepMix", "Outcome means", "Log odds"], rows)


def _simulated(model, n_rows, n_sets):
    truth, errors, covered, entropy = np.append(SLOPES[1:], MEANS_OF_OUTCOME), {True: [], False: []}, [], []
    for seed in range(n_sets):
        X, z, y = profiles_with_covariate(n_rows, np.random.default_rng(seed))
        fit = model.set_params(random_state=seed).fit(X)
        for corrected in (False, True):
            found = bm.relate(fit, X, z, y, corrected=corrected, random_state=seed)
            tables = found.covariates.query("term != 'intercept'"), found.outcomes
            estimate, lower, upper = np.vstack([each[["estimate", "lower", "upper"]] for each in tables]).T
            errors[corrected].append(estimate - truth)
        covered.append((lower < truth) & (truth < upper))
        entropy.append(found.entropy)
    bias, naive = (abs(np.mean(errors[corrected], axis=0)) for corrected in (True, False))
    return (
        f"{type(model).__name__}, {n_sets} sets of {n_rows:,}",
        f"{np.mean(entropy):.2f}",
        *(f"{bias[part].mean():.3f} against {naive[part].mean():.3f}" for part in (np.s_[:2], np.s_[2:])),
        f"{np.mean(covered, axis=0).min():.0%} to {np.mean(covered, axis=0).max():.0%}",
    )


def relate():
    settings = [
        (bm.EMMixture(3, "EEI"), 500, 200),
        (bm.EMMixture(3, "EEI"), 2000, 100),
        (bm.BayesMixture(3, "EEI", draws=200, tune=100, chains=2, thin=2), 1000, 100),
    ]
    header = [
        "Fit",
        "Entropy",
        "Bias of slopes, against tabulating",
        "Bias of means",
        "Coverage of 95% intervals",
    ]
    print_table(header, (_simulated(*each) for each in settings))


def size(n_sets=200):
    def row(code, count):
        p_values = []
        for seed in range(n_sets):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((200, 2)) + 4 * rng.integers(count, size=(200, 1))
            p_values.append(
                bm.likelihood_ratio_test(X, count, code, n_replicates=19, random_state=seed).p_value[0]
            )
        return f"{code}, K = {count}", *(
            f"{np.mean(np.array(p_values) <= level):.1%}" for level in (0.05, 0.2)
        )

    header = [f"True model, {n_sets} sets of 200 × 2", "Rejected at 5%", "At 20%"]
    print_table(header, (row(*model) for model in (("EEE", 2), ("VVV", 1))))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (speed, stepmix, relate, size)}
    for name in sys.argv[1:] or parts:
        parts[name]()
