"""How unlike every class a row is.

A row's typicality in a component is the chance that a row of that component lies farther from its mean
(Aitchison, Habbema & Kay 1977). In a class it is that of the component that the row would come from, averaged
over the posterior. It has no units, and a class's proportion plays no part, so a rare class is not novel.
"""

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, evenly_spaced, log_sum_exp, missing_patterns
from bayesmix.core.cells import Cells, Observed, numeric_part, values_of
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.mixture import Mixtures

_DRAWS_FOR_TRUE_VALUES = 20  # their Monte Carlo error is then far below a standard deviation


def _log_tail(distances: Floats, n_features: int) -> Floats:
    """log P(χ² > distance). Past underflow it is the first term of the asymptotic series."""
    shape, half = n_features / 2, np.maximum(distances, 1e-300) / 2
    tail = special.gammaincc(shape, half)
    far = special.xlogy(shape - 1, half) - half - special.gammaln(shape)
    return np.where(tail > 1e-300, np.log(np.maximum(tail, 1e-300)), far)


def _log_typicality(gaussians: Mixtures, X: Floats) -> Floats:
    """For complete rows."""
    d, used, result = X.shape[1], gaussians.weights > 0, np.empty(len(X))
    log_dets = np.linalg.slogdet(gaussians.scales[used])[1]
    peaks = np.log(gaussians.weights[used]) - (log_dets + d * np.log(2 * np.pi)) / 2
    for rows, terms in gaussians.log_terms(X):
        shares = terms - log_sum_exp(terms, 1)[:, None]
        tails = _log_tail(2 * (peaks[:, None] - terms[used]), d)
        result[rows] = log_sum_exp(shares[used] + tails, 0) - np.log(len(used))
    return result


def novelty(gaussians: ClassMixtures, X: Observed) -> Floats:
    """−log₁₀ of each row's typicality in the class where that is highest.

    Empty cells and categories are left out. An interval or a value with an error counts as the true value that the
    class expects.
    """
    logs, X = np.zeros((gaussians.n_classes, len(X))), numeric_part(X)
    for code, own in enumerate(logs):
        mixtures, points = gaussians.of_class(code), values_of(X)
        if isinstance(X, Cells):
            some = mixtures.take(evenly_spaced(len(mixtures.weights), _DRAWS_FOR_TRUE_VALUES))
            points = np.where(np.isnan(points), np.nan, some.true_rows(X)[0])
        for rows, seen in missing_patterns(points):
            if len(seen):
                own[rows] = _log_typicality(mixtures.marginal(seen), points[np.ix_(rows, seen)])
    return np.maximum(-logs.max(axis=0) / np.log(10), 0.0)
