"""The builders on the penguins with K = 3: `MixtureStep` and nutpie beside PyMC's NUTS, and the first sample from cold.

nutpie is measured if it is installed. Compile time is never counted in a rate.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import bayesmix as bm
from bayesmix.core import arviz_compat
from benchmarks.harness import print_table

_COLUMNS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
_OPTIONS: dict[str, Any] = {
    "cores": 1,
    "random_seed": 0,
    "progressbar": False,
    "compute_convergence_checks": False,
}
_SAMPLERS = ["NUTS", "MixtureStep", *["nutpie"] * bool(find_spec("nutpie"))]


def _build(name: str) -> pm.Model:
    birds = bm.datasets.load("penguins").dropna(subset=_COLUMNS)
    if name == "plain":
        return bm.models.mixture(birds[_COLUMNS], 3)
    blocks, male = (
        bm.models.Blocks(birds[_COLUMNS], 3),
        pd.get_dummies(birds["sex"]).iloc[:, -1].to_numpy() - 0.5,
    )
    with blocks.model() as model:
        covariances, effect = blocks.covariances(), pm.Normal("effect", dims="feature") * blocks.X.std(axis=0)
        blocks.observe(
            blocks.weights(), blocks.means(covariances) + male[:, None, None] * effect, covariances
        )
    return model


def _sample(model: pm.Model, sampler: str, draws: int, chains: int, **options: Any) -> Any:
    if sampler == "MixtureStep":
        options["step"] = bm.models.MixtureStep(model=model)
    engine = "nutpie" if sampler == "nutpie" else "pymc"
    return pm.sample(
        draws, tune=draws, chains=chains, model=model, nuts_sampler=engine, **_OPTIONS, **options
    )


def _rate(model: pm.Model, sampler: str) -> tuple[float, float]:
    """(the least bulk ESS of any parameter, CPU seconds of tuning and drawing)."""
    if sampler == "nutpie":
        import nutpie

        compiled, times = nutpie.compile_pymc_model(model), [time.process_time()]
        idata = nutpie.sample(compiled, draws=1000, tune=1000, chains=2, cores=1, seed=0, progress_bar=False)
        times.append(time.process_time())
    else:
        times = []
        idata = _sample(model, sampler, 1000, 2, callback=lambda **_: times.append(time.process_time()))
    posterior = arviz_compat.group_of(bm.models.relabel(idata), "posterior")
    names = {"weights", "means", "covariances", "effect"} & set(posterior)
    return min(np.min(arviz_compat.ess(posterior[name].to_numpy())) for name in names), times[-1] - times[0]


def rates() -> Any:
    for name in ("plain", "residuals"):
        model, first = _build(name), None
        for sampler in _SAMPLERS:
            ess, seconds = _rate(model, sampler)
            first = first or ess / seconds
            yield (
                name,
                sampler,
                f"{ess:,.0f}",
                f"{seconds:.2f}",
                f"{ess / seconds:,.0f}",
                f"{ess / seconds / first:.1f}×",
            )


def _first_sample(sampler: str, folder: str) -> str:
    """CPU seconds of a new process, with its compilers, that takes ten draws with its caches in `folder`."""
    caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    before = sum(os.times()[:4])
    subprocess.run([sys.executable, "-m", __spec__.name, sampler], env=os.environ | caches, check=True)
    return f"{sum(os.times()[:4]) - before:.0f}"


def cold_starts() -> Any:
    for sampler in _SAMPLERS:
        with tempfile.TemporaryDirectory() as folder:
            yield sampler, _first_sample(sampler, folder), _first_sample(sampler, folder)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    if len(sys.argv) > 1:
        _sample(_build("plain"), sys.argv[1], 10, 1)
        return
    print(
        f"PyMC {pm.__version__}. Targets: MixtureStep at 10× on the plain model, and NUTS from cold in 45 s.\n"
    )
    print_table(["Model", "Sampler", "Least bulk ESS", "CPU s", "ESS/s", "Ratio"], rates())
    print_table(["First sample", "From cold, s", "With filled caches, s"], cold_starts())


if __name__ == "__main__":
    main()
