"""Class probabilities from a stack of mixtures whose components each belong to a class."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures

_BLOCK_NUMBERS = 2**22


@dataclass(frozen=True)
class ClassMixtures:
    """Mixtures whose weights sum to 1 over all classes, and the class (K,) of each component, in rising order."""

    mixtures: Mixtures
    class_of: Ints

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

    def log_joint(self, X: Observed, proportions: Floats | None = None) -> Floats:
        """log p(x, class) averaged over the stack, (n, classes), or what it is under other `proportions`."""
        joint = np.column_stack([self.of_class(code).log_density(X) for code in range(self.n_classes)])
        return (
            joint if proportions is None else joint + _log_ratio(proportions, self.proportions.mean(axis=0))
        )

    def log_joint_by_draw(self, X: Observed) -> Floats:
        """log p(x, class) under each mixture, (S, n, classes)."""
        return np.stack(
            [self.of_class(code).log_density_by_draw(X) for code in range(self.n_classes)], axis=2
        )

    def log_probabilities(self, X: Observed, proportions: Floats | None = None) -> Floats:
        return special.log_softmax(self.log_joint(X, proportions), axis=1)

    def interval(self, X: Observed, prob: float, proportions: Floats | None = None) -> Floats:
        """The central interval of P(class | x) over the stack, (2, n, classes)."""
        shift = 0.0 if proportions is None else _log_ratio(proportions, self.proportions)[:, None]
        step = max(1, _BLOCK_NUMBERS // self.proportions.size)
        bounds = []
        for start in range(0, len(X), step):
            by_draw = special.softmax(self.log_joint_by_draw(X[start : start + step]) + shift, axis=2)
            bounds.append(np.quantile(by_draw, [(1 - prob) / 2, (1 + prob) / 2], axis=0))
        return np.concatenate(bounds, axis=1)


def _log_ratio(new: Floats, old: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(new) - np.log(old)


def log_likelihoods(log_joint: Floats, codes: Ints) -> Floats:
    """log p(x, class) of each labelled row and log p(x) of any other, from `log_joint` (..., n, classes)."""
    return np.where(codes >= 0, log_joint[..., np.arange(len(codes)), codes], log_sum_exp(log_joint, -1))
