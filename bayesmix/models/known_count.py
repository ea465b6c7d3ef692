"""The mixture with a known number of components."""

from collections.abc import Iterable
from typing import Any

import pymc as pm

from bayesmix.models.blocks import Blocks


def mixture(
    X: Any,
    n_components: int,
    covariance_type: str = "VVV",
    *,
    prior: Any = None,
    labels: Any = None,
    unlabelled: Any = "warn",
    weights: Any = None,
    start: Any = None,
    columns: Iterable[object] | None = None,
    screen: bool = True,
    rounding: Any = "auto",
    censoring: Any = "auto",
    errors: Any = None,
    categorical: Any = None,
) -> pm.Model:
    """The prior and likelihood of `BayesMixture` as a PyMC model, with the allocations summed out.

    Parameters
    ----------
    X : table
        Empty cells are integrated out. `pm.set_data({"X": table})` puts other rows in its place.
    covariance_type : EII, VII, EEI, VVI, EEE or VVV
    prior : HierarchicalPrior (the default), ConjugatePrior or IndependentPrior
    labels : (n,), optional
        Known classes, with None or NaN where unknown. They take the first components, in sorted order.
    weights : (K,), optional
        Known mixing weights.
    start : (n,) or a fitted clusterer, optional
        A partition near which sampling starts; by default Ward's. It does not change the posterior.
    unlabelled, columns, screen, rounding, censoring, errors, categorical
        How the labels and the table are read, as in the estimators.

    Returns
    -------
    pm.Model
        With `weights`, `means` and `covariances` in the user's units, `scale` and `shrinkage` where the prior
        leaves them unknown, any `category_probabilities`, and the observed `X`.
    """
    blocks = Blocks(
        X,
        n_components,
        covariance_type,
        prior=prior,
        labels=labels,
        unlabelled=unlabelled,
        weights=weights,
        start=start,
        columns=columns,
        screen=screen,
        rounding=rounding,
        censoring=censoring,
        errors=errors,
        categorical=categorical,
    )
    with blocks.model() as model:
        shares, covariances = blocks.weights(), blocks.covariances()
        blocks.observe(shares, blocks.means(covariances), covariances)
    return model
