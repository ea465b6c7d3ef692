"""From the specification of one mixture to its table of models."""

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import FULL
from bayesmix.core.limits import check_stored
from bayesmix.data.blocks import RowBlocks
from bayesmix.em.cases import Cases
from bayesmix.em.distributed import training_on_workers
from bayesmix.em.fitting import Estimate, fit_models
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.em.table import ModelTable
from bayesmix.em.training import Training
from bayesmix.spec.priors.conjugate import fraley_raftery, mean_and_covariance
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import exchangeable

_KEPT_COPIES, _WORKING_COPIES = 9, 40  # of each matrix: for every K, and for the K in hand


def check_room(spec: Specification) -> None:
    """Refuse a search whose matrices would not fit in memory. Full types are not tried on too few rows."""
    (counts,), d = spec.counts, spec.n_features
    full_tried = len(spec.X) > d or spec.stated_priors[0] is not None
    n_types = sum(each.form != FULL or full_tried for each in spec.covariance_types)
    check_stored(
        n_types * (_KEPT_COPIES * sum(counts) + _WORKING_COPIES * max(counts)) * d**2,
        "The covariance matrices of this search",
        "List fewer n_components or covariance_type, or use fewer columns.",
    )


def fit_table(spec: Specification, grid: Floats, blocks: RowBlocks | None, options: Options) -> ModelTable:
    """Fit every candidate, to the specification's rows or else to the `blocks` that they are a subsample of."""
    positions = spec.fitted if blocks is None else blocks.sample.index.to_numpy()[spec.fitted]
    cases = Cases.of(spec.X, spec.marks.take(positions), spec.most_components)
    if not len(cases.X):
        raise ValueError("sample_weight is zero for every row that could be fitted. Give some rows a weight.")
    if blocks is None:
        training = Training.of(cases, grid, noise=spec.noise, seed=options.seed)
    else:
        training = training_on_workers(blocks, spec, cases, options.seed)
    objectives = _objectives(spec, cases, spec.counts[0])
    estimates, reasons = fit_models(training.with_objectives(objectives), spec.covariance_types, options)
    return ModelTable(
        counts=list(objectives),
        covariance_types=[each.code for each in spec.covariance_types],
        estimates={model: _ordered(each, spec, objectives[model[0]]) for model, each in estimates.items()},
        reasons=reasons,
        noise_box=training.noise_box,
        at_mode=spec.stated_priors[0] is not None,
        n_rows=training.rows.n_rows,
        n_features=spec.n_features,
        total_weight=training.rows.total_weight,
    )


def _objectives(spec: Specification, cases: Cases, counts: list[int]) -> dict[int, Objective]:
    priors = dict.fromkeys(counts, spec.stated_priors[0])
    if is_auto(spec.stated_priors[0]):
        mean, covariance = mean_and_covariance(cases.X, cases.weights)
        # With no more rows than columns the sample covariance is singular.
        scale = covariance if len(cases.X) > spec.n_features else covariance.diagonal()
        priors = {count: fraley_raftery(mean, scale, count) for count in counts}
    known = {"known_weights": spec.weights, "masked": spec.marks.labels is not None}
    return {count: Objective.under(prior, count, spec.n_features, **known) for count, prior in priors.items()}


def _ordered(estimate: Estimate, spec: Specification, objective: Objective) -> Estimate:
    """With the components that nothing tells apart in the order of their first mean."""
    order = np.arange(len(estimate.weights))
    codes = np.zeros_like(order)
    if objective.distinguishes_components:
        n_labelled = 0 if spec.marks.labels is None else spec.marks.labels.max() + 1
        traits = objective.prior.traits if objective.prior else ()
        codes = exchangeable(np.minimum(order, n_labelled), spec.weights, *traits)
    order[np.argsort(codes, kind="stable")] = np.lexsort((estimate.means[:, 0], codes))
    return estimate.reordered(order)
