"""The rows of a Gaussian mixture, with their components summed out."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bayesmix.core.arrays import Bools, Ints
from bayesmix.core.covariance_types import FULL
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.recording import Recording
from bayesmix.models.symbolic.algebra import (
    Roots,
    Tensor,
    coloured,
    log_or_minus_infinity,
    log_sum_exp,
    mixture_rows,
)
from bayesmix.models.symbolic.categorical import Columns
from bayesmix.models.symbolic.intervals import IntervalRows

PARAMETERS = ("weights", "means", "covariances", "category_probabilities")


class Parameters(NamedTuple):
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
    allowed: Tensor
    errors: Tensor
    category_probabilities: Tensor = None


def allowed_by(labels: Ints, owners: Ints) -> Bools:
    """Which components each row may come from, (n, K), given the label that each component answers to."""
    return (labels[:, None] == UNLABELLED) | (labels[:, None] == owners)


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

    def log_terms(self, value: Tensor, *parameters: Tensor) -> list[Tensor]:
        """Each row's log density (n,), and its log of weight × density for each component (n, K)."""
        value, given = pt.atleast_2d(value), Parameters(*map(pt.as_tensor, parameters))
        if not self.sizes:
            return self._numeric_terms(value, _by_row(given.weights, 1) * given.allowed, given)
        logs, d = self.log_weights(value, given), given.errors.type.shape[-1]
        if not d:
            return [log_sum_exp(logs, 1), logs]
        peaks = disconnected_grad(logs.max(axis=1, keepdims=True))
        densities, terms = self._numeric_terms(value[:, :d], pt.exp(logs - peaks), given)
        return [densities + peaks[:, 0], terms + peaks]

    def log_weights(self, value: Tensor, given: Parameters) -> Tensor:
        """The log terms (n or 1, K) without the numeric columns."""
        logs = log_or_minus_infinity(_by_row(given.weights, 1) * given.allowed)
        if not self.sizes:
            return logs
        codes = value[:, given.errors.type.shape[-1] :]
        return logs + Columns(self.sizes).log_likelihoods(codes, given.category_probabilities)

    def _numeric_terms(self, value: Tensor, weights: Tensor, given: Parameters) -> list[Tensor]:
        rows = mixture_rows
        if self.recordings:
            rows = replace(rows, function=IntervalRows(self.recordings), graph=None)
        by_row = _by_row(given.means, 2), _by_row(given.covariances, 3)
        return rows(value, weights, *by_row, given.errors, [self.form == FULL])

    def log_density(self, value: Tensor, *parameters: Tensor) -> Tensor:
        return self.log_terms(value, *parameters)[0]

    def draw(self, *arguments: Tensor) -> Tensor:
        """From the `Parameters` and a size."""
        given, size = Parameters(*arguments[:-1]), arguments[-1]
        # PyMC first calls this with no size, to count the axes.
        n = size[0] if isinstance(size, pt.TensorVariable) else pt.as_tensor(1)
        weights, d = given.weights * given.allowed, given.errors.type.shape[-1]
        chosen = pm.Categorical.dist(p=weights / weights.sum(axis=-1, keepdims=True), size=(n,))
        parts = [self._draw_numbers(given, chosen, n, d)] if d else []
        if self.sizes:
            parts.append(Columns(self.sizes).draw_codes(given.category_probabilities[chosen]))
        return pt.specify_shape(pt.concatenate(parts, axis=1), (None, d + len(self.sizes)))

    def _draw_numbers(self, given: Parameters, chosen: Tensor, n: Tensor, d: int) -> Tensor:
        _, means, covariances, _, errors, _ = given
        rows, noise = pt.arange(n), pm.Normal.dist(size=(n, d))
        if covariances.ndim == 3 and errors.type.shape[0] == 1:
            offsets = Roots(covariances, self.form).colour(noise)[chosen, rows]
        else:
            own = covariances[chosen] if covariances.ndim == 3 else covariances[rows, chosen]
            (offsets,) = coloured(noise, own + errors)
        true = offsets + (means[chosen] if means.ndim == 2 else means[rows, chosen])
        return self._as_recorded(true) if self.recordings else true

    def _as_recorded(self, true: Tensor) -> Tensor:
        """`Recording.record` of each column."""
        columns = []
        for position, (each, origin) in enumerate(zip(self.recordings, self.origins, strict=True)):
            column = true[:, position]
            if each.step:
                column = origin + each.step * pt.round((column - origin) / each.step)
            for pile in each.piles:
                column = pt.switch(abs(column - pile) < each.pile_width / 2, np.float64(pile), column)
            columns.append(pt.clip(column, np.float64(each.floor), np.float64(each.ceiling)))
        return pt.stack(columns, axis=1)

    def observe(self, values: Any, given: Parameters, dims: tuple[str, str] = ("row", "feature")) -> Tensor:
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


def parameters_of(variable: Tensor) -> list[Tensor]:
    """Those that one of our variables was given, in order. PyMC puts a size before them and generators after."""
    return [each for each in variable.owner.inputs[1:] if isinstance(each, pt.TensorVariable)]
