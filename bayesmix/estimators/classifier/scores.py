"""How good a classifier's predictions are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import Block, count_of

_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Predictions against the known classes of some rows. For each score, lower is better.

    Attributes
    ----------
    error : the share of rows that are misclassified
    log_loss : the mean of −log P(true class), with probabilities floored at 1e-15
    brier : the mean squared distance from the probabilities to the truth, from 0 to 2
    cost : the mean cost of the predictions; without a cost matrix, `error`
    confusion : DataFrame of counts, true class by predicted class
    probabilities : DataFrame, row by class
    """

    error: float
    log_loss: float
    brier: float
    cost: float
    confusion: pd.DataFrame
    probabilities: pd.DataFrame

    @classmethod
    def of(
        cls, probabilities: Floats, codes: Ints, classes: list[Any], cost: Floats, index: pd.Index
    ) -> Self:
        """Score the rows whose code is not negative."""
        known = codes >= 0
        if not known.any():
            raise ValueError("y has no labelled row to score.")
        probabilities, codes, identity = probabilities[known], codes[known], np.eye(len(classes), dtype=int)
        predicted, truth = least_cost(probabilities, cost), identity[codes]
        return cls(
            float(np.mean(predicted != codes)),
            abs(float(np.log(np.maximum(probabilities[truth == 1], _LEAST_PROBABILITY)).mean())),
            float(((probabilities - truth) ** 2).sum(axis=1).mean()),
            float(cost[codes, predicted].mean()),
            pd.DataFrame(
                truth.T @ identity[predicted],
                pd.Index(classes, name="true"),
                pd.Index(classes, name="predicted"),
            ),
            pd.DataFrame(probabilities, index[known], classes),
        )

    @property
    def n_rows(self) -> int:
        return len(self.probabilities)

    def blocks(self) -> list[Block]:
        """A sentence and the confusion table, for a summary."""
        cost = "" if self.cost == self.error else f", mean cost {self.cost:.4g}"
        return [
            f"On {count_of(self.n_rows, 'labelled row')}: error {self.error:.4f}, log loss {self.log_loss:.4f}, "
            f"Brier score {self.brier:.4f}{cost}.",
            self.confusion,
        ]

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.blocks()))


def least_cost(probabilities: Floats, cost: Floats) -> Ints:
    """The prediction with the least expected cost."""
    return (probabilities @ (cost - cost.max(axis=1, keepdims=True))).argmin(axis=1)
