"""The posterior of two components on a few rows with empty and censored cells: a sum over every partition, and
Gauss–Legendre quadrature over those cells.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy import special

import bayesmix as bm

PRIOR = bm.ConjugatePrior([1.5, 1.5], 0.2, 6.5, [[1.9, 0.9], [0.9, 1.9]])
GAPPY = np.array([[0.19, -0.52], [2.6, np.nan], [-0.41, -1.44], [3.17, 2.71], [0.98, 0.3], [np.nan, 1.9]])
# Each column has a ceiling, and the last row is at both.
LIMITED = np.vstack([GAPPY[:5], [3.5, 3.0]])
LIMITS = {"x0": (None, 3.5), "x1": (None, 3.0)}


def _nodes(edge, side):
    """Points and log weights for a half-line up from `edge`, or with `side` 0 for the whole line about it."""
    u, weights = special.roots_legendre(24)
    angles = np.pi / 2 * ((u + 1) / 2 if side else u)
    return edge + 1.5 * np.tan(angles), np.log(
        weights * np.pi / (4 if side else 2) * 1.5 / np.cos(angles) ** 2
    )


def _log_marginal(rows, code):
    """Of each table (G, n, 2) as one cluster, and the posterior mean (G, 2) of its mean."""
    (_, n, d), mean, scale = rows.shape, np.array([1.5, 1.5]), np.array([[1.9, 0.9], [0.9, 1.9]])
    offsets, shrinkage, dof = rows - mean, 0.2, 6.5
    total = offsets.sum(axis=1)
    after = scale + offsets.mT @ offsets - total[:, :, None] * total[:, None] / (shrinkage + n)

    def log_constant(dof, scale):
        if code == "VVV":
            return special.multigammaln(dof / 2, d) - dof / 2 * np.linalg.slogdet(scale)[1]
        variances = np.diagonal(scale, axis1=-2, axis2=-1)
        return (special.gammaln((dof - 1) / 2) - (dof - 1) / 2 * np.log(variances)).sum(axis=-1)

    log = (
        log_constant(dof + n, after) - log_constant(dof, scale) + d / 2 * np.log(shrinkage / (shrinkage + n))
    )
    return log - n * d / 2 * np.log(np.pi), mean + total / (shrinkage + n)


@cache
def exact(case, code):
    """The log evidence, and the posterior mean of the sum of the two means, of "gappy" or "limited"."""
    X, cells = {
        "gappy": (GAPPY, {(1, 1): (2.0, 0), (5, 0): (2.0, 0)}),
        "limited": (LIMITED, {(1, 1): (2.0, 0), (5, 0): (3.5, 1), (5, 1): (3.0, 1)}),
    }[case]
    points, log_weights = zip(*(_nodes(*each) for each in cells.values()), strict=True)
    tables, log_weights = (
        np.tile(X, (24 ** len(cells), 1, 1)),
        sum(np.meshgrid(*log_weights, indexing="ij")).ravel(),
    )
    for (row, column), values in zip(cells, np.meshgrid(*points, indexing="ij"), strict=True):
        tables[:, row, column] = values.ravel()
    logs, means = [], []
    # The first row is in either component with equal probability.
    for labels in product(range(2), repeat=len(X) - 1):
        second = np.array([0, *labels], dtype=bool)
        (log_a, mean_a), (log_b, mean_b) = (_log_marginal(tables[:, own], code) for own in (~second, second))
        logs.append(
            np.log(2) + special.betaln(1 + second.sum(), 1 + (~second).sum()) + log_a + log_b + log_weights
        )
        means.append(mean_a + mean_b)
    return special.logsumexp(logs), np.einsum("zg,zgd->d", special.softmax(logs), means)
