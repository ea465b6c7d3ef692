"""Write a small file of every kind of fit, and what each should predict, to the folder version_1.

    python -m tests.storage.make_version_1

Files that are already there stand for users' files, so they are never written again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayesmix as bm
from tests.reference import two_groups

FOLDER = Path(__file__).parent / "version_1"
_values, _group = two_groups(n_rows=40)
ROWS = pd.DataFrame(_values, columns=["length", "width"])
CLASSES = np.array(["small", "large"], dtype=object)[_group]
SOME_CLASSES = np.where(np.arange(40) < 8, CLASSES, None)
NEW_ROWS = pd.DataFrame({"length": [-0.5, 2.5, 3.5, 7.0], "width": [0.3, -1.0, 0.0, 1.5]})
SHORT = {"draws": 40, "tune": 40, "chains": 2, "random_state": 0}

FITS = {
    "em": lambda: bm.EMMixture(range(1, 4), ["EII", "VVV"], random_state=0).fit(ROWS),
    "em_with_prior": lambda: bm.EMMixture(
        2, "VVV", prior=bm.ConjugatePrior.from_data(ROWS), random_state=0
    ).fit(ROWS, labels=SOME_CLASSES),
    "em_with_noise": lambda: bm.EMMixture(2, "EII", noise=True, random_state=0).fit(ROWS),
    "bayes": lambda: bm.BayesMixture(n_components_prior=stats.poisson(1, loc=1), **SHORT).fit(ROWS),
    "bayes_with_labels": lambda: bm.BayesMixture(2, "EII", **SHORT).fit(ROWS, labels=SOME_CLASSES),
    "bayes_by_jumps": lambda: bm.BayesMixture(
        range(1, 5), prior=bm.IndependentPrior.richardson_green(ROWS[["length"]]), sampler="rjmcmc", **SHORT
    ).fit(ROWS[["length"]]),
    "comparison": lambda: bm.compare(ROWS, range(1, 4), **SHORT),
    "discriminant": lambda: bm.MixtureDiscriminant(range(1, 3), "VVV", **SHORT).fit(ROWS, CLASSES),
    "discriminant_by_em": lambda: bm.MixtureDiscriminant(
        1, ["EII", "VVV"], inference="em", random_state=0
    ).fit(ROWS, pd.Categorical(SOME_CLASSES)),
    "recursive": lambda: bm.RecursiveMixture(range(1, 4), n_particles=80, random_state=0).fit(ROWS),
    "recursive_streaming": lambda: bm.RecursiveMixture(
        2, "EII", n_particles=80, streaming=True, random_state=0
    ).fit(ROWS, labels=SOME_CLASSES),
    "decision_directed": lambda: bm.DecisionDirected(threshold=0.9, random_state=0).fit(
        ROWS, labels=SOME_CLASSES
    ),
}


def make(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BayesmixWarning)
        return FITS[name]()


def answers(fit):
    """What a fit says about `NEW_ROWS`, as lists."""
    if hasattr(fit, "bayes"):
        return {
            f"{part} {key}": value
            for part in ("em", "bayes")
            for key, value in answers(getattr(fit, part)).items()
        }
    rows = NEW_ROWS[fit.columns_]
    methods = [name for name in ("predict", "predict_proba", "score_samples") if hasattr(fit, name)]
    return {name: getattr(fit, name)(rows).tolist() for name in methods}


def main():
    FOLDER.mkdir(exist_ok=True)
    for name in FITS:
        path = FOLDER / f"{name}.nc"
        if not path.exists():
            fit = make(name)
            bm.save(fit, path)
            path.with_suffix(".json").write_text(json.dumps(answers(fit), indent=1) + "\n")
            print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
