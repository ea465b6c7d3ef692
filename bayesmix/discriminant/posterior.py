"""The draws of a discriminant model, class by class: relabelled, summarised, and as ArviZ groups."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labelled import Labelled
from bayesmix.discriminant.classifier import ClassMixtures, log_likelihoods
from bayesmix.posterior import inference_data
from bayesmix.posterior.diagnostics import convergence_table
from bayesmix.posterior.pooling import pool
from bayesmix.posterior.result import Posterior

# What is worked out on first use is held here, so that a fit itself stays plain data.
_DERIVED: WeakKeyDictionary["ClassPosterior", dict[str, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ClassPosterior:
    """Draws in the sampler's order, with weights that sum to 1 over all classes.

    Attributes
    ----------
    log_count_priors, kinds : for each class, as in `Problem`
    families : classes with the same number share their hyperparameters
    rows, homes : the fitted rows, and the class that each one started in
    """

    draws: Draws
    log_count_priors: list[Floats]
    kinds: list[Ints]
    families: list[int]
    rows: Labelled
    homes: Ints

    @property
    def gaussians(self) -> ClassMixtures:
        widths = [len(each) for each in self.kinds]
        return ClassMixtures(self.draws.gaussians, np.repeat(np.arange(len(widths)), widths))

    def occupied(self, most_draws: int) -> ClassMixtures:
        """Some draws, without the components that hold no rows and so come from the prior."""
        kept = evenly_spaced(self.draws.log_likelihood.size, most_draws)
        some, counts = self.gaussians.take(kept), self.draws.counts.reshape(-1, self.draws.counts.shape[2])
        return replace(
            some, mixtures=replace(some.mixtures, weights=some.mixtures.weights * (counts[kept] > 0))
        )

    def counts(self, of: str) -> Ints:
        """Each draw's number of "components" or "clusters" in each class, (chain, draw, class)."""
        present = (self.draws.counts if of == "clusters" else self.draws.weights) > 0
        return present.astype(int) @ np.eye(len(self.kinds), dtype=int)[self.gaussians.class_of]

    def count_posterior(self, of: str) -> pd.DataFrame:
        counts, possible = self.counts(of), np.arange(1, max(map(len, self.kinds)) + 1)
        shares = (counts[..., None] == possible).mean(axis=(0, 1))
        return pd.DataFrame(
            shares, pd.Index(self.rows.classes, name="class"), pd.Index(possible, name=f"n_{of}")
        )

    def _of_class(self, code: int) -> Posterior:
        whole, own = self.draws, self.gaussians.class_of == code
        weights = whole.weights[:, :, own]
        draws = Draws(
            weights / weights.sum(axis=2, keepdims=True),
            whole.means[:, :, own],
            whole.covariances[:, :, own],
            whole.counts[:, :, own],
            whole.log_likelihood,
        )
        members = self.rows.X[self.homes == code]
        return Posterior.of(draws, self.log_count_priors[code], self.kinds[code], members, len(members))

    def _relabelled(self) -> tuple[list[Mixtures], list[Mixtures]]:
        derived = _DERIVED.setdefault(self, {})
        if "relabelled" not in derived:
            each = [self._of_class(code) for code in range(len(self.kinds))]
            derived["relabelled"] = [one.clusters for one in each], [one.estimate for one in each]
        return derived["relabelled"]

    @property
    def estimate(self) -> ClassMixtures:
        """Posterior means at each class's most probable number of clusters, with weights within the class."""
        return _side_by_side(self._relabelled()[1])

    def _class_moments(self) -> Mixtures:
        """Each draw's proportion, mean and covariance of each class, which do not depend on labels."""
        occupied = self.occupied(self.draws.log_likelihood.size)
        shares = np.eye(len(self.kinds))[occupied.class_of] * (occupied.mixtures.weights > 0)[:, :, None]
        return replace(pool(occupied.mixtures, shares), weights=self.gaussians.proportions)

    def convergence(self, columns: list[str]) -> pd.DataFrame:
        """R-hat and ESS of what does not depend on labels."""
        shape, moments = self.draws.log_likelihood.shape, self._class_moments()
        series, clusters = {"log_likelihood": self.draws.log_likelihood}, self.counts("clusters")
        for code, label in enumerate(self.rows.classes):
            series[f"class_proportions[{label}]"] = moments.weights[:, code]
            series[f"n_clusters[{label}]"] = clusters[..., code] * 1.0
            series |= {
                f"class_means[{label}, {name}]": moments.means[:, code, j] for j, name in enumerate(columns)
            }
        return convergence_table({name: values.reshape(shape) for name, values in series.items()})

    def _groups(self, coords: dict[str, Any]) -> dict[str, xr.Dataset]:
        shape, clusters = self.draws.log_likelihood.shape, _side_by_side(self._relabelled()[0])
        coords = coords | {"component": component_names(self.rows.classes, clusters.class_of)}
        moments, by_class = (
            inference_data.parameters_of(self._class_moments(), shape),
            ("chain", "draw", "class"),
        )
        extra: dict[str, Any] = {
            "class_proportions": (by_class, moments["weights"]),
            "class_means": ((*by_class, "feature"), moments["means"]),
        }
        if any(np.isfinite(each).sum() > 1 for each in self.log_count_priors):
            extra |= {f"n_{of}": (by_class, self.counts(of)) for of in ("components", "clusters")}
        for name, values in self.draws.hyperparameters.items():
            axes = ("feature", "feature_bis") if name == "scale" else ()
            several = max(self.families) > 0
            extra[name] = (
                ((*by_class, *axes), values[:, :, self.families])
                if several
                else (("chain", "draw", *axes), values)
            )
        posterior = inference_data.dataset(inference_data.parameters_of(clusters.mixtures, shape), coords)
        return {
            "posterior": posterior.assign(extra).assign_coords({"class": self.rows.classes}),
            "sample_stats": inference_data.dataset(
                {"total_log_likelihood": self.draws.log_likelihood}, coords
            ),
            "observed_data": inference_data.dataset(
                {"X": self.rows.X, "labels": self.rows.codes}, coords, ()
            ),
        }

    def _pointwise(self, coords: dict[str, Any]) -> xr.Dataset:
        shape = (*self.draws.log_likelihood.shape, len(self.rows.X))
        check_stored(
            np.prod(shape, dtype=float) * 3 * len(self.kinds), "The log-likelihood", "Fit fewer draws."
        )
        values = log_likelihoods(self.gaussians.log_joint_by_draw(self.rows.X), self.rows.codes)
        return inference_data.dataset({"X": values.reshape(shape)}, coords)

    def inference_data(self, coords: dict[str, Any], *, log_likelihood: bool = False) -> Any:
        derived = _DERIVED.setdefault(self, {})
        if log_likelihood or "idata" not in derived:
            added = {"log_likelihood": self._pointwise(coords)} if log_likelihood else {}
            derived["idata"] = arviz_compat.inference_data(self._groups(coords) | added)
        return derived["idata"]


def _side_by_side(classes: list[Mixtures]) -> ClassMixtures:
    weights, means, scales = (
        np.concatenate([getattr(each, name) for each in classes], axis=1)
        for name in ("weights", "means", "scales")
    )
    widths = [each.weights.shape[1] for each in classes]
    return ClassMixtures(Mixtures(weights, means, scales), np.repeat(np.arange(len(classes)), widths))


def component_names(classes: list[Any], class_of: Ints) -> list[Any]:
    """The classes themselves if each has one component, and else as in "setosa:0"."""
    if len(class_of) == len(classes):
        return classes
    ranks = np.arange(len(class_of)) - np.searchsorted(class_of, class_of)
    return [f"{classes[code]}:{rank}" for code, rank in zip(class_of, ranks, strict=True)]
