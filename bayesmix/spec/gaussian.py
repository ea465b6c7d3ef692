"""Gaussian columns under a conjugate prior: sufficient statistics, the update, and draws.

Every array may have further leading axes, for draws or particles. The formulas are in Gelman et al. 2013,
section 3.6. `sampling.gibbs.conjugate` is the compiled twin, which updates a row at a time.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Floats, Ints, outer, root_of_draw
from bayesmix.core.covariance_types import FULL, SPHERICAL, CovarianceType
from bayesmix.spec.parameters import PriorParameters, reduce_to_form

# Keeps the mean of no rows at 0, and a chi-square with few degrees of freedom above 0.
_TINY = 1e-300


class SufficientStats(NamedTuple):
    """Each component's count of rows (K,), their mean (K, d), and their scatter about that mean (K, d, d)."""

    counts: np.ndarray
    means: Floats
    scatters: Floats

    @classmethod
    def of(cls, X: Floats, labels: Ints, n_components: int) -> Self:
        """Of complete rows, each in the component that `labels` gives."""
        d = X.shape[1]
        stats = cls(np.zeros(n_components), np.zeros((n_components, d)), np.zeros((n_components, d, d)))
        for component in set(labels.tolist()):
            members = X[labels == component]
            stats.counts[component] = len(members)
            stats.means[component] = members.sum(axis=0) / len(members)
            offsets = members - stats.means[component]
            stats.scatters[component] = offsets.T @ offsets
        return stats

    @classmethod
    def weighted(cls, X: Floats, memberships: Floats) -> Self:
        """Of complete rows that are shared among the components by `memberships` (n, K)."""
        counts = memberships.sum(axis=0)
        means = memberships.T @ X / np.maximum(counts, _TINY)[:, None]
        scatters = [
            (X - mean).T * share @ (X - mean) for mean, share in zip(means, memberships.T, strict=True)
        ]
        return cls(counts, means, np.array(scatters))

    def pooled_with(self, other: "SufficientStats") -> "SufficientStats":
        """Of both sets of rows, with no digits lost far from the origin (Chan, Golub & LeVeque 1979)."""
        counts = self.counts + other.counts
        share = other.counts / np.maximum(counts, _TINY)
        gap = other.means - self.means
        between = (self.counts * share)[..., None, None] * outer(gap)
        means = self.means + share[..., None] * gap
        return SufficientStats(counts, means, self.scatters + other.scatters + between)


def observations_per_variance(form: int, n_features: int) -> int:
    """How many of a row's cells inform each variance: all of them if it is spherical, and else one."""
    return n_features if form == SPHERICAL else 1


def wishart_dof(dof: Floats | float, form: int, n_features: int) -> Any:
    """The degrees of freedom of the precision: of one Wishart, or of each variance's chi-square."""
    return dof if form == FULL else dof - (n_features - 1)


def update(
    prior: PriorParameters,
    covariance_type: CovarianceType,
    stats: SufficientStats,
    owners: Ints | None = None,
) -> PriorParameters:
    """The posterior after the rows in `stats`, given the prior's `scale` and `shrinkage`. Pinned values stay.

    Components with equal `owners` share a covariance. By default the type says whether all do, or none.
    """
    pull = stats.counts / (stats.counts + prior.shrinkage)
    offsets = stats.means - prior.mean
    weights = stats.counts / (1 + stats.counts / prior.shrinkage)
    scatters = reduce_to_form(
        stats.scatters + weights[..., None, None] * outer(offsets), covariance_type.form
    )
    sizes = stats.counts
    if owners is not None:
        together = owners[:, None] == owners
        sizes, scatters = sizes @ together, np.einsum("jk,...kab->...jab", together, scatters)
    elif covariance_type.shared:
        sizes, scatters = sizes.sum(axis=-1, keepdims=True), scatters.sum(axis=-3, keepdims=True)
    repeats = observations_per_variance(covariance_type.form, offsets.shape[-1])
    return replace(
        prior,
        mean=prior.mean + pull[..., None] * offsets,
        shrinkage=prior.shrinkage + stats.counts,
        dof=prior.dof + repeats * sizes,
        scale=prior.scale + repeats * scatters * ~prior.pinned_covariances[..., None, None],
        concentration=prior.concentration + stats.counts,
    )


def after_partition(
    prior: PriorParameters, covariance_type: CovarianceType, X: Floats, labels: Ints
) -> PriorParameters:
    """A conjugate prior's posterior once each row's component is known."""
    return update(prior, covariance_type, SufficientStats.of(X, labels, len(prior.dof)))


