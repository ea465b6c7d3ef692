"""The engine's entry points. Everything that goes in or comes out is in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.core.scaling import robust_moments
from bayesmix.em import spurious
from bayesmix.em.batch import Fits, Status, take, type_index
from bayesmix.em.cases import Cases
from bayesmix.em.criteria import bic_and_icl, n_parameters
from bayesmix.em.loop import climb
from bayesmix.em.maximisation import Objective
from bayesmix.em.multistart import best_of, starts_from
from bayesmix.em.search import Options, Search
from bayesmix.em.training import Training
from bayesmix.spec.parameters import reduce_to_form
from bayesmix.spec.priors.conjugate import fraley_raftery
from bayesmix.spec.specification import Marks

Model = tuple[int, str]  # K, and a type's code
SAME_SCORE = 1e-6  # scores this close are one model under several names, and the first name wins
_PASSES_FROM_PARTITION = 200  # a user's partition gets its exact M-step, as in mclust
_ROUGH_PASSES = 10


@dataclass(frozen=True)
class Estimate:
    """One fitted model. It is `polished` if it was run to the full tolerance.

    Of the `n_starts` that ran to a maximum, `n_starts_at_best` reached this one. Older files have neither.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    noise_weight: float
    log_likelihood: float
    n_parameters: int
    bic: float
    icl: float
    n_iter: int
    converged: bool
    polished: bool
    n_starts: int | None = None
    n_starts_at_best: int | None = None
    probabilities: Floats | None = None

    def mixtures(self, noise_box: Floats | None = None) -> Mixtures:
        stacked = self.weights[None], self.means[None], self.covariances[None]
        probabilities = None if self.probabilities is None else self.probabilities[None]
        return Mixtures(
            *stacked, noise_weight=self.noise_weight, noise_box=noise_box, probabilities=probabilities
        )

    def reordered(self, order: Ints) -> Self:
        return replace(
            self,
            weights=self.weights[order],
            means=self.means[order],
            covariances=self.covariances[order],
            probabilities=None if self.probabilities is None else self.probabilities[order],
        )


class Results(NamedTuple):
    """Each model that was asked for is in one of the two."""

    estimates: dict[Model, Estimate]
    reasons: dict[Model, str]


def fit_models(training: Training, types: Sequence[CovarianceType], options: Options) -> Results:
    """Fit each of `types` at each K that has an objective: from the training's start, or else by a search."""
    results = Results({}, _refusals(training, types))
    listed = {
        count: sorted(type_index(each) for each in types if (count, each.code) not in results.reasons)
        for count in training.objectives
    }
    wanted = {count: np.array(each) for count, each in listed.items() if each}
    with single_threaded_blas():
        if training.start is not None:
            for count, tried in wanted.items():
                target = training.target(count)
                passes = _PASSES_FROM_PARTITION if options.thorough else _ROUGH_PASSES
                starts = starts_from(target.objective, training.start, [tried], passes)
                fits = best_of(climb(target, starts, options.stopping(training)))
                _record(results, training, fits, types, [True] * fits.size)
        elif wanted:
            for fits, polished in Search(training, wanted, options).run():
                _record(results, training, fits, types, polished)
    return results


def fit_cases(
    cases: Cases,
    objectives: Mapping[int, Objective],
    types: Sequence[CovarianceType],
    options: Options,
) -> Results:
    """`fit_models` for rows in memory. Components keep their order.

    Under a masked objective a row's likelihood sums only its allowed components (Hastie & Tibshirani 1996).
    """
    return fit_models(Training.of(cases, seed=options.seed).with_objectives(objectives), types, options)


def quick_fit(
    X: Floats, n_components: int, covariance_type: CovarianceType, seed: int, labels: Ints | None = None
) -> Mixtures:
    """A cheap, good fit that never fails: by maximum likelihood, or else at the mode under a weak prior.

    `labels` holds each row's known component, or −1. Without them components are in the order of their means.
    """
    masked = labels is not None and bool((labels >= 0).any())
    cases = Cases.of(X, Marks(labels=labels if masked else None), n_components)
    mean, deviation = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if (measured := ~np.isnan(X).all(axis=0)).any():
        mean[measured], deviation[measured], _ = robust_moments(X[:, measured])
    weak = replace(fraley_raftery(mean, np.diag(deviation**2), n_components), concentration=2.0)
    for prior in (None, weak):
        objectives = {n_components: Objective.under(prior, n_components, X.shape[1], masked=masked)}
        results = fit_cases(cases, objectives, [covariance_type], Options(1e-6, seed=seed, thorough=False))
        for estimate in results.estimates.values():
            return (estimate if masked else estimate.reordered(estimate.means[:, 0].argsort())).mixtures()
    each = weak.parameters(n_components, X.shape[1])
    scales = reduce_to_form(each.scale, covariance_type.form)
    return Mixtures(np.full((1, n_components), 1 / n_components), each.mean[None], scales[None])


def _refusals(training: Training, types: Sequence[CovarianceType]) -> dict[Model, str]:
    """The models that are not even tried."""
    n_rows, d, counts = training.rows.n_rows, training.n_features, list(training.objectives)
    choosing = len(counts) * len(types) > 1
    reasons = {}
    for count, objective in training.objectives.items():
        for each in types:
            reason = spurious.too_many_components(count, n_rows, d) if count > counts[0] else ""
            if objective.prior is not None:
                reason = reason or spurious.unsuited(each, objective)
            elif not objective.class_types:
                reason = reason or spurious.unsupported(type_index(each), count, n_rows, d, choosing=choosing)
            if reason:
                reasons[count, each.code] = reason
    return reasons


def _record(
    results: Results, training: Training, fits: Fits, types: Sequence[CovarianceType], polished: list[bool]
) -> None:
    codes, count = {type_index(each): each.code for each in types}, fits.n_components
    sizes = n_parameters(fits.types, count, training.n_features, training.objective(count))
    bic, icl = bic_and_icl(training, fits)
    for at, index in enumerate(fits.types.tolist()):
        if not fits.sound[at]:
            results.reasons[count, codes[index]] = spurious.REASONS[Status(fits.status[at])]
            continue
        parameters = take(fits.parameters, at)
        results.estimates[count, codes[index]] = Estimate(
            parameters.weights,
            parameters.means + training.origin,
            (parameters.covariances + parameters.covariances.mT) / 2,
            float(parameters.noise),
            float(fits.expectation.log_likelihood[at]),
            int(sizes[at]),
            float(bic[at]),
            float(icl[at]),
            int(fits.n_iter[at]),
            converged=bool(fits.status[at] == Status.CONVERGED),
            polished=polished[at],
            probabilities=parameters.probabilities,
            n_starts=int(fits.tally[at, 0]),
            n_starts_at_best=int(fits.tally[at, 1]),
        )
