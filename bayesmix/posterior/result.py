"""A posterior made readable: relabelled draws, the point summary, the predictive density and the classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.cells import Cells, Observed, joined, values_of
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.posterior.relabelling import choose_anchors, cluster_shares, permuted, pool, relabel
from bayesmix.spec.weights import is_fixed

NO_CLUSTER = -1


def n_predictive_draws(n_rows: int, integrated: bool) -> int:
    """How many draws predictions average over. Draws differ less the more rows they were fitted to."""
    # A Student mixture has less Monte Carlo error than a Gaussian draw, so a third as many will do.
    return max(100, (200_000 if integrated else 600_000) // n_rows)


def mean_of(mixtures: Mixtures) -> Mixtures:
    return _combined([mixtures], lambda arrays: arrays[0].mean(axis=0, keepdims=True))


def select(
    draws: Draws,
    present: Bools,
    count: int,
    anchors: Observed,
    exchangeable: Ints,
    previous: Mixtures | None = None,
) -> tuple[Ints, Ints, Mixtures]:
    """The draws in which `count` components are `present` (C·S, K), with those components relabelled.

    Returns their positions, the slot that each cluster is in, and the mixtures with weights that sum to 1.
    """
    positions = np.flatnonzero(present.sum(axis=1) == count)
    slots = np.nonzero(present[positions])[1].reshape(-1, count)
    mixtures = permuted(draws.gaussians.take(positions), slots)
    orders = relabel(
        mixtures, draws.log_likelihood.ravel()[positions], anchors, exchangeable[:count], previous
    )
    mixtures = permuted(mixtures, orders)
    if (present != (draws.gaussians.weights > 0)).any():
        mixtures = replace(mixtures, weights=mixtures.weights / mixtures.weights.sum(axis=1, keepdims=True))
    return positions, np.take_along_axis(slots, orders, axis=1), mixtures


@dataclass(frozen=True)
class Classifier:
    """The Bayes classifier: each cluster's share of the posterior predictive density."""

    parts: tuple[Mixtures, ...]

    def log_joint(self, rows: Observed) -> Floats:
        """log ∫ p(x, cluster | θ) p(θ | D) dθ, (n, clusters)."""
        return np.column_stack([part.log_density_by_draw(rows)[0] for part in self.parts])

    def assign(self, rows: Observed, known: Ints | int = -1) -> tuple[Ints, Floats]:
        """Each row's most probable cluster, and the probability of the others. `known` ones stand."""
        probabilities = special.softmax(self.log_joint(rows), axis=1)
        doubt = np.where(known < 0, 1 - probabilities.max(axis=1), 0.0)
        return np.where(known < 0, probabilities.argmax(axis=1), known), doubt


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws of one mixture, or of one for each class, and what is read from them.

    A mixture has K clusters, or if K is unknown the most probable number. There are T in all.

    Attributes
    ----------
    draws : Draws
        In the sampler's order, without its `predictive`. Weights sum to 1 over all classes.
    log_count_priors, exchangeable : as in `Specification`
    anchors, anchor_cells : rows that stand in for the data when components are matched, and any limits that they are at
    clusters : Mixtures
        Every draw as T relabelled clusters; with K unknown, pooled onto them. Weights sum to 1 within a class.
    estimate : Mixtures
        Each class's posterior mean over the draws in which it has its number of clusters.
    cluster_classes : (T,)
    slots : (draws, T)
        Where the sampler had each cluster, or `NO_CLUSTER` in a draw that has another number of them.
    predictive : Mixtures
        Enough of the draws to predict with, as Student mixtures where the sampler gave those.
    owners : (draws in `predictive`, K)
        The cluster that each of their components counts for when rows are classified, or `NO_CLUSTER`.
    """

    draws: Draws
    log_count_priors: tuple[Floats, ...]
    exchangeable: Ints
    anchors: Floats
    clusters: Mixtures
    estimate: Mixtures
    cluster_classes: Ints
    slots: Ints
    predictive: Mixtures
    owners: Ints
    anchor_cells: Cells | None = None

    @classmethod
    def of(
        cls,
        draws: Draws,
        log_count_priors: Sequence[Floats],
        exchangeable: Ints,
        rows: Sequence[Observed | None],
        n_rows: int,
        previous: Mixtures | None = None,
        *,
        inexact: bool = False,
    ) -> Self:
        """Read draws that were fitted to `n_rows` rows. `rows` has some or all of each mixture's, or None.

        Clusters keep the order that they have in `previous`, an earlier `estimate`. Rows that are `inexact` cost
        many times as much as points, so their fit predicts with Gaussian draws, and classifies with a quarter of them.
        """
        ends = np.cumsum([len(each) - 1 for each in log_count_priors]).tolist()
        parts, n_clusters = [], 0
        for first, end, log_count_prior, own_rows in zip(
            [0, *ends], ends, log_count_priors, rows, strict=False
        ):
            own = draws if len(ends) == 1 else draws.of_components(slice(first, end))
            *part, estimate, places, owned = _relabelled(
                own, is_fixed(log_count_prior), exchangeable[first:end], own_rows, previous
            )
            parts.append((*part, estimate, _shifted(places, first), _shifted(owned, n_clusters)))
            n_clusters += estimate.weights.size
        anchor_parts, clusters, estimates, slot_parts, owner_parts = zip(*parts, strict=True)
        slots = np.hstack(slot_parts)
        kept = evenly_spaced(len(slots), n_predictive_draws(n_rows, draws.predictive is not None))
        typical = np.flatnonzero(slots[:, 0] != NO_CLUSTER)
        if not np.isin(kept, typical).any():
            kept = np.append(kept, typical[-1])
        anchors, owners = joined(anchor_parts), np.hstack(owner_parts)[kept]
        if inexact:
            usable = np.flatnonzero((owners != NO_CLUSTER).any(axis=1))
            owners[np.delete(usable, evenly_spaced(len(usable), n_predictive_draws(n_rows, True) // 4))] = (
                NO_CLUSTER
            )
        return cls(
            draws=replace(draws, predictive=None),
            log_count_priors=tuple(log_count_priors),
            exchangeable=exchangeable,
            anchors=values_of(anchors),
            anchor_cells=anchors if isinstance(anchors, Cells) else None,
            clusters=_side_by_side(list(clusters)),
            estimate=_side_by_side(list(estimates)),
            cluster_classes=np.repeat(np.arange(len(parts)), [each.weights.size for each in estimates]),
            slots=slots,
            predictive=(draws.gaussians if inexact else draws.predictive or draws.gaussians).take(kept),
            owners=owners,
        )

    @property
    def anchor_rows(self) -> Observed:
        return self.anchors if self.anchor_cells is None else self.anchor_cells

    @property
    def is_classifier(self) -> bool:
        return len(self.log_count_priors) > 1

    @property
    def log_count_prior(self) -> Floats:
        (only,) = self.log_count_priors
        return only

    @property
    def fixed(self) -> bool:
        return all(map(is_fixed, self.log_count_priors))

    @property
    def n_clusters(self) -> int:
        return self.estimate.weights.size

    @property
    def class_of(self) -> Ints:
        """The mixture that each of the sampler's components belongs to."""
        widths = [len(each) - 1 for each in self.log_count_priors]
        return np.repeat(np.arange(len(widths)), widths)[: self.draws.weights.shape[2]]

    def some_draws(self, most: int, *, occupied: bool = False) -> Mixtures:
        """Evenly spaced Gaussian draws. `occupied` drops components that hold no rows, and so are the prior's."""
        kept = evenly_spaced(self.draws.log_likelihood.size, most)
        some, counts = self.draws.gaussians.take(kept), self.draws.counts.reshape(len(self.slots), -1)
        return replace(some, weights=some.weights * (counts[kept] > 0)) if occupied else some

    def classifier(self, most_draws: int | None = None) -> Classifier:
        usable = np.flatnonzero((self.owners != NO_CLUSTER).any(axis=1))
        usable = usable[evenly_spaced(len(usable), most_draws or len(usable))]
        mixtures, owners = self.predictive.take(usable), self.owners[usable]
        return Classifier(tuple(mixtures.pooled((owners == k) * 1.0) for k in range(self.n_clusters)))

    def counts(self, of: str) -> Ints:
        """Each draw's number of "components" or "clusters" in each mixture, (C, S, mixtures)."""
        present = (self.draws.counts if of == "clusters" else self.draws.weights) > 0
        return present.astype(int) @ np.eye(len(self.log_count_priors), dtype=int)[self.class_of]

    def shares(self, of: str, mixture: int = 0) -> Floats:
        """Each draw's estimate of the posterior of the number of "components" or "clusters", (C, S, most + 1)."""
        given = self.draws.component_shares if of == "components" else self.draws.cluster_shares
        log_count_prior = self.log_count_priors[mixture]
        counts = self.counts(of)[..., mixture]
        if of == "components" and is_fixed(log_count_prior):
            counts = np.full_like(counts, len(log_count_prior) - 1)
        return np.eye(len(log_count_prior))[counts] if given is None else given

    @cached_property
    def class_moments(self) -> Mixtures:
        """Each draw's proportion, mean and covariance of each class, which do not depend on labels."""
        members = np.eye(len(self.log_count_priors))[self.class_of]
        occupied = self.some_draws(len(self.slots), occupied=True)
        pooled = pool(occupied, members * (occupied.weights > 0)[:, :, None])
        return replace(pooled, weights=self.draws.gaussians.weights @ members)

    def conditional(self, count: int, of: str) -> tuple[Ints, Mixtures]:
        """The positions of the draws with `count` "components" or "clusters", and those draws relabelled."""
        present = (self.draws.counts if of == "clusters" else self.draws.weights) > 0
        present = present.reshape(-1, present.shape[-1])
        positions, _, mixtures = select(self.draws, present, count, self.anchor_rows, self.exchangeable)
        return positions, mixtures