def given_hyperparameters(prior: PriorParameters, count: int, values: dict[str, Floats]) -> PriorParameters:
    """The first `count` components' prior, with its unknown `scale`, `shrinkage` and `dof` set to `values`."""
    return PriorParameters(
        prior.mean[:count],
        np.broadcast_to(values.get("shrinkage", prior.shrinkage[:count]), count).copy(),
        np.broadcast_to(values.get("dof", prior.dof[:count]), count).copy(),
        np.broadcast_to(values.get("scale", prior.scale[:count]), prior.scale[:count].shape).copy(),
        prior.concentration[:count],
    )


def draw_wishart_root(dof: Floats, form: int, n_features: int, rng: np.random.Generator) -> Floats:
    """A lower triangle A for each `dof`, with AAᵀ ~ Wishart(dof, I) (Bartlett 1933).

    Under the other forms A is diagonal, with a chi-square for each column or one for them all.
    """
    losses = np.arange(n_features) if form == FULL else np.zeros(1 if form == SPHERICAL else n_features)
    squares = np.maximum(rng.chisquare(dof[..., None] - losses), np.sqrt(_TINY))
    roots = np.sqrt(squares)[..., None] * np.eye(n_features)
    return roots + np.tril(rng.standard_normal(roots.shape), -1) if form == FULL else roots


def draw_precision_root(dof: Floats, scale: Floats, form: int, rng: np.random.Generator) -> Floats:
    """An upper triangle R for each `wishart_dof` and `scale`, with RRᵀ ~ Wishart(dof, scale⁻¹)."""
    # Reversing rows and columns makes the Bartlett factor upper, and leaves the distribution of its square alone.
    upper = draw_wishart_root(dof, form, scale.shape[-1], rng)[..., ::-1, ::-1]
    return np.linalg.inv(np.linalg.cholesky(scale)).mT @ upper


def covariance_at_mean_precision(parameters: PriorParameters, form: int) -> Floats:
    """The inverse of each component's expected precision, which unlike the expected covariance always exists."""
    dof = wishart_dof(parameters.dof, form, parameters.mean.shape[-1])
    return parameters.scale / np.where(parameters.pinned_covariances, 1.0, dof)[..., None, None]


def _draw_scales(prior: PriorParameters, form: int, n_draws: int, rng: np.random.Generator) -> Floats:
    if prior.scale_dof is None:
        return np.broadcast_to(prior.scale, (n_draws, *prior.scale.shape))
    standard = draw_wishart_root(np.full((n_draws, 1), prior.scale_dof), form, prior.mean.shape[1], rng)
    roots = np.linalg.cholesky(prior.scale / prior.scale_dof) @ standard
    return roots @ roots.mT


def _draw_covariances(dof: Floats, scales: Floats, form: int, rng: np.random.Generator) -> Floats:
    d = scales.shape[-1]
    standard = draw_wishart_root(np.broadcast_to(wishart_dof(dof, form, d), scales.shape[:2]), form, d, rng)
    roots = root_of_draw(scales) @ np.linalg.inv(standard).mT
    return roots @ roots.mT


def draw_parameters(
    prior: PriorParameters, covariance_type: CovarianceType, n_draws: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """`weights`, `means` and `covariances`, and `scale` and `shrinkage` where those are unknown."""
    prior = prior.for_type(covariance_type)
    finite = prior.finite()
    scales = _draw_scales(finite, covariance_type.form, n_draws, rng)
    covariances = _draw_covariances(finite.dof, scales, covariance_type.form, rng)
    if covariance_type.shared:
        covariances[:] = covariances[:, :1]
    covariances[:, prior.pinned_covariances] = prior.scale[prior.pinned_covariances]
    shrinkage = prior.shrinkage[None]
    if prior.shrinkage_shape is not None:
        shrinkage = shrinkage * rng.gamma(prior.shrinkage_shape, 1 / prior.shrinkage_shape, (n_draws, 1))
    if prior.mean_covariance is None:
        roots: Floats = root_of_draw(covariances) / np.sqrt(shrinkage)[..., None, None]
    else:
        roots = np.linalg.cholesky(prior.mean_covariance)
    means = prior.mean + (roots @ rng.standard_normal((n_draws, *prior.mean.shape, 1)))[..., 0]
    draws = {
        "weights": rng.dirichlet(prior.concentration, n_draws),
        "means": means,
        "covariances": covariances,
    }
    if prior.scale_dof is not None:
        draws["scale"] = scales[:, 0]
    if prior.shrinkage_shape is not None:
        draws["shrinkage"] = shrinkage[:, 0]
    return draws
