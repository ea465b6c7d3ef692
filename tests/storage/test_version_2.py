"""Files of format 2 must go on opening too. `python -m tests.storage.test_version_2` writes any that are missing."""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayesmix as bm
from tests.storage import make_version_1 as first
from tests.storage.make_version_1 import CLASSES, NEW_ROWS, ROWS, TINY, write_once
from tests.storage.test_version_1 import assert_holds

FOLDER = Path(__file__).parent / "version_2"
MIXED = ROWS.assign(colour=np.where(np.arange(40) % 7, CLASSES, "rare"))
MEASURED = {"censoring": {"width": (-0.5, None)}, "rounding": {"length": 1.0}}
CELLS = ROWS.assign(length=ROWS["length"].round(), width=ROWS["width"].clip(-0.5))

FITS = {
    name: first.FITS[name] for name in ("comparison_untidy", "discriminant_by_em", "decision_directed")
} | {
    "em_cells": lambda: bm.EMMixture([1, 2], "VVV", random_state=0, **MEASURED).fit(CELLS),
    "em_categories": lambda: bm.EMMixture(2, "EEI", categorical=["colour"], random_state=0).fit(MIXED),
    "bayes_errors": lambda: bm.BayesMixture(2, **TINY).fit(ROWS, errors=[0.3, 0.1]),
    "bayes_categories": lambda: bm.BayesMixture(categorical=["colour"], **TINY).fit(MIXED),
    "discriminant_cells": lambda: bm.MixtureDiscriminant(1, "VVV", **TINY, **MEASURED).fit(CELLS, CLASSES),
    "recursive_streaming": first.FITS["recursive_streaming"],
}


def answers(fit):
    """What does not depend on fresh draws."""
    if hasattr(fit, "bayes"):
        return {"em": answers(fit.em), "bayes": answers(fit.bayes)}
    if isinstance(fit, bm.RecursiveMixture):
        return {"log_evidence_": fit.log_evidence_, "history_": first.plain(fit.history_)}
    rows = NEW_ROWS.assign(colour=["small", "rare", "large", None])
    return {
        "predict_proba": fit.predict_proba(rows).tolist(),
        "means_": first.plain(getattr(fit, "means_", None)),
    }


@pytest.mark.parametrize("name", FITS)
def test_a_file_answers_as_it_did(name):
    fit = bm.load(FOLDER / f"{name}.nc")
    assert_holds(answers(fit), json.loads((FOLDER / f"{name}.json").read_text()))
    assert fit.summary()


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    FOLDER.mkdir(exist_ok=True)
    for name, make in FITS.items():
        if not (path := FOLDER / f"{name}.nc").exists():
            fit = make()
            bm.save(fit, path)
            write_once(path.with_suffix(".json"), partial(answers, fit))
