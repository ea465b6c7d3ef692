"""The pieces of a mixture model, for users who assemble their own."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.data.labels import known_labels, warn_if_rows_reordered
from bayesmix.models import likelihood
from bayesmix.models.algebra import Tensor
from bayesmix.models.initial_fit import Components, fit_from_clusters, ward_partition
from bayesmix.models.inputs import allowed_by, read, sample_coords
from bayesmix.models.variables import ComponentVariables, proportions
from bayesmix.spec.engines import check_engine
from bayesmix.spec.priors import is_given
from bayesmix.spec.resolver import specify


class Blocks:
    """The parts of `mixture`, each added to the current `pm.Model` by one call, so that any can be replaced.

    Takes the arguments of `mixture`.

    Attributes
    ----------
    X : (n, d)
        The rows that the model observes.
    coords : dict
        The labels of `component`, `feature`, `feature_bis` and `row`.
    prior : Prior
        The prior, with whatever it takes from the data filled in.

    Examples
    --------
    >>> blocks = Blocks(X, 2)
    >>> with pm.Model(coords=blocks.coords):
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
    ) -> None:
        labels = known_labels(X, labels, unlabelled)
        warn_if_rows_reordered(X, start=start)
        sample = read(X, is_given(prior), columns=columns, screen=screen, rounding=rounding)
        spec = specify(
            sample, n_components, covariance_type, prior, labels=labels, weights=weights, start=start
        )
        check_engine("pymc", spec)
        count, parts = spec.most_components, Components.of(spec.prior, spec.covariance_type)
        self.X, self.prior = spec.X, spec.stated_priors[0]
        self.coords = {"component": list(range(count)), **sample_coords(sample)}
        self._spec, self._allowed = spec, allowed_by(spec.labels, np.arange(count))
        clusters = ward_partition(spec.X, count) if spec.start is None else np.eye(count)[spec.start]
        self._variables = ComponentVariables(
            parts, fit_from_clusters(spec.X, clusters, parts, self._allowed, spec.weights)
        )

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

    def weights(self) -> Tensor:
        """Add `weights` (K,): Dirichlet, or the known ones."""
        self._declare_coords()
        return proportions("weights", self._spec.prior.concentration, "component", self._spec.weights)

    def covariances(self) -> Tensor:
        """Add `covariances` (K, d, d), and `scale` if the prior leaves it unknown."""
        self._declare_coords()
        return self._variables.covariances()

    def means(self, covariances: Tensor) -> Tensor:
        """Add `means` (K, d) given any `covariances`, and `shrinkage` if the prior leaves it unknown."""
        self._declare_coords()
        return self._variables.means(self._checked_covariances(covariances))

    def observe(self, weights: Tensor, means: Tensor, covariances: Tensor) -> Tensor:
        """Add the observed rows `X`, with their components summed out.

        Parameters
        ----------
        weights : (K,), or (n, K) to differ by row
            They are divided by their sum.
        means : (K, d), or (n, K, d) to differ by row
        covariances : (K, d, d), or (d, d) for all components
            Under a diagonal or spherical `covariance_type`, only the diagonals are read.
        """
        self._declare_coords()
        (n, d), count = self.X.shape, self._spec.most_components
        weights = _shaped(weights, "weights", (count,), (n, count))
        weights = weights / weights.sum(axis=-1, keepdims=True)
        return likelihood.observe(
            "X",
            self.X,
            self._spec.covariance_type.form,
            weights if self._allowed.all() else weights * self._allowed,
            _shaped(means, "means", (count, d), (n, count, d)),
            self._checked_covariances(covariances),
        )

    def _checked_covariances(self, covariances: Tensor) -> Tensor:
        count, d = self._spec.prior.mean.shape
        checked = _shaped(covariances, "covariances", (count, d, d), (d, d))
        return checked if checked.ndim == 3 else pt.broadcast_to(checked, (count, d, d))


def _shaped(value: Tensor, name: str, *shapes: tuple[int, ...]) -> Tensor:
    """`value` as a tensor of one of the shapes. Lengths that PyTensor does not know yet are checked at run time."""
    tensor = pt.as_tensor(value).astype("float64")
    found = tensor.type.shape
    for shape in shapes:
        if len(shape) == len(found) and all(
            has in (None, needs) for has, needs in zip(found, shape, strict=True)
        ):
            return pt.specify_shape(tensor, shape)
    raise ValueError(f"{name} has shape {found}, but must have shape {' or '.join(map(str, shapes))}.")
