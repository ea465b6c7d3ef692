"""A posterior made readable: relabelled draws, the point summary, the predictive density and the classifier."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.pooling import cluster_shares, pool
from bayesmix.posterior.relabelling import choose_anchors, permuted, relabel

NO_CLUSTER = -1


def n_predictive_draws(n_rows: int, integrated: bool) -> int:
    """How many draws predictions average over. Draws differ less the more rows they were fitted to."""
    return max(100, (200_000 if integrated else 600_000) // n_rows)


def mean_of(mixtures: Mixtures) -> Mixtures:
    parts = (mixtures.weights, mixtures.means, mixtures.scales)
    weights, means, scales = (part.mean(axis=0, keepdims=True) for part in parts)
    return Mixtures(weights, means, scales)


def select(
    draws: Draws, present: Bools, count: int, anchors: Floats, kinds: Ints, previous: Mixtures | None = None
) -> tuple[Ints, Ints, Mixtures]:
    """The draws in which `count` components are `present` (C·S, K), with those components relabelled.

    Returns their positions, the slot that each cluster is in, and the mixtures with weights that sum to 1.
    """
    positions = np.flatnonzero(present.sum(axis=1) == count)
    slots = np.nonzero(present[positions])[1].reshape(-1, count)
    mixtures = permuted(draws.gaussians.take(positions), slots)
    orders = relabel(mixtures, draws.log_likelihood.ravel()[positions], anchors, kinds[:count], previous)
    mixtures = permuted(mixtures, orders)
    if (present != (draws.gaussians.weights > 0)).any():
        mixtures = replace(mixtures, weights=mixtures.weights / mixtures.weights.sum(axis=1, keepdims=True))
    return positions, np.take_along_axis(slots, orders, axis=1), mixtures


@dataclass(frozen=True)
class Classifier:
    """The Bayes classifier: each cluster's share of the posterior predictive density."""

    parts: tuple[Mixtures, ...]

    def log_joint(self, rows: Floats) -> Floats:
        """log ∫ p(x, cluster | θ) p(θ | D) dθ, (n, clusters)."""
        return np.column_stack([part.log_density_by_draw(rows)[0] for part in self.parts])

    def assign(self, rows: Floats) -> tuple[Ints, Floats]:
        """Each row's most probable cluster, and the probability of the others."""
        probabilities = special.softmax(self.log_joint(rows), axis=1)
        return probabilities.argmax(axis=1), 1 - probabilities.max(axis=1)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws, and what is read from them. There are T clusters: K, or the most probable number if K is unknown.

    Attributes
    ----------
    draws : Draws
        In the sampler's order, without its `predictive`.
    log_count_prior, kinds : as in `Problem`
    anchors : rows that stand in for the data when components are matched
    clusters : Mixtures
        Every draw as T relabelled clusters; with K unknown, pooled onto them.
    estimate : Mixtures
        The posterior mean of the draws that have T clusters.
    slots : (draws with T clusters, T)
        Where the sampler had each cluster.
    predictive : Mixtures
        Enough of the draws to predict with, as Student mixtures where the sampler gave those.
    owners : (draws in `predictive`, K)
        The cluster that each of their components counts for when rows are classified, or `NO_CLUSTER`.
    """

    draws: Draws
    log_count_prior: Floats
    kinds: Ints
    anchors: Floats
    clusters: Mixtures
    estimate: Mixtures
    slots: Ints
    predictive: Mixtures
    owners: Ints

    @classmethod
    def of(
        cls,
        draws: Draws,
        log_count_prior: Floats,
        kinds: Ints,
        rows: Floats | None,
        n_rows: int,
        previous: Mixtures | None = None,
    ) -> Self:
        """Read draws that were fitted to `n_rows` rows, some or all of which may be given.

        Clusters keep the order that they have in `previous`, an earlier `estimate`.
        """
        gaussians, fixed = draws.gaussians, np.isfinite(log_count_prior).sum() == 1
        anchors = choose_anchors(rows, gaussians)
        present = (
            np.ones_like(gaussians.weights, bool)
            if fixed
            else draws.counts.reshape(len(gaussians.weights), -1) > 0
        )
        count = len(kinds) if fixed else _most_probable_count(draws)
        positions, slots, clusters = select(draws, present, count, anchors, kinds, previous)
        estimate, owners = mean_of(clusters), np.full(present.shape, NO_CLUSTER)
        if not fixed:
            occupied = replace(gaussians, weights=gaussians.weights * present)
            shares = cluster_shares(occupied, estimate, anchors, kinds)
            shares[positions] = 0.0
            shares[positions[:, None], slots, np.arange(count)] = 1.0
            clusters = pool(occupied, shares)
            # A draw with too few clusters cannot say which of two a row is in.
            owners = np.where(
                present & (present.sum(axis=1) >= count)[:, None], shares.argmax(axis=2), owners
            )
        owners[positions[:, None], slots] = np.arange(count)
        kept = evenly_spaced(len(present), n_predictive_draws(n_rows, draws.predictive is not None))
        if not np.isin(kept, positions).any():
            kept = np.append(kept, positions[-1])
        predictive = (draws.predictive or gaussians).take(kept)
        return cls(
            replace(draws, predictive=None), log_count_prior, kinds, anchors, clusters, estimate, slots,
            predictive, owners[kept],
        )  # fmt: skip

    @property
    def fixed(self) -> bool:
        return int(np.isfinite(self.log_count_prior).sum()) == 1

    @property
    def n_clusters(self) -> int:
        return self.estimate.weights.size

    def classifier(self, most_draws: int | None = None) -> Classifier:
        usable = np.flatnonzero((self.owners != NO_CLUSTER).any(axis=1))
        usable = usable[evenly_spaced(len(usable), most_draws or len(usable))]
        mixtures, owners = self.predictive.take(usable), self.owners[usable]
        return Classifier(tuple(mixtures.pooled((owners == k) * 1.0) for k in range(self.n_clusters)))

    def shares(self, of: str) -> Floats:
        """Each draw's estimate of the posterior of the number of "components" or "clusters", (C, S, most + 1)."""
        draws = self.draws
        given, counts = {
            "components": (draws.component_shares, draws.n_components),
            "clusters": (draws.cluster_shares, draws.n_clusters),
        }[of]
        if of == "components" and self.fixed:
            counts = np.full_like(counts, len(self.kinds))
        return np.eye(len(self.log_count_prior))[counts] if given is None else given

    def conditional(self, count: int, of: str) -> tuple[Ints, Mixtures]:
        """The positions of the draws with `count` "components" or "clusters", and those draws relabelled."""
        present = (self.draws.counts if of == "clusters" else self.draws.weights) > 0
        present = present.reshape(-1, present.shape[-1])
        positions, _, mixtures = select(self.draws, present, count, self.anchors, self.kinds)
        return positions, mixtures


def _most_probable_count(draws: Draws) -> int:
    visits = np.bincount(draws.n_clusters.ravel())
    if draws.cluster_shares is None:
        return int(visits.argmax())
    return int((draws.cluster_shares.mean(axis=(0, 1))[: len(visits)] * (visits > 0)).argmax())
