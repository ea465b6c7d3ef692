"""Gibbs chains of one discriminant model, in which each class is a block of the sampler's slots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import FULL, SPHERICAL, CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.scaling import Scaling
from bayesmix.data.labelled import Labelled, class_means
from bayesmix.data.labels import UNLABELLED
from bayesmix.sampling.gibbs.sampler import new_chain, plan, sample_chains
from bayesmix.sampling.gibbs.setup import Block, build_model, build_rows
from bayesmix.sampling.gibbs.starts import spread_partition
from bayesmix.sampling.run import Run
from bayesmix.spec.class_priors import completed, within_moments
from bayesmix.spec.priors import Prior, PriorParameters

# Chains start with these numbers of components a class, so that they can be seen to meet.
_STARTING_COUNTS = (3, 1, 4, 2)
_ROWS_PER_STARTING_COMPONENT = 15
# Rows that lie exactly in a plane would draw a learned scale to a singular one. In standard deviations.
_DITHER = 1e-6


@dataclass(frozen=True)
class Candidate:
    """A covariance structure, and the `dof` of any prior that leaves it open."""

    kind: CovarianceType
    sharing: str
    dof: float | None = None


@dataclass(frozen=True)
class Beliefs:
    """All that is assumed, but for the `Candidate`.

    Attributes
    ----------
    priors : each class's prior as the user gave it, or None
    families : classes with the same number share their prior's unknown scale and shrinkage
    log_count_priors : each class's log p(K), indexed by K
    proportions, concentration : the class proportions if they are known, and else their Dirichlet prior
    """

    priors: list[Any]
    families: list[int]
    log_count_priors: list[Floats]
    proportions: Floats | None
    concentration: Floats

    @property
    def widths(self) -> Ints:
        return np.array([len(each) - 1 for each in self.log_count_priors])

    @property
    def class_of(self) -> Ints:
        return np.repeat(np.arange(len(self.priors)), self.widths)

    def completed(self, candidate: Candidate, moments: tuple[Floats, Floats]) -> list[Prior]:
        distinct = {id(prior): prior for prior in self.priors}
        done = {key: completed(p, moments, candidate.kind.form, candidate.dof) for key, p in distinct.items()}
        return [done[id(prior)] for prior in self.priors]

    def parameters(self, candidate: Candidate, moments: tuple[Floats, Floats]) -> list[PriorParameters]:
        """Each class's prior as the sampler takes it. Raises `ValueError` if they do not suit the candidate."""
        priors = self.completed(candidate, moments)
        for prior, log_count_prior in zip(priors, self.log_count_priors, strict=True):
            if prior.n_components is not None and np.isfinite(log_count_prior).sum() > 1:
                raise ValueError(
                    f"A prior differs by component, so fix n_components at {prior.n_components}."
                )
        each = [
            prior.parameters(width, len(moments[0])).for_type(candidate.kind)
            for prior, width in zip(priors, self.widths.tolist(), strict=True)
        ]
        if candidate.kind.shared and candidate.sharing == "all" and not self._agree(each):
            raise ValueError(
                f"Under {candidate.kind.code} with sharing='all', classes share a covariance and so must share its "
                "prior: the same dof and scale, or one hierarchical prior. Pass one prior for all, or share less."
            )
        return each

    def _agree(self, each: list[PriorParameters]) -> bool:
        learned = any(prior.scale_dof is not None for prior in each)
        same = all(p.dof[0] == each[0].dof[0] and (p.scale[0] == each[0].scale[0]).all() for p in each)
        return same and not (learned and max(self.families) > 0)


def operations_per_sweep(rows: Labelled, beliefs: Beliefs, kind: CovarianceType) -> float:
    """A rough cost. It is a formula and not a clock, so that a seed gives the same draws on any machine."""
    n_rows, d = rows.X.shape
    products = d * d if kind.form == FULL else 2 * d
    return len(beliefs.class_of) * (3 * d * products + n_rows * (20 + products / 2))


def _starting_slots(X: Floats, homes: Ints, beliefs: Beliefs, chain: int, rng: np.random.Generator) -> Ints:
    """Each class's rows in a few k-means groups."""
    slots, firsts = np.empty(len(X), dtype=np.intp), np.cumsum(beliefs.widths) - beliefs.widths
    for code, log_count_prior in enumerate(beliefs.log_count_priors):
        members, counts = np.flatnonzero(homes == code), np.flatnonzero(np.isfinite(log_count_prior))
        wanted = min(_STARTING_COUNTS[chain % 4], len(members) // _ROWS_PER_STARTING_COMPONENT)
        count, rows = min(int(np.clip(wanted, counts[0], counts[-1])), len(members)), X[members]
        groups = spread_partition(rows - rows.mean(axis=0), count, rng) if count > 1 else 0
        slots[members] = firsts[code] + groups
    return slots


def sample_classes(rows: Labelled, homes: Ints, beliefs: Beliefs, candidate: Candidate, run: Run) -> Draws:
    """Sample the posterior, from `homes`: the class that each row starts in."""
    centre, within = moments = within_moments(rows)
    deviation, kind = np.sqrt(np.diag(within)), candidate.kind
    common = np.full_like(deviation, np.sqrt(np.mean(deviation**2)))
    scaling = Scaling(centre, common if kind.form == SPHERICAL else deviation)
    priors = beliefs.parameters(candidate, moments)
    blocks = [
        Block(prior.rescaled(scaling), log_count_prior, family=family)
        for prior, log_count_prior, family in zip(
            priors, beliefs.log_count_priors, beliefs.families, strict=True
        )
    ]
    model = build_model(
        blocks,
        kind,
        len(rows.X),
        across_blocks=candidate.sharing == "all",
        proportions=beliefs.proportions,
        concentration=beliefs.concentration,
    )
    X, firsts, known = scaling.apply(rows.X), model.blocks.first, rows.codes != UNLABELLED
    if kind.form == FULL and any(prior.scale_dof for prior in priors):
        X = X + _DITHER * np.random.default_rng(0).standard_normal(X.shape)
    low, high = np.where(known, firsts[rows.codes], 0), np.where(known, firsts[rows.codes + 1], firsts[-1])
    data, order = build_rows(X, low, high, int(firsts[-1]))
    # Empty cells start at the mean of their class, which may be far from the table's.
    filled = np.where(np.isnan(X), class_means(X, homes)[homes], X)
    data.values[:] = filled[order].T
    schedule = plan(model, len(X), run.thin, distinct=any(prior.kinds.any() for prior in priors))
    chains = [
        new_chain(
            blocks, model, data, _starting_slots(filled, homes, beliefs, number, rng)[order], schedule, rng
        )
        for number, rng in enumerate(run.generators())
    ]
    return sample_chains(chains, run, scaling, scaling.log_jacobian(rows.X))
