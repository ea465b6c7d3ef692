"""The arrays that the Gibbs kernels work on, all in standardised units.

A *slot* is the place of one component, in use or not. Slots are cut into *blocks*, each a mixture with its own
number of components: there is one block, or in discriminant analysis one a class. Slots that share a covariance
are consecutive, and it is kept at the first of them, their *owner*. The slots of a *family* share their
hyperparameters. Below there are M slots, B blocks, F families, n rows, d features, c categorical columns of up to L
categories, and S draws, and T − 1 is the
largest K of any block.

An array of `State` or `Record` is declared with its shape, from which `allocate` makes it.
"""

from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.compiled import by_reference
from bayesmix.sampling.linalg import ROWS_AT_A_TIME
from bayesmix.spec.gaussian import SufficientStats

SPLIT, MERGE, RESHUFFLE, RELOCATE, SWAP, STRUCTURE, MOMENT_SPLIT, MOMENT_MERGE = range(8)
JUMPS = (
    "split",
    "merge",
    "reshuffle",
    "relocate",
    "swap",
    "covariance structure",
    "moment split",
    "moment merge",
)
NO_SLOT = -1
# The places in a `Split`: a component, its two parts, and the covariance within those.
WHOLE, LARGER, SMALLER, WITHIN = range(4)

_Arrays = TypeVar("_Arrays")
_DTYPES: dict[Any, type] = {Floats: np.float64, Ints: np.intp, Bools: np.bool_}


@by_reference
class Slots(NamedTuple):
    form: int
    owner: Ints  # (M,)
    mean: Floats  # (M, d)
    dof: Floats  # (M,): less d − 1, unless the form is full
    scale: Floats  # (M, d, d): of the prior, or its mean if it is unknown
    mass: Floats  # (M,): the Dirichlet concentration, or the known weight
    learns_weights: bool
    log_gammas: Floats  # (distinct dof, n + 2): the part of the log marginal likelihood that a size sets
    log_gamma_row: Ints  # (M,)
    n_categories: Ints  # (c,)
    category_mass: float  # the Dirichlet concentration of each


@by_reference
class SlotBlocks(NamedTuple):
    first: Ints  # (B + 1,): each block's first slot
    of_slot: Ints  # (M,)
    n_labelled: Ints  # (B,): the leading slots that labels identify
    varies: Bools  # (B,): whether the number of components is unknown
    log_count_prior: Floats  # (B, T)
    mass: Floats  # (B,): the Dirichlet concentration, or the known proportion
    learns_proportions: bool


@by_reference
class Families(NamedTuple):
    of_slot: Ints  # (M,)
    scale_dof: Floats  # (F,): 0 where the scale is known
    scale_rate: Floats  # (F, d, d): scale_dof over the scale's prior mean
    shrinkage_shape: Floats  # (F,): 0 where the shrinkage is known
    shrinkage_rate: Floats  # (F,)
    independent: bool  # whether means are independent of covariances, which rules out the collapsed moves
    mean_precision: Floats  # (M, d, d), if so


@by_reference
class Model(NamedTuple):
    """A specification without its rows, under one of its R covariance structures, as the kernels read it."""

    slots: Slots
    blocks: SlotBlocks
    families: Families
    n_structures: int = 1
    log_structure_prior: float = 0.0


@by_reference
class LatentRows(NamedTuple):
    """The last m rows, if some cell of the table is an interval or has a known error: all that are not exactly known."""

    order: Ints  # (m, d): a row's columns, the exact ones first, then the intervals, then the empty ones
    n_exact: Ints  # (m,)
    n_seen: Ints  # (m,): exact cells and intervals
    differs: Bools  # (m,): whether a row's order or errors are not those of the row before
    low: Floats  # (m, d)
    high: Floats
    measured: Floats  # (m, d): the true value plus its error; in an interval, the latest draw
    errors: Floats  # (m, d, d), or no rows if none has an error
    error_roots: Floats
    correlated: bool  # whether any errors are
    covariances: Floats  # (M, d, d) of scratch
    heights: Floats  # (M,) of scratch: NaN where a slot's whitening is not for this row


