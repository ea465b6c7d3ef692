"""How good a classifier's predictions are, on given rows or by cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from joblib import delayed
from sklearn.base import clone

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, silenced, warn
from bayesmix.core.runtime import Seed, in_parallel, progress_bar, resolve_seed
from bayesmix.core.summary import Block, count_of, listing
from bayesmix.data.errors import errors_of_rows
from bayesmix.data.labels import UNLABELLED, known_labels, read_classes, warn_if_rows_reordered
from bayesmix.data.rows import read_weights
from bayesmix.data.table import as_frame, for_rows
from bayesmix.estimators.classifier.choice import stratified_folds
from bayesmix.spec.classes import cost_matrix

if TYPE_CHECKING:
    from bayesmix.estimators.classifier.estimator import MixtureDiscriminant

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
        cls, probabilities: pd.DataFrame, codes: Ints, cost: Floats, weights: Floats | None = None
    ) -> Self:
        """Score the rows whose code is not negative, each as often as its weight says."""
        weights = np.ones(len(codes), dtype=int) if weights is None else weights
        known = (codes >= 0) & (weights > 0)
        if not known.any():
            raise ValueError("y has no labelled row to score.")
        table, codes, weights, classes = (
            probabilities[known],
            codes[known],
            weights[known],
            probabilities.columns,
        )
        stated, identity = table.to_numpy(), np.eye(len(classes), dtype=int)
        predicted, truth = least_cost(stated, cost), identity[codes]
        by_row = (
            predicted != codes,
            -np.log(np.maximum(stated[truth == 1], _LEAST_PROBABILITY)),
            ((stated - truth) ** 2).sum(axis=1),
            cost[codes, predicted],
        )
        error, log_loss, brier, mean_cost = np.average(by_row, axis=1, weights=weights).tolist()
        counts = truth.T * weights @ identity[predicted]
        confusion = pd.DataFrame(counts, classes.rename("true"), classes.rename("predicted"))
        return cls(error, log_loss, brier, mean_cost, confusion, table)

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


def cross_validate(
    estimator: "MixtureDiscriminant",
    X: Any,
    y: Any,
    *,
    folds: Any = 5,
    errors: Any = None,
    sample_weight: Any = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Scores:
    """Score each labelled row by a fit that did not see it. The model is chosen afresh in each fold.

    Rows with no label inform every fit. So does the only row of a class, which is therefore not scored.

    Parameters
    ----------
    folds : int, or each row's fold
        A number deals each class's rows evenly among so many folds.
    errors, sample_weight : as for `MixtureDiscriminant.fit`
        A row is held out with all its weight, and counts by it in the scores.
    random_state : int, generator or None
        Seeds the folds, and the fits if the estimator has no seed of its own.
    n_jobs : int, optional
        Folds to fit at once, through joblib. The answer does not depend on it.

    Returns
    -------
    Scores
        With `error`, `log_loss`, `brier`, `cost`, `confusion`, `n_rows` and the held-out `probabilities`.
    """
    frame, named = as_frame(X)
    weights = read_weights(for_rows(sample_weight, X, frame, "sample_weight"), frame.index)
    errors = for_rows(errors, X, frame, "errors")
    frame = frame if named else frame.set_axis(range(frame.shape[1]), axis=1)
    warn_if_rows_reordered(X, folds=folds)
    classes, codes = read_classes(known_labels(X, y, estimator.unlabelled, "y"), len(frame))
    cost, seed = cost_matrix(estimator.cost, classes.tolist()), resolve_seed(random_state)
    held_out = _held_out(folds, codes, classes, seed)
    labels = np.where(codes == UNLABELLED, np.array(None), classes.astype(object)[codes])
    own_seed = seed if estimator.random_state is None else resolve_seed(estimator.random_state)
    model = clone(estimator).set_params(random_state=own_seed, progress=False)
    probabilities, doubtful = np.zeros((len(codes), len(classes))), 0
    with progress_bar("Cross-validating", len(held_out), progress) as advance:
        jobs = (delayed(_fold)(model, frame, labels, errors, weights, held) for held in held_out)
        for held, (found, converged) in zip(held_out, in_parallel(jobs, n_jobs), strict=True):
            probabilities[held], doubtful = found, doubtful + (not converged)
            advance(1)
    if doubtful:
        warn(
            f"The fit had not converged in {doubtful} of {len(held_out)} folds, so the scores are rough. Raise "
            "max_sweeps (or thin, if you gave it), or under EM max_iter.",
            ConvergenceWarning,
        )
    scored = np.where(np.any(held_out, axis=0), codes, UNLABELLED)
    return Scores.of(pd.DataFrame(probabilities, frame.index, classes.tolist()), scored, cost, weights)


def _held_out(folds: Any, codes: Ints, classes: np.ndarray, seed: int) -> list[Bools]:
    if np.ndim(folds) == 0:
        folds = stratified_folds(codes, whole_number(folds, "folds", 2), seed)
    folds = np.asarray(folds)
    if folds.shape != codes.shape:
        raise ValueError(
            f"folds has shape {folds.shape}. Give a number, or one fold for each of {len(codes)} rows."
        )
    confined = np.array([len(np.unique(folds[codes == code])) < 2 for code in range(len(classes))])
    if confined.all():
        raise ValueError("Cross-validation needs a class with labelled rows in two folds. Label more rows.")
    if confined.any():
        warn(
            f"Class {listing(classes[confined])} has rows in only one fold, so they are fitted and not scored.",
            DataWarning,
        )
    scored = (codes != UNLABELLED) & ~confined[codes]
    return [scored & (folds == fold) for fold in np.unique(folds[scored])]


def _fold(
    model: "MixtureDiscriminant",
    frame: Any,
    labels: np.ndarray,
    errors: Any,
    weights: Floats | None,
    held: Bools,
) -> tuple[Floats, bool]:
    # Notes on the data would repeat for each fold, and the caller reports on convergence.
    with silenced():
        fit = clone(model).fit(
            frame[~held],
            labels[~held],
            errors=errors_of_rows(errors, ~held),
            sample_weight=None if weights is None else weights[~held],
        )
        return fit.predict_proba(frame[held], errors=errors_of_rows(errors, held)), fit.converged_
