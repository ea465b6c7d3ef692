"""From the specification of one mixture to its table of models."""

from functools import partial
from typing import Any

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import FULL
from bayesmix.core.exceptions import Note
from bayesmix.core.limits import MAX_COMPONENTS, MAX_STORED_BYTES, check_stored
from bayesmix.data.blocks import RowBlocks
from bayesmix.em.cases import Cases
from bayesmix.em.distributed import training_on_workers
from bayesmix.em.fitting import Estimate, fit_models
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.em.spurious import too_many_components
from bayesmix.em.table import ModelTable
from bayesmix.em.training import Training
from bayesmix.spec.priors.conjugate import fraley_raftery, mean_and_covariance
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import exchangeable

_KEPT_COPIES, _WORKING_COPIES = 9, 40  # of each matrix: for every K, and for the K in hand
_UNUSUAL_WEIGHT = 2.0  # a mean weight this far from 1, either way, moves BIC's choice


def check_room(spec: Specification) -> None:
    """Refuse a search whose matrices would not fit in memory."""
    advice = "List fewer n_components or covariance_type, or use fewer columns."
    check_stored(_n_stored(spec, spec.counts[0]), "The covariance matrices of this search", advice)


def _n_stored(spec: Specification, counts: list[int]) -> int:
    full_tried = len(spec.X) > spec.n_features or spec.stated_priors[0] is not None
    n_types = sum(each.form != FULL or full_tried for each in spec.covariance_types)
    return n_types * (_KEPT_COPIES * sum(counts) + _WORKING_COPIES * max(counts)) * spec.n_features**2


def weight_notes(spec: Specification) -> list[Note]:
    """Why `sample_weight` may mislead a choice among models."""
    weights = spec.marks.weights
    if weights is None or not weights.any() or len(spec.counts[0]) * len(spec.covariance_types) == 1:
        return []
    total, n_rows = weights.sum(), np.count_nonzero(weights)
    fact = f"sample_weight sums to {total:,.6g} over {n_rows:,} rows. Weights are counts, and BIC takes their sum as the sample size"
    if total < n_rows / _UNUSUAL_WEIGHT:
        return [Note("weights", f"{fact}. If they are shares, scale them to average 1.", inflated=False)]
    discrete = not spec.n_features or (spec.cells is not None and not spec.cells.exact.any())
    binned = discrete and (weights == weights.round()).all()
    if total <= n_rows * _UNUSUAL_WEIGHT or binned:
        return []
    text = (
        f"{fact}, so it will find too many components. Survey weights should average 1: divide them by their "
        "mean. For a table of frequencies, give the width of its bins as rounding=."
    )
    return [Note("weights", text, inflated=True)]


def fit_table(
    spec: Specification, blocks: RowBlocks | None, options: Options, widen_by: str | None = None
) -> ModelTable:
    """Fit every candidate, to the specification's rows or else to the `blocks` that they are a subsample of.

    With a criterion to `widen_by`, larger K are added if it calls for them.
    """
    training, counts = training_of(spec, blocks, options.seed)[1], spec.counts[0]
    most = _most_components(spec, training) if widen_by else 0
    estimates, reasons = fit_models(training, counts, spec.covariance_types, options, widen_by or "bic", most)
    objectives = {count: training.objective_of(count) for count, _ in (*estimates, *reasons)}
    return ModelTable(
        counts=sorted(objectives),
        covariance_types=[each.code for each in spec.covariance_types],
        estimates={model: _ordered(each, spec, objectives[model[0]]) for model, each in estimates.items()},
        reasons=reasons,
        noise_box=training.noise_box,
        at_mode=spec.stated_priors[0] is not None,
        n_rows=training.rows.n_rows,
        n_features=spec.n_features,
        total_weight=training.rows.total_weight,
    )


def training_of(
    spec: Specification, blocks: RowBlocks | None = None, seed: int = 0
) -> tuple[Cases, Training]:
    """The specification's rows, and those rows ready to be fitted."""
    positions = spec.fitted if blocks is None else blocks.sample.rows.index.to_numpy()[spec.fitted]
    cases = Cases.of(spec.X, spec.marks.take(positions), spec.most_components, spec.cells, spec.categories)
    if not len(cases.X):
        raise ValueError("sample_weight is zero for every row that could be fitted. Give some rows a weight.")
    moments = None
    if is_auto(spec.stated_priors[0]):
        mean, covariance = mean_and_covariance(cases.X, cases.weights)
        # With no more rows than columns the sample covariance is singular.
        moments = mean, covariance if len(cases.X) > spec.n_features else covariance.diagonal()
    known = {"known_weights": spec.weights, "masked": spec.marks.labels is not None}
    objective_of = partial(
        _objective, spec.stated_priors[0], moments, known, spec.counts[0][0], spec.n_features
    )
    if blocks is None:
        return cases, Training.of(cases, objective_of, noise=spec.noise, seed=seed)
    return cases, training_on_workers(blocks, spec, cases, objective_of, seed)


def _objective(
    prior: Any,
    moments: tuple[Floats, Floats] | None,
    known: dict[str, Any],
    least: int,
    n_features: int,
    count: int,
) -> Objective:
    """A K below the `least` is fitted only to be split, and has the plain likelihood."""
    if count < least:
        return Objective()
    return Objective.under(
        prior if moments is None else fraley_raftery(*moments, count), count, n_features, **known
    )


def _most_components(spec: Specification, training: Training) -> int:
    """How far the rows, the memory and the plan let a search widen."""
    allowed = (
        count
        for count in range(min(training.plan.most_searched, MAX_COMPONENTS), 0, -1)
        if not too_many_components(count, training.rows.n_rows, spec.n_features)
        and 8 * _n_stored(spec, list(range(1, count + 1))) <= MAX_STORED_BYTES
    )
    return next(allowed, 0)


def interchangeable(spec: Specification, objective: Objective, n_components: int) -> Ints:
    """A code for each component, equal for those that nothing tells apart."""
    if not objective.distinguishes_components:
        return np.zeros(n_components, dtype=int)
    n_labelled = 0 if spec.marks.labels is None else spec.marks.labels.max() + 1
    traits = objective.prior.traits if objective.prior else ()
    return exchangeable(np.minimum(np.arange(n_components), n_labelled), spec.weights, *traits)


def _ordered(estimate: Estimate, spec: Specification, objective: Objective) -> Estimate:
    """With the interchangeable components in the order of their first mean, or else largest first."""
    order = np.arange(len(estimate.weights))
    codes = interchangeable(spec, objective, len(order))
    keys = estimate.means[:, 0] if spec.n_features else -estimate.weights
    order[np.argsort(codes, kind="stable")] = np.lexsort((keys, codes))
    return estimate.reordered(order)
