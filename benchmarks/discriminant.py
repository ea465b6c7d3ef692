"""MixtureDiscriminant with its defaults, beside a random forest and shrinkage LDA, and with few labels.

`python -m benchmarks.discriminant [FOLDER] [--parts peers few_labels waveform] [--only NAME ...] [--em]`. Each CSV file
has its classes in a column named `label` or `Class`. Without a folder it takes the labelled tables of the tests.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

import bayesmix as bm
from bayesmix.core.arrays import Floats, Ints
from benchmarks.harness import print_table
from tests.reference import LABELLED, load

PEERS = {
    "forest": RandomForestClassifier(random_state=0),
    "LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
}


def tables(folder: Path | None) -> dict[str, tuple[pd.DataFrame, np.ndarray]]:
    if folder is None:
        return {name: load(name) for name in LABELLED}
    read = {
        path.stem: pd.read_csv(path).rename(columns={"Class": "label"})
        for path in sorted(folder.glob("*.csv"))
    }
    return {
        name: (table.drop(columns="label"), table["label"].astype(str).to_numpy())
        for name, table in read.items()
        if "label" in table
    }


def held_out(model, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float, float]:
    """The error and log loss in three folds, and the mean CPU seconds of a fit."""
    probabilities, seconds = np.zeros((len(y), len(set(y)))), 0.0
    for rest, held in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        start = time.process_time()
        model.fit(X.iloc[rest], y[rest])
        seconds += (time.process_time() - start) / 3
        probabilities[held] = model.predict_proba(X.iloc[held])
    return np.mean(np.unique(y)[probabilities.argmax(axis=1)] != y), log_loss(y, probabilities), seconds


def beside_peers(X: pd.DataFrame, y: np.ndarray, **options) -> dict[str, float]:
    error, loss, seconds = held_out(bm.MixtureDiscriminant(random_state=0, progress=False, **options), X, y)
    figures = {"error": error, "log loss": loss}
    for name, peer in PEERS.items():
        scores = held_out(make_pipeline(SimpleImputer(strategy="median"), peer), X, y)
        figures[f"{name} error"], figures[f"{name} log loss"] = scores[:2]
    best = min(figures[f"{name} log loss"] for name in PEERS)
    return figures | {"log loss less the better peer's": loss - best, "seconds": seconds}


def with_few_labels(
    X: pd.DataFrame, y: np.ndarray, n_labels: int = 10, seed: int = 0, **options
) -> dict[str, float]:
    """Scores on the unlabelled rows, of a fit that has them and of one that does not. At most half are labelled."""
    rng, known = np.random.default_rng(seed), np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        members = rng.permutation(np.flatnonzero(y == label))
        known[members[: min(n_labels, len(members) // 2)]] = True
    model = bm.MixtureDiscriminant(random_state=seed, progress=False, **options)
    alone = model.fit(X[known], y[known]).evaluate(X[~known], y[~known])
    semi = model.fit(X, np.where(known, y, None)).evaluate(X[~known], y[~known])
    return {
        "unlabelled rows used": model.n_unlabelled_,
        "error without them": alone.error,
        "error": semi.error,
        "log loss": semi.log_loss,
        "log loss less that without them": semi.log_loss - alone.log_loss,
    }


def waveforms(n_rows: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Each class is a random blend of two of three triangles, in unit noise (Breiman et al. 1984)."""
    triangles = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    y, blend = rng.integers(3, size=n_rows), rng.random((n_rows, 1))
    first, second = triangles[np.array([[0, 1], [0, 2], [1, 2]])[y].T]
    return blend * first + (1 - blend) * second + rng.standard_normal((n_rows, 21)), y


def waveform_error(seed: int) -> float:
    rng = np.random.default_rng(seed)
    fit = bm.MixtureDiscriminant(random_state=seed, progress=False).fit(*waveforms(300, rng))
    return 1 - fit.score(*waveforms(5000, rng))


def show(figures: dict[object, dict[str, float]]) -> None:
    table = pd.DataFrame(figures).T
    table = pd.concat([table, table.agg(["mean", "median", "max"])])
    print_table(
        ["Table", *table], ([name, *(f"{value:.3f}" for value in row)] for name, row in table.iterrows())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--parts", nargs="+", default=["peers", "few_labels", "waveform"])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--em", action="store_true")
    asked = parser.parse_args()
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    chosen = {name: table for name, table in tables(asked.folder).items() if name in (asked.only or [name])}
    bm.MixtureDiscriminant(progress=False).fit(*load("iris"))  # so that no table pays for the imports
    for part, measure in (("peers", beside_peers), ("few_labels", with_few_labels)):
        if part in asked.parts:
            inference = "em" if asked.em else "bayes"
            show({name: measure(*table, inference=inference) for name, table in chosen.items()})
    if "waveform" in asked.parts:
        show({f"waveforms {seed}": {"error": waveform_error(seed)} for seed in range(10)})
