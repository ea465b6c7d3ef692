"""The study: how often is the number of groups right, and is full Bayes worth its time over BIC?

    python -m benchmarks.bic_vs_bayes [--jobs 2] [--seed 3] [--limit N] [--tables FOLDER ...] [--results FILE]

Each finished data set is appended to the results file, so a run that is stopped goes on where it was.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import scale

import bayesmix as bm
from bayesmix.analysis.comparison.tables import implied_probabilities
from bayesmix.core.runtime import progress_bar
from benchmarks.shapes import SEEN, UNSEEN, make_shape
from benchmarks.simulation import Design, designs, simulate
from benchmarks.study_tables import print_tables
from tests.reference import LABELLED, load

# Hundreds of simulated sets can afford these. The others get the default.
SHORT_CHAINS = {"draws": 100, "tune": 100, "thin": 4, "chains": 2}


def _timed(work: Callable):
    start = time.process_time()
    return work(), time.process_time() - start


def _scores(count: int, probabilities: pd.Series, found, truth, seconds: float, **more) -> dict:
    return {
        "count": int(count),
        "probabilities": {int(each): round(float(p), 4) for each, p in probabilities.items() if p > 5e-5},
        "ari": float(adjusted_rand_score(truth, found)),
        "seconds": seconds,
        **more,
    }


def _of_clusters(fit, probabilities: pd.Series, truth, seconds: float, held_out) -> dict:
    more = {"converged": bool(fit.converged_)} | (
        {} if held_out is None else {"held_out": fit.score(held_out)}
    )
    return _scores(fit.n_components_, probabilities, fit.labels_, truth, seconds, **more)


def _of_groups(fit, truth) -> dict:
    start, groups = time.process_time(), fit.groups()
    labels = groups.labels
    seconds = time.process_time() - start
    return _scores(groups.n_groups, groups.posterior, labels, truth, seconds, converged=groups.converged)


def _of_hdbscan(X, truth) -> dict:
    """Its default smallest cluster, 5 rows, splits large sets into dozens."""
    peer = HDBSCAN(min_cluster_size=max(5, len(X) // 50), copy=True)
    labels, seconds = _timed(lambda: peer.fit_predict(X))
    # It cannot answer "one", so finding no cluster counts as that.
    return _scores(max(labels.max() + 1, 1), pd.Series(), labels, truth, seconds)


def _of_kmeans(X, truth) -> dict:
    """With the K from 2 to 12 whose silhouette is best, so it cannot answer "one"."""

    def best():
        found = [KMeans(count, n_init=3, random_state=0).fit_predict(X) for count in range(2, 13)]
        return max(found, key=lambda each: silhouette_score(X, each, sample_size=1000, random_state=0))

    labels, seconds = _timed(best)
    return _scores(labels.max() + 1, pd.Series(), labels, truth, seconds)


def score_methods(X, truth, seed: int, held_out=None, **sampling) -> dict:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BayesmixWarning)
        options = {"log_columns": "auto", "reduce": "auto", "random_state": seed, "progress": False}
        em, em_seconds = _timed(lambda: bm.EMMixture(**options).fit(X))
        bayes, bayes_seconds = _timed(lambda: bm.BayesMixture(**options, **sampling).fit(X))
    by_bic, by_icl = (implied_probabilities(table.max(axis=1)) for table in (em.bic_table_, em.icl_table_))
    standard = scale(pd.DataFrame(X).fillna(pd.DataFrame(X).median()))
    return {
        "BIC": _of_clusters(em, by_bic, truth, em_seconds, held_out),
        "ICL": _of_clusters(em.select(criterion="icl"), by_icl, truth, em_seconds, held_out),
        "Bayes": _of_clusters(bayes, bayes.n_clusters_posterior_, truth, bayes_seconds, held_out),
        "HDBSCAN": _of_hdbscan(standard, truth),
        "k-means": _of_kmeans(standard, truth),
        "BIC groups": _of_groups(em, truth),
        "Groups": _of_groups(bayes, truth),
    }


def run_simulated(design: Design, seed: int) -> dict:
    X, truth, held_out = simulate(design, seed)
    return {**asdict(design), "methods": score_methods(X, truth, design.number, held_out, **SHORT_CHAINS)}


def run_named(family: str, name: str, read: Callable, seed: int) -> dict:
    X, truth = read()
    return {"family": family, "name": name, "K": len(set(truth)), "methods": score_methods(X, truth, seed)}


def _read_table(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(path)
    return table.drop(columns="label"), table["label"]


def _jobs(seed: int, limit: int | None, folders: list[Path]) -> dict[str, Callable]:
    named = [("real", name, partial(load, name)) for name in ([] if folders else LABELLED)]
    named += [
        (folder.name, path.stem, partial(_read_table, path))
        for folder in folders
        for path in sorted(folder.glob("*.csv"))
    ]
    for family, recipes in (("recipes, seen", SEEN), ("recipes, unseen", UNSEEN)):
        named += [(family, name, partial(make_shape, name, seed)) for name in recipes]
    jobs = {
        f"{seed}/{family}/{name}": partial(run_named, family, name, read, seed)
        for family, name, read in named
    }
    return jobs | {
        f"{seed}/{each.number}": partial(run_simulated, each, seed) for each in designs(seed)[:limit]
    }


def _run(key: str, job: Callable) -> dict:
    # Loading libraries and compiled code must not count against the first data set.
    if not getattr(score_methods, "warm", False):
        score_methods(np.random.default_rng(0).normal(size=(30, 2)), np.zeros(30), 0, draws=10, tune=0)
        score_methods.warm = True
    return {"key": key, **job()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--seed", type=int, default=3, help="the defaults were chosen on other seeds")
    parser.add_argument("--limit", type=int, help="run only so many of the simulated data sets")
    parser.add_argument(
        "--tables", type=Path, nargs="*", default=[], help="folders of CSVs with a column `label`"
    )
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/bic_vs_bayes.jsonl"))
    options = parser.parse_args()
    jobs, path = _jobs(options.seed, options.limit, options.tables), options.results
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
