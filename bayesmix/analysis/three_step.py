"""Relating latent clusters to other variables through assigned labels, whose errors are known.

Step 1 fits the mixture and step 2 assigns the rows. Step 3, here, treats the assignment W as one fallible indicator
of the true cluster, with the classification table D[k, t] = P(W = t | cluster k).

Each estimate's covariance is a sandwich, plus its spread over draws of D, which carries the uncertainty of step 1
(Bakk, Oberski & Vermunt 2014).
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bayesmix.core.arrays import Bools, Floats

_LARGEST_LOGIT = 12.0  # for one standard deviation of a covariate; past it the likelihood is flat
_LEAST_INFORMATION = 1e-3  # in some direction of the standardised coefficients: a standard error of 30


class Assignment(NamedTuple):
    """Each row's W (n, K) and weight, the classification table (K, K), and draws of that table (S, K, K)."""

    shares: Floats
    weights: Floats
    table: Floats
    draws: Floats

    def of_rows(self, rows: Bools) -> "Assignment":
        return self._replace(shares=self.shares[rows], weights=self.weights[rows])


class Estimates(NamedTuple):
    """Values (K, p), and their covariance (K, p, K, p), which is NaN if the likelihood has no maximum."""

    values: Floats
    covariance: Floats


def _covariance(influences: Floats, weights: Floats, shifts: Floats) -> Floats:
    """From each row's influence (n, K, p), and the estimate under each draw of step 1 (S, K, p)."""
    flat = influences.reshape(len(influences), -1)
    # Whole weights count rows. Others, as in a survey, scale them.
    total = (flat.T * (weights if (weights % 1 == 0).all() else weights**2)) @ flat
    if len(shifts) > 1:
        total += np.cov(shifts.reshape(len(shifts), -1), rowvar=False)
    return total.reshape(influences.shape[1:] * 2)


def outcome_means(assignment: Assignment, outcomes: Floats) -> Estimates:
    """Each cluster's mean of the `outcomes` (n, p), by weighting rows with W D⁻¹ (Bakk & Vermunt 2016)."""
    shares, weights = assignment.shares, assignment.weights
    inverses = np.linalg.pinv(np.concatenate([assignment.table[None], assignment.draws]))
    sizes = inverses.mT @ (weights @ shares)
    means = inverses.mT @ ((shares.T * weights) @ outcomes) / sizes[..., None]
    influences = (shares @ inverses[0] / sizes[0])[..., None] * (outcomes[:, None] - means[0])
    return Estimates(means[0], _covariance(influences, weights, means[1:]))


def membership_logits(assignment: Assignment, covariates: Floats, reference: int) -> Estimates:
    """The multinomial logistic regression of the true cluster on a constant and `covariates` (Vermunt 2010).

    The `reference` cluster's coefficients are 0.
    """
    centre, scale = covariates.mean(axis=0), covariates.std(axis=0)
    design = np.column_stack([np.ones(len(covariates)), (covariates - centre) / scale])
    n_clusters, n_terms = len(assignment.table), design.shape[1]
    model = _Logits(assignment.shares, assignment.weights, design, np.arange(n_clusters) != reference)
    table, start = assignment.table, np.zeros((n_clusters - 1) * n_terms)
    fitted = optimize.minimize(
        model.loss, start, (table,), "trust-exact", True, model.information, options={"gtol": 1e-7}
    ).x
    information = model.information(fitted, table)
    bounded = abs(fitted).max() < _LARGEST_LOGIT and np.linalg.eigvalsh(information)[0] > _LEAST_INFORMATION
    inverse = np.linalg.inv(information) if bounded else np.full_like(information, np.nan)
    # One Newton step stands in for a fit to each draw.
    shifts = (
        np.array([model.loss(fitted, each)[1] for each in assignment.draws]).reshape(-1, len(start)) @ inverse
    )
    to_units = np.diag(np.append(1.0, 1 / scale))
    to_units[1:, 0] = -centre / scale

    def in_full(flat: Floats) -> Floats:
        return np.insert(flat.reshape(len(flat), n_clusters - 1, n_terms) @ to_units, reference, 0.0, axis=1)

    scores = (model.residuals(fitted, table)[1][:, :, None] * design[:, None]).reshape(len(design), -1)
    return Estimates(
        in_full(fitted[None])[0], _covariance(in_full(scores @ inverse), assignment.weights, in_full(shifts))
    )


class _Logits(NamedTuple):
    """The likelihood of the assignments, in the flattened coefficients of the `free` clusters."""

    shares: Floats
    weights: Floats
    design: Floats
    free: Bools

    def _probabilities(self, coefficients: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Of each true cluster and of each assignment, given the covariates."""
        logits = np.zeros(self.shares.shape)
        logits[:, self.free] = self.design @ coefficients.reshape(-1, self.design.shape[1]).T
        prior = special.softmax(logits, axis=1)
        return prior, np.maximum(prior @ table, 1e-100)

    def residuals(self, coefficients: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Each row's log-likelihood, and its gradient in the free logits."""
        prior, assigned = self._probabilities(coefficients, table)
        gradient = prior * ((self.shares / assigned) @ table.T - 1)
        return (self.shares * np.log(assigned)).sum(axis=1), gradient[:, self.free]

    def loss(self, coefficients: Floats, table: Floats) -> tuple[float, Floats]:
        terms, gradient = self.residuals(coefficients, table)
        return -float(self.weights @ terms), -((gradient.T * self.weights) @ self.design).ravel()

    def information(self, coefficients: Floats, table: Floats) -> Floats:
        prior, assigned = self._probabilities(coefficients, table)
        posterior = (prior[:, :, None] * table / assigned[:, None])[:, self.free]
        prior = prior[:, self.free]
        by_row = (posterior * self.shares[:, None]) @ posterior.mT - prior[:, :, None] * prior[:, None]
        by_row -= self.residuals(coefficients, table)[1][:, :, None] * np.eye(prior.shape[1])
        total = np.einsum(
            "nkl,ni,nj->kilj", by_row, self.design * self.weights[:, None], self.design, optimize=True
        )
        return total.reshape(len(coefficients), -1)
