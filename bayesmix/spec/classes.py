"""The arguments that are given by class, and the default prior, which takes its units from the spread within classes."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import candidate_counts, is_auto
from bayesmix.core.arrays import Floats, Ints, outer
from bayesmix.core.limits import MAX_COMPONENTS, check_size
from bayesmix.core.scaling import robust_moments
from bayesmix.core.summary import listing
from bayesmix.data.labels import UNLABELLED, Labelled, encode_labels
from bayesmix.data.schema import Schema
from bayesmix.spec.gaussian import wishart_dof
from bayesmix.spec.priors import ConjugatePrior, HierarchicalPrior, Prior, is_given
from bayesmix.spec.priors.conjugate import fraley_raftery
from bayesmix.spec.priors.hierarchical import checked_prior

# "auto" gives a class at most so many components, since a sweep's cost grows with all classes' together.
_MOST_COMPONENTS = 6
# Fewer rows than this, or than there are features, cannot tell a component from the rest of its class.
_FEWEST_ROWS_PER_COMPONENT = 10
# Class means then lie about √30, or five to six, standard deviations from the centre.
_SHRINKAGE_RATE = 30.0
_TABLE_ROWS = 2  # what the whole table's spread is worth, in labelled rows
_NOISE_MULTIPLE = 10  # the noise alone shrinks too little for a few rows of an ordinary table


def by_class(value: Any, classes: list[Any], name: str, default: Any = None) -> list[Any]:
    """Each class's entry of a mapping, or else the one value for all."""
    if not isinstance(value, Mapping | pd.Series):
        return [value] * len(classes)
    entries = dict(value.items())
    if strangers := [key for key in entries if key not in classes]:
        raise ValueError(f"{name} has an entry for {strangers[0]!r}, but the classes are {listing(classes)}.")
    return [entries.get(label, default) for label in classes]


def class_codes(y: Any, n_rows: int, classes: list[Any]) -> Ints:
    """Each label's position among a fit's classes, or `UNLABELLED`."""
    found, codes = encode_labels(y, n_rows, "y")
    if strangers := [label for label in found.tolist() if label not in classes]:
        raise ValueError(f"y has {strangers[0]!r}, but the fit's classes are {listing(classes)}.")
    return np.array([*map(classes.index, found.tolist()), UNLABELLED])[codes]


def _numbers(value: Any, classes: list[Any], name: str, default: float) -> Floats:
    """In the order of the classes, if they are named. NaN for what are no numbers."""
    value = by_class(value, classes, name, default) if isinstance(value, Mapping | pd.Series) else value
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)


def class_proportions(class_prior: Any, classes: list[Any], *, zeros: bool = False) -> Floats | None:
    """Known proportions, in the order of the classes. `zeros` lets them rule a class out."""
    if class_prior is None:
        return None
    if isinstance(class_prior, str) and class_prior == "uniform":
        return np.full(len(classes), 1 / len(classes))
    values = _numbers(class_prior, classes, "class_prior", 0.0)
    valid = values.shape == (len(classes),) and (values >= 0 if zeros else values > 0).all()
    if not valid or not abs(values.sum() - 1) <= 1e-6:
        raise ValueError(
            f"class_prior={class_prior!r} must be 'uniform', or {'non-negative' if zeros else 'positive'} "
            f"numbers that sum to 1, one for each of {listing(classes)}."
        )
    return values / values.sum()


def class_concentrations(concentration: Any, classes: list[Any]) -> Floats:
    values = _numbers(concentration, classes, "class_concentration", 1.0)
    if values.shape not in ((), (len(classes),)) or not ((values > 0) & np.isfinite(values)).all():
        raise ValueError(
            f"class_concentration={concentration!r} must be a positive number, or one for each of "
            f"{listing(classes)}."
        )
    return values + np.zeros(len(classes))


def cost_matrix(cost: Any, classes: list[Any]) -> Floats:
    """The cost of each prediction (column) for each true class (row). By default any mistake costs 1."""
    if cost is None:
        return 1 - np.eye(len(classes))
    cost = cost.reindex(index=classes, columns=classes) if isinstance(cost, pd.DataFrame) else cost
    values = _numbers(cost, classes, "cost", np.nan)
    if values.shape != (len(classes),) * 2 or not np.isfinite(values).all():
        raise ValueError(
            "cost must be a square table of finite numbers, with a row for each true class and a column for each "
            f"prediction: {listing(classes)}."
        )
    return values


def sharing_options(sharing: Any, searching: bool) -> tuple[str, ...]:
    """A named type means what it does in LDA, so "auto" tries sharing within classes only in a search."""
    if not isinstance(sharing, str) or sharing not in ("auto", "all", "class"):
        raise ValueError(f"sharing={sharing!r} must be 'auto', 'all' or 'class'.")
    return (sharing,) if sharing != "auto" else ("all", "class") if searching else ("all",)


def component_counts(n_components: Any, rows: Labelled, fixed_by_prior: list[int | None]) -> list[list[int]]:
    """Each class's candidate numbers of components. "auto" allows as many as its rows could support."""
    shares = rows.sizes + (len(rows.X) - rows.sizes.sum()) // len(rows.classes)
    room = int(np.clip(MAX_COMPONENTS // len(rows.classes), 1, _MOST_COMPONENTS))
    supported = np.minimum(1 + shares // max(rows.X.shape[1], _FEWEST_ROWS_PER_COMPONENT), room)
    asked = by_class(n_components, rows.classes, "n_components", 1)
    counts = [
        [fixed] if fixed and is_auto(each) else candidate_counts(each, range(1, most + 1))
        for each, most, fixed in zip(asked, supported.tolist(), fixed_by_prior, strict=True)
    ]
    check_size(n_components=sum(each[-1] for each in counts))
    return counts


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


def completed_for_classes(
    priors: tuple[Any, ...], rows: Labelled, form: int, dof: float | None
) -> tuple[Prior, ...]:
    """With their gaps filled, so that a typical component is as wide as a class.

    The larger `dof` is, the nearer all covariances keep to the scale that they share.
    """
    (centre, within), d = within_moments(rows), rows.X.shape[1]

    @cache
    def completed(prior: Prior) -> Prior:
        if not isinstance(prior, HierarchicalPrior) or prior.is_complete:
            return prior
        own_dof = prior.dof or dof or d + 2.0
        return prior.completed(
            centre,
            within * wishart_dof(own_dof, form, d),
            dof=own_dof,
            scale_dof=prior.scale_dof or 2 * d + 1,
            shrinkage_rate=prior.shrinkage_rate or _SHRINKAGE_RATE,
        )

    return tuple(completed(checked_prior(prior)) for prior in priors)


def for_em(priors: list[Any], rows: Labelled) -> list[ConjugatePrior | None]:
    """All None, for maximum likelihood. Otherwise "auto" and a class left out get that of Fraley & Raftery 2007."""
    if all(each is None for each in priors):
        return priors
    if strangers := [p for p in priors if not (p is None or is_auto(p) or isinstance(p, ConjugatePrior))]:
        raise ValueError(
            f"With inference='em', prior={strangers[0]!r} must be None, 'auto' or a ConjugatePrior. "
            "The other priors need inference='bayes'."
        )
    weak = fraley_raftery(*within_moments(rows))
    return [each if isinstance(each, ConjugatePrior) else weak for each in priors]
