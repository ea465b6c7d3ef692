"""What each stage of EM's search earns: the BIC that is lost without it, and the time that is saved.

`python -m benchmarks.em_stages [FOLDER] [--only NAME ...]`. Each CSV file has its known classes in a column named
`label`, and is fitted twice: by the default search, and as VVV with a component for each class.
"""

import argparse
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import bayesmix as bm
from bayesmix.em import multistart, search
from bayesmix.em.starts import Starter
from benchmarks.harness import print_table

RNG = np.random.default_rng


def k_means_for_splits(starter, parent, objective, most, halos=False):
    return starter.random(len(parent.weights) + 1, most, RNG(0), objective)


def no_donors(training, fits, most=1, best=search._best_by_bic):
    return best(training, fits, int(most == 1))


def listed_types_only(training, types, most):
    return np.sort(search._STARTING[np.isin(search._STARTING, types)][:most])


def nothing(*arguments):
    return False


WITHOUT = {
    "helper types": (search, "_starting_types", listed_types_only),
    "splits": (Starter, "split", k_means_for_splits),
    "the best partitions": (search, "_best_by_bic", no_donors),
    "nested restarts": (multistart, "with_nested", lambda target, fits: fits),
    "contender rounds": (search, "race", lambda targets, fits, *rest: fits),
    "trials of a larger K": (search.ModelSearch, "_trial_beats", nothing),
    "more starts": (search.ModelSearch, "_restart_leaders", nothing),
    "moves": (search.ModelSearch, "_move_components", nothing),
    "unequal weights": (search.ModelSearch, "_restart_with_unequal_weights", nothing),
}


def simulated():
    """Each is a table and the arguments of `EMMixture`."""
    lattice = 6 * np.indices((5, 6)).reshape(2, -1).T.repeat(20, axis=0)
    yield "lattice", lattice + RNG(0).normal(size=lattice.shape), ("auto", ["EII", "EEE", "VVV"])
    centres = 3 * RNG(0).normal(size=(20, 6)).repeat(40, axis=0)
    yield "twenty", centres + RNG(1).normal(size=centres.shape), (20, "VVI")
    thin = RNG(0).normal(size=(300, 2)) * [10, 0.2] + np.outer(np.arange(300) % 2, [0, 2])
    yield "thin", thin @ [[0.8, 0.6], [-0.6, 0.8]], (2, "VVV")
    for seed in range(3):
        rng = RNG(seed)
        yield f"plateau {seed}", rng.normal(size=10_000) + 2 * (rng.random(10_000) < 0.1), (2, "V")


def problems(options):
    yield from simulated()
    if options.folder:
        tables = {path.stem: pd.read_csv(path) for path in sorted(options.folder.glob("*.csv"))}
    else:
        tables = {name: bm.datasets.load(name) for name in ("iris", "diabetes")}
    for name in options.only or tables:
        X = tables[name].drop(columns="label")
        yield name, X, ()
        yield f"{name} VVV", X, (tables[name]["label"].nunique(), "VVV")


def bic(X, arguments):
    try:
        return bm.EMMixture(*arguments, reduce="auto", random_state=0).fit(X).bic_
    except ValueError:  # no model could be fitted
        return -np.inf


def scores(cases, stage):
    start = time.process_time()
    with patch.object(*WITHOUT[stage]) if stage else nullcontext():
        return pd.Series({name: bic(*case) for name, *case in cases}), time.process_time() - start


def rows(options):
    cases = list(problems(options))
    whole, seconds = scores(cases, None)
    for stage in options.stages or WITHOUT:
        found, own_seconds = scores(cases, stage)
        losses = (whole - found).dropna().sort_values(ascending=False)
        worst = ", ".join(f"{name} {loss:.1f}" for name, loss in losses[losses > 0.05][:4].items())
        yield stage, (losses > 2).sum(), (losses < -2).sum(), f"{own_seconds / seconds:.2f}", worst


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--stages", nargs="+", choices=WITHOUT)
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    print_table(["Without", "Worse by over 2", "Better", "Time", "Largest losses"], rows(parser.parse_args()))
