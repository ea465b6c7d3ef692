"""Decision-directed learning (Scudder 1965; Agrawala 1970; Duda, Hart & Stork 2001, chapter 10).

Each new row is labelled by the current classifier, and then counted as if that label were known. The classifier
is Gaussian, with each weight, mean and precision at its mean under the conjugate posterior. Repeating the two
steps on a batch is the classification EM of Celeux & Govaert 1992. Nothing here changes its arguments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.mixture import Mixtures
from bayesmix.spec.gaussian import SufficientStats, covariance_at_mean_precision, update
from bayesmix.spec.specification import Specification

# An online pass adds so many steps to the history, which is enough to plot and costs little beside its rows.
_ONLINE_STAGES = 50


def trained(spec: Specification, stats: SufficientStats) -> Mixtures:
    """The classifier after the rows in `stats`."""
    posterior = update(spec.prior, spec.covariance_type, stats)
    weights = posterior.concentration if spec.weights is None else spec.weights
    covariances = covariance_at_mean_precision(posterior, spec.covariance_type.form)
    return Mixtures((weights / weights.sum())[None], posterior.mean[None], covariances[None])


class Decisions(NamedTuple):
    """For each row decided so far: its label, that label's probability, and whether it was learned from."""

    labels: Ints
    confidence: Floats
    accepted: Bools


class Stage(NamedTuple):
    """The statistics after some decisions, and whether a further pass would leave them as they are."""

    stats: SufficientStats
    decisions: Decisions
    settled: bool


def decide(classifier: Mixtures, rows: Floats, threshold: float) -> Decisions:
    probabilities = special.softmax(classifier.log_joint(rows), axis=1)
    confidence = probabilities.max(axis=1)
    return Decisions(probabilities.argmax(axis=1), confidence, confidence >= threshold)


def batch_passes(
    spec: Specification,
    before: SufficientStats,
    first: SufficientStats,
    rows: Floats,
    threshold: float,
    max_iter: int,
) -> Iterator[Stage]:
    """Label all the rows and retrain, until no decision changes. `first` trains the first classifier."""
    decisions = decide(trained(spec, first), rows, threshold)
    for _ in range(max_iter):
        labels, _, accepted = decisions
        stats = before.pooled_with(SufficientStats.of(rows[accepted], labels[accepted], len(before.counts)))
        following = decide(trained(spec, stats), rows, threshold)
        settled = np.array_equal(following.labels, labels) and np.array_equal(following.accepted, accepted)
        yield Stage(stats, following if settled else decisions, settled)
        if settled:
            return
        decisions = following


def _row_probabilities(classifier: Mixtures, row: Floats) -> Floats:
    """As `decide` finds them, without the set-up that pays only on many rows."""
    roots = np.linalg.cholesky(classifier.scales[0])
    white = np.linalg.solve(roots, (row - classifier.means[0])[..., None])[..., 0]
    terms = np.log(classifier.weights[0]) - (np.log(diagonal(roots)) + white**2 / 2).sum(axis=1)
    odds = np.exp(terms - terms.max())
    return odds / odds.sum()


def online_pass(
    spec: Specification, stats: SufficientStats, rows: Floats, threshold: float
) -> Iterator[Stage]:
    """Label each row in turn, for good, and retrain after each. Yields at intervals and at the end."""
    labels, confidence = np.zeros(len(rows), dtype=np.intp), np.zeros(len(rows))
    stride = -(-len(rows) // _ONLINE_STAGES)
    for at, row in enumerate(rows):
        probabilities = _row_probabilities(trained(spec, stats), row)
        labels[at], confidence[at] = probabilities.argmax(), probabilities.max()
        done = at + 1
        if confidence[at] >= threshold:
            stats = stats.pooled_with(SufficientStats.of(rows[at:done], labels[at:done], len(stats.counts)))
        if done % stride == 0 or done == len(rows):
            so_far = Decisions(labels[:done], confidence[:done], confidence[:done] >= threshold)
            yield Stage(stats, so_far, True)
