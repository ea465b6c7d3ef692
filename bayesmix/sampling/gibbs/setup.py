"""From priors and rows to the kernels' arrays."""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import DIAGONAL, SPHERICAL
from bayesmix.sampling.gibbs.allocation import ROWS_AT_A_TIME
from bayesmix.sampling.gibbs.arrays import (
    MOVES,
    Blocks,
    Counts,
    Families,
    Model,
    Parameters,
    Record,
    Rows,
    Scratch,
    Slots,
    State,
    Tally,
    Urn,
)
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.specification import Specification


def _stacked(spec: Specification, name: str) -> Floats:
    return np.concatenate([getattr(prior.finite(), name) for prior in spec.priors]).astype(float)


def _log_gammas(dof: Floats, form: int, d: int, n_rows: int) -> Floats:
    """Running sums of the constants of the Student densities that a group's rows arrive by."""
    after = dof[:, None] + (d if form == SPHERICAL else 1) * np.arange(1.0, n_rows + 2)
    factors, width = (d, 1) if form == DIAGONAL else (1, d)
    constants = factors * (special.gammaln(after / 2) - special.gammaln((after - width) / 2))
    return np.pad(np.cumsum(constants - d / 2 * np.log(np.pi), axis=1), ((0, 0), (1, 0)))


def _families(spec: Specification, of_slot: Ints) -> Families:
    numbers = spec.families
    priors = [spec.priors[numbers.index(family)].finite() for family in range(max(numbers) + 1)]
    scale_dof = np.array([prior.scale_dof or 0.0 for prior in priors])
    shapes = np.array([prior.shrinkage_shape or 0.0 for prior in priors])
    independent = {prior.mean_covariance is not None for prior in spec.priors}
    if len(independent) > 1:
        raise ValueError(
            "An IndependentPrior cannot be mixed with other kinds. Give every class one, or none."
        )
    rates = scale_dof[:, None, None] * np.linalg.inv([prior.scale[0] for prior in priors])
    spreads = _stacked(spec, "mean_covariance") if True in independent else priors[0].scale[:0]
    return Families(
        np.array(numbers)[of_slot],
        scale_dof,
        rates,
        shapes,
        shapes / [prior.shrinkage[0] for prior in priors],
        True in independent,
        np.linalg.inv(spreads),
    )


def build_model(spec: Specification, n_rows: int) -> Model:
    """The model of a standardised specification, for up to `n_rows` rows."""
    covariance_type, widths, of_slot = spec.covariance_type, spec.widths, spec.class_of
    first, mean = np.cumsum([0, *widths]), _stacked(spec, "mean")
    d = mean.shape[1]
    dof = wishart_dof(_stacked(spec, "dof"), covariance_type.form, d)
    distinct, which = np.unique(dof, return_inverse=True)
    slots = Slots(
        covariance_type.form,
        first[of_slot] * (spec.sharing == "class") if covariance_type.shared else np.arange(len(mean)),
        mean,
        dof,
        _stacked(spec, "concentration") if spec.weights is None else spec.weights,
        spec.weights is None,
        _log_gammas(distinct, covariance_type.form, d, n_rows),
        which,
    )
    log_count_prior = np.full((len(widths), max(widths) + 1), -np.inf)
    for table, own in zip(log_count_prior, spec.log_count_priors, strict=True):
        table[: len(own)] = own
    layout = Blocks(
        first,
        of_slot,
        np.full(len(widths), 0 if spec.fixed else spec.n_identified),
        np.isfinite(log_count_prior).sum(axis=1) > 1,
        log_count_prior,
        np.zeros(len(widths)) + (spec.class_concentration if spec.proportions is None else spec.proportions),
        spec.proportions is None and spec.is_classifier,
    )
    return Model(slots, layout, _families(spec, of_slot))


def build_rows(X: Floats, low: Ints, high: Ints, n_slots: int) -> tuple[Rows, Ints]:
    """Standardised rows that may be in slots `low` to `high` − 1, and the order that they were put in."""
    empty = np.isnan(X)
    incomplete = empty.any(axis=1)
    order = np.argsort(incomplete, kind="stable")
    values = np.nan_to_num(np.ascontiguousarray(X[order].T, dtype=float), copy=False)
    low, high = low[order].astype(np.intp), high[order].astype(np.intp)
    return Rows(values, empty[incomplete], low, high, bool((high - low < n_slots).any())), order


def new_state(spec: Specification, model: Model, rows: Rows, labels: Ints) -> State:
    """A chain at a partition of the rows, with the hyperparameters at their prior means."""
    (n_slots, d), (n_blocks, width) = model.slots.mean.shape, model.blocks.log_count_prior.shape
    labels = np.array(labels, dtype=np.intp)
    sizes = np.bincount(labels, minlength=n_slots)
    sums = np.column_stack([np.bincount(labels, column[: len(labels)], n_slots) for column in rows.values])

    def zeros(*shape: int) -> Floats:
        return np.zeros((n_slots, *shape))

    parameters = Parameters(
        np.ones(n_slots, dtype=bool),
        zeros(),
        sums / np.maximum(sizes, 1)[:, None],
        zeros(d, d),
        zeros(d, d),
        _stacked(spec, "scale"),
        _stacked(spec, "shrinkage"),
    )
    urn = Urn(
        sizes * 0, parameters.shrinkages, zeros(d), zeros(), sizes * 0, zeros(d, d), zeros(d, d), zeros(),
        np.zeros((2, d)),
    )  # fmt: skip
    scratch = Scratch(
        np.zeros_like(labels),
        np.zeros_like(labels),
        zeros(),
        np.zeros((n_slots + 2, ROWS_AT_A_TIME)),
        np.zeros(n_slots + d, dtype=np.intp),
        np.zeros((2, d, d)),
        np.zeros((n_slots if len(rows.empty) else 0, d, d)),
    )
    counts = Counts(np.full(n_blocks, -1), np.zeros((n_blocks, width, width)), np.zeros((n_blocks, width)))
    tally, moves = Tally(sizes * 0, zeros(d), zeros(d, d)), np.zeros((len(MOVES), 2), dtype=np.intp)
    return State(labels, parameters, tally, urn, counts, scratch, np.zeros(1, dtype=np.intp), moves)


def new_record(model: Model, n_draws: int) -> Record:
    (n_slots, d), n_families = model.slots.mean.shape, len(model.families.scale_dof)
    by_slot = [(n_draws, n_slots), (n_draws, n_slots, d), (n_draws, n_slots, d, d)]
    weights, means, covariances = map(np.zeros, by_slot)
    return Record(
        weights,
        means,
        covariances,
        np.zeros((n_draws, n_slots), dtype=np.intp),
        np.zeros(n_draws),
        np.zeros((n_draws, n_families, d, d)),
        np.zeros((n_draws, n_families)),
        np.zeros((n_draws, *model.blocks.log_count_prior.shape)),
        *map(np.zeros, [*by_slot, by_slot[0]]),
    )
