"""Effective draws of the means a second on the penguins with K = 3: Gibbs, our NUTS, and a hand-written model.

The first run also fills PyTensor's cache, which takes several minutes. Compile time is never counted in a rate.
"""

import logging
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

import bayesmix as bm
from bayesmix.core import arviz_compat
from benchmarks.harness import print_table

_COLUMNS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
_K = 3
_TARGET = 100
# PyMC's default lengths. Two chains keep the script short.
_NUTS = {"draws": 1000, "tune": 1000, "chains": 2}


def _cpu_time() -> float:
    """With the compiler's, which runs in child processes."""
    return sum(os.times()[:4])


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = _cpu_time()
    return work(), _cpu_time() - start


def _least_ess(idata: Any) -> float:
    return float(arviz_compat.ess(arviz_compat.group_of(idata, "posterior")["means"].to_numpy()).min())


def ours(X: np.ndarray, **options: Any) -> tuple[float, float, float]:
    """(least bulk ESS, seconds of a whole fit, seconds of compiling)."""
    brief = options | {"draws": 4, "tune": 4, "chains": 1}

    def fit(arguments: dict[str, Any]) -> Any:
        return bm.BayesMixture(_K, random_state=0, n_jobs=1, progress=False, **arguments).fit(X)

    compiling = _timed(lambda: fit(brief))[1]
    # NUTS rewrites its graph on every fit, which counts as compiling.
    again = _timed(lambda: fit(brief))[1] if options.get("sampler") == "nuts" else 0.0
    fitted, seconds = _timed(lambda: fit(options))
    return _least_ess(fitted.idata_), seconds - again, compiling


def hand_written(X: np.ndarray) -> tuple[float, float, float]:
    """The usual model, on standardised columns and started at the EM means, so that its labels do not switch."""
    Z, d = (X - X.mean(axis=0)) / X.std(axis=0), X.shape[1]
    start = bm.EMMixture(_K, "VVV", random_state=0).fit(Z)
    with pm.Model():
        weights = pm.Dirichlet("weights", np.ones(_K))
        means = pm.Normal("means", 0, 2, shape=(_K, d))
        roots = [
            pm.LKJCholeskyCov(f"root_{k}", n=d, eta=2, sd_dist=pm.Exponential.dist(1))[0] for k in range(_K)
        ]
        parts = [pm.MvNormal.dist(means[k], chol=root) for k, root in enumerate(roots)]
        pm.Mixture("X", weights, parts, observed=Z)
        before = _cpu_time()
        idata = pm.sample(
            **_NUTS,
            init="adapt_diag",
            initvals={"means": start.means_},
            cores=1,
            random_seed=0,
            nuts_sampler="pymc",
            progressbar=False,
            compute_convergence_checks=False,
            discard_tuned_samples=False,
        )
        total = _cpu_time() - before
    groups = ("warmup_sample_stats", "sample_stats")
    seconds = sum(float(arviz_compat.group_of(idata, group)["process_time_diff"].sum()) for group in groups)
    return _least_ess(idata), seconds, total - seconds


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    X = bm.datasets.load("penguins")[_COLUMNS].dropna().to_numpy()
    results = {
        "hand-written PyMC model": hand_written(X),
        "`BayesMixture(3)`": ours(X),
        '`BayesMixture(3, sampler="nuts")`': ours(X, sampler="nuts", **_NUTS),
    }
    rates = [ess / seconds for ess, seconds, _ in results.values()]
    print_table(
        ["Penguins, K = 3", "Least bulk ESS", "CPU s", "ESS/s", "Ratio", "Target", "Compile or load, s"],
        (
            [
                name,
                f"{ess:,.0f}",
                f"{seconds:.2f}",
                f"{rate:,.1f}",
                f"{rate / rates[0]:,.1f}×",
                target,
                f"{compiling:.0f}",
            ]
            for (name, (ess, seconds, compiling)), rate, target in zip(
                results.items(), rates, ["", f"{_TARGET}×", ""], strict=True
            )
        ),
    )


if __name__ == "__main__":
    main()
