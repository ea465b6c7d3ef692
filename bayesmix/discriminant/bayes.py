"""The Bayesian fit: choose a covariance structure, sample it, and check that the chains classify alike."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar
from bayesmix.discriminant.choice import candidates, choose
from bayesmix.discriminant.starts import starting_classes
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.gibbs.sampler import sample_gibbs
from bayesmix.sampling.schedule import seconds_per_sweep
from bayesmix.spec.specification import Specification

_SWEEPS, _FEWEST_SWEEPS, _FEWEST_DRAWS = 500, 80, 25
_SECONDS = 0.375  # for the kept sweeps of all chains, before their jumps and scans
_STORED_NUMBERS = 4e6  # of the covariances, when the number of draws is left open
_CHECKED_ROWS = 400
_WORST_ERROR = 0.1


class Length(NamedTuple):
    """The draws that each chain keeps and discards. None leaves it to the size of the problem."""

    draws: int | None
    tune: int | None


def _sized(run: Run, length: Length, spec: Specification) -> Run:
    """Fill in what is left open: a costly model gets fewer sweeps, and one with many features stores fewer."""
    numbers_per_draw = spec.most_components * spec.n_features**2
    affordable = _SECONDS / (run.chains * seconds_per_sweep(spec, len(spec.X)))
    sweeps = int(np.clip(affordable, _FEWEST_SWEEPS, _SWEEPS))
    storable = int(np.clip(_STORED_NUMBERS / (run.chains * numbers_per_draw), _FEWEST_DRAWS, sweeps))
    thin = run.thin or (1 if length.draws else sweeps // storable)
    tune = -(-max(2 * sweeps // 5, _FEWEST_SWEEPS) // thin) if length.tune is None else length.tune
    return replace(run, draws=length.draws or storable, tune=tune, thin=thin)


def monte_carlo_error(posterior: Posterior, X: Floats) -> float:
    """The standard error of a class probability between chains, at the row where it is nearly the largest."""
    predictive = ClassMixtures(posterior.predictive, posterior.class_of)
    rows, draws = X[evenly_spaced(len(X), _CHECKED_ROWS)], np.arange(len(posterior.predictive.weights))
    parts = np.array_split(draws, min(max(len(posterior.draws.weights), 2), len(draws)))
    if len(parts) < 2:
        return float("inf")
    by_chain = np.array([special.softmax(predictive.take(part).log_joint(rows), axis=1) for part in parts])
    return float(np.quantile(by_chain.std(axis=0, ddof=1).max(axis=1), 0.98) / np.sqrt(len(parts)))


def doubts_about(error: float, spec: Specification) -> list[str]:
    if error <= _WORST_ERROR:
        return []
    advice = "Label more rows, fix n_components, or raise" if spec.labelled.semi_supervised else "Raise"
    return [
        f"The chains disagree: some class probabilities have a Monte Carlo error of {error:.2f}. "
        f"{advice} tune and thin."
    ]


def posterior_of_classes(spec: Specification, run: Run) -> Posterior:
    """Sample one candidate, from the class that each row starts in."""
    members = [spec.X[spec.start == code] for code in range(len(spec.classes))]
    draws = sample_gibbs(spec, run)
    return Posterior.of(draws, spec.log_count_priors, spec.exchangeable(), members, len(spec.X))


def fit_bayes(spec: Specification, run: Run, length: Length) -> tuple[Specification, Posterior, pd.DataFrame]:
    """The best candidate, its posterior, and the table of all candidates."""
    listed = candidates(spec)
    spec = spec.with_start(starting_classes(spec.labelled, spec.widths, run.seed))
    with progress_bar("Choosing a model", 1.0, run.progress if listed[1:] else False) as advance:
        best, table = choose(spec, listed, run, advance)
    chosen = spec.narrowed(*best)
    return chosen, posterior_of_classes(chosen, _sized(run, length, chosen)), table
