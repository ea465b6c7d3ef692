"""The rows of a Gaussian mixture, with their components summed out."""

from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Floats
from bayesmix.models.algebra import Roots, Tensor, log_or_minus_infinity, log_sum_exp


@dataclass(frozen=True)
class MixtureRows:
    """n rows, from weights (K,) or (n, K), means (K, d) or (n, K, d), and covariances (K, d, d).

    A row's weights are zero for the components that its label rules out, and are not renormalised. So its
    density is that of the row and its label together, and a new draw of it keeps the label.
    """

    form: int
    shape: tuple[int, ...]

    def log_components(self, value: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
        """log N(x | μₖ, Σₖ), (K, n)."""
        centres = means[:, None] if means.ndim == 2 else means.swapaxes(0, 1)
        return Roots(covariances, self.form).log_normal(value - centres)

    def log_density(self, value: Tensor, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
        log_weights = log_or_minus_infinity(pt.atleast_2d(weights).T)
        return log_sum_exp(log_weights + self.log_components(value, means, covariances), 0)

    def draw(self, weights: Tensor, means: Tensor, covariances: Tensor, size: Tensor) -> Tensor:
        chosen = pm.Categorical.dist(p=weights / weights.sum(axis=-1, keepdims=True), size=self.shape[:1])
        centres = means[:, None] if means.ndim == 2 else means.swapaxes(0, 1)
        candidates = centres + Roots(covariances, self.form).colour(pm.Normal.dist(size=self.shape))
        return pt.specify_shape(candidates[chosen, pt.arange(self.shape[0])], self.shape)


def observe(name: str, X: Floats, form: int, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
    """Add the rows to the current model as an observed variable."""
    rows = MixtureRows(form, X.shape)
    return pm.CustomDist(
        name,
        weights,
        means,
        covariances,
        dist=rows.draw,
        logp=rows.log_density,
        signature="(k),(k,d),(k,d,d)->(d)",
        class_name="GaussianMixture",
        observed=X,
        dims=("row", "feature"),
    )
