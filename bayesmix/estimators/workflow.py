"""Tables like the fitted one, simulated from the prior or the posterior, for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.data.categorical import side_by_side
from bayesmix.data.schema import Rows, Schema
from bayesmix.posterior import inference_data
from bayesmix.spec.categorical import draw_probabilities
from bayesmix.spec.joint_prior import JointPrior


class Replicator:
    """The fitted rows, as the pattern for simulated ones."""

    def __init__(self, kept: Rows, schema: Schema) -> None:
        self.schema, self.like = schema, kept.take(kept.fitted)
        self.rows, self.log_change = self.like.mapped(schema)
        self.columns, self.categories, self.levels = list(schema.modelled), kept.categories, schema.levels
        self.coords = inference_data.column_coords(self.columns, self.levels) | kept.coords
        self.observed = inference_data.dataset(kept.fitted_cells(schema), self.coords, ())

    def check_room(self, n_tables: int) -> None:
        width = len(self.columns) + len(self.levels) + 1
        check_stored(float(n_tables) * len(self.rows) * width, "The tables", "Lower draws.")

    def replicates(self, mixtures: Mixtures, rng: np.random.Generator) -> tuple[dict[str, Any], Ints]:
        """A table from each mixture, with these rows' errors, rounding and limits, and each row's component."""
        tables, labels = mixtures.sample_by_draw(len(self.rows), rng)
        column_map = self.schema.column_map
        found = {
            "X": tables
            if column_map.projection
            else column_map.logs(self.schema.recorded(tables, rng, self.like))
        }
        if mixtures.probabilities is not None:
            by_draw = zip(mixtures.probabilities, labels, strict=True)
            found["categories"] = np.array([Categories.drawn(each[own], rng).codes for each, own in by_draw])
        return found, labels

    def dataset(self, values: dict[str, Any], n_chains: int, draws: Ints) -> xr.Dataset:
        """From arrays that run chain after chain."""
        by_chain = {
            name: each.reshape(n_chains, len(draws), *each.shape[1:]) for name, each in values.items()
        }
        return inference_data.dataset(by_chain, self.coords | {"draw": draws})

    def from_prior(
        self,
        prior: JointPrior,
        n_chains: int,
        draws: Ints,
        rng: np.random.Generator,
        *,
        given: int | None = None,
        shown: int | None = None,
    ) -> dict[str, xr.Dataset]:
        """`prior` and `prior_predictive`, with K `given` or drawn. `prior` has `shown` components, or all."""
        self.check_room(n_draws := n_chains * len(draws))
        counts = np.full(n_draws, given) if given else prior.draw_counts(n_draws, rng)
        values: dict[str, Any] = prior.draw(max(int(counts.max()), shown or 0), n_draws, rng)
        weights = _normalised(values["weights"] * (np.arange(values["weights"].shape[1]) < counts[:, None]))
        probabilities = None
        if self.categories is not None:
            places = self.categories.places
            probabilities = draw_probabilities(np.zeros((*weights.shape, *places.shape)), places, rng)
            values["category_probabilities"] = side_by_side(probabilities, self.levels)[:, :shown]
        mixtures = Mixtures(weights, values["means"], values["covariances"], probabilities=probabilities)
        tables, labels = self.replicates(mixtures, rng)
        values |= {name: values[name][:, :shown] for name in ("weights", "means", "covariances")}
        if not self.columns:
            values.pop("shrinkage", None)
        values["weights"] = _normalised(values["weights"]) if shown else weights
        if not given and np.isfinite(prior.log_count_prior).sum() > 1:
            values |= {"n_components": counts, "n_clusters": np.array([len(np.unique(z)) for z in labels])}
        return {
            "prior": self.dataset(values, n_chains, draws),
            "prior_predictive": self.dataset(tables, n_chains, draws),
        }


def _normalised(weights: Floats) -> Floats:
    # Under a tiny concentration, all of the first few weights can underflow.
    weights = np.where(weights.any(axis=1, keepdims=True), weights, np.arange(weights.shape[1]) == 0)
    return weights / weights.sum(axis=1, keepdims=True)