@by_reference
class Observations(NamedTuple):
    """The data, with the complete rows first. The others are all in `empty` or all in `latent`.

    Each chain has its own copy if there are others.
    """

    values: Floats  # (d, n), with each cell that is not exactly known filled by its latest draw
    empty: Bools  # (incomplete rows, d)
    low: Ints  # (n,): a row may be in slots low to high − 1
    high: Ints
    restricted: bool  # whether any row has fewer than all
    latent: LatentRows
    codes: Ints  # (n, c): each category, or −1 for an empty cell


@by_reference
class SlotParameters(NamedTuple):
    active: Annotated[Bools, "M"]  # whether the slot is one of the K components
    weights: Annotated[Floats, "M"]  # summing to 1 over all blocks
    means: Annotated[Floats, "M", "d"]
    roots: Annotated[Floats, "M", "d", "d"]  # Σ = root·rootᵀ
    whitening: Annotated[Floats, "M", "d", "d"]  # the inverse of the root
    scales: Annotated[Floats, "M", "d", "d"]  # of the prior
    shrinkages: Annotated[Floats, "M"]  # of the prior
    log_probabilities: Annotated[Floats, "M", "c", "L"]  # of the categories


@by_reference
class ConjugatePosterior(NamedTuple):
    """Of each slot's mean and of each owner's covariance, given their rows."""

    counts: Annotated[Ints, "M"]
    prior_shrinkages: Annotated[Floats, "M"]
    centres: Annotated[Floats, "M", "d"]
    log_shrinkage_ratios: Annotated[Floats, "M"]  # (d/2) log(κ / (κ + 1))
    sizes: Annotated[Ints, "M"]  # rows that share the covariance
    scales: Annotated[Floats, "M", "d", "d"]  # stale once a row is moved, which updates only the two below
    inverses: Annotated[Floats, "M", "d", "d"]
    log_dets: Annotated[Floats, "M"]  # over d, for a sphere
    vectors: Annotated[Floats, 2, "d"]  # scratch


@by_reference
class Scratch(NamedTuple):
    members: Annotated[Ints, "n"]
    proposal: Annotated[Ints, "n"]
    odds: Annotated[Floats, "M"]
    places: Annotated[Ints, "M"]
    gaps: Annotated[Ints, "d"]
    sums: Annotated[Floats, "M", "d"]
    terms: Annotated[Floats, "M + 2", ROWS_AT_A_TIME]
    matrices: Annotated[Floats, 2, "d", "d"]
    precisions: Annotated[Floats, "M", "d", "d"]
    category_counts: Annotated[Ints, "M", "c", "L + 1"]  # as a collapsed move has arranged the rows
    # Of a jump between covariance structures that is under way.
    phase: Annotated[Ints, 1]
    left: Annotated[Ints, 1]  # the structure that it started from
    log_weight: Annotated[Floats, 1]  # of that structure
    kept_scale: Annotated[Floats, "d", "d"]
    scale: Annotated[Floats, "d", "d"]  # proposed
    rate: Annotated[Floats, "d", "d"]  # of the proposal


@by_reference
class Split(NamedTuple):
    """A split or merge of the parameters that is being weighed."""

    weights: Annotated[Floats, WITHIN]
    means: Annotated[Floats, WITHIN, "d"]
    covariances: Annotated[Floats, WITHIN + 1, "d", "d"]
    whitening: Annotated[Floats, WITHIN + 1, "d", "d"]
    log_densities: Annotated[Floats, "n"]  # of each row, under the present mixture
    ratios: Annotated[Floats, "n"]  # of its proposed density to that


