"""The study: is full Bayes worth its time over BIC?

    python -m benchmarks.bic_vs_bayes [--jobs 2] [--seed 1] [--limit N] [--results FILE]

Each finished data set is appended to the results file, so a run that is stopped goes on where it was.
"""

import argparse
import json
import time
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.comparison.tables import implied_probabilities
from bayesmix.core.runtime import progress_bar
from benchmarks.simulation import Design, designs, simulate
from benchmarks.study_tables import print_tables
from tests.reference import MCLUST, folds, load

# A quarter of the default length, which a thousand data sets can afford. The real ones get the default.
SHORT_CHAINS = {"draws": 250, "tune": 125}


def _timed(model, X):
    start = time.process_time()
    return model.fit(X), time.process_time() - start


def fit_all(X, seed: int, **sampling) -> dict:
    """For each method: the fit, the probability that it gives each count, and its CPU seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BayesmixWarning)
        options = {"random_state": seed, "progress": False}
        em, em_seconds = _timed(bm.EMMixture(**options), X)
        mode, mode_seconds = _timed(bm.EMMixture(prior="auto", **options), X)
        bayes, bayes_seconds = _timed(bm.BayesMixture(**options, **sampling), X)
    return {
        "BIC": (em, implied_probabilities(em.bic_table_.max(axis=1)), em_seconds),
        "ICL": (em.select(criterion="icl"), implied_probabilities(em.icl_table_.max(axis=1)), em_seconds),
        "MAP": (mode, implied_probabilities(mode.bic_table_.max(axis=1)), mode_seconds),
        "Bayes": (bayes, bayes.n_clusters_posterior_, bayes_seconds),
    }


def _scores(fit, probabilities: pd.Series, seconds: float, labels, held_out: float) -> dict:
    return {
        "count": int(fit.n_components_),
        "probabilities": {int(count): round(float(p), 4) for count, p in probabilities.items() if p > 5e-5},
        "held_out": held_out,
        "ari": None if labels is None else float(adjusted_rand_score(labels, fit.labels_)),
        "seconds": seconds,
        "converged": bool(fit.converged_),
    }


def run_simulated(design: Design, seed: int) -> dict:
    X, labels, held_out = simulate(design, seed)
    fits = fit_all(X, design.number, **SHORT_CHAINS)
    methods = {name: _scores(*found, labels, found[0].score(held_out)) for name, found in fits.items()}
    return {**asdict(design), "methods": methods}


def run_real(name: str, seed: int) -> dict:
    X, labels = load(name)
    densities = {}
    for train, test in folds(len(X)):
        for method, (fit, _, _) in fit_all(X[train], seed).items():
            densities.setdefault(method, []).extend(fit.score_samples(X[test]))
    fits = fit_all(X, seed)
    methods = {m: _scores(*found, labels, float(np.mean(densities[m]))) for m, found in fits.items()}
    return {"name": name, "methods": methods}


def _run(key: str, job) -> dict:
    # Loading libraries and compiled code must not count against the first data set.
    if not getattr(fit_all, "warm", False):
        fit_all(np.random.default_rng(0).normal(size=(30, 2)), 0, draws=10, tune=0)
        fit_all.warm = True
    return {"key": key, **job()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--seed", type=int, default=1, help="the default prior was chosen on seed 0")
    parser.add_argument("--limit", type=int, help="run only so many simulated data sets, and no real one")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/bic_vs_bayes.jsonl"))
    options = parser.parse_args()
    seed, path = options.seed, options.results
    jobs = {
        f"{seed}/{each.number}": partial(run_simulated, each, seed) for each in designs(seed)[: options.limit]
    }
    if options.limit is None:
        jobs |= {f"{seed}/{name}": partial(run_real, name, seed) for name in MCLUST}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    # A line that a kill cut short has no closing brace at its end, and is run again.
    lines = [line for line in path.read_text().splitlines() if line.endswith("}}}")]
    done = {result["key"]: result for result in map(json.loads, lines)}
    waiting = [delayed(_run)(key, job) for key, job in jobs.items() if key not in done]
    with path.open("a") as file, progress_bar("Data sets", len(waiting), None) as advance:
        for result in Parallel(options.jobs, return_as="generator_unordered")(waiting):
            print("\n" + json.dumps(result), end="", file=file, flush=True)
            done[result["key"]] = json.loads(json.dumps(result))
            advance(1)
    print_tables([done[key] for key in jobs])


if __name__ == "__main__":
    main()
