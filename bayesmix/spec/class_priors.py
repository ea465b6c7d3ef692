"""The prior of each class, and the default one, which takes its units from the spread within classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, outer
from bayesmix.core.covariance_types import FULL
from bayesmix.core.scaling import robust_moments
from bayesmix.core.summary import listing
from bayesmix.data.labels import Labelled
from bayesmix.data.schema import Schema
from bayesmix.spec.classes import by_class
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, Prior, is_given
from bayesmix.spec.priors.conjugate import fraley_raftery
from bayesmix.spec.priors.hierarchical import checked_prior

# Class means then lie about √30, or five to six, standard deviations from the centre.
_SHRINKAGE_RATE = 30.0
_TABLE_ROWS = 2  # what the whole table's spread is worth, in labelled rows
_NOISE_MULTIPLE = 10  # the noise alone shrinks too little for a few rows of an ordinary table


def any_given(prior: Any) -> bool:
    """Whether some class has a prior that takes nothing from the data."""
    return any(map(is_given, prior.values())) if isinstance(prior, Mapping) else is_given(prior)


def matched(prior: Any, schema: Schema) -> Any:
    """A `prior=` argument, or each class's, in the order of the fit's columns."""
    if isinstance(prior, Mapping):
        return {label: matched(each, schema) for label, each in prior.items()}
    return prior.matched(schema) if isinstance(prior, Prior) else prior


def of_each_class(prior: Any, classes: list[Any]) -> list[Any]:
    """Each class's prior, or None. One that names its classes, as `from_labelled` does, is dealt out to them."""
    named = getattr(prior, "classes", None)
    if named is None:
        return by_class(prior, classes, "prior")
    if set(named) != set(classes):
        raise ValueError(f"The prior's classes are {listing(named)}, but those of y are {listing(classes)}.")
    return _dealt(prior, [named.index(label) for label in classes])


def _dealt(prior: ConjugatePrior, positions: list[Any]) -> list[ConjugatePrior]:
    each = prior.parameters(prior.n_components or 1, prior.n_features)
    fields = (each.mean, each.shrinkage, each.dof, each.scale, each.concentration)
    return [ConjugatePrior(*(field[at] for field in fields), columns=prior.columns) for at in positions]


def dealt_to_components(priors: list[Any], counts: list[list[int]]) -> list[Any]:
    """A conjugate prior with an entry for each component of every class, cut into one for each class."""
    first, sizes = priors[0], [each[-1] for each in counts]
    whole = isinstance(first, ConjugatePrior) and all(each is first for each in priors)
    if not whole or first.n_components != sum(sizes):
        return priors
    return _dealt(first, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))


def families(prior: Any, priors: list[Any]) -> tuple[int, ...]:
    """A class that a mapping gives a prior learns its hyperparameters alone. All others learn them together."""
    pooled = not isinstance(prior, Mapping) and all(each is priors[0] for each in priors)
    owners = [-1 if pooled or each is None else code for code, each in enumerate(priors)]
    return tuple(np.unique(owners, return_inverse=True)[1].tolist())


def within_moments(rows: Labelled) -> tuple[Floats, Floats]:
    """The table's centre, and a regular estimate of the covariance within a class.

    Where few rows are labelled, variances lean on a third of the table's, and correlations on zero.
    """
    d, residuals = rows.X.shape[1], rows.residuals()
    centre, total, seen = np.zeros(d), np.ones(d), ~np.isnan(rows.X).all(axis=0)
    centre[seen], total[seen], _ = robust_moments(rows.X[:, seen])
    counts = (~np.isnan(residuals)).sum(axis=0)
    residuals = np.nan_to_num(residuals)
    lengths = np.linalg.norm(residuals, axis=0)
    varies = lengths > 1e-12 * total
    spare = np.maximum(counts - len(rows.classes), 0) * varies
    lengths = np.where(varies, lengths, total)
    trust = spare / (spare + _TABLE_ROWS)
    deviation = (lengths / np.sqrt(np.maximum(spare, 1))) ** trust * (total / np.sqrt(3)) ** (1 - trust)
    standard = residuals / lengths * varies
    return centre, _shrunk(standard.T @ standard, spare.max(initial=0)) * outer(deviation)


def _shrunk(correlation: Floats, dof: float) -> Floats:
    """Correlations drawn to zero by 2d rows, or by less where they are as strong as in spectra.

    The bound is a multiple of the share of their squares that is sampling noise (Schäfer & Strimmer 2005).
    """
    identity = np.eye(len(correlation))
    squares = np.append(correlation[identity == 0] ** 2, 0.0)
    noise = ((1 - squares) ** 2).sum() / max(dof * squares.sum(), np.finfo(float).eps)
    kept = max(
        dof / (dof + 2 * len(identity) + 1), min(1 - _NOISE_MULTIPLE * noise, dof / (dof + _TABLE_ROWS))
    )
    return np.where(identity == 1, 1.0, kept * correlation)


def leaves_dof_open(prior: Any) -> bool:
    return prior is None or (isinstance(prior, HierarchicalPrior) and prior.dof is None)


def completed(prior: Any, moments: tuple[Floats, Floats], form: int, dof: float | None) -> Prior:
    """A prior with its gaps filled, so that a typical component is as wide as a class.

    The larger `dof` is, the nearer all covariances keep to the scale that they share.
    """
    centre, within = moments
    prior, d = checked_prior(prior), len(centre)
    if not isinstance(prior, HierarchicalPrior) or prior.is_complete:
        return prior
    dof = prior.dof or dof or d + 2.0
    return prior.completed(
        centre,
        within * (dof if form == FULL else dof - d + 1),
        dof=dof,
        scale_dof=prior.scale_dof or 2 * d + 1,
        shrinkage_rate=prior.shrinkage_rate or _SHRINKAGE_RATE,
    )


def completed_for_classes(
    priors: tuple[Any, ...], rows: Labelled, form: int, dof: float | None
) -> tuple[Prior, ...]:
    """Classes that were given one and the same prior still have one."""
    moments, distinct = within_moments(rows), {id(prior): prior for prior in priors}
    done = {key: completed(prior, moments, form, dof) for key, prior in distinct.items()}
    return tuple(done[id(prior)] for prior in priors)


def for_em(priors: list[Any], rows: Labelled) -> list[ConjugatePrior | None]:
    """All None, for maximum likelihood. Otherwise "auto" and a class left out get the weak prior."""
    if all(each is None for each in priors):
        return priors
    if strangers := [p for p in priors if not (p is None or is_auto(p) or isinstance(p, ConjugatePrior))]:
        raise ValueError(
            f"With inference='em', prior={strangers[0]!r} must be None, 'auto' or a ConjugatePrior. "
            "The other priors need inference='bayes'."
        )
    weak = weak_prior(rows)
    return [each if isinstance(each, ConjugatePrior) else weak for each in priors]


def weak_prior(rows: Labelled) -> ConjugatePrior:
    """The prior of Fraley & Raftery (2007), with the covariance within classes as its scale."""
    return fraley_raftery(*within_moments(rows))
