"""The record of a decision-directed learner, and the signs that it is going wrong.

The learner cannot see its own mistakes, so it is compared with its anchor: the classifier trained only on what
was given from outside, which is the prior, the labelled rows and any starting partition.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats
from bayesmix.core.summary import count_of
from bayesmix.em.decision_directed import Decisions, Tally, Trainer

_MOST_STEPS, _FIRST_STEPS = 1000, 100
_DRIFT_LEVEL = 0.999
_DROUGHT = 12.0  # rows that a class was expected to win since it last won one: a chance of e⁻¹²
_STARVED_SHARE = 0.05
_OVERLAP = 0.05
_ENOUGH_ROWS = 25


class Ledger(NamedTuple):
    """Running totals over the rows that the learner labelled itself.

    Attributes
    ----------
    n_decided : how many there were
    doubt : the sum of the probabilities that their labels were wrong
    won : (K,)
        How many each class learned from.
    owed : (K,)
        How many each class's weight has led it to expect since it last won one.
    """

    n_decided: int
    doubt: float
    won: Floats
    owed: Floats

    def after(self, decisions: Decisions, weights: Floats) -> "Ledger":
        won = np.bincount(decisions.labels[decisions.accepted], minlength=len(weights))
        return Ledger(
            self.n_decided + len(decisions.labels),
            self.doubt + float((1 - decisions.confidence).sum()),
            self.won + won,
            np.where(won > 0, 0.0, self.owed + weights * won.sum()),
        )


class History(NamedTuple):
    """The classifier after each step, along the first axis."""

    n: np.ndarray
    counts: Floats
    weights: Floats
    means: Floats
    covariances: Floats
    drift: Floats

    @classmethod
    def step(cls, n_rows: int, trainer: Trainer, anchor: Tally, tally: Tally) -> Self:
        now = trainer.classifier(tally)
        moved = drift(trainer, anchor, tally)
        return cls(np.array([n_rows]), tally.counts[None], now.weights, now.means, now.scales, moved[None])

    def extended(self, steps: Sequence["History"]) -> "History":
        """With more steps. A long one is thinned to its beginning and an even spread over the rows."""
        history = History(*map(np.concatenate, zip(self, *steps, strict=True)))
        if len(history.n) <= _MOST_STEPS:
            return history
        spread = np.searchsorted(history.n, np.linspace(0, history.n[-1], _MOST_STEPS // 2), "right") - 1
        kept = np.union1d(np.arange(_FIRST_STEPS), spread.clip(0))
        return History(*(part[kept] for part in history))


def drift(trainer: Trainer, anchor: Tally, tally: Tally) -> Floats:
    """How far each class's mean is from its anchor's, in the anchor's standard deviations (Mahalanobis)."""
    then, now = trainer.classifier(anchor), trainer.classifier(tally)
    white = np.linalg.solve(np.linalg.cholesky(then.scales[0]), (now.means - then.means)[0, ..., None])
    return np.linalg.norm(white[..., 0], axis=1)


def _explained_drift(trainer: Trainer, anchor: Tally) -> Floats:
    """The drift that the anchor's own uncertainty about each mean would explain, by Hotelling's T²."""
    d, dof = anchor.centres.shape[1], trainer.dof(anchor)
    spare = np.maximum(dof - d + 1, 1.0)
    t_squared = d * dof / spare * special.fdtri(d, spare, _DRIFT_LEVEL)
    return np.sqrt(t_squared / (trainer.prior.shrinkage + anchor.counts))


def _emptied(trainer: Trainer, anchor: Tally, tally: Tally, ledger: Ledger) -> Bools:
    expected = trainer.classifier(anchor).weights[0] * ledger.won.sum()
    starved = (expected >= _DROUGHT) & (ledger.won < _STARVED_SHARE * expected)
    return starved | (ledger.owed >= _DROUGHT) | ((tally.counts == 0) & (anchor.counts > 0))


def alarms(
    trainer: Trainer, anchor: Tally, tally: Tally, ledger: Ledger, names: Sequence[str], max_drift: float
) -> dict[str, str]:
    """A sentence for each thing that is wrong now, under a key that stays the same from update to update."""
    found, when = {}, f"After {count_of(ledger.n_decided, 'decision')}"
    moved = drift(trainer, anchor, tally)
    for at in np.flatnonzero(moved > np.maximum(max_drift, _explained_drift(trainer, anchor))).tolist():
        found[f"drift {at}"] = (
            f"{when}, {names[at]} has drifted {moved[at]:.2g} standard deviations from where it was first "
            "placed. Either the rows have changed, or wrong labels are feeding on themselves. Check history_, "
            "and label some recent rows."
        )
    for at in np.flatnonzero(_emptied(trainer, anchor, tally, ledger)).tolist():
        found[f"empty {at}"] = (
            f"{when}, {names[at]} has emptied: it has won {count_of(int(ledger.won[at]), 'row')}"
            f"{', none of them lately' if ledger.won[at] and ledger.owed[at] >= _DROUGHT else ''}. Either it is "
            "absent, or another class is taking its rows. Label some of them, or give the known weights."
        )
    if ledger.n_decided >= _ENOUGH_ROWS and not ledger.won.any():
        found["idle"] = f"{when}, none has reached the threshold, so nothing was learned from them. Lower it."
    elif ledger.n_decided >= _ENOUGH_ROWS and ledger.doubt > _OVERLAP * ledger.n_decided:
        found["overlap"] = (
            f"{when}, about {ledger.doubt / ledger.n_decided:.0%} are expected to be wrong, because the classes "
            "overlap. Learning from such labels pushes the means apart and shrinks the variances, however many "
            "rows arrive. RecursiveMixture and EMMixture do not have this bias."
        )
    return found
