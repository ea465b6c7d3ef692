"""The mixture with a known number of components: whole, and in pieces for users who assemble their own."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesmix.data.categorical import offered
from bayesmix.data.labels import known_labels, warn_if_rows_reordered
from bayesmix.models.observation import TableModel, coords_of, fitted_rows, observe_rows, read
from bayesmix.models.symbolic.algebra import Tensor
from bayesmix.models.symbolic.likelihood import MixtureInputs
from bayesmix.models.symbolic.variables import ComponentVariables, cases_of
from bayesmix.spec.engines import check_engine
from bayesmix.spec.priors import is_given
from bayesmix.spec.resolver import specify


class Blocks:
    """The parts of `mixture`, each added to the current `pm.Model` by one call, so that any can be replaced.

    Takes the arguments of `mixture`.

    Attributes
    ----------
    X : (n, d)
        The numeric columns of the rows that the model observes, with NaN for an empty cell.
    coords : dict
        The labels of `component`, `feature`, `feature_bis` and `row`, and of any `column` and `category`.
    prior : Prior
        The prior, with whatever it takes from the data filled in.

    Examples
    --------
    >>> blocks = Blocks(X, 2)
    >>> with blocks.model():
    ...     covariances = blocks.covariances()
    ...     blocks.observe(blocks.weights(), blocks.means(covariances), covariances)
    """

    def __init__(
        self,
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
    ) -> None:
        labels = known_labels(X, labels, unlabelled)
        warn_if_rows_reordered(X, start=start)
        options = {"columns": columns, "screen": screen, "rounding": rounding, "censoring": censoring}
        sample = read(X, is_given(prior), errors=errors, categorical=offered(categorical), **options)
        spec = specify(
            sample, n_components, covariance_type, prior, labels=labels, weights=weights, start=start
        )
        check_engine("pymc", spec)
        self._spec, self._schema, self._rows = spec, sample.schema, fitted_rows(sample)
        self.X, self.prior, cases = self._rows.values, spec.stated_priors[0], cases_of(spec)
        self.coords = {"component": list(range(spec.most_components)), **coords_of(self._rows, self._schema)}
        self._allowed = cases.allowed
        self._variables = ComponentVariables.of(cases, spec.prior, spec.covariance_type, spec.weights)

    def model(self) -> pm.Model:
        """An empty model with `coords`, in which `pm.set_data({"X": table})` reads a table as this one was read."""
        return TableModel.of(self._rows, self._schema, component=self.coords["component"])

    def _declare_coords(self) -> None:
        model = pm.modelcontext(None)
        for name, values in self.coords.items():
            if name not in model.coords:
                model.add_coord(name, values)
            elif model.coords[name] is not None and len(model.coords[name]) != len(values):
                raise ValueError(
                    f"The model's dimension {name!r} has {len(model.coords[name])} entries, but this mixture "
                    f"needs {len(values)}. Give the other dimension another name."
                )

    def _marked(self, variable: Tensor, role: str) -> Tensor:
        """So that `MixtureStep` can find it."""
        variable.tag.spec, variable.tag.role = self._spec, role
        return variable

    def weights(self) -> Tensor:
        """Add `weights` (K,): Dirichlet, or the known ones."""
        self._declare_coords()
        return self._marked(self._variables.weights(self._spec.weights), "weights")

    def covariances(self) -> Tensor:
        """Add `covariances` (K, d, d), and `scale` if the prior leaves it unknown."""
        self._declare_coords()
        if not self._spec.n_features:
            return pt.as_tensor(self._spec.prior.scale)
        return self._marked(self._variables.covariances(), "covariances")

    def means(self, covariances: Tensor, prior_mean: Tensor = None) -> Tensor:
        """Add `means` (K, d) given any `covariances`, and `shrinkage` if the prior leaves it unknown.

        `prior_mean`, (d,) or (K, d), replaces the prior's, and may be a variable with a prior of its own.
        """
        self._declare_coords()
        count, d = self._spec.prior.mean.shape
        if not d:
            return pt.as_tensor(self._spec.prior.mean)
        if prior_mean is not None:
            prior_mean = self._shaped(prior_mean, "prior_mean", (count, d), shared=True)
        covariances = self._shaped(covariances, "covariances", (count, d, d), shared=True)
        return self._marked(self._variables.means(covariances, prior_mean), "means")

    def category_probabilities(self) -> Tensor:
        """Add `category_probabilities` (K, categories): uniform on the simplex, for each categorical column."""
        if self._spec.categories is None:
            raise ValueError("These Blocks have no categorical columns. Name some with categorical=.")
        self._declare_coords()
        return self._marked(
            self._variables.category_probabilities(self._spec.categories), "category_probabilities"
        )

    def observe(
        self, weights: Tensor, means: Tensor, covariances: Tensor, category_probabilities: Tensor = None
    ) -> Tensor:
        """Add the observed rows `X`, with their components and their empty cells summed out.

        Parameters
        ----------
        weights : (K,), or (n, K) to differ by row
            They are divided by their sum.
        means : (K, d), or (n, K, d) to differ by row
        covariances : (K, d, d), (d, d) for all components, or (n, K, d, d) to differ by row
            Under a diagonal or spherical `covariance_type`, only the diagonals are read.
        category_probabilities : (K, categories), optional
            Those of each column must sum to 1. By default those of `category_probabilities()`, if any are needed.
        """
        self._declare_coords()
        (count, d), probabilities = self._spec.prior.mean.shape, category_probabilities
        weights = self._shaped(weights, "weights", (count,), by_row=True)
        if not hasattr(weights.tag, "role"):
            weights = weights / weights.sum(axis=-1, keepdims=True)
        covariances = self._shaped(covariances, "covariances", (count, d, d), shared=True, by_row=True)
        if self._spec.categories is not None:
            probabilities = self.category_probabilities() if probabilities is None else probabilities
            probabilities = self._shaped(
                probabilities, "category_probabilities", (count, len(self.coords["category"]))
            )
        elif probabilities is not None:
            raise ValueError("category_probabilities needs categorical columns. Name some with categorical=.")
        means = self._shaped(means, "means", (count, d), by_row=True)
        given = MixtureInputs(
            weights, means, covariances, self._allowed, category_probabilities=probabilities
        )
        observed = observe_rows(
            self._rows, self._schema, self._variables.form, given, self._spec.exchangeable()
        )
        return self._marked(observed, "X")

    def _shaped(
        self, value: Tensor, name: str, shape: tuple[int, ...], *, shared: bool = False, by_row: bool = False
    ) -> Tensor:
        """`value` as a tensor of that shape. It may be `shared` by the components, or have an axis for the row.

        Lengths that PyTensor does not know yet are checked at run time, and the rows' is left free for `pm.set_data`.
        """
        tensor = pt.as_tensor(value).astype("float64")
        found, shapes = tensor.type.shape, [shape, *[shape[1:]] * shared, *[(len(self.X), *shape)] * by_row]
        if not any(
            len(each) == len(found)
            and all(has in (None, needs) for has, needs in zip(found, each, strict=True))
            for each in shapes
        ):
            raise ValueError(
                f"{name} has shape {found}, but must have shape {' or '.join(map(str, shapes))}."
            )
        if len(found) < len(shape):
            return pt.broadcast_to(pt.specify_shape(tensor, shape[1:]), shape)
        return (
            tensor
            if found[-len(shape) :] == shape
            else pt.specify_shape(tensor, (None, *shape)[-len(found) :])
        )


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
        A partition near which sampling starts; by default EM's. It does not change the posterior.
    unlabelled, columns, screen, rounding, censoring, errors, categorical
        How the labels and the table are read, as in the estimators.

    Returns
    -------
    pm.Model
        With `weights`, `means` and `covariances` in the user's units, `scale` and `shrinkage` where the prior
        leaves them unknown, any `category_probabilities`, and the observed `X`.
    """
    blocks = Blocks(**locals())  # the same arguments
    with blocks.model() as model:
        shares, covariances = blocks.weights(), blocks.covariances()
        blocks.observe(shares, blocks.means(covariances), covariances)
    return model
