"""Decision-directed learning (Scudder 1965; Agrawala 1970; Duda, Hart & Stork 2001, chapter 10).

Each new row is labelled by the current classifier, and then counted as if that label were known. The classifier
is Gaussian, with each weight, mean and precision at its mean under the conjugate posterior. Repeating the two
steps on a batch is the classification EM of Celeux & Govaert 1992. Nothing here changes its arguments.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels
from bayesmix.data.sample import Sample
from bayesmix.spec.engines import check_engine
from bayesmix.spec.gaussian import SufficientStats, covariance_at_mean_precision, update
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, Prior, resolve_prior
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import exchangeable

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


# The statistics after some decisions, those decisions, and whether a further pass would leave them as they are.
Stage = tuple[SufficientStats, Decisions, bool]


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
        yield stats, following if settled else decisions, settled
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
            yield stats, so_far, True


def _fixed_prior(prior: object, sample: Sample) -> Prior:
    """A hierarchical prior is completed from the sample and held at the means of its hyperpriors."""
    full = resolve_prior(prior, sample)
    if not isinstance(full, HierarchicalPrior):
        return full
    shrinkage, scale = full.shrinkage_shape / full.shrinkage_rate, full.scale_mean
    return ConjugatePrior(full.mean, shrinkage, full.dof, scale, full.concentration, columns=full.columns)


def specify_learner(
    sample: Sample,
    n_components: Any,
    covariance_type: str,
    prior: Any,
    *,
    weights: Any,
    labels: Any,
    start: Ints | None,
) -> Specification:
    """The model, with no rows. "auto" takes K from the weights, the prior, the labels or the start."""
    prior = _fixed_prior(prior, sample)
    n_classes = 0 if labels is None else len(encode_labels(labels, len(sample.rows.values))[0])
    if n_classes < (prior.n_components or 0):
        # Too few to be matched with the prior's components, so they are its classes or its components' numbers.
        labels = None
    n_clusters = 0 if start is None else int(start.max()) + 1
    if is_auto(n_components) and weights is None:
        n_named = len(getattr(prior, "classes", None) or ())
        n_components = prior.n_components or max(n_named, n_classes, n_clusters)
        if not n_components:
            raise ValueError(
                "DecisionDirected needs a classifier to start from. Pass labels= for a few rows of each class, a "
                "prior that differs by component (ConjugatePrior.from_labelled), start=, or at least n_components."
            )
    spec = specify(sample, n_components, covariance_type, prior, labels=labels, weights=weights)
    check_engine("decision", spec)
    if n_clusters not in (0, spec.most_components):
        raise ValueError(
            f"start has {count_of(n_clusters, 'cluster')}; give it one for each of {spec.most_components} components."
        )
    return spec.with_rows(np.zeros((0, spec.n_features)))


def label_codes(labels: Any, n_rows: int, classes: np.ndarray, n_classes: int) -> Ints:
    """The component of each labelled row. Where no class is named, labels are the components' numbers."""
    if labels is None:
        return np.full(n_rows, UNLABELLED)
    found, codes = encode_labels(labels, n_rows)
    known = classes.tolist() or list(range(n_classes))
    for label in found.tolist():
        if label not in known:
            raise ValueError(
                f"labels has {label!r}, but the classes are {listing(map(repr, known), 20)}. They are fixed at "
                "the start, by the prior's classes or the first labels."
            )
    return np.array([*map(known.index, found.tolist()), UNLABELLED])[codes]


def starting_labels(
    spec: Specification, rows: Floats, codes: Ints, start: Ints | None, seed: int
) -> Ints | None:
    """Provisional components for `rows`, or None if the prior and the labelled rows already make a classifier."""
    count, labelled = spec.most_components, codes != UNLABELLED
    given = SufficientStats.of(rows[labelled], codes[labelled], count)
    unlabelled = exchangeable(*spec.prior.traits)[given.counts == 0]
    if start is None and len(set(unlabelled)) == len(unlabelled):
        return None
    clusters = _k_means(rows, count, seed) if start is None else start
    if labelled.any() or spec.prior.differs_by_component:
        shares = special.softmax(trained(spec, given).log_joint(rows), axis=1)
        # One labelled row outweighs all the guesses.
        shares[labelled] = len(rows) * np.eye(count)[codes[labelled]]
        agreement = np.array([shares[clusters == cluster].sum(axis=0) for cluster in range(count)])
    elif start is None and spec.weights is not None:
        agreement = np.outer(np.bincount(clusters, minlength=count), spec.weights)
    else:
        return clusters
    return np.where(labelled, codes, optimize.linear_sum_assignment(agreement, maximize=True)[1][clusters])


def _k_means(rows: Floats, count: int, seed: int) -> Ints:
    from sklearn.cluster import KMeans

    if len(rows) < count:
        raise ValueError(
            f"Nothing tells the {count} components apart, and {count_of(len(rows), 'complete row')} cannot. "
            "Pass more rows, labels for each class, or a prior that differs by component."
        )
    search = KMeans(count, n_init=10, random_state=seed % 2**32)
    return search.fit_predict(Scaling.of(rows).apply(rows)).astype(np.intp)
