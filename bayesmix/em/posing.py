"""From an estimator's arguments to what EM maximises at each K."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.core.arguments import candidate_counts, is_auto, known_weights
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import warn
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels, encode_partition
from bayesmix.em.fitting import penalty_of
from bayesmix.em.maximisation import Objective
from bayesmix.spec.priors.conjugate import ConjugatePrior

_AUTO_MOST = 9


class Plan(NamedTuple):
    """The checked arguments. Arrays over rows cover every input row."""

    counts: list[int]
    weights: Floats | None
    prior: ConjugatePrior | str | None
    classes: np.ndarray
    labels: Ints | None  # each row's known component, or −1
    start: Ints | None  # each row's first component, or −1 for noise

    def objectives(
        self, n_features: int, prior_from_data: Callable[[], ConjugatePrior]
    ) -> dict[int, Objective]:
        """`prior_from_data` gives the prior of Fraley & Raftery (2007) for one component."""
        base = prior_from_data() if isinstance(self.prior, str) else self.prior
        objectives = {}
        for count in self.counts:
            prior = None if base is None else base.parameters(count, n_features)
            if prior is not None and is_auto(self.prior):
                prior = replace(prior, scale=prior.scale / count ** (2 / n_features))
            objectives[count] = Objective(
                None if prior is None else penalty_of(prior), self.weights, masked=self.labels is not None
            )
        return objectives


def plan(
    n_rows: int, n_components: Any, prior: Any, weights: Any, labels: Any, start: Any, noise: bool
) -> Plan:
    """Check the arguments against each other. Weights, a start and a prior by component each fix K."""
    if not (prior is None or is_auto(prior) or isinstance(prior, ConjugatePrior)):
        raise ValueError(
            f"prior={prior!r} must be None, 'auto' or a ConjugatePrior. For the other priors use BayesMixture."
        )
    if np.min(getattr(prior, "concentration", 1)) < 1:
        warn(
            "Below a concentration of 1 the weights have no posterior mode, so EM uses 1. BayesMixture takes any."
        )
    if weights is not None:
        weights = known_weights(weights, n_components)
        n_components = len(weights)
    if is_auto(n_components) and getattr(prior, "n_components", None):
        n_components = prior.n_components
    if start is not None:
        start = _partition(start, n_rows, noise)
        n_groups = int(start.max()) + 1
        if candidate_counts(n_components, [n_groups]) != [n_groups]:
            raise ValueError(
                f"start has {count_of(n_groups, 'group')}, so n_components must be {n_groups}, not {n_components!r}."
            )
        n_components = n_groups
    classes, codes = _known_components(labels, n_rows, getattr(prior, "classes", None))
    least = max(len(classes), 1)
    counts = candidate_counts(n_components, range(least, max(_AUTO_MOST, least + 2) + 1))
    if counts[-1] < least:
        raise ValueError(
            f"labels has {count_of(least, 'class')}, and each needs a component, but n_components allows only "
            f"{counts[-1]}. Raise it."
        )
    counts = candidate_counts([count for count in counts if count >= least], ())
    if start is not None and codes is not None:
        start = _matched(start, codes)
    return Plan(counts, weights, prior, classes, codes, start)


def row_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=float)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. Give one weight a row."
        )
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"sample_weight is {weights[bad[0]]} in row {bad[0]}. It must be finite, and 0 or more."
        )
    return weights


def _partition(start: Any, n_rows: int, noise: bool) -> Ints:
    """With a noise component, the label −1 stands for it."""
    codes = encode_partition(start, n_rows)
    clutter = np.asarray(getattr(start, "labels_", start), dtype=object).ravel() == -1
    if noise and clutter.any():
        if clutter.all():
            raise ValueError("start puts every row in the noise. Give it at least one group.")
        codes[~clutter], codes[clutter] = np.unique(codes[~clutter], return_inverse=True)[1], -1
    return codes


def _known_components(
    labels: Any, n_rows: int, named: tuple[Any, ...] | None
) -> tuple[np.ndarray, Ints | None]:
    """Classes take components in sorted order, or in the order of a prior that names them."""
    if labels is None:
        return np.array(named or []), None
    classes, codes = encode_labels(labels, n_rows)
    if named is not None:
        if strangers := [label for label in classes.tolist() if label not in named]:
            raise ValueError(f"labels has {strangers[0]!r}, but the prior's classes are {listing(named)}.")
        classes, codes = np.array(named), np.array([*map(named.index, classes.tolist()), UNLABELLED])[codes]
    return classes, codes if (codes != UNLABELLED).any() else None


def _matched(start: Ints, labels: Ints) -> Ints:
    """Renumber a partition's groups to agree best with the labels, which then overrule it."""
    agreement = np.zeros((start.max() + 1, start.max() + 1))
    both = (start >= 0) & (labels >= 0)
    np.add.at(agreement, (start[both], labels[both]), 1)
    renumbered = np.append(linear_sum_assignment(agreement, maximize=True)[1], -1)[start]
    return np.where(labels >= 0, labels, renumbered)
