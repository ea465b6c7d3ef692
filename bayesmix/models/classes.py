"""Discriminant analysis in which each class is a mixture (Hastie & Tibshirani 1996)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import CovarianceType, parse_type
from bayesmix.core.limits import check_size
from bayesmix.data.labelled import Labelled, read_labelled
from bayesmix.data.labels import known_labels
from bayesmix.models import likelihood
from bayesmix.models.algebra import Tensor
from bayesmix.models.anchor import Components, matched, refined_anchor, ward_partition
from bayesmix.models.blocks import allowed_by
from bayesmix.models.class_priors import Group, prior_groups
from bayesmix.models.inputs import check, sample_coords
from bayesmix.models.variables import ComponentVariables, constant, proportions
from bayesmix.spec.class_priors import any_given
from bayesmix.spec.classes import by_class, class_concentrations, class_proportions


def discriminant(
    X: Any,
    y: Any,
    n_components: int | Mapping[Any, int] = 1,
    covariance_type: str = "VVV",
    *,
    prior: Any = None,
    class_prior: Any = None,
    class_concentration: Any = 1.0,
    sharing: str = "all",
    unlabelled: Any = "warn",
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
) -> pm.Model:
    """The model of `MixtureDiscriminant` in PyMC.

    Parameters
    ----------
    y : (n,)
        Each row's class. Rows with None or NaN inform the fit with their class summed out.
    n_components : int, or a mapping from class to int
        The components of each class.
    prior : a prior for all classes, or a mapping from class to prior
        One hierarchical prior shares its scale and shrinkage among all components of all classes. Classes that
        a mapping leaves out share the default.
    class_prior : "uniform", a sequence in sorted class order, or a mapping, optional
        Known class proportions.
    class_concentration : float, sequence or mapping
        The Dirichlet prior of class proportions that are not known.
    sharing : "all" or "class"
        Whether EII, EEI and EEE have one covariance for all classes, or one for each.
    unlabelled, columns, screen, rounding
        How the labels and the table are read, as in `MixtureDiscriminant`.

    Returns
    -------
    pm.Model
        With `class_proportions`, and `weights` (within the class), `means` and `covariances` for the components
        of one class after another.
    """
    y = known_labels(X, y, unlabelled, "y")
    if sharing not in ("all", "class"):
        raise ValueError(f"sharing={sharing!r} must be 'all' or 'class'.")
    given = any_given(prior)
    options: dict[str, Any] = {"columns": columns, "screen": screen, "rounding": rounding}
    sample, found, codes = read_labelled(
        X, y, given_prior=given, as_recorded=given and n_components == 1, **options
    )
    check(sample)
    classes, codes, rows = found.tolist(), codes[sample.fitted], sample.training
    kind = parse_type(covariance_type, rows.shape[1], conjugate=True)
    sizes = [
        whole_number(size, "n_components") for size in by_class(n_components, classes, "n_components", 1)
    ]
    check_size(n_components=sum(sizes))
    class_of, known = np.repeat(np.arange(len(classes)), sizes), class_proportions(class_prior, classes)
    groups = prior_groups(prior, Labelled(rows, codes, classes), sizes, kind.form)
    owners = _covariance_owners(kind, sharing, class_of, groups)
    coords = {"class": classes, "component": _component_names(classes, sizes), **sample_coords(sample)}
    with pm.Model(coords=coords) as model:
        shares = proportions(
            "class_proportions", class_concentrations(class_concentration, classes), "class", known
        )
        weights = _weights(class_of, groups)
        variables = [_variables(rows, codes, class_of, group, kind, owners) for group in groups]
        means, covariances = _components(variables, groups)
        joint = shares[class_of] * weights * allowed_by(codes, class_of)
        likelihood.observe("X", rows, kind.form, joint, means, covariances)
    return model


def _component_names(classes: list[Any], sizes: list[int]) -> list[Any]:
    if max(sizes) == 1:
        return classes
    return [f"{label}:{number}" for label, size in zip(classes, sizes, strict=True) for number in range(size)]


def _covariance_owners(kind: CovarianceType, sharing: str, class_of: Ints, groups: list[Group]) -> Ints:
    if not kind.shared:
        return np.arange(len(class_of))
    owners = class_of if sharing == "class" else np.zeros_like(class_of)
    agreed = sharing == "class" or len(groups) == 1
    for group in groups:
        _, first, which = np.unique(owners[group.components], return_index=True, return_inverse=True)
        agreed &= all(
            np.array_equal(field, field[first[which]]) for field in (group.prior.dof, group.prior.scale)
        )
    if not agreed:
        raise ValueError(
            f"Under {kind.code} with sharing={sharing!r}, components that share a covariance must share its prior: "
            "the same dof and scale, or one hierarchical prior. Pass one prior for all classes, or share less."
        )
    return owners


def _weights(class_of: Ints, groups: list[Group]) -> Tensor:
    """Add `weights`, which sum to 1 within each class."""
    if len(class_of) == class_of[-1] + 1:
        return constant("weights", np.ones(len(class_of)), ("component",))
    concentration = np.empty(len(class_of))
    for group in groups:
        concentration[group.components] = group.prior.concentration
    each = [
        pm.Dirichlet(f"class_{code}_weights", concentration[class_of == code]) if size > 1 else np.ones(1)
        for code, size in enumerate(np.bincount(class_of))
    ]
    return pm.Deterministic("weights", pt.concatenate(each), dims="component")


def _variables(
    X: Floats, codes: Ints, class_of: Ints, group: Group, kind: CovarianceType, owners: Ints
) -> ComponentVariables:
    """A group's variables, anchored on each class's own partition. Unlabelled rows help if it has every class."""
    # Sharing has been checked owner by owner, so only the form is left to apply.
    prior = group.prior.for_type(CovarianceType(kind.code.replace("E", "V")))
    parts, members = Components(prior, kind.form, owners[group.components]), class_of[group.components]
    used = np.isin(codes, members) | (len(members) == len(class_of))
    X, allowed = X[used], allowed_by(codes[used], members)
    memberships = np.zeros(allowed.shape)
    for code in np.unique(members):
        rows, components = codes[used] == code, members == code
        memberships[np.ix_(rows, components)] = ward_partition(X[rows], int(components.sum()))
    return ComponentVariables(
        parts, refined_anchor(X, matched(X, memberships, parts, allowed, None), parts, allowed)
    )


def _components(variables: list[ComponentVariables], groups: list[Group]) -> tuple[Tensor, Tensor]:
    """Add `means` and `covariances`: free variables if there is one group, and else joined from each group's."""
    if len(groups) == 1:
        covariances = variables[0].covariances()
        return variables[0].means(covariances), covariances
    model, all_means, all_covariances = pm.modelcontext(None), [], []
    for number, (each, group) in enumerate(zip(variables, groups, strict=True)):
        named = replace(each, dim=f"group_{number}_component", prefix=f"group_{number}_")
        model.add_coord(named.dim, [model.coords["component"][position] for position in group.components])
        all_covariances.append(named.covariances())
        all_means.append(named.means(all_covariances[-1]))
    order = np.argsort(np.concatenate([group.components for group in groups]))
    return (
        pm.Deterministic("means", pt.concatenate(all_means)[order], dims=("component", "feature")),
        pm.Deterministic(
            "covariances",
            pt.concatenate(all_covariances)[order],
            dims=("component", "feature", "feature_bis"),
        ),
    )
