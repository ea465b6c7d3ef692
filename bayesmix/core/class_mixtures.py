"""Class probabilities and novelty from a stack of mixtures whose components each belong to a class."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, diagonal, evenly_spaced, log_sum_exp, missing_patterns
from bayesmix.core.cells import Cells, Observed, numeric_part, values_of
from bayesmix.core.mixture import Mixtures

_BLOCK_NUMBERS = 2**22
# A larger log-likelihood ratio rests on the tails, which fit worst, and grows only as its logarithm.
_TRUSTED_RATIO = 5.0
_DRAWS_FOR_TRUE_VALUES = 20  # their Monte Carlo error is then far below a standard deviation


@dataclass(frozen=True)
class ClassMixtures:
    """Mixtures whose weights sum to 1 over all classes, and the class (K,) of each component, in rising order.

    Without `powers`, class probabilities follow from Bayes' rule. With them (1 + d,), the likelihood of the whole row
    and that of each column alone are raised to these powers and multiplied (Raina et al. 2003).
    """

    mixtures: Mixtures
    class_of: Ints
    powers: Floats | None = None

    @property
    def n_classes(self) -> int:
        return int(self.class_of[-1]) + 1

    @property
    def proportions(self) -> Floats:
        """Each mixture's class proportions, (S, classes)."""
        return self.mixtures.weights @ np.eye(self.n_classes)[self.class_of]

    def take(self, draws: Ints | slice) -> "ClassMixtures":
        return replace(self, mixtures=self.mixtures.take(draws))

    def of_class(self, code: int) -> Mixtures:
        """One class's components, with weights that sum to its proportion."""
        return self.mixtures.take(np.s_[:, slice(*np.searchsorted(self.class_of, [code, code + 1]))])

    def log_joint(self, X: Observed) -> Floats:
        """log p(x, class) averaged over the stack, (n, classes)."""
        return np.column_stack([self.of_class(code).log_density(X) for code in range(self.n_classes)])

    def log_joint_by_draw(self, X: Observed) -> Floats:
        """log p(x, class) under each mixture, (S, n, classes)."""
        return np.stack(
            [self.of_class(code).log_density_by_draw(X) for code in range(self.n_classes)], axis=2
        )

    def log_likelihood(self, X: Observed, *, by_draw: bool = False) -> Floats:
        """log p(x | class), (n, classes), or under each mixture (S, n, classes)."""
        if by_draw:
            return self.log_joint_by_draw(X) - np.log(self.proportions)[:, None]
        return self.log_joint(X) - np.log(self.proportions.mean(axis=0))

    def column_likelihoods(
        self, X: Observed, columns: Iterable[int], *, by_draw: bool = False
    ) -> list[Floats]:
        """`log_likelihood` of each of these numeric columns alone."""
        return [
            replace(self, mixtures=self.mixtures.marginal([at])).log_likelihood(
                _column(X, at), by_draw=by_draw
            )
            for at in columns
        ]

    def log_probabilities(
        self, X: Observed, proportions: Floats | None = None, *, by_draw: bool = False
    ) -> Floats:
        """log P(class | x), shaped as `log_likelihood`, at the stack's own or at other `proportions`."""
        if proportions is None:
            proportions = self.proportions[:, None] if by_draw else self.proportions.mean(axis=0)
        evidence = self.log_likelihood(X, by_draw=by_draw)
        if self.powers is not None:
            columns = np.flatnonzero(self.powers[1:])
            parts = log_ratios(np.array([evidence, *self.column_likelihoods(X, columns, by_draw=by_draw)]))
            evidence = np.tensordot(self.powers[[0, *(columns + 1)]], parts, 1)
        with np.errstate(divide="ignore"):
            return special.log_softmax(evidence + np.log(proportions), axis=-1)

    def interval(self, X: Observed, prob: float, proportions: Floats | None = None) -> Floats:
        """The central interval of P(class | x) over the stack, (2, n, classes)."""
        step = max(1, _BLOCK_NUMBERS // self.proportions.size)
        bounds = []
        for start in range(0, len(X), step):
            by_draw = np.exp(self.log_probabilities(X[start : start + step], proportions, by_draw=True))
            bounds.append(np.quantile(by_draw, [(1 - prob) / 2, (1 + prob) / 2], axis=0))
        return np.concatenate(bounds, axis=1)

    def novelty(self, X: Observed) -> Floats:
        """−log₁₀ of each row's typicality in the class where that is highest, for Gaussian components.

        Typicality is the chance that a row of the same component lies farther from its mean (Aitchison, Habbema &
        Kay 1977), averaged over the stack. A class's proportion plays no part, so a rare class is not novel. Empty
        cells and categories are left out. An inexact cell counts as the true value that the class expects.
        """
        logs, X = np.zeros((self.n_classes, len(X))), numeric_part(X)
        for code, own in enumerate(logs):
            mixtures, points = self.of_class(code), values_of(X)
            if isinstance(X, Cells):
                some = mixtures.take(evenly_spaced(len(mixtures.weights), _DRAWS_FOR_TRUE_VALUES))
                points = np.where(np.isnan(points), np.nan, some.true_rows(X)[0])
            for rows, seen in missing_patterns(points):
                if len(seen):
                    own[rows] = _log_typicality(mixtures.marginal(seen), points[np.ix_(rows, seen)])
        return np.maximum(-logs.max(axis=0) / np.log(10), 0.0)


def log_ratios(log_likelihoods: Floats) -> Floats:
    """Of each class (last axis) against the likeliest, with large ones compressed. The powers apply to these."""
    gaps = log_likelihoods - log_likelihoods.max(axis=-1, keepdims=True)
    return _TRUSTED_RATIO * np.arcsinh(gaps / _TRUSTED_RATIO)


def log_likelihoods(log_joint: Floats, codes: Ints) -> Floats:
    """log p(x, class) of each labelled row and log p(x) of any other, from `log_joint` (..., n, classes)."""
    return np.where(codes >= 0, log_joint[..., np.arange(len(codes)), codes], log_sum_exp(log_joint, -1))


def _column(X: Observed, at: int) -> Observed:
    if not isinstance(X, Cells):
        return X[:, [at]]
    variances = X.errors if X.errors is None or X.errors.ndim == 2 else diagonal(X.errors)
    errors = None if variances is None else variances[:, [at]]
    return Cells(X.values[:, [at]], X.low[:, [at]], X.high[:, [at]], errors)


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
