"""Where a decision-directed learner begins: its prior, its classes and, failing those, a partition."""

from typing import Any

import numpy as np
from scipy import optimize, special

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.scaling import Scaling
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels
from bayesmix.data.sample import Sample
from bayesmix.em.decision_directed import trained
from bayesmix.spec.engines import check_engine
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, Prior, resolve_prior
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import exchangeable


def _fixed_prior(prior: object, sample: Sample) -> Prior:
    """A hierarchical prior is completed from the sample and held at the means of its hyperpriors."""
    completed = resolve_prior(prior, sample)
    if not isinstance(completed, HierarchicalPrior):
        return completed
    shrinkage = completed.shrinkage_shape / completed.shrinkage_rate
    return ConjugatePrior(
        completed.mean,
        shrinkage,
        completed.dof,
        completed.scale_mean,
        completed.concentration,
        columns=completed.columns,
    )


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
