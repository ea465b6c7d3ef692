"""The Bayesian fit: sample the chosen structure, and check that the chains classify alike."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.draws import Draws
from bayesmix.core.run import Run
from bayesmix.posterior.diagnostics import Diagnosis, diagnose, mixing_note
from bayesmix.posterior.result import Posterior
from bayesmix.posterior.settling import Verdict, settle
from bayesmix.sampling.gibbs.sampler import GibbsChains
from bayesmix.sampling.schedule import seconds_per_sweep
from bayesmix.spec.specification import Specification

# The first run is short, since most of a classifier's posterior is pinned down by its labels.
_SWEEPS, _FEWEST_SWEEPS = 500, 80
_SECONDS = 0.375  # for the kept sweeps of all chains, before their jumps and scans
# When the number of draws is left open: the numbers of the covariances to store, and the draws that a chain keeps.
# Four chains need about 80 each to pass the diagnostics, so those are kept while the larger store holds them.
_STORED_NUMBERS, _MOST_STORED_NUMBERS = 4e6, 2.5e7
_FEWEST_DRAWS, _ENOUGH_DRAWS = 25, 80
_CHECKED_ROWS = 400
_WORST_ERROR = 0.1  # at the worst rows, which lie between classes


class Length(NamedTuple):
    """The draws that each chain keeps and discards, and its budget. None leaves it to the size of the problem."""

    draws: int | None
    tune: int | None
    max_sweeps: int | None = None


def _sized_chains(spec: Specification, run: Run, length: Length) -> GibbsChains:
    """Fill in what is left open: a costly model gets fewer sweeps, and one with many features stores fewer."""
    numbers_per_draw = run.chains * spec.most_components * max(spec.n_features, 1) ** 2
    affordable = _SECONDS / (run.chains * seconds_per_sweep(spec, len(spec.X)))
    sweeps = int(np.clip(affordable, _FEWEST_SWEEPS, _SWEEPS))
    fewest = np.clip(_MOST_STORED_NUMBERS / numbers_per_draw, _FEWEST_DRAWS, _ENOUGH_DRAWS)
    storable = int(np.clip(_STORED_NUMBERS / numbers_per_draw, fewest, sweeps))
    thin = run.thin or (1 if length.draws else sweeps // storable)
    tune = -(-max(2 * sweeps // 5, _FEWEST_SWEEPS) // thin) if length.tune is None else length.tune
    chains = GibbsChains(
        spec, replace(run, draws=length.draws or storable, tune=tune, max_sweeps=length.max_sweeps)
    )
    chains.thin = min(
        thin, (length.max_sweeps or thin * (tune + chains.run.draws)) // (tune + chains.run.draws)
    )
    return chains


def monte_carlo_error(posterior: Posterior, X: Observed) -> float:
    """The standard error of a class probability between chains, at the row where it is nearly the largest."""
    predictive = ClassMixtures(posterior.predictive, posterior.class_of)
    rows, draws = X[evenly_spaced(len(X), _CHECKED_ROWS)], np.arange(len(posterior.predictive.weights))
    parts = np.array_split(draws, min(max(len(posterior.draws.weights), 2), len(draws)))
    if len(parts) < 2:
        return float("inf")
    by_chain = np.array([special.softmax(predictive.take(part).log_joint(rows), axis=1) for part in parts])
    return float(np.quantile(by_chain.std(axis=0, ddof=1).max(axis=1), 0.98) / np.sqrt(len(parts)))


def _judged(spec: Specification, columns: Sequence[str], draws: Draws) -> Verdict:
    """As a mixture is, and also by whether the chains classify alike."""
    members = [spec.anchor_rows[spec.start == code] for code in range(len(spec.classes))]
    posterior = Posterior.of(
        draws,
        spec.log_count_priors,
        spec.exchangeable(),
        members,
        len(spec.X),
        inexact=spec.cells is not None,
    )
    diagnosis = diagnose(posterior, columns, spec.classes.tolist())
    error = monte_carlo_error(posterior, spec.anchor_rows)
    if error > _WORST_ERROR:
        doubt = f"The chains disagree: some class probabilities have a Monte Carlo error of {error:.2f}."
        remedy = "It also helps to label more rows, or to fix n_components." * spec.labelled.semi_supervised
        diagnosis = replace(diagnosis, problems=(mixing_note(doubt, hint=remedy), *diagnosis.problems))
    return posterior, diagnosis, {"probabilities": (error / _WORST_ERROR) ** 2}


def fit_bayes(
    spec: Specification, run: Run, length: Length, columns: Sequence[str]
) -> tuple[Posterior, Diagnosis]:
    """Sample one candidate until its chains settle."""
    return settle(_sized_chains(spec, run, length), partial(_judged, spec, columns))
