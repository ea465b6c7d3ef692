"""What every sampler returns."""

from dataclasses import dataclass, field

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.mixture import Mixtures


@dataclass(frozen=True)
class Draws:
    """Posterior draws in the user's units, C chains of S, with components in the sampler's own order.

    Where K varies, K is the most that any draw needs. Unused places have weight 0, and any finite values.

    Attributes
    ----------
    weights : (C, S, K)
    means : (C, S, K, d)
    covariances : (C, S, K, d, d)
    counts : (C, S, K)
        Rows allocated to each component.
    log_likelihood : (C, S)
        Of all the rows, with the allocations summed out.
    hyperparameters : `scale` (C, S, d, d) and `shrinkage` (C, S), where the prior leaves them unknown
    predictive : Mixtures or None
        For each of the C·S draws, the Student mixture that predicts a new row once weights, means and covariances
        are integrated out. It has less Monte Carlo error than the draws themselves.
    component_shares, cluster_shares : (C, S, largest K + 1) or None
        Where K varies, a lower-variance estimate of the posterior of each count from each draw, such as the
        share of the sweeps since the last draw that were spent there.
    type_shares : (C, S, types) or None
        The same for the covariance type, where that varies. `sample_stats` then has each draw's own.
    sample_stats : further (C, S) arrays for ArviZ, such as `diverging`
    acceptance : the acceptance rate of each kind of move
    probabilities : (C, S, K, c, most) or None
        Of the categories of any categorical columns.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    counts: Ints
    log_likelihood: Floats
    hyperparameters: dict[str, Floats] = field(default_factory=dict)
    predictive: Mixtures | None = None
    component_shares: Floats | None = None
    cluster_shares: Floats | None = None
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    acceptance: dict[str, float] = field(default_factory=dict)
    type_shares: Floats | None = None
    probabilities: Floats | None = None

    @property
    def n_components(self) -> Ints:
        return (self.weights > 0).sum(axis=-1)

    @property
    def n_clusters(self) -> Ints:
        return (self.counts > 0).sum(axis=-1)

    @property
    def gaussians(self) -> Mixtures:
        """The C·S draws, chain after chain."""
        weights, means, covariances, probabilities = (
            None if a is None else a.reshape(self.log_likelihood.size, *a.shape[2:])
            for a in (self.weights, self.means, self.covariances, self.probabilities)
        )
        return Mixtures(weights, means, covariances, probabilities=probabilities)  # type: ignore[arg-type]

    def of_components(self, members: slice) -> "Draws":
        """Some of the components, such as a class's, as a mixture of their own."""
        weights = self.weights[:, :, members]
        return Draws(
            weights / weights.sum(axis=2, keepdims=True),
            self.means[:, :, members],
            self.covariances[:, :, members],
            self.counts[:, :, members],
            self.log_likelihood,
            probabilities=None if self.probabilities is None else self.probabilities[:, :, members],
        )
