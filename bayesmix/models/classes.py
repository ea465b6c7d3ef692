"""Discriminant analysis in which each class is a mixture (Hastie & Tibshirani 1996)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.core.arrays import Bools, Ints
from bayesmix.core.covariance_types import parse_type
from bayesmix.data.labels import known_labels
from bayesmix.data.sample import read_labelled
from bayesmix.em.cases import Cases
from bayesmix.models.observation import TableModel, fitted_rows, noted, observe_rows
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.initial_fit import shared_by_em
from bayesmix.models.symbolic.likelihood import MixtureInputs
from bayesmix.models.symbolic.variables import ComponentVariables, constant, proportions
from bayesmix.spec.classes import any_given
from bayesmix.spec.engines import check_engine
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.resolver import specify_classes
from bayesmix.spec.specification import Specification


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
    censoring: Any = "auto",
    errors: Any = None,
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
    unlabelled, columns, screen, rounding, censoring, errors
        How the labels and the table are read, as in `MixtureDiscriminant`.

    Returns
    -------
    pm.Model
        With `class_proportions`, and `weights` (within the class), `means` and `covariances` for the components
        of one class after another.
    """
    y = known_labels(X, y, unlabelled, "y")
    stated = any_given(prior)
    options: dict[str, Any] = {"columns": columns, "screen": screen, "rounding": rounding}
    options |= {"censoring": censoring, "errors": errors, "intervals": True}
    sample, found, _ = read_labelled(
        X, y, given_prior=stated, as_recorded=stated and n_components == 1, **options
    )
    rows, schema = fitted_rows(noted(sample)), sample.schema
    by_class = {"sharing": sharing, "class_prior": class_prior, "class_concentration": class_concentration}
    spec = specify_classes(sample, found, n_components, covariance_type, prior, **by_class)
    check_engine("pymc", spec)
    has_default = np.array([each is None for each in spec.stated_priors])
    spec = spec.narrowed(parse_type(covariance_type, spec.n_features, conjugate=True), spec.sharing)
    families, classes = _families(spec, has_default), spec.classes.tolist()
    coords = {"class": classes, "component": _component_names(classes, spec.widths.tolist())}
    with TableModel.of(rows, schema, **coords) as model:
        shares = proportions(
            "class_proportions", np.asarray(spec.class_concentration), "class", spec.proportions
        )
        weights = shares[spec.class_of] * _weights(spec)
        given = MixtureInputs(weights, *_components(spec, families), spec.labelled.allowed(spec.class_of))
        observe_rows(rows, schema, spec.covariance_type.form, given, spec.exchangeable())
    return model


def _component_names(classes: list[Any], sizes: list[int]) -> list[Any]:
    if max(sizes) == 1:
        return classes
    return [f"{label}:{number}" for label, size in zip(classes, sizes, strict=True) for number in range(size)]


def _families(spec: Specification, has_default: Bools) -> list[Ints]:
    """The classes that each set of variables covers: all, unless their priors cannot be stacked as one."""
    learned = any(each.scale_dof or each.shrinkage_shape for each in spec.priors)
    mixed = len({each.mean_covariance is None for each in spec.priors}) > 1
    if mixed and spec.covariance_type.shared and spec.sharing == "all":
        raise ValueError(
            f"Under {spec.covariance_type.code} with sharing='all', classes share a covariance and so must share "
            "its prior. Give every class an IndependentPrior or none, or share less."
        )
    # The variables' names number the default prior last.
    numbers = np.where(has_default, len(has_default), spec.families) * (learned or mixed)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def _weights(spec: Specification) -> Tensor:
    """Add `weights`, which sum to 1 within each class."""
    if spec.widths.max() == 1:
        return constant("weights", np.ones(spec.most_components), ("component",))
    each = [
        pm.Dirichlet(f"class_{code}_weights", prior.concentration) if len(prior.dof) > 1 else np.ones(1)
        for code, prior in enumerate(spec.priors)
    ]
    return pm.Deterministic("weights", pt.concatenate(each), dims="component")


def _variables(spec: Specification, family: Ints) -> ComponentVariables:
    """A family's variables, started from a fit of each class. Unlabelled rows help if it has every class."""
    class_of, covariance_type = np.repeat(family, spec.widths[family]), spec.covariance_type
    used = np.isin(spec.labels, family) | (len(family) == len(spec.classes))
    X, labels = spec.X[used], spec.labels[used]
    start = np.zeros((len(X), len(class_of)))
    for code in family:
        own = Cases(X[labels == code], np.ones((labels == code).sum()))
        start[np.ix_(labels == code, class_of == code)] = shared_by_em(
            own, spec.priors[code], covariance_type
        )[1]
    prior = reduce(PriorParameters.followed_by, [spec.priors[code] for code in family])
    owners = class_of if covariance_type.shared and spec.sharing == "class" else None
    cases = Cases(X, np.ones(len(X)), spec.labelled.take(used).allowed(class_of), start)
    return ComponentVariables.of(cases, prior, covariance_type, owners=owners)


def _components(spec: Specification, families: list[Ints]) -> tuple[Tensor, Tensor]:
    """Add `means` and `covariances`: free variables if there is one family, and else joined from each family's."""
    if len(families) == 1:
        variables = _variables(spec, families[0])
        covariances = variables.covariances()
        return variables.means(covariances), covariances
    model, all_means, all_covariances = pm.modelcontext(None), [], []
    positions = [np.flatnonzero(np.isin(spec.class_of, family)) for family in families]
    for number, family in enumerate(families):
        named = replace(_variables(spec, family), dim=f"group_{number}_component", prefix=f"group_{number}_")
        model.add_coord(named.dim, [model.coords["component"][position] for position in positions[number]])
        all_covariances.append(named.covariances())
        all_means.append(named.means(all_covariances[-1]))
    order, dims = np.argsort(np.concatenate(positions)), ("component", "feature", "feature_bis")
    return (
        pm.Deterministic("means", pt.concatenate(all_means)[order], dims=dims[:2]),
        pm.Deterministic("covariances", pt.concatenate(all_covariances)[order], dims=dims),
    )
