"""From a user's arguments to a `Specification`, with every contradiction among them explained."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bayesmix.core.arguments import candidate_counts, is_auto, known_weights
from bayesmix.core.arrays import Ints
from bayesmix.core.covariance_types import CovarianceType, parse_type, parse_types
from bayesmix.core.exceptions import warn
from bayesmix.core.summary import count_of
from bayesmix.data.labels import UNLABELLED, encode_labels, encode_partition, in_class_order
from bayesmix.data.rows import read_weights
from bayesmix.data.sample import Sample
from bayesmix.spec.classes import (
    any_given,
    class_concentrations,
    class_proportions,
    component_counts,
    dealt_to_components,
    families,
    for_em,
    matched,
    of_each_class,
    sharing_options,
)
from bayesmix.spec.priors import ConjugatePrior, count_log_prior, is_given, resolve_prior
from bayesmix.spec.specification import Marks, Specification
from bayesmix.spec.structures import Structure, default_structures, listed_structures

# The largest K that "auto" has EM try, as in mclust.
EM_AUTO_MOST = 9


def specify(
    sample: Sample,
    n_components: Any,
    covariance_type: Any,
    prior: Any = None,
    *,
    inference: str = "bayes",
    n_components_prior: Any = None,
    labels: Any = None,
    start: Any = None,
    weights: Any = None,
    sample_weight: Any = None,
    noise: bool = False,
    n_rows: int | None = None,
) -> Specification:
    """Check a user's arguments against each other and against the data.

    Parameters
    ----------
    inference : {"bayes", "averaging", "em"}
        It decides what `prior=None` and "auto" stand for. "averaging" is Bayes by an engine that takes several
        covariance types, and `covariance_type=None` for the default ones.
    n_rows : int, optional
        The number of input rows, where `sample` holds only some of them. Their `sample_weight` then comes here.
    """
    by_em, d = inference == "em", sample.training.shape[1]
    structures: tuple[Structure, ...] = ()
    # A model that the user has stated in full gets the posterior of the very numbers that were given.
    as_given = by_em or (is_given(prior) and isinstance(n_components, Integral))
    if inference == "averaging":
        structures = _structures(covariance_type, prior, sample)
        covariance_type, prior = structures[0].covariance_type.code, structures[0].prior
    types = parse_types(covariance_type, d) if by_em else [parse_type(covariance_type, d, conjugate=True)]
    if noise and sample.rows.categories is not None:
        raise ValueError(
            "noise=True is uniform on numeric columns, and cannot go with categorical=. Leave one out."
        )
    bare = _rows_only(sample, types, prior, as_given)
    n_rows = len(sample.rows.values) if n_rows is None else n_rows
    prior = _prior_for_em(prior, sample) if by_em else resolve_prior(prior, sample)
    if weights is not None:
        weights = known_weights(weights, n_components)
        n_components = len(weights)
    if is_auto(n_components):
        n_components = getattr(prior, "n_components", None) or n_components
    classes, codes = _known_components(labels, n_rows, getattr(prior, "classes", None))
    partition = None if start is None else _partition(start, n_rows, noise)
    if by_em:
        n_components = _counts_for_em(n_components, len(classes), partition)
    log_count_prior = count_log_prior(n_components, n_components_prior)
    most = len(log_count_prior) - 1
    _check_room_for_classes(len(classes), most)
    if partition is not None:
        partition = _start(partition, codes, most, slice(None) if by_em else sample.rows.fitted)
    by_row = (
        sample.rows.weights if sample_weight is None else read_weights(sample_weight, pd.RangeIndex(n_rows))
    )
    spec = replace(
        bare,
        marks=Marks(by_row, codes, partition),
        stated_priors=(prior,),
        log_count_priors=(log_count_prior,),
        classes=classes,
        weights=weights,
        noise=noise,
        structures=structures if len(structures) > 1 else (),
    )
    for alternative in () if by_em else spec.alternatives:
        alternative.check_priors()
    return spec


def _structures(covariance_type: Any, prior: Any, sample: Sample) -> tuple[Structure, ...]:
    """A prior of the user's was written for VVV, unless they name a type."""
    completed = resolve_prior(prior, sample)
    if covariance_type is None and prior is None:
        return default_structures(completed)
    completed.parameters(completed.n_components or 1, sample.training.shape[1])
    return listed_structures("VVV" if covariance_type is None else covariance_type, completed)


