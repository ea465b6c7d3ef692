import re
from pathlib import Path

import pymc as pm
import pytensor
import pytest

from bayesmix.core import arviz_compat

PAGE = Path(__file__).parents[2] / "docs" / "pymc.md"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The labels switched")  # in chains of eight draws
def test_the_blocks_that_sample_run_too(monkeypatch):
    """The page fences them as `py`, to keep them out of the quick test of the docs."""
    brief, sample = (
        {"draws": 8, "tune": 4, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False},
        pm.sample,
    )
    monkeypatch.setattr(pm, "sample", lambda **options: sample(**brief, **options))
    names = {}
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        for block in re.findall(r"```py(?:thon)?\n(.*?)```", PAGE.read_text(encoding="utf-8"), flags=re.S):
            exec(block, names)
        for model in (names["lkj"], names["classifier"]):
            assert "covariances" in arviz_compat.group_of(pm.sample(model=model), "posterior")
        fit, model = names["fit"], names["model"]
        few = fit.idata_.isel(draw=slice(5))
        pointwise = pm.compute_log_likelihood(few, model=model, extend_inferencedata=False, progressbar=False)
    assert pointwise["X"].sizes["row"] == len(names["X"])
