"""Quicker E-steps for complete rows, where the covariances are diagonal or all the same.

They cost d a row and component, not d², and give only the statistics that such a type's M-step reads.
"""

import numpy as np

from bayesmix.core.arrays import Floats, diagonal
from bayesmix.em.batch import Expectation, Moments, Parameters
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import Block, expanded_sums, fit_slices, log_heights
from bayesmix.spec.gaussian import SufficientStats


class ShortTerms:
    """Blocks, each with [1, x, x²] in place of Φ, and Σ w xxᵀ over them all."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.terms = [np.vstack([np.ones_like(each.weights), each.values, each.values**2]) for each in blocks]
        self.products = sum((each.values * each.weights) @ each.values.T for each in blocks)

    def expect_diagonal(self, parameters: Parameters, objective: Objective) -> Expectation:
        """The scatter matrices are 0 off the diagonal."""
        precisions, d = diagonal(parameters.precisions), parameters.means.shape[2]
        linear = precisions * parameters.means
        sums, (noise, *totals) = self._sums(parameters, objective, linear, -precisions / 2)
        counts, means = _counts_and_means(sums, d)
        scatters = np.zeros_like(parameters.precisions)
        np.einsum("bkii->bki", scatters)[:] = sums[..., d + 1 :] - means * sums[..., 1 : d + 1]
        return Expectation(Moments(SufficientStats(counts, means, scatters), noise), *totals)

    def expect_pooled(self, parameters: Parameters, objective: Objective) -> Expectation:
        """Each component gets its share of the pooled scatter. There must be no noise component."""
        precision = parameters.precisions[:, 0]
        sums, (noise, log_likelihood, log_certainty) = self._sums(
            parameters, objective, parameters.means @ precision
        )
        counts, means = _counts_and_means(sums, precision.shape[1])
        pooled = self.products - means.mT @ sums[..., 1:]
        scatters = (counts / counts.sum(axis=1, keepdims=True))[..., None, None] * pooled[:, None]
        # The term in xxᵀ is the same for every component, so only its total matters.
        log_likelihood = log_likelihood - (precision * self.products).sum(axis=(1, 2)) / 2
        return Expectation(
            Moments(SufficientStats(counts, means, scatters), noise), log_likelihood, log_certainty
        )

    def _sums(
        self, parameters: Parameters, objective: Objective, linear: Floats, *quadratic: Floats
    ) -> tuple[Floats, Floats]:
        """Σ r times each term that has a coefficient, (B, K, terms), and the three totals of `normalise`."""
        constant = log_heights(parameters) - np.vecdot(linear, parameters.means) / 2
        factors = np.concatenate([constant[..., None], linear, *quadratic], axis=2)
        sums = np.zeros((len(factors), factors[0].size + 3))
        for block, terms in zip(self.blocks, self.terms, strict=True):
            for fits in fit_slices(len(factors), factors.shape[1] * terms.shape[1]):
                some = factors[fits], parameters.noise[fits]
                expanded_sums(block, terms[: factors.shape[2]], *some, objective, sums[fits])
        return sums[:, :-3].reshape(factors.shape), sums[:, -3:].T


def _counts_and_means(sums: Floats, n_features: int) -> tuple[Floats, Floats]:
    return sums[..., 0], sums[..., 1 : n_features + 1] / np.maximum(sums[..., :1], 1e-300)