def specify_classes(
    sample: Sample,
    classes: np.ndarray,
    n_components: Any,
    covariance_type: Any,
    prior: Any = None,
    *,
    inference: str = "bayes",
    n_components_prior: Any = None,
    sharing: Any = "auto",
    class_prior: Any = None,
    class_concentration: Any = 1.0,
) -> Specification:
    """The same for a classifier, whose sample has the code of each row's label among the `classes`."""
    by_em, given = inference == "em", sample.rows
    types = parse_types(covariance_type, sample.training.shape[1], conjugate=not by_em)
    spec = replace(
        _rows_only(sample, types, prior, by_em), marks=Marks(given.weights, given.known), classes=classes
    )
    rows, prior = spec.labelled, matched(prior, sample.schema)
    priors = of_each_class(prior, rows.classes)
    if is_auto(n_components) and isinstance(n_components_prior, Mapping):
        n_components = list(n_components_prior)
    fixed = [each.n_components if any_given(each) else None for each in priors]
    counts = component_counts(n_components, rows, fixed)
    priors = dealt_to_components(priors, counts)
    if class_prior is None and given.copies is not None:
        # Copies of a row inform the fit once, but count in the shares.
        class_prior = (sizes := np.bincount(given.known + 1, given.copies)[1:]) / sizes.sum()
    return replace(
        spec,
        stated_priors=tuple(for_em(priors, rows) if by_em else priors),
        log_count_priors=tuple(
            count_log_prior(each, None if by_em or len(each) == 1 else n_components_prior) for each in counts
        ),
        sharings=sharing_options(sharing, searching=by_em and len(types) > 1),
        families=families(prior, priors),
        proportions=class_proportions(class_prior, rows.classes),
        class_concentration=class_concentrations(class_concentration, rows.classes),
    )


def _rows_only(sample: Sample, types: list[CovarianceType], prior: Any, as_given: bool) -> Specification:
    """EM rejects a component on tied values, and a fixed scale cannot narrow onto them. Otherwise ties are spread."""
    rows = sample.rows
    X, cells = (
        (sample.training, sample.cells) if as_given or isinstance(prior, ConjugatePrior) else sample.spread
    )
    categories = None if rows.categories is None else rows.categories[rows.fitted]
    return Specification(X, rows.fitted, Marks(), tuple(types), (), (), cells=cells, categories=categories)


def _prior_for_em(prior: Any, sample: Sample) -> Any:
    if not (prior is None or is_auto(prior) or isinstance(prior, ConjugatePrior)):
        raise ValueError(
            f"prior={prior!r} must be None, 'auto' or a ConjugatePrior. For the other priors use BayesMixture."
        )
    if np.min(getattr(prior, "concentration", 1)) < 1:
        warn(
            "Below a concentration of 1 the weights have no posterior mode, so EM uses 1. BayesMixture takes any."
        )
    return matched(prior, sample.schema)


def _known_components(
    labels: Any, n_rows: int, named: tuple[Any, ...] | None
) -> tuple[np.ndarray, Ints | None]:
    """Classes take components in sorted order, or in the order of a prior that names them."""
    if labels is None:
        return (np.arange(0) if named is None else np.array(named)), None
    classes, codes = encode_labels(labels, n_rows)
    if named is not None:
        classes, codes = in_class_order(classes, codes, named)
    return classes, codes if (codes != UNLABELLED).any() else None


def _check_room_for_classes(n_classes: int, most: int) -> None:
    if n_classes > most:
        raise ValueError(
            f"labels has {count_of(n_classes, 'class')}, and each needs a component, but n_components allows "
            f"only {most}. Raise it."
        )


def _counts_for_em(n_components: Any, n_classes: int, start: Ints | None) -> list[int]:
    """A start fixes K, and no K is tried that leaves a class without a component."""
    if start is not None:
        n_clusters = int(start.max()) + 1
        if candidate_counts(n_components, [n_clusters]) != [n_clusters]:
            raise ValueError(
                f"start has {count_of(n_clusters, 'group')}, so n_components must be {n_clusters}, not "
                f"{n_components!r}."
            )
        n_components = n_clusters
    least = max(n_classes, 1)
    counts = candidate_counts(n_components, range(least, max(EM_AUTO_MOST, least + 2) + 1))
    _check_room_for_classes(least, counts[-1])
    return [count for count in counts if count >= least]


def _partition(start: Any, n_rows: int, noise: bool) -> Ints:
    """With a noise component, the label −1 stands for it."""
    codes = encode_partition(start, n_rows)
    if noise and (clutter := np.asarray(getattr(start, "labels_", start), dtype=object).ravel() == -1).any():
        if clutter.all():
            raise ValueError("start puts every row in the noise. Give it at least one cluster.")
        codes[~clutter], codes[clutter] = np.unique(codes[~clutter], return_inverse=True)[1], -1
    return codes


def _start(partition: Ints, labels: Ints | None, most: int, counted: Ints | slice) -> Ints:
    """Number the clusters of the `counted` rows from 0, to agree best with the labels, which then overrule them."""
    present = np.setdiff1d(partition[counted], -1)
    if len(present) > most:
        raise ValueError(f"start has {len(present)} groups, but n_components allows only {most}.")
    start = np.where(np.isin(partition, present), np.searchsorted(present, partition), -1)
    if labels is None:
        return start
    agreement = np.zeros((len(present), max(len(present), labels.max() + 1)))
    both = (start >= 0) & (labels >= 0)
    np.add.at(agreement, (start[both], labels[both]), 1)
    renumbered = np.append(linear_sum_assignment(agreement, maximize=True)[1], -1)[start]
    return np.where(labels >= 0, labels, renumbered)
