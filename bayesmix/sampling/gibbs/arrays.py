"""The arrays that the Gibbs kernels work on, all in standardised units.

A *slot* is the place of one component, in use or not. Slots are cut into *blocks*, each a mixture with its own
number of components: there is one block, or in discriminant analysis one a class. The slots of a *group* share
one covariance, which is kept at the group's first slot. The slots of a *family* share their hyperparameters.
Below there are M slots, B blocks, F families, n rows and d features.
"""

from typing import NamedTuple

from bayesmix.core.arrays import Bools, Floats, Ints

SPLIT, MERGE, RESHUFFLE, RELOCATE, SWAP = range(5)
MOVES = ("split", "merge", "reshuffle", "relocate", "swap")


class Slots(NamedTuple):
    form: int
    group: Ints  # (M,)
    mean: Floats  # (M, d)
    dof: Floats  # (M,): less d − 1, unless the form is full
    mass: Floats  # (M,): the Dirichlet concentration, or the known weight
    learns_weights: bool
    log_gammas: (
        Floats  # (distinct dof, n + 2): the part of a group's log marginal likelihood that its size sets
    )
    log_gamma_row: Ints  # (M,)


class Blocks(NamedTuple):
    first: Ints  # (B + 1,): each block's first slot
    of_slot: Ints  # (M,)
    n_labelled: Ints  # (B,): the leading slots that labels identify
    varies: Bools  # (B,): whether the number of components is unknown
    log_count_prior: Floats  # (B, most components + 1)
    mass: Floats  # (B,): the Dirichlet concentration, or the known proportion
    learns_proportions: bool


class Families(NamedTuple):
    of_slot: Ints  # (M,)
    scale_dof: Floats  # (F,): 0 where the scale is known
    scale_rate: Floats  # (F, d, d): scale_dof over the scale's prior mean
    shrinkage_shape: Floats  # (F,): 0 where the shrinkage is known
    shrinkage_rate: Floats  # (F,)
    independent: bool  # whether means are independent of covariances, which rules out the collapsed moves
    mean_precision: Floats  # (M, d, d), if so


class Model(NamedTuple):
    slots: Slots
    blocks: Blocks
    families: Families


class Rows(NamedTuple):
    """The data, with the complete rows first. Each chain has its own `values` if any cell is empty."""

    values: Floats  # (d, n), with empty cells filled by their latest draw
    empty: Bools  # (incomplete rows, d)
    low: Ints  # (n,): a row may be in slots low to high − 1
    high: Ints
    restricted: bool  # whether any row has fewer than all


class Parameters(NamedTuple):
    active: Bools  # (M,): whether the slot is one of the K components
    weights: Floats  # (M,): summing to 1 over all blocks
    means: Floats  # (M, d)
    roots: Floats  # (M, d, d): Σ = root·rootᵀ
    whitening: Floats  # (M, d, d): the inverse of the root
    scales: Floats  # (M, d, d): of the prior
    shrinkages: Floats  # (M,): of the prior


class Tally(NamedTuple):
    """Sufficient statistics."""

    counts: Ints  # (M,)
    centres: Floats  # (M, d)
    scatters: Floats  # (M, d, d): about the centres


class Urn(NamedTuple):
    """The conjugate posterior of each slot and group, given the rows that are in it."""

    counts: Ints  # (M,)
    prior_shrinkages: Floats  # (M,): the same array as `Parameters.shrinkages`
    centres: Floats  # (M, d)
    log_pulls: Floats  # (M,): (d/2) log(κ / (κ + 1))
    sizes: Ints  # (M,): rows in the group
    scales: Floats  # (M, d, d): stale once a row is moved, since that updates only the two below
    inverses: Floats  # (M, d, d)
    log_dets: Floats  # (M,): over d, for a sphere
    vectors: Floats  # (2, d) of scratch


class Counts(NamedTuple):
    """What the prior on K implies for a block of a given number of rows."""

    n_rows: Ints  # (B,): the sizes that the tables are for
    posterior: Floats  # (B, clusters, K): p(K | clusters)
    openings: Floats  # (B, clusters): the prior's factor for one more cluster, in any of the empty slots


class Scratch(NamedTuple):
    members: Ints  # (n,)
    proposal: Ints  # (n,)
    odds: Floats  # (M,)
    terms: Floats  # (M + 2, rows at a time)
    places: Ints  # (M + d,)
    matrices: Floats  # (2, d, d)
    precisions: Floats  # (M, d, d), if any cell is empty


class State(NamedTuple):
    """One chain. Only `labels`, the hyperparameters and filled cells carry over from sweep to sweep, and under
    an independent prior the means; the rest follows from them."""

    labels: Ints  # (n,): each row's slot
    parameters: Parameters
    tally: Tally
    urn: Urn
    counts: Counts
    scratch: Scratch
    clock: Ints  # (1,): sweeps so far
    moves: Ints  # (kinds of move, 2): tried and accepted


class Schedule(NamedTuple):
    """How often each move runs. A period of 0 switches it off."""

    thin: int  # sweeps to a draw
    jump_period: int
    n_jumps: int  # split, merge, reshuffle or relocation proposals each time
    n_swaps: int
    scan_period: int
    allocates: bool = True  # off only to test the other moves alone


class Record(NamedTuple):
    """S draws. Only the lower halves of the matrices are written."""

    weights: Floats  # (S, M)
    means: Floats
    covariances: Floats
    counts: Ints
    log_likelihood: Floats  # (S,)
    scales: Floats  # (S, F, d, d)
    shrinkages: Floats  # (S, F)
    visits: Floats  # (S, B, most components + 1): the share of its sweeps at each number of clusters
    predictive_weights: Floats
    predictive_means: Floats
    predictive_scales: Floats
    predictive_dof: Floats
