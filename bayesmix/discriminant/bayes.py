"""The Bayesian fit: choose a covariance structure, sample it, and check that the chains classify alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.runtime import progress_bar
from bayesmix.data.labelled import Labelled
from bayesmix.discriminant.chains import Beliefs, operations_per_sweep, sample_classes
from bayesmix.discriminant.choice import candidates, choose
from bayesmix.discriminant.classifier import ClassMixtures
from bayesmix.discriminant.posterior import ClassPosterior
from bayesmix.discriminant.starts import starting_classes
from bayesmix.sampling.run import Run
from bayesmix.spec.class_priors import within_moments
from bayesmix.spec.priors import Prior, count_log_prior

_SWEEPS, _FEWEST_SWEEPS, _FEWEST_DRAWS = 500, 80, 25
_OPERATIONS = 1.5e9
_STORED_NUMBERS = 4e6  # of the covariances, when the number of draws is left open
_PREDICTIVE_DRAWS = 400
_CHECKED_ROWS = 400
_WORST_ERROR = 0.1


class Length(NamedTuple):
    """The draws that each chain keeps and discards. None leaves it to the size of the problem."""

    draws: int | None
    tune: int | None


@dataclass(frozen=True)
class BayesFit:
    """The chosen model's draws, the `table` of candidates, and what the user should be warned of."""

    posterior: ClassPosterior
    predictive: ClassMixtures
    kind: CovarianceType
    sharing: str
    priors: list[Prior]
    table: pd.DataFrame
    monte_carlo_error: float
    doubts: list[str]


def beliefs_of(
    prior: Any,
    priors: list[Any],
    counts: list[list[int]],
    n_components_prior: Any,
    proportions: Floats | None,
    concentration: Floats,
) -> Beliefs:
    """A class that a mapping gives a prior learns its hyperparameters alone. All others learn them together."""
    pooled = not isinstance(prior, Mapping) and all(each is priors[0] for each in priors)
    owners = [-1 if pooled or each is None else code for code, each in enumerate(priors)]
    families = np.unique(owners, return_inverse=True)[1].tolist()
    log_count_priors = [count_log_prior(each, n_components_prior if each[1:] else None) for each in counts]
    return Beliefs(priors, families, log_count_priors, proportions, concentration)


def _sized(run: Run, length: Length, operations: float, numbers_per_draw: int) -> Run:
    """Fill in what is left open: a costly model gets fewer sweeps, and one with many features stores fewer."""
    sweeps = int(np.clip(_OPERATIONS / (run.chains * operations), _FEWEST_SWEEPS, _SWEEPS))
    storable = int(np.clip(_STORED_NUMBERS / (run.chains * numbers_per_draw), _FEWEST_DRAWS, sweeps))
    thin = run.thin or (1 if length.draws else sweeps // storable)
    tune = -(-max(2 * sweeps // 5, _FEWEST_SWEEPS) // thin) if length.tune is None else length.tune
    return replace(run, draws=length.draws or storable, tune=tune, thin=thin)


def _monte_carlo_error(predictive: ClassMixtures, n_chains: int, X: Floats) -> float:
    """The standard error of a class probability between chains, at the row where it is nearly the largest."""
    rows, draws = X[evenly_spaced(len(X), _CHECKED_ROWS)], np.arange(len(predictive.mixtures.weights))
    parts = np.array_split(draws, min(max(n_chains, 2), len(draws)))
    if len(parts) < 2:
        return float("inf")
    by_chain = np.array([special.softmax(predictive.take(part).log_joint(rows), axis=1) for part in parts])
    return float(np.quantile(by_chain.std(axis=0, ddof=1).max(axis=1), 0.98) / np.sqrt(len(parts)))


def _doubts(rows: Labelled, error: float) -> list[str]:
    if error <= _WORST_ERROR:
        return []
    advice = "Label more rows, fix n_components, or raise" if rows.semi_supervised else "Raise"
    return [
        f"The chains disagree: some class probabilities have a Monte Carlo error of {error:.2f}. "
        f"{advice} tune and thin."
    ]


def fit_bayes(
    rows: Labelled,
    beliefs: Beliefs,
    kinds: list[CovarianceType],
    sharings: list[str],
    run: Run,
    length: Length,
) -> BayesFit:
    listed, homes = (
        candidates(kinds, sharings, beliefs, rows),
        starting_classes(rows, beliefs.widths, run.seed),
    )
    with progress_bar("Choosing a model", 1.0, run.progress if listed[1:] else False) as advance:
        best, table = choose(rows, homes, beliefs, listed, run, advance)
    operations = operations_per_sweep(rows, beliefs, best.kind)
    run = _sized(run, length, operations, len(beliefs.class_of) * rows.X.shape[1] ** 2)
    sampled = sample_classes(rows, homes, beliefs, best, run)
    most = _PREDICTIVE_DRAWS * (1 if sampled.predictive else 4) // (1 + len(rows.X) // 2000)
    kept = evenly_spaced(run.chains * run.draws, max(most, 100))
    predictive = ClassMixtures((sampled.predictive or sampled.gaussians).take(kept), beliefs.class_of)
    priors = beliefs.completed(best, within_moments(rows))
    kinds_of = [each.kinds for each in beliefs.parameters(best, within_moments(rows))]
    posterior = ClassPosterior(
        replace(sampled, predictive=None), beliefs.log_count_priors, kinds_of, beliefs.families, rows, homes
    )
    error = _monte_carlo_error(predictive, run.chains, rows.X)
    return BayesFit(
        posterior, predictive, best.kind, best.sharing, priors, table, error, _doubts(rows, error)
    )
