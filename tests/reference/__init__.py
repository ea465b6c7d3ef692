"""Loaders for the reference answers and the data sets that they are about."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmix as bm

_HERE = Path(__file__).parent
EXACT = json.loads((_HERE / "exact.json").read_text())
MCLUST = json.loads((_HERE / "mclust.json").read_text())
RICHARDSON_GREEN = json.loads((_HERE / "richardson_green.json").read_text())
LABELLED = [name for name, answers in MCLUST.items() if "ari" in answers]


def load(name):
    """(features, known classes or None) of any data set in `MCLUST`."""
    if name == "penguins_complete":
        frame = bm.datasets.load("penguins").rename(columns={"species": "label"})
        frame = frame.drop(columns=["island", "sex", "year"]).dropna().reset_index(drop=True)
    elif name in bm.datasets.names():
        frame = bm.datasets.load(name)
    else:
        frame = pd.read_csv(_HERE / f"{name}.csv")
    labels = frame.pop("label").to_numpy(dtype=object) if "label" in frame else None
    return frame, labels


def folds(n_rows):
    """The five (train, test) masks behind mclust's held-out figures."""
    fold = np.arange(n_rows) % 5
    return [(fold != f, fold == f) for f in range(5)]


def two_groups(seed=0, n_rows=200):
    """Two unit-variance groups, 6 apart on the first of two columns, and which group each row is in."""
    group = np.arange(n_rows) % 2
    X = np.random.default_rng(seed).normal(size=(n_rows, 2))
    X[:, 0] += 6 * group
    return X, group


def separated_clusters(n_rows, n_features, count, rng, mapped=False, gap=8):
    """Unit Gaussians whose means are all `gap` apart, and their labels. `mapped` mixes the columns at random."""
    means = np.linalg.qr(rng.normal(size=(n_features, count)))[0].T * gap / np.sqrt(2)
    labels = rng.permutation(n_rows) % count
    X = means[labels] + rng.normal(size=(n_rows, n_features))
    return (X @ rng.normal(size=(n_features, n_features)) if mapped else X), labels


SLOPES, MEANS_OF_OUTCOME = np.array([0.0, 0.8, -0.8]), np.array([0.0, 1.0, 2.0])


def profiles_with_covariate(n_rows, rng):
    """Three clusters with an entropy near 0.6, in the order of their first mean; a covariate; and a skewed outcome."""
    z = rng.standard_normal(n_rows)
    cluster = (z[:, None] * SLOPES + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    centres = 1.12 * np.array([[-1, -0.6, 0.3, 0], [0, 1.15, -0.3, 0], [1, -0.6, 0, 1]])
    return (
        centres[cluster] + rng.standard_normal((n_rows, 4)),
        z,
        MEANS_OF_OUTCOME[cluster] + rng.exponential(size=n_rows) - 1,
    )


def latent_classes(n_rows, sizes=(2, 2, 3, 3, 4, 2), count=3, missing=0.0, seed=0):
    """Codes from 1 in columns with so many categories, some of them empty, and each row's class."""
    rng = np.random.default_rng(seed)
    truth, columns = (count * rng.random(n_rows) ** 1.5).astype(int), {}
    for position, size in enumerate(sizes):
        totals = (0.03 + rng.random((count, size)) ** 3).cumsum(axis=1)[truth]
        codes = 1.0 + (totals < rng.random((n_rows, 1)) * totals[:, -1:]).sum(axis=1)
        columns[f"q{position}"] = np.where(rng.random(n_rows) < missing, np.nan, codes)
    return pd.DataFrame(columns), truth
