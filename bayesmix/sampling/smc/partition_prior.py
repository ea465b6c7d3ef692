"""The prior on partitions, a row at a time: the odds that a new row joins a cluster or opens one."""

import numpy as np

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import count_posterior, log_partition_terms


def is_symmetric(spec: Specification) -> bool:
    """Whether only labels tell components apart, and `spec.classes` does not tie a class to a component.

    A particle then stands for all its relabellings, and the components that labels name are the leading ones.
    """
    return not spec.fixed or not (
        len(spec.classes) or spec.prior.differs_by_component or spec.weights is not None
    )


def check_named(spec: Specification, named: Ints) -> None:
    """Refuse labels for these components, in rising order, if they skip one while K is unknown."""
    if len(named) and named[-1] != len(named) - 1 and is_symmetric(spec):
        raise ValueError("labels skip one of the prior's classes, so n_components must be fixed.")


def count_given_clusters(spec: Specification, n_rows: int, n_named: int) -> Floats:
    """p(K | clusters), by clusters and K."""
    return count_posterior(spec.log_count_prior, spec.prior.concentration[0], n_rows, n_named)


def _log_partition_prior(spec: Specification, n_rows: Ints, n_named: int) -> Floats:
    """By rows and clusters, up to one more cluster than there is room for."""
    terms = log_partition_terms(spec.log_count_prior, spec.prior.concentration[0], n_rows, n_named)
    return np.column_stack([log_sum_exp(terms, 2), np.full(len(n_rows), -np.inf)])


def prior_odds(spec: Specification, n_before: Ints, n_named: int, naming: bool = False) -> Floats:
    """By row and clusters, the odds of joining and of opening, for rows that follow `n_before` others.

    If `naming`, the row is the first of its class. Where every component is its own, both odds are one over the
    total of the weights, or of the Dirichlet.
    """
    if not is_symmetric(spec):
        total = 1.0 if spec.weights is not None else spec.prior.concentration.sum() + n_before[:, None, None]
        return np.ones((len(n_before), spec.most_components + 1, 2)) / total
    sizes, places = np.unique(np.concatenate([n_before, n_before + 1]), return_inverse=True)
    table = _log_partition_prior(spec, sizes, n_named)
    before = table[places[: len(n_before)], :-1, None]
    after = (_log_partition_prior(spec, sizes, n_named + 1) if naming else table)[places[len(n_before) :]]
    join_or_open = np.stack([after[:, :-1], after[:, 1:]], axis=-1)
    return np.exp(join_or_open - np.where(before > -np.inf, before, np.inf))
