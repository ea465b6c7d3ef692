"""The Bayesian fit: its candidates, and chains that are judged by whether they classify alike."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.run import FEWEST_DRAWS, Run
from bayesmix.estimators.classifier.choice import FOLDS
from bayesmix.estimators.classifier.likelihood import starting_classes
from bayesmix.posterior.diagnostics import LEAST_ESS, Diagnosis, diagnose, mixing_note
from bayesmix.posterior.result import Posterior
from bayesmix.posterior.settling import Verdict, settle
from bayesmix.sampling.gibbs.sampler import GibbsChains, sample_gibbs
from bayesmix.sampling.schedule import schedule_of, seconds_per_sweep
from bayesmix.spec.class_priors import leaves_dof_open
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import dof_ladder

# Of the plan's budget, for cross-validation and again for the chosen model: labels settle most of a posterior.
_SHARE = 0.125
_WORST_ERROR = 0.1  # of a class probability at the worst rows, which lie between classes
_MOST_JUDGED_MEANS = 20  # since among hundreds some R-hat is high by chance


class Candidate(NamedTuple):
    """The arguments of `Specification.narrowed`, and whether each class has one component whatever it is allowed."""

    covariance_type: CovarianceType
    dof: float | None
    single: bool

    def model(self, spec: Specification) -> Specification:
        if self.single:
            spec = replace(spec, log_count_priors=(np.array([-np.inf, 0.0]),) * len(spec.classes))
        return spec.narrowed(self.covariance_type, spec.sharings[0], self.dof)

    def fit(self, spec: Specification, seed: int) -> ClassMixtures:
        """By one short chain. Few draws will do, since each gives a whole Student predictive density."""
        model = self.model(spec.with_start(starting_classes(spec)))
        draws = plan(model).affordable(4 * FOLDS**2 * _seconds(model), 2, FEWEST_DRAWS, _SHARE)
        sampled = sample_gibbs(model, Run(draws=draws, tune=draws, chains=1, thin=2, seed=seed))
        predictive = None if spec.cells is not None else sampled.predictive
        return ClassMixtures(predictive or sampled.gaussians, model.class_of)

    def description(self, spec: Specification) -> dict[str, Any]:
        """Its row of `model_table_`."""
        return {
            "covariance_type": self.covariance_type.code,
            "sharing": spec.sharings[0] * self.covariance_type.shared,
            "dof": np.nan if self.dof is None else float(self.dof),
            "mixture": not self.single and spec.most_components > len(spec.classes),
        }


def _seconds(model: Specification) -> float:
    """Of a sweep."""
    return seconds_per_sweep(model, len(model.X), schedule_of(model))


def candidates(spec: Specification, may_be_single: bool, earlier: Candidate | None) -> list[Candidate]:
    """Those that the priors suit, or those with the covariances of an `earlier` choice.

    Free covariances are tried loosely and tightly tied to their common scale. If each class `may_be_single`, that is
    tried too, and mixtures only where the plan can pay for a short run of them.
    """
    d, listed, refusals = spec.n_features, [], []
    ladder = dof_ladder(d) if d and any(map(leaves_dof_open, spec.stated_priors)) else [None]
    for each in spec.covariance_types:
        try:
            Candidate(each, ladder[0], False).model(spec)
            listed += [Candidate(each, dof, False) for dof in ladder[: 2 if each.code in ("V", "VVV") else 1]]
        except ValueError as refusal:
            refusals.append(refusal)
    if not listed:
        raise refusals[-1]
    listed = [each for each in listed if earlier is None or each[:2] == earlier[:2]] or listed
    if not may_be_single or spec.most_components == len(spec.classes):
        return listed
    budget = _SHARE * plan(spec).seconds
    mixtures = [each for each in listed if LEAST_ESS * _seconds(each.model(spec)) <= budget]
    return mixtures + [each._replace(single=True) for each in listed]


def _short_chains(spec: Specification, run: Run) -> GibbsChains:
    """Long enough for the class probabilities. They may double once."""
    size, seconds = plan(spec), _seconds(spec)
    n_chains = (
        size.affordable(LEAST_ESS * seconds, 2, run.chains, _SHARE) if "chains" in run.planned else run.chains
    )
    sweeps = size.affordable(n_chains * seconds, 2 * FEWEST_DRAWS, Run.draws, _SHARE)
    thin = -(-sweeps // LEAST_ESS)
    draws = sweeps // thin
    run = replace(
        run, draws=draws, tune=draws // 2, chains=n_chains, max_sweeps=3 * sweeps, planned=frozenset()
    )
    chains = GibbsChains(spec, run)
    chains.thin = thin
    return chains


def monte_carlo_error(posterior: Posterior, X: Observed, powers: Floats | None) -> float:
    """The standard error of a class probability between chains, at the row where it is nearly the largest."""
    predictive = ClassMixtures(posterior.predictive, posterior.class_of, powers)
    rows, draws = X[evenly_spaced(len(X), 4 * LEAST_ESS)], np.arange(len(posterior.predictive.weights))
    parts = np.array_split(draws, min(max(len(posterior.draws.weights), 2), len(draws)))
    if len(parts) < 2:
        return float("inf")
    by_chain = np.exp([predictive.take(part).log_probabilities(rows) for part in parts])
    return float(np.quantile(by_chain.std(axis=0, ddof=1).max(axis=1), 0.98) / np.sqrt(len(parts)))


def sample(
    spec: Specification, run: Run, columns: Sequence[str], powers: Floats | None, *, short: bool
) -> tuple[Posterior, Diagnosis, float]:
    """One model's posterior, its diagnosis and its `monte_carlo_error`.

    A `short` run, unless the user gave a length, goes on only for the class probabilities.
    """
    spec, errors = spec.with_start(starting_classes(spec)), list[float]()
    short &= run.planned >= {"draws", "tune"} and run.thin is None and run.max_sweeps is None
    chains = _short_chains(spec, run) if short else GibbsChains(spec, run)
    judge = partial(_judged, spec, columns, powers, errors)
    return *settle(chains, judge, ["probabilities"] * short), errors[-1]


def _judged(
    spec: Specification, columns: Sequence[str], powers: Floats | None, errors: list[float], draws: Draws
) -> Verdict:
    """As a mixture is, and also by whether the chains classify alike, whose error is added to `errors`."""
    members = [spec.anchor_rows[spec.start == code] for code in range(len(spec.classes))]
    posterior = Posterior.of(
        draws,
        spec.log_count_priors,
        spec.exchangeable(),
        members,
        len(spec.X),
        inexact=spec.cells is not None,
    )
    diagnosis = diagnose(posterior, columns[: _MOST_JUDGED_MEANS // len(members)], spec.classes.tolist())
    errors.append(error := monte_carlo_error(posterior, spec.anchor_rows, powers))
    if error > _WORST_ERROR:
        doubt = f"The chains disagree: some class probabilities have a Monte Carlo error of {error:.2f}."
        remedy = "It also helps to label more rows, or to fix n_components." * spec.labelled.semi_supervised
        diagnosis = replace(diagnosis, problems=(mixing_note(doubt, hint=remedy), *diagnosis.problems))
    return posterior, diagnosis, {"probabilities": (error / _WORST_ERROR) ** 2}