@by_reference
class State(NamedTuple):
    """One chain. Only `labels`, `structure`, the hyperparameters and filled cells carry over from sweep to sweep, and
    under an independent prior the means; the rest follows from them. Moment jumps read the last sweep's parameters."""

    labels: Annotated[Ints, "n"]  # each row's slot
    structure: Annotated[Ints, 1]  # which of the models is in force
    split: Split
    parameters: SlotParameters
    stats: Annotated[
        SufficientStats, Annotated[Ints, "M"], Annotated[Floats, "M", "d"], Annotated[Floats, "M", "d", "d"]
    ]
    posterior: ConjugatePosterior
    category_counts: Annotated[Ints, "M", "c", "L + 1"]
    block_sizes: Annotated[Ints, "B"]  # the rows in each, which the next two are for
    count_probabilities: Annotated[Floats, "B", "T", "T"]  # p(K | clusters), by clusters and K
    openings: Annotated[Floats, "B", "T"]  # the prior's factor for one more cluster, in any empty slot
    scratch: Scratch
    log_likelihood: Annotated[Floats, 1]  # of the parameters, from this sweep's allocation
    clock: Annotated[Ints, 1]  # sweeps so far
    is_recorded: Annotated[Bools, 1]  # whether this sweep ends in a draw, and so needs its log-likelihood
    jumps: Annotated[Ints, len(JUMPS), 2]  # tried and accepted


@by_reference
class Record(NamedTuple):
    """S draws. Only the lower halves of the matrices are written."""

    weights: Annotated[Floats, "S", "M"]
    means: Annotated[Floats, "S", "M", "d"]
    covariances: Annotated[Floats, "S", "M", "d", "d"]
    probabilities: Annotated[Floats, "S", "M", "c", "L"]
    counts: Annotated[Ints, "S", "M"]
    log_likelihood: Annotated[Floats, "S"]
    scales: Annotated[Floats, "S", "F", "d", "d"]
    shrinkages: Annotated[Floats, "S", "F"]
    cluster_visits: Annotated[Floats, "S", "B", "T"]  # its sweeps at each number of clusters
    component_visits: Annotated[Floats, "S", "K"]  # at each K; only the reversible jump counts them
    structures: Annotated[Ints, "S"]
    structure_visits: Annotated[Floats, "S", "R"]
    predictive_weights: Annotated[Floats, "S", "M"]
    predictive_means: Annotated[Floats, "S", "M", "d"]
    predictive_scales: Annotated[Floats, "S", "M", "d", "d"]
    predictive_dof: Annotated[Floats, "S", "M"]


def sizes_of(model: Model) -> dict[str, int]:
    (n_slots, d), (n_blocks, width) = model.slots.mean.shape, model.blocks.log_count_prior.shape
    most = int(model.slots.n_categories.max(initial=0))
    sizes = {"M": n_slots, "M + 2": n_slots + 2, "d": d, "B": n_blocks, "T": width, "R": model.n_structures}
    return sizes | {
        "F": len(model.families.scale_dof),
        "c": len(model.slots.n_categories),
        "L": most,
        "L + 1": most + 1,
    }


def allocate(arrays: type[_Arrays], **sizes: int) -> _Arrays:
    """Zeros of the declared shapes. An axis that `sizes` does not give has length 0."""

    def zeros(declared: Any) -> Any:
        if isinstance(declared, type):
            return declared(*map(zeros, declared.__annotations__.values()))
        array, *axes = get_args(declared)
        if array is SufficientStats:
            return array(*map(zeros, axes))
        return np.zeros(
            [sizes.get(axis, 0) if isinstance(axis, str) else axis for axis in axes], _DTYPES[array]
        )

    return zeros(arrays)


def packed(record: Record) -> Record:
    """With the slots that each draw uses first and in their order, and without the room that no draw needs."""
    unused = record.weights == 0
    order = np.argsort(unused, axis=1, kind="stable")[:, : (~unused).sum(axis=1).max(initial=1)]
    return _at_slots(record, (np.arange(len(order))[:, None], order))


def trimmed(record: Record) -> Record:
    """Without the last slots, if no draw uses them. The others keep their places."""
    return _at_slots(record, np.s_[:, : np.flatnonzero(record.weights.any(axis=0)).max(initial=0) + 1])


def _at_slots(record: Record, index: Any) -> Record:
    by_slot = (name for name, declared in Record.__annotations__.items() if "M" in get_args(declared))
    return record._replace(**{name: getattr(record, name)[index] for name in by_slot})
