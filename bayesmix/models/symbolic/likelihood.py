"""The rows of a Gaussian mixture, with their components summed out."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesmix.core import arrays
from bayesmix.core.arrays import Floats, outer
from bayesmix.core.cells import Cells
from bayesmix.core.covariance_types import FULL
from bayesmix.core.latent import inverse_and_log_det, under_own_gaussians
from bayesmix.data.recording import Recording, observe
from bayesmix.models.symbolic.algebra import (
    Roots,
    Tensor,
    coloured,
    log_or_minus_infinity,
    log_sum_exp,
    mixture_rows,
)
from bayesmix.models.symbolic.distributions import Dirichlet
from bayesmix.models.symbolic.fused import Fused

PARAMETERS = ("weights", "means", "covariances", "category_probabilities")


class MixtureInputs(NamedTuple):
    """Of `MixtureRows`. Any of the first three may have a further, first axis for the row.

    Attributes
    ----------
    weights, means, covariances : (K,), (K, d) and (K, d, d)
    allowed : (n, K), or (1, K) for all rows
        Zero for the components that a row's label rules out. The weights are not renormalised, so the row's density
        is that of the row and its label together, and a new draw of it keeps the label.
    errors : (n, d, d), or (1, d, d) for all rows
        They add to the covariances.
    category_probabilities : (K, categories) or None
    """

    weights: Tensor
    means: Tensor
    covariances: Tensor
    allowed: Tensor = None
    errors: Tensor = None
    category_probabilities: Tensor = None


def _by_row(value: Tensor, rank: int) -> Tensor:
    return value if value.ndim > rank else value[None]


@dataclass(frozen=True)
class MixtureRows:
    """Rows of d numbers, and then the codes of any categorical columns. An empty cell is NaN, and is summed out.

    Attributes
    ----------
    form : FULL, unless the covariances and errors are all diagonal
    recordings : how each column was recorded, if some are not exact
    origins : a recorded value of each column, which places its grid
    sizes : the number of categories of each categorical column
    """

    form: int
    recordings: tuple[Recording, ...] = ()
    origins: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()
    # The cells of the last values, and the terms at the last parameters, which the gradient asks for again.
    _kept: dict[str, tuple[Any, Any]] = field(default_factory=dict, compare=False, repr=False)

    def log_terms(self, value: Tensor, *parameters: Tensor) -> list[Tensor]:
        """Each row's log density (n,), and its log of weight × density for each component (n, K)."""
        value, given = pt.atleast_2d(value), MixtureInputs(*map(pt.as_tensor, parameters))
        if not self.sizes:
            return self._numeric_terms(value, _by_row(given.weights, 1) * given.allowed, given)
        logs, d = self.log_weights(value, given), given.errors.type.shape[-1]
        if not d:
            return [log_sum_exp(logs, 1), logs]
        peaks = disconnected_grad(logs.max(axis=1, keepdims=True))
        densities, terms = self._numeric_terms(value[:, :d], pt.exp(logs - peaks), given)
        return [densities + peaks[:, 0], terms + peaks]

    def log_weights(self, value: Tensor, given: MixtureInputs) -> Tensor:
        """The log terms (n or 1, K) without the numeric columns."""
        logs = log_or_minus_infinity(_by_row(given.weights, 1) * given.allowed)
        if not self.sizes:
            return logs
        # NaN equals no code, so an empty cell adds nothing.
        columns = given.errors.type.shape[-1] + np.repeat(np.arange(len(self.sizes)), self.sizes)
        indicators = pt.eq(value[:, columns], np.concatenate([np.arange(size) for size in self.sizes]))
        probabilities = pt.maximum(given.category_probabilities, np.finfo(float).tiny)
        return logs + indicators.astype("float64") @ pt.log(probabilities).T

    def _numeric_terms(self, value: Tensor, weights: Tensor, given: MixtureInputs) -> list[Tensor]:
        rows = mixture_rows
        if self.recordings:
            rows = replace(rows, function=self._in_intervals, graph=None)
        by_row = _by_row(given.means, 2), _by_row(given.covariances, 3)
        return rows(value, weights, *by_row, given.errors, [self.form == FULL])

    def _remembered(self, name: str, arrays: list[Floats], work: Any) -> Any:
        key, kept = [(each.shape, each.tobytes()) for each in arrays], self._kept.get(name)
        if kept is None or kept[0] != key:
            kept = self._kept[name] = key, work()
        return kept[1]

    @np.errstate(all="ignore")
    def _in_intervals(self, values: Floats, weights: Floats, *others: Floats) -> tuple[Floats, ...]:
        """`kernels.mixture_rows` in NumPy, where some cells stand for intervals."""
        means, covariances, errors, (full,), upstream = others
        used = 1.0 if full else np.eye(values.shape[1])
        names = list(map(str, range(values.shape[1])))
        recordings = dict(zip(names, self.recordings, strict=True))
        cells = self._remembered("cells", [values], lambda: Cells.of(observe(values, names, recordings)))
        logs, by_mean, by_covariance = self._remembered(
            "terms",
            [values, *others[:3]],
            lambda: _by_component(cells, means, used * covariances + errors[:, None]),
        )
        terms = np.log(weights) + logs
        densities = arrays.log_sum_exp(terms, 1)
        shares = np.exp(terms - densities[:, None]) * (upstream[:, None] if len(upstream) else 0.0)
        gradients = [
            (weights, np.where(weights > 0, shares / weights, 0.0)),
            (means, shares[..., None] * by_mean),
            (covariances, shares[..., None, None] * used * by_covariance),
        ]
        summed = [each.sum(axis=0, keepdims=True) if len(given) == 1 else each for given, each in gradients]
        return densities, terms, np.zeros_like(values), *summed

    def log_density(self, value: Tensor, *parameters: Tensor) -> Tensor:
        return self.log_terms(value, *parameters)[0]

    def draw(self, *arguments: Tensor) -> Tensor:
        """From the `MixtureInputs` and a size."""
        given, size = MixtureInputs(*arguments[:-1]), arguments[-1]
        # PyMC first calls this with no size, to count the axes.
        n = size[0] if isinstance(size, pt.TensorVariable) else pt.as_tensor(1)
        weights, d = given.weights * given.allowed, given.errors.type.shape[-1]
        chosen = pm.Categorical.dist(p=weights / weights.sum(axis=-1, keepdims=True), size=(n,))
        parts = [self._draw_numbers(given, chosen, n, d)] if d else []
        if self.sizes:
            parts.append(self._draw_codes(given.category_probabilities[chosen]))
        return pt.specify_shape(pt.concatenate(parts, axis=1), (None, d + len(self.sizes)))

    def _draw_numbers(self, given: MixtureInputs, chosen: Tensor, n: Tensor, d: int) -> Tensor:
        _, means, covariances, _, errors, _ = given
        rows, noise = pt.arange(n), pm.Normal.dist(size=(n, d))
        if covariances.ndim == 3 and errors.type.shape[0] == 1:
            offsets = Roots(covariances, self.form).colour(noise)[chosen, rows]
        else:
            own = covariances[chosen] if covariances.ndim == 3 else covariances[rows, chosen]
            (offsets,) = coloured(noise, own + errors)
        true = offsets + (means[chosen] if means.ndim == 2 else means[rows, chosen])
        return Fused(self._as_recorded, None, lambda shape: [shape], 1)(true)[0] if self.recordings else true

    def _as_recorded(self, true: Floats, upstream: Floats) -> tuple[Floats, Floats]:
        """Simulated rows as they would be written down, and a gradient of zero."""
        columns = zip(self.recordings, true.T, self.origins, strict=True)
        return np.column_stack(
            [each.record(column, origin) for each, column, origin in columns]
        ), np.zeros_like(true)

    def _draw_codes(self, probabilities: Tensor) -> Tensor:
        """A row of codes from each row of the probabilities of all categories."""
        members = Dirichlet(self.sizes).members
        before = probabilities @ np.triu(members @ members.T, 1)
        uniforms = pm.Uniform.dist(size=(probabilities.shape[0], len(self.sizes)))
        return (uniforms[:, members.argmax(axis=1)] >= before).astype("float64") @ members - 1

    def observe(
        self, values: Any, given: MixtureInputs, dims: tuple[str, str] = ("row", "feature")
    ) -> Tensor:
        """Add the rows to the current model, as the observed variable `X`. Its `tag.rows` is this object."""
        variable = pm.CustomDist(
            "X",
            *(each for each in given if each is not None),
            dist=self.draw,
            logp=self.log_density,
            signature="(k),(k,d),(k,d,d),(k),(d,d)" + (",(k,c)->(m)" if self.sizes else "->(d)"),
            class_name="GaussianMixture",
            observed=values,
            dims=dims,
        )
        variable.tag.rows = self
        return variable


