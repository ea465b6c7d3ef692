"""MixtureDiscriminant with its defaults: five labelled sets, Breiman's waveforms, and three labels a class.

Run `python -m benchmarks.discriminant`, or name some of its parts: labelled, waveform, few_labels.
"""

import sys
import warnings

import numpy as np

import bayesmix as bm
from bayesmix.core.arrays import Floats, Ints
from bayesmix.estimators.classifier.scores import cross_validate
from benchmarks.harness import cpu_seconds, print_table
from tests.reference import LABELLED, MCLUST, load

PEERS = ("edda", "mclustda")


def waveforms(n_rows: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Each class is a random blend of two of three triangles, in unit noise (Breiman et al. 1984)."""
    triangles = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    y, blend = rng.integers(3, size=n_rows), rng.random((n_rows, 1))
    first, second = triangles[np.array([[0, 1], [0, 2], [1, 2]])[y].T]
    return blend * first + (1 - blend) * second + rng.standard_normal((n_rows, 21)), y


def held_out_scores(name: str) -> tuple[float, float]:
    X, y = load(name)
    scores = cross_validate(bm.MixtureDiscriminant(), X, y, folds=np.arange(len(y)) % 5, random_state=0)
    return scores.error, scores.log_loss


def waveform_error(seed: int) -> float:
    rng = np.random.default_rng(seed)
    fit = bm.MixtureDiscriminant(random_state=seed, progress=False).fit(*waveforms(300, rng))
    return 1 - fit.score(*waveforms(5000, rng))


def few_label_errors(name: str, seed: int) -> tuple[float, float]:
    """The error on the unlabelled rows, of a fit that has them and of one that does not."""
    (X, y), rng = load(name), np.random.default_rng(seed)
    known = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        known[rng.choice(np.flatnonzero(y == label), 3, replace=False)] = True
    model = bm.MixtureDiscriminant(random_state=seed, progress=False)
    with_rest = 1 - model.fit(X, np.where(known, y, None)).score(X[~known], y[~known])
    return with_rest, 1 - model.fit(X[known], y[known]).score(X[~known], y[~known])


def labelled() -> None:
    figures = {
        name: [
            *held_out_scores(name),
            *(MCLUST[name][peer][of] for peer in PEERS for of in ("error", "log_loss")),
        ]
        for name in LABELLED
    }
    figures["mean"] = means = np.mean(list(figures.values()), axis=0).tolist()
    rows = [[name, *(f"{value:.4f}" for value in values)] for name, values in figures.items()]
    rows.append(["target", f"≤ {min(means[2::2]) + 0.005:.4f}", f"< {min(means[3::2]):.4f}", *[""] * 4])
    print_table(
        ["Data", *(f"{who} {of}" for who in ("bayesmix", *PEERS) for of in ("error", "log loss"))], rows
    )
    seconds = cpu_seconds(lambda: bm.MixtureDiscriminant(random_state=0, progress=False).fit(*load("iris")))
    print_table(["Default fit", "CPU seconds", "Target"], [["iris", f"{seconds:.2f}", "≤ 2"]])


def waveform() -> None:
    errors = [waveform_error(seed) for seed in range(10)]
    row = [f"{np.mean(errors):.4f}", f"{np.std(errors, ddof=1) / np.sqrt(10):.4f}", "≤ 0.17"]
    print_table(["Waveform error", "Standard error", "Target"], [row])


def few_labels() -> None:
    means = {
        name: np.mean([few_label_errors(name, seed) for seed in range(20)], axis=0)
        for name in ("iris", "penguins_complete")
    }
    print_table(
        ["Three labels a class", "Error with the unlabelled rows", "Target: below that without them"],
        [[name, *(f"{error:.4f}" for error in errors)] for name, errors in means.items()],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    parts = {part.__name__: part for part in (labelled, waveform, few_labels)}
    for name in sys.argv[1:] or parts:
        parts[name]()
