"""The record of a decision-directed learner, and the signs that it is going wrong.

The learner cannot see its own mistakes, so it is compared with its baseline: the classifier trained only on what
was given from outside, which is the prior, the labelled rows and any starting partition.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats
from bayesmix.core.exceptions import Note
from bayesmix.core.summary import count_of
from bayesmix.em.decision_directed import Decisions, trained
from bayesmix.spec.gaussian import SufficientStats, update, wishart_dof
from bayesmix.spec.specification import Specification

_MOST_STEPS = 1000  # of the history, whose memory is bounded
# Drift is tested at every update, so a false alarm must be rare.
_DRIFT_LEVEL = 0.999
# A class that was expected to win so many rows wins none by a chance of e⁻¹².
_SURPRISING_ROWS = 12.0
# A class that wins less than this share of its expected rows is as good as empty.
_SCARCE_SHARE = 0.05
# With this share of labels wrong, two equal classes' variances come out about a sixth too small.
_OVERLAP = 0.05


class DecisionTotals(NamedTuple):
    """Running totals over the rows that the learner labelled itself.

    Attributes
    ----------
    n_decided : how many there were
    expected_errors : the sum of the probabilities that their labels were wrong
    won : (K,)
        How many each class learned from.
    expected_since_win : (K,)
        How many each class's weight has led it to expect since it last won one.
    """

    n_decided: int
    expected_errors: float
    won: Floats
    expected_since_win: Floats

    def after(self, decisions: Decisions, weights: Floats) -> "DecisionTotals":
        won = np.bincount(decisions.labels[decisions.accepted], minlength=len(weights))
        return DecisionTotals(
            self.n_decided + len(decisions.labels),
            self.expected_errors + float((1 - decisions.confidence).sum()),
            self.won + won,
            np.where(won > 0, 0.0, self.expected_since_win + weights * won.sum()),
        )


class DecisionHistory(NamedTuple):
    """The classifier after each step, along the first axis."""

    n: np.ndarray
    counts: Floats
    weights: Floats
    means: Floats
    covariances: Floats
    drift: Floats

    @classmethod
    def step(
        cls, n_rows: int, spec: Specification, baseline: SufficientStats, stats: SufficientStats
    ) -> Self:
        now = trained(spec, stats)
        moved = drift(spec, baseline, stats)
        return cls(np.array([n_rows]), stats.counts[None], now.weights, now.means, now.scales, moved[None])

    def extended(self, steps: Sequence["DecisionHistory"]) -> "DecisionHistory":
        """With more steps. A long one is thinned, least at its beginning, where the classifier moves most."""
        history = DecisionHistory(*map(np.concatenate, zip(self, *steps, strict=True)))
        if len(history.n) <= _MOST_STEPS:
            return history
        marks = np.linspace(0, 1, _MOST_STEPS // 2) ** 2 * history.n[-1]
        kept = np.union1d(0, (np.searchsorted(history.n, marks, "right") - 1).clip(0))
        return DecisionHistory(*(part[kept] for part in history))


def drift(spec: Specification, baseline: SufficientStats, stats: SufficientStats) -> Floats:
    """How far each class's mean is from its baseline's, in the baseline's standard deviations (Mahalanobis)."""
    then, now = trained(spec, baseline), trained(spec, stats)
    white = np.linalg.solve(np.linalg.cholesky(then.scales[0]), (now.means - then.means)[0, ..., None])
    return np.linalg.norm(white[..., 0], axis=1)


def _explained_drift(spec: Specification, baseline: SufficientStats) -> Floats:
    """The drift that the baseline's own uncertainty about each mean would explain, by Hotelling's T²."""
    posterior, d = update(spec.prior.finite(), spec.covariance_type, baseline), spec.n_features
    dof = wishart_dof(posterior.dof, spec.covariance_type.form, d)
    spare = np.maximum(dof - d + 1, 1.0)
    t_squared = d * dof / spare * special.fdtri(d, spare, _DRIFT_LEVEL)
    return np.sqrt(t_squared / posterior.shrinkage)


def alarms(
    spec: Specification,
    baseline: SufficientStats,
    stats: SufficientStats,
    totals: DecisionTotals,
    max_drift: float,
) -> Iterator[Note]:
    """What is wrong now, under topics that stay the same from update to update."""
    names = [f"class {name!r}" for name in spec.classes.tolist()]
    names += [f"component {at}" for at in range(len(names), spec.most_components)]
    when, moved = f"After {count_of(totals.n_decided, 'decision')}", drift(spec, baseline, stats)
    for at in np.flatnonzero(moved > np.maximum(max_drift, _explained_drift(spec, baseline))).tolist():
        text = (
            f"{when}, {names[at]} has drifted {moved[at]:.2g} standard deviations from where it was first placed. Either "
            "the rows have changed, or it has learned from wrong labels. Check history_, and label some recent rows."
        )
        yield Note(f"drift {at}", text)
    expected = trained(spec, baseline).weights[0] * totals.won.sum()
    scarce = (expected >= _SURPRISING_ROWS) & (totals.won < _SCARCE_SHARE * expected)
    stopped = totals.expected_since_win >= _SURPRISING_ROWS
    for at in np.flatnonzero(scarce | stopped | ((stats.counts == 0) & (baseline.counts > 0))).tolist():
        lately = ", none of them lately" if totals.won[at] and stopped[at] else ""
        text = (
            f"{when}, {names[at]} has emptied: it has won {count_of(int(totals.won[at]), 'row')}{lately}. Either it is "
            "absent, or another class is taking its rows. Label some of them, or give the known weights."
        )
        yield Note(f"empty {at}", text)
    if totals.n_decided * _OVERLAP <= 1:  # too few to tell that share from a single error
        return
    if not totals.won.any():
        yield Note(
            "idle", f"{when}, none has reached the threshold, so nothing was learned from them. Lower it."
        )
    elif (share := totals.expected_errors / totals.n_decided) > _OVERLAP:
        text = (
            f"{when}, about {share:.0%} are expected to be wrong, because the classes overlap. Learning from such labels "
            "pushes the means apart and shrinks the variances. RecursiveMixture and EMMixture do not have this bias."
        )
        yield Note("overlap", text)