def _relabelled(
    draws: Draws, fixed: bool, exchangeable: Ints, rows: Observed | None, previous: Mixtures | None
) -> tuple[Observed, Mixtures, Mixtures, Ints, Ints]:
    """One mixture's `anchors`, `clusters`, `estimate` and `slots`, and its `owners` for every draw."""
    gaussians = draws.gaussians
    anchors = choose_anchors(rows, gaussians)
    present = fixed | (draws.counts.reshape(gaussians.weights.shape) > 0)
    count = len(exchangeable) if fixed else _most_probable_count(draws)
    positions, places, clusters = select(draws, present, count, anchors, exchangeable, previous)
    estimate, owners = mean_of(clusters), np.full(present.shape, NO_CLUSTER)
    if not fixed:
        occupied = replace(gaussians, weights=gaussians.weights * present)
        shares, others = np.zeros((*present.shape, count)), np.delete(np.arange(len(present)), positions)
        shares[others] = cluster_shares(occupied.take(others), estimate, anchors, exchangeable)
        shares[positions[:, None], places, np.arange(count)] = 1.0
        clusters = pool(occupied, shares)
        # A draw with too few clusters cannot say which of two a row is in.
        owners = np.where(present & (present.sum(axis=1) >= count)[:, None], shares.argmax(axis=2), owners)
    owners[positions[:, None], places] = np.arange(count)
    slots = np.full((len(present), count), NO_CLUSTER)
    slots[positions] = places
    return anchors, clusters, estimate, slots, owners


def _shifted(positions: Ints, offset: int) -> Ints:
    return np.where(positions == NO_CLUSTER, NO_CLUSTER, positions + offset)


def _side_by_side(parts: list[Mixtures]) -> Mixtures:
    return parts[0] if len(parts) == 1 else _combined(parts, lambda arrays: np.concatenate(arrays, axis=1))


def _combined(parts: list[Mixtures], combine: Callable[[list[Floats]], Floats]) -> Mixtures:
    """Each parameter of some Gaussian mixtures, combined in the same way."""
    names = ["weights", "means", "scales"] + ["probabilities"] * (parts[0].probabilities is not None)
    return Mixtures(**{name: combine([getattr(each, name) for each in parts]) for name in names})  # type: ignore[arg-type]


def _most_probable_count(draws: Draws) -> int:
    visits = np.bincount(draws.n_clusters.ravel())
    if draws.cluster_shares is None:
        return int(visits.argmax())
    return int((draws.cluster_shares.mean(axis=(0, 1))[: len(visits)] * (visits > 0)).argmax())
