"""The Bayesian fit: its candidates, and chains that are judged by whether they classify alike."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, evenly_spaced
from bayesmix.core.cells import Observed
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import Note
from bayesmix.core.run import FEWEST_DRAWS, Run
from bayesmix.estimators.classifier.choice import FOLDS, Trial
from bayesmix.estimators.classifier.fitted import SampledClasses
from bayesmix.estimators.classifier.likelihood import starting_classes
from bayesmix.posterior.diagnostics import LEAST_ESS, diagnose, mixing_note
from bayesmix.posterior.result import Posterior
from bayesmix.posterior.settling import Verdict, settle
from bayesmix.sampling.gibbs.sampler import GibbsChains, sample_gibbs
from bayesmix.sampling.schedule import schedule_of, seconds_per_sweep
from bayesmix.spec.classes import leaves_dof_open
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import dof_ladder

# Of the plan's budget, for cross-validation and again for the chosen model: labels settle most of a posterior.
_SHARE = 0.1
_WORST_ERROR = 0.1  # of a class probability at the worst rows, which lie between classes
_MOST_JUDGED_MEANS = 20  # since among hundreds some R-hat is high by chance


class Candidate(NamedTuple):
    """A type, whether its covariances are `tight`ly tied to their common scale, and whether each class has one component."""

    covariance_type: CovarianceType
    tight: bool
    single: bool

    def dof(self, spec: Specification) -> float | None:
        return dof_ladder(spec.n_features)[self.tight] if _has_open_dof(spec) else None

    def model(self, spec: Specification) -> Specification:
        if self.single:
            spec = replace(spec, log_count_priors=(np.array([-np.inf, 0.0]),) * len(spec.classes))
        return spec.narrowed(self.covariance_type, spec.sharings[0], self.dof(spec))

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
            "dof": self.dof(spec) or np.nan,
            "mixture": not self.single and spec.most_components > len(spec.classes),
        }


def _has_open_dof(spec: Specification) -> bool:
    return spec.n_features > 0 and any(map(leaves_dof_open, spec.stated_priors))


def _seconds(model: Specification) -> float:
    """Of a sweep."""
    return seconds_per_sweep(model, len(model.X), schedule_of(model))


def candidates(spec: Specification, may_be_single: bool) -> list[Candidate]:
    """Those that the priors suit.

    Free covariances are tried loosely and tightly tied to their common scale. If each class `may_be_single`, that is
    tried too, and mixtures only where the plan can pay for a short run of them.
    """
    listed, refusals = [], []
    for each in spec.covariance_types:
        try:
            (loose := Candidate(each, tight=False, single=False)).model(spec)
            is_free = each.code in ("V", "VVV") and _has_open_dof(spec)
            listed += [loose, loose._replace(tight=True)] if is_free else [loose]
        except ValueError as refusal:
            refusals.append(refusal)
    if not listed:
        raise refusals[-1]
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


def _monte_carlo_error(posterior: Posterior, X: Observed, powers: Floats | None) -> float:
    """The standard error of a class probability between chains, at the row where it is nearly the largest."""
    predictive = ClassMixtures(posterior.predictive, posterior.class_of, powers)
    rows, draws = X[evenly_spaced(len(X), 4 * LEAST_ESS)], np.arange(len(posterior.predictive.weights))
    parts = np.array_split(draws, min(max(len(posterior.draws.weights), 2), len(draws)))
    if len(parts) < 2:
        return float("inf")
    by_chain = np.exp([predictive.take(part).log_probabilities(rows) for part in parts])
    return float(np.quantile(by_chain.std(axis=0, ddof=1).max(axis=1), 0.98) / np.sqrt(len(parts)))


def fit(trial: Trial, run: Run, powers: Floats | None, *, tuned: bool) -> tuple[SampledClasses, list[Note]]:
    """The posterior of the trial's best, and any doubts about it.

    A `tuned` fit is for its class probabilities. It runs no longer than they need unless the user gave a length, and
    once they have settled its other doubts raise no warning.
    """
    spec = trial.candidates[trial.best].model(trial.spec.with_start(starting_classes(trial.spec)))
    members = [spec.anchor_rows[spec.start == code] for code in range(len(spec.classes))]
    columns, error = trial.sample.schema.modelled[: _MOST_JUDGED_MEANS // len(members)], np.inf

    def judge(draws: Draws) -> Verdict:
        nonlocal error
        posterior = Posterior.of(
            draws,
            spec.log_count_priors,
            spec.exchangeable(),
            members,
            len(spec.X),
            inexact=spec.cells is not None,
        )
        diagnosis = diagnose(posterior, columns, spec.classes.tolist())
        if (error := _monte_carlo_error(posterior, spec.anchor_rows, powers)) > _WORST_ERROR:
            doubt = f"The chains disagree: some class probabilities have a Monte Carlo error of {error:.2f}."
            remedy = (
                "It also helps to label more rows, or to fix n_components." * spec.labelled.semi_supervised
            )
            diagnosis = replace(diagnosis, problems=(mixing_note(doubt, hint=remedy), *diagnosis.problems))
        return posterior, diagnosis, {"probabilities": (error / _WORST_ERROR) ** 2}

    short = tuned and run.planned >= {"draws", "tune"} and run.thin is None and run.max_sweeps is None
    chains = _short_chains(spec, run) if short else GibbsChains(spec, run)
    posterior, diagnosis = settle(chains, judge, ["probabilities"] * short)
    table = pd.DataFrame([each.description(trial.spec) for each in trial.candidates]).join(trial.table())
    order = np.lexsort([-table["gap"], -table["rows"], table.index != trial.best])
    model = SampledClasses(
        covariance_types=(spec.covariance_type.code,) * len(members),
        sharing=spec.sharing,
        prior=spec.prior_argument,
        table=table.iloc[order].reset_index(drop=True),
        posterior=posterior,
        families=spec.families,
        diagnosis=diagnosis,
        monte_carlo_error=error,
    )
    routine = tuned and model.converged
    return model, [Note(note.topic, note, **note.values, routine=routine) for note in diagnosis.problems]
