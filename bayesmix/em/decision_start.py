"""Where a decision-directed learner begins: its prior, its classes and, failing those, a partition."""

from typing import Any

import numpy as np
from scipy import optimize, special

from bayesmix.core.arguments import is_auto, known_weights, whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.limits import check_size
from bayesmix.core.scaling import Scaling
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels
from bayesmix.em.decision_directed import Tally, Trainer
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, resolve_prior
from bayesmix.spec.weights import exchangeable


def fixed_prior(prior: object, rows: Floats) -> ConjugatePrior:
    """A conjugate prior. A hierarchical one is completed from `rows` and held at the means of its hyperpriors."""
    completed = resolve_prior(prior, rows)
    if isinstance(completed, HierarchicalPrior):
        shrinkage = completed.shrinkage_shape / completed.shrinkage_rate
        return ConjugatePrior(
            completed.mean, shrinkage, completed.dof, completed.scale_mean, completed.concentration
        )
    if not isinstance(completed, ConjugatePrior):
        raise ValueError(
            f"DecisionDirected retrains in closed form, which {type(prior).__name__} does not allow. "
            "Use a ConjugatePrior, such as ConjugatePrior.from_labelled(X, y)."
        )
    return completed


def classes_of(prior: ConjugatePrior, labels: Any, n_rows: int) -> np.ndarray:
    """The prior's classes, or else those in `labels`, if they can be matched with the prior's components."""
    if prior.classes is not None:
        return np.array(prior.classes)
    found = np.arange(0) if labels is None else encode_labels(labels, n_rows)[0]
    return found if len(found) >= (prior.n_components or 0) else np.arange(0)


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


def class_count(
    n_components: object, weights: Any, prior: ConjugatePrior, classes: np.ndarray, start: Ints | None
) -> int:
    n_groups = 0 if start is None else int(start.max()) + 1
    if weights is not None:
        count = len(known_weights(weights, n_components))
    elif is_auto(n_components):
        count = prior.n_components or max(len(classes), n_groups)
    else:
        count = whole_number(n_components, "n_components")
    if not count:
        raise ValueError(
            "DecisionDirected needs a classifier to start from. Pass labels= for a few rows of each class, a "
            "prior that differs by component (ConjugatePrior.from_labelled), start=, or at least n_components."
        )
    if len(classes) > count:
        raise ValueError(f"There are {len(classes)} classes, so n_components cannot be {count}. Raise it.")
    if n_groups not in (0, count):
        raise ValueError(
            f"start has {count_of(n_groups, 'group')}; give it one for each of {count} components."
        )
    check_size(n_components=count)
    return count


def starting_labels(
    trainer: Trainer, rows: Floats, codes: Ints, start: Ints | None, seed: int
) -> Ints | None:
    """Provisional components for `rows`, or None if the prior and the labelled rows already make a classifier."""
    count, labelled = len(trainer.prior.dof), codes != UNLABELLED
    given = Tally.of(rows[labelled], codes[labelled], count)
    unlabelled_kinds = exchangeable(*trainer.prior.traits)[given.counts == 0]
    if start is None and len(set(unlabelled_kinds)) == len(unlabelled_kinds):
        return None
    groups = _k_means(rows, count, seed) if start is None else start
    if labelled.any() or trainer.prior.differs_by_component:
        shares = special.softmax(trainer.classifier(given).log_joint(rows), axis=1)
        # One labelled row outweighs all the guesses.
        shares[labelled] = len(rows) * np.eye(count)[codes[labelled]]
        agreement = np.array([shares[groups == group].sum(axis=0) for group in range(count)])
    elif start is None and trainer.weights is not None:
        agreement = np.outer(np.bincount(groups, minlength=count), trainer.weights)
    else:
        return groups
    return np.where(labelled, codes, optimize.linear_sum_assignment(agreement, maximize=True)[1][groups])


def _k_means(rows: Floats, count: int, seed: int) -> Ints:
    from sklearn.cluster import KMeans

    if len(rows) < count:
        raise ValueError(
            f"Nothing tells the {count} components apart, and {count_of(len(rows), 'complete row')} cannot. "
            "Pass more rows, labels for each class, or a prior that differs by component."
        )
    search = KMeans(count, n_init=10, random_state=seed % 2**32)
    return search.fit_predict(Scaling.of(rows).apply(rows)).astype(np.intp)