def _by_component(cells: Cells, means: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's log probability under each component (n, K), and its gradients by the mean and the covariance.

    Each row may have parameters of its own. A gradient is the expected gradient of the completed row's log density
    (Fisher's identity).
    """
    (n, d), count = cells.shape, means.shape[1]
    logs, by_mean, by_covariance = np.empty((n, count)), np.empty((n, count, d)), np.empty((n, count, d, d))
    precisions, log_dets = inverse_and_log_det(covariances)
    for layout in cells.layouts:
        centres, precision, log_det = (
            np.broadcast_to(each, (n, *each.shape[1:]))[layout.rows].swapaxes(0, 1)
            for each in (means, precisions, log_dets)
        )
        own_logs, pulls, spread = under_own_gaussians(cells, layout, centres.mT, precision, log_det)
        slopes = (outer(pulls.mT) + precision @ spread() @ precision - precision) / 2
        for whole, part in ((logs, own_logs), (by_mean, pulls.mT), (by_covariance, slopes)):
            whole[layout.rows] = part.swapaxes(0, 1)
    return logs, by_mean, by_covariance


def parameters_of(variable: Tensor) -> list[Tensor]:
    """Those that one of our variables was given, in order. PyMC puts a size before them and generators after."""
    return [each for each in variable.owner.inputs[1:] if isinstance(each, pt.TensorVariable)]
