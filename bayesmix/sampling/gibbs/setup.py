"""From priors and rows to the kernels' arrays."""

import math

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import DIAGONAL, SPHERICAL
from bayesmix.sampling.gibbs.arrays import (
    Blocks,
    Families,
    Model,
    Observations,
    Record,
    Slots,
    State,
    allocate,
)
from bayesmix.sampling.gibbs.latent_setup import build_latent_rows, latent_positions, no_latent_rows
from bayesmix.spec import categorical
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.specification import Specification


def _stacked(spec: Specification, name: str) -> Floats:
    return np.concatenate([getattr(prior.finite(), name) for prior in spec.priors]).astype(float)


def _log_gammas(dof: Floats, form: int, d: int, n_rows: int) -> Floats:
    """Running sums of the constants of the Student densities of rows that arrive one by one."""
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
            "An IndependentPrior cannot be mixed with other priors. Give every class one, or none."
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
        _stacked(spec, "scale"),
        _stacked(spec, "concentration") if spec.weights is None else spec.weights,
        spec.weights is None,
        _log_gammas(distinct, covariance_type.form, d, n_rows),
        which,
        np.zeros(0, np.intp) if spec.categories is None else spec.categories.sizes.astype(np.intp),
        categorical.CONCENTRATION,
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


def build_models(spec: Specification, n_rows: int) -> tuple[Model, ...]:
    """One for each covariance structure."""
    probabilities = [each.probability for each in spec.structures] or [1.0]
    return tuple(
        build_model(each, n_rows)._replace(
            n_structures=len(probabilities), log_structure_prior=math.log(share)
        )
        for each, share in zip(spec.alternatives, probabilities, strict=True)
    )


def build_rows(
    X: Floats,
    low: Ints,
    high: Ints,
    n_slots: int,
    cells: Cells | None = None,
    categories: Categories | None = None,
) -> tuple[Observations, Ints]:
    """Standardised rows that may be in slots `low` to `high` − 1, and the order that they were put in.

    With `cells`, `X` has their first values.
    """
    empty = np.isnan(X) & (cells is None)
    incomplete, last = empty.any(axis=1), np.arange(0) if cells is None else latent_positions(cells)
    order = np.argsort(incomplete, kind="stable")
    order = np.concatenate([np.delete(order, last), last])
    latent = (
        no_latent_rows() if cells is None else build_latent_rows(cells[last], np.nan_to_num(X[last]), n_slots)
    )
    values = np.nan_to_num(np.ascontiguousarray(X[order].T, dtype=float), copy=False)
    low, high = low[order].astype(np.intp), high[order].astype(np.intp)
    restricted = bool((high - low < n_slots).any())
    codes = np.zeros((len(X), 0)) if categories is None else categories.codes[order]
    codes = np.ascontiguousarray(codes, dtype=np.intp)
    return Observations(values, empty[incomplete], low, high, restricted, latent, codes), order


def new_state(spec: Specification, model: Model, rows: Observations, labels: Ints) -> State:
    """A chain at a partition of the rows, with the hyperparameters at their prior means."""
    state = allocate(State, model, n=len(labels))
    parameters, n_slots = state.parameters, len(model.slots.owner)
    state.labels[:] = labels
    state.counts.n_rows[:] = -1
    sizes = np.maximum(np.bincount(state.labels, minlength=n_slots), 1)
    for means, column in zip(parameters.means.T, rows.values, strict=True):
        means[:] = np.bincount(state.labels, column, n_slots) / sizes
    parameters.active[:] = True
    parameters.scales[:] = model.slots.scale
    parameters.shrinkages[:] = _stacked(spec, "shrinkage")
    return state


def new_record(model: Model, n_draws: int) -> Record:
    return allocate(Record, model, S=n_draws)
