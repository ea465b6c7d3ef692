"""Files of format 3 must go on opening. `python -m tests.storage.test_version_3` writes any that are missing."""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayesmix as bm
from tests.storage.make_version_1 import CLASSES, NEW_ROWS, ROWS, TINY, plain, write_once
from tests.storage.sameness import assert_same
from tests.storage.test_version_1 import assert_holds

FOLDER = Path(__file__).parent / "version_3"
MAPPED = {"log_columns": ["mass"], "reduce": 2}
COUNTS = 1 + np.arange(len(ROWS)) % 3


def widened(rows):
    return rows.assign(mass=np.exp(rows["length"] / 3 + np.sin(np.arange(len(rows)))), site="north")


FITS = {
    "comparison_mapped": lambda: bm.compare(widened(ROWS), range(1, 4), **MAPPED, **TINY),
    "bayes_weights": lambda: bm.BayesMixture(2, **TINY).fit(ROWS.assign(n=COUNTS), sample_weight="n"),
    "discriminant_mapped_weights": lambda: bm.MixtureDiscriminant(1, "VVV", inference="em", **MAPPED).fit(
        widened(ROWS), CLASSES, sample_weight=COUNTS
    ),
    "recursive_mapped_weights": lambda: bm.RecursiveMixture(2, n_particles=40, random_state=0, **MAPPED).fit(
        widened(ROWS), sample_weight=COUNTS
    ),
}


def make(name):
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", bm.BayesmixWarning
        )  # of chains that are short to keep the files small
        return FITS[name]()


def answers(fit):
    """What does not depend on fresh draws."""
    if hasattr(fit, "bayes"):
        return {"em": answers(fit.em), "bayes": answers(fit.bayes)}
    found = {name: getattr(fit, name) for name in ("columns_", "log_columns_", "n_directions_")}
    found["notes_"] = [[note.topic, str(note), note.routine] for note in fit.notes_]
    if isinstance(fit, bm.RecursiveMixture):
        return found | plain({"log_evidence_": fit.log_evidence_, "history_": fit.history_})
    rows = widened(NEW_ROWS)
    return found | plain({"predict_proba": fit.predict_proba(rows), "score_samples": fit.score_samples(rows)})


@pytest.mark.parametrize("name", FITS)
def test_a_file_answers_as_it_did(name):
    fit = bm.load(FOLDER / f"{name}.nc")
    assert_holds(answers(fit), json.loads((FOLDER / f"{name}.json").read_text()))
    assert fit.summary()


@pytest.mark.parametrize("name", FITS)
def test_logs_directions_weights_and_notes_come_back(name, tmp_path):
    fit = make(name)
    expected = answers(fit)
    bm.save(fit, tmp_path / "fit.nc")
    again = bm.load(tmp_path / "fit.nc")
    assert answers(again) == expected
    assert_same(again, fit)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in FITS:
        if not (path := FOLDER / f"{name}.nc").exists():
            bm.save(fit := make(name), path)
            write_once(path.with_suffix(".json"), partial(answers, fit))
