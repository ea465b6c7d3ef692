"""How fast the two samplers for an unknown K mix, under the prior of Richardson & Green 1997.

python -m benchmarks.jumps
"""

import time
import warnings
from collections.abc import Iterator

import numpy as np

import bayesmix as bm
from bayesmix.core.arviz_compat import ess
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.sampler import GibbsChains
from bayesmix.sampling.rjmcmc.sampler import JumpChains
from bayesmix.spec.resolver import specify
from benchmarks.harness import print_table
from tests.reference import RICHARDSON_GREEN, load

NAMES = ("galaxy", "enzyme")
# Thinned by much less than the autocorrelation time of K, so that thinning loses next to nothing.
RUNS = {
    "rjmcmc": (JumpChains, Run(draws=25_000, tune=200, thin=10)),
    "gibbs": (GibbsChains, Run(draws=10_000, tune=200, thin=1)),
}


def mixing() -> Iterator[list[str]]:
    for name in NAMES:
        X, reference = load(name)[0], RICHARDSON_GREEN[name]["ess_of_k_per_sweep"]
        prior = bm.IndependentPrior.richardson_green(X)
        spec = specify(prepare(X, given_prior=True), "auto", "V", prior, n_components_prior="uniform")
        for sampler, (chains, run) in RUNS.items():
            chains(spec, Run(draws=2, tune=2, thin=1)).first_run()
            start = time.process_time()
            counts = chains(spec, run).first_run().draws().n_components
            seconds, effective = time.process_time() - start, float(ess(counts, "mean"))
            sweeps = run.chains * run.thin * run.draws
            yield [
                name,
                sampler,
                f"{sweeps * (1 + run.tune / run.draws) / seconds:,.0f}",
                f"{effective / sweeps:.4f}",
                f"≥ {0.8 * reference:.4f}" if sampler == "rjmcmc" else "none",
                f"{effective / seconds:,.0f}",
            ]


def defaults() -> Iterator[list[str]]:
    for name in NAMES:
        X, reference = load(name)[0], RICHARDSON_GREEN[name]["n_components_posterior"]
        options = {"prior": bm.IndependentPrior.richardson_green(X), "n_components_prior": "uniform"}
        for sampler in RUNS:
            start = time.process_time()
            fit = bm.BayesMixture(sampler=sampler, random_state=0, progress=False, **options).fit(X)
            seconds = time.process_time() - start
            found = fit.n_components_posterior_.reindex(range(1, len(reference) + 1), fill_value=0.0)
            effective = float(ess(fit.idata_.posterior["n_components"].to_numpy(), "mean"))
            error = np.abs(found - reference).max()
            yield [name, sampler, f"{seconds:.1f}", f"{effective / seconds:,.0f}", f"{error:.4f}", "≤ 0.015"]


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    print_table(
        ["Data", "Sampler", "Sweeps a second", "ESS of K a sweep", "Target", "Effective draws of K a second"],
        mixing(),
    )
    print_table(
        [
            "Data",
            "BayesMixture sampler",
            "Seconds",
            "Effective draws of K a second",
            "Largest error in p(K)",
            "Target",
        ],
        defaults(),
    )
