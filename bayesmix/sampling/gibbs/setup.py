"""From priors and rows to the kernels' arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL, CovarianceType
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
from bayesmix.spec.priors.parameters import PriorParameters


@dataclass(frozen=True)
class Block:
    """One mixture of a model, with its prior in standardised units and reduced to the type's form.

    Attributes
    ----------
    n_labelled : how many leading components labels identify. Each must hold a labelled row. Needed only if K varies.
    weights : known weights. Either every block has them, or none.
    family : blocks with the same number, counted from 0, share their hyperparameters
    """

    prior: PriorParameters
    log_count_prior: Floats
    n_labelled: int = 0
    weights: Floats | None = None
    family: int = 0


def _stacked(blocks: Sequence[Block], name: str) -> Floats:
    return np.concatenate([getattr(block.prior.finite(), name) for block in blocks]).astype(float)


def _log_gammas(dof: Floats, form: int, d: int, n_rows: int) -> Floats:
    """Running sums of the constants of the Student densities that a group's rows arrive by."""
    after = dof[:, None] + (d if form == SPHERICAL else 1) * np.arange(1.0, n_rows + 2)
    factors, width = (d, 1) if form == DIAGONAL else (1, d)
    constants = factors * (special.gammaln(after / 2) - special.gammaln((after - width) / 2))
    return np.pad(np.cumsum(constants - d / 2 * np.log(np.pi), axis=1), ((0, 0), (1, 0)))


def _families(blocks: Sequence[Block], of_slot: Ints) -> Families:
    numbers = [block.family for block in blocks]
    priors = [blocks[numbers.index(family)].prior.finite() for family in range(max(numbers) + 1)]
    scale_dof = np.array([prior.scale_dof or 0.0 for prior in priors])
    shapes = np.array([prior.shrinkage_shape or 0.0 for prior in priors])
    independent = {block.prior.mean_covariance is not None for block in blocks}
    if len(independent) > 1:
        raise ValueError(
            "An IndependentPrior cannot be mixed with other kinds. Give every class one, or none."
        )
    rates = scale_dof[:, None, None] * np.linalg.inv([prior.scale[0] for prior in priors])
    spreads = _stacked(blocks, "mean_covariance") if True in independent else priors[0].scale[:0]
    return Families(
        np.array(numbers)[of_slot],
        scale_dof,
        rates,
        shapes,
        shapes / [prior.shrinkage[0] for prior in priors],
        True in independent,
        np.linalg.inv(spreads),
    )


def build_model(
    blocks: Sequence[Block],
    kind: CovarianceType,
    n_rows: int,
    *,
    across_blocks: bool = True,
    proportions: Floats | None = None,
    concentration: Floats | float = 1.0,
) -> Model:
    """The model for up to `n_rows` rows.

    An E type shares one covariance `across_blocks`, or else one within each. The blocks' `proportions` are known,
    or else Dirichlet with this `concentration`.
    """
    widths = [len(block.log_count_prior) - 1 for block in blocks]
    first, of_slot = np.cumsum([0, *widths]), np.repeat(np.arange(len(blocks)), widths)
    mean, known = _stacked(blocks, "mean"), [block.weights for block in blocks if block.weights is not None]
    d = mean.shape[1]
    dof = _stacked(blocks, "dof") - (0 if kind.form == FULL else d - 1)
    distinct, which = np.unique(dof, return_inverse=True)
    slots = Slots(
        kind.form,
        first[of_slot] * (not across_blocks) if kind.shared else np.arange(len(mean)),
        mean,
        dof,
        np.concatenate(known) if known else _stacked(blocks, "concentration"),
        not known,
        _log_gammas(distinct, kind.form, d, n_rows),
        which,
    )
    log_count_prior = np.full((len(blocks), max(widths) + 1), -np.inf)
    for table, block in zip(log_count_prior, blocks, strict=True):
        table[: len(block.log_count_prior)] = block.log_count_prior
    layout = Blocks(
        first,
        of_slot,
        np.array([block.n_labelled for block in blocks]),
        np.isfinite(log_count_prior).sum(axis=1) > 1,
        log_count_prior,
        np.zeros(len(blocks)) + (concentration if proportions is None else proportions),
        proportions is None and len(blocks) > 1,
    )
    return Model(slots, layout, _families(blocks, of_slot))


def build_rows(X: Floats, low: Ints, high: Ints, n_slots: int) -> tuple[Rows, Ints]:
    """Standardised rows that may be in slots `low` to `high` − 1, and the order that they were put in."""
    empty = np.isnan(X)
    incomplete = empty.any(axis=1)
    order = np.argsort(incomplete, kind="stable")
    values = np.nan_to_num(np.ascontiguousarray(X[order].T, dtype=float), copy=False)
    low, high = low[order].astype(np.intp), high[order].astype(np.intp)
    return Rows(values, empty[incomplete], low, high, bool((high - low < n_slots).any())), order


def new_state(blocks: Sequence[Block], model: Model, rows: Rows, labels: Ints) -> State:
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
        _stacked(blocks, "scale"),
        _stacked(blocks, "shrinkage"),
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
