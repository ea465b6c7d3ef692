"""Decision-directed learning (Scudder 1965; Agrawala 1970; Duda, Hart & Stork 2001, chapter 10).

Each new row is labelled by the current classifier, and then counted as if that label were known. The classifier
is Gaussian, with each weight, mean and precision at its mean under the conjugate posterior. Repeating the two
steps on a batch is the classification EM of Celeux & Govaert 1992. Nothing here changes its arguments.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, outer
from bayesmix.core.covariance_types import FULL, SPHERICAL, CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.spec.parameters import PriorParameters, reduce_to_form

_ONLINE_STAGES = 50


class Tally(NamedTuple):
    """What each class keeps of its rows: their number (K,), mean (K, d) and scatter matrix (K, d, d)."""

    counts: Floats
    centres: Floats
    scatters: Floats

    @classmethod
    def of(cls, rows: Floats, labels: Ints, n_classes: int) -> Self:
        d = rows.shape[1]
        tally = cls(np.zeros(n_classes), np.zeros((n_classes, d)), np.zeros((n_classes, d, d)))
        for label in set(labels.tolist()):
            members = rows[labels == label]
            tally.counts[label], tally.centres[label] = len(members), members.sum(axis=0) / len(members)
            offsets = members - tally.centres[label]
            tally.scatters[label] = offsets.T @ offsets
        return tally

    def plus(self, other: "Tally") -> "Tally":
        """Pooled about the running mean, which loses no digits far from the origin (Chan et al. 1979)."""
        counts = self.counts + other.counts
        pull, offsets = other.counts / np.maximum(counts, 1), other.centres - self.centres
        between = outer(offsets * np.sqrt(self.counts * pull)[:, None])
        return Tally(counts, self.centres + pull[:, None] * offsets, self.scatters + other.scatters + between)


@dataclass(frozen=True)
class Trainer:
    """Turns a tally into a classifier. `prior` is finite and in the form of `kind`; `weights` may be known."""

    prior: PriorParameters
    kind: CovarianceType
    weights: Floats | None

    def dof(self, tally: Tally) -> Floats:
        """The degrees of freedom behind each covariance."""
        d = tally.centres.shape[1]
        counts = tally.counts.sum() if self.kind.shared else tally.counts
        before = self.prior.dof if self.kind.form == FULL else self.prior.dof - d + 1
        return before + self._looks * counts

    @property
    def _looks(self) -> int:
        """Each row holds d looks at a spherical variance."""
        return self.prior.mean.shape[1] if self.kind.form == SPHERICAL else 1

    def classifier(self, tally: Tally) -> Mixtures:
        prior = self.prior
        pull, offsets = tally.counts / (tally.counts + prior.shrinkage), tally.centres - prior.mean
        scatters = tally.scatters + outer(offsets * np.sqrt(pull * prior.shrinkage)[:, None])
        gained = reduce_to_form(scatters.sum(axis=0) if self.kind.shared else scatters, self.kind.form)
        covariances = (prior.scale + self._looks * gained) / self.dof(tally)[:, None, None]
        weights = prior.concentration + tally.counts if self.weights is None else self.weights
        means = prior.mean + pull[:, None] * offsets
        return Mixtures((weights / weights.sum())[None], means[None], covariances[None])


class Decisions(NamedTuple):
    """For each row decided so far: its label, that label's probability, and whether it was learned from."""

    labels: Ints
    confidence: Floats
    accepted: Bools


class Stage(NamedTuple):
    """The tally after some decisions, and whether a further pass would leave them as they are."""

    tally: Tally
    decisions: Decisions
    settled: bool


def decide(classifier: Mixtures, rows: Floats, threshold: float) -> Decisions:
    probabilities = special.softmax(classifier.log_joint(rows), axis=1)
    confidence = probabilities.max(axis=1)
    return Decisions(probabilities.argmax(axis=1), confidence, confidence >= threshold)


def batch_passes(
    trainer: Trainer, before: Tally, first: Tally, rows: Floats, threshold: float, max_iter: int
) -> Iterator[Stage]:
    """Label all the rows and retrain, until no decision changes. `first` trains the first classifier."""
    decisions = decide(trainer.classifier(first), rows, threshold)
    for _ in range(max_iter):
        labels, _, accepted = decisions
        tally = before.plus(Tally.of(rows[accepted], labels[accepted], len(before.counts)))
        following = decide(trainer.classifier(tally), rows, threshold)
        settled = np.array_equal(following.labels, labels) and np.array_equal(following.accepted, accepted)
        yield Stage(tally, following if settled else decisions, settled)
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


def online_pass(trainer: Trainer, tally: Tally, rows: Floats, threshold: float) -> Iterator[Stage]:
    """Label each row in turn, for good, and retrain after each. Yields at intervals and at the end."""
    labels, confidence = np.zeros(len(rows), dtype=np.intp), np.zeros(len(rows))
    stride = -(-len(rows) // _ONLINE_STAGES)
    for at, row in enumerate(rows):
        probabilities = _row_probabilities(trainer.classifier(tally), row)
        labels[at], confidence[at] = probabilities.argmax(), probabilities.max()
        done = at + 1
        if confidence[at] >= threshold:
            tally = tally.plus(Tally.of(rows[at:done], labels[at:done], len(tally.counts)))
        if done % stride == 0 or done == len(rows):
            so_far = Decisions(labels[:done], confidence[:done], confidence[:done] >= threshold)
            yield Stage(tally, so_far, True)
