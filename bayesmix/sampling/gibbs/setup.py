"""From priors, rows and cells to the kernels' arrays."""

import math
from functools import cache

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, diagonal, outer
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import DIAGONAL, SPHERICAL
from bayesmix.sampling.gibbs.arrays import (
    Families,
    LatentRows,
    Model,
    Observations,
    Record,
    SlotBlocks,
    Slots,
    State,
    allocate,
    sizes_of,
)
from bayesmix.sampling.linalg import SINGULAR
from bayesmix.spec import categorical
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.specification import Specification


def _roles(cells: Cells) -> Ints:
    """0 for an exact cell, 1 for an interval and 2 for an empty cell."""
    return np.where(cells.exact, 0, np.where(np.isnan(cells.values), 2, 1))


def latent_positions(cells: Cells) -> Ints:
    """The rows with a cell that is not exactly known, sorted so that those with the same such cells are together."""
    roles = _roles(cells)
    rows = np.flatnonzero(~cells.plain | roles.any(axis=1))
    return rows[np.lexsort(roles[rows].T)]


def build_latent_rows(cells: Cells, start: Floats, n_slots: int) -> LatentRows:
    """`start` (m, d) has a first value for every cell."""
    roles, d = _roles(cells), cells.shape[1]
    errors = np.zeros((0, d, d)) if cells.error_covariances is None else cells.error_covariances
    differs = np.ones(len(cells), dtype=bool)
    differs[1:] = (roles[1:] != roles[:-1]).any(axis=1) | bool(len(errors))
    arrays = {
        "order": np.argsort(roles, axis=1, kind="stable"),
        "n_exact": (roles == 0).sum(axis=1),
        "n_seen": (roles < 2).sum(axis=1),
        "differs": differs,
        "low": cells.low,
        "high": cells.high,
        "measured": np.clip(start, cells.low, cells.high),
        "errors": errors,
        "error_roots": _roots(errors),
        "covariances": np.zeros((n_slots, d, d)),
        "heights": np.zeros(n_slots),
    }
    correlated = np.count_nonzero(errors) > np.count_nonzero(diagonal(errors))
    return LatentRows(
        **{name: np.array(array, order="C") for name, array in arrays.items()}, correlated=bool(correlated)
    )


@cache
def no_latent_rows() -> LatentRows:
    """Of the same types, so that the other moves are compiled once for every table."""
    return build_latent_rows(Cells.of(np.zeros((0, 1))), np.zeros((0, 1)), 0)


def _roots(errors: Floats) -> Floats:
    """Lower roots, also of errors that are singular."""
    deviations, identity = np.sqrt(diagonal(errors)), np.eye(errors.shape[1])
    safe = np.where(deviations > 0, deviations, 1.0)
    correlations = np.where(identity, 1.0, errors / outer(safe))
    least = np.linalg.eigvalsh(correlations)[:, :1, None]
    regular = correlations + np.maximum(SINGULAR - least, 0) * identity
    return deviations[:, :, None] * np.linalg.cholesky(regular)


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
    layout = SlotBlocks(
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
    state = allocate(State, **sizes_of(model), n=len(labels))
    parameters, n_slots = state.parameters, len(model.slots.owner)
    state.labels[:] = labels
    state.block_sizes[:] = -1
    sizes = np.maximum(np.bincount(state.labels, minlength=n_slots), 1)
    for means, column in zip(parameters.means.T, rows.values, strict=True):
        means[:] = np.bincount(state.labels, column, n_slots) / sizes
    parameters.active[:] = True
    parameters.scales[:] = model.slots.scale
    parameters.shrinkages[:] = _stacked(spec, "shrinkage")
    return state


def new_record(model: Model, n_draws: int) -> Record:
    return allocate(Record, **sizes_of(model), S=n_draws)
