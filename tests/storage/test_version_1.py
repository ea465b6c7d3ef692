"""Files that users already have must go on opening."""

import json

import numpy as np
import pytest

import bayesmix as bm
from tests.storage.make_version_1 import FOLDER, NEW_ROWS, answers


@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_an_old_file_predicts_as_it_did(path):
    fit = bm.load(path)
    found = answers(fit)
    for key, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if key.endswith("predict"):
            assert found[key] == expected
        else:
            np.testing.assert_allclose(found[key], expected, rtol=1e-8, atol=1e-12)
    assert fit.summary()
    if hasattr(fit, "partial_fit"):
        before = fit.n_samples_seen_
        assert fit.partial_fit(NEW_ROWS).n_samples_seen_ == before + len(NEW_ROWS)
