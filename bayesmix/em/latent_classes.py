"""Of a fit to categorical columns: its predictions, whether it is identified, and how well it fits their table."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.categories import EMPTY, Categories
from bayesmix.core.exceptions import Note
from bayesmix.core.mixture import Mixtures
from bayesmix.spec.categorical import n_parameters
from bayesmix.spec.specification import Specification


def predictive(fit: Mixtures, n_rows: float) -> Mixtures:
    """The fit for new rows. Maximum likelihood rules out a category in a component that has never shown it.

    So no probability stays below that of an unseen category under Jeffreys' prior (Krichevsky & Trofimov 1981).
    """
    if fit.probabilities is None:
        return fit
    places = (fit.probabilities > 0).any(axis=(0, 1))
    least = places / (2 * n_rows * fit.weights[..., None, None] + places.sum(axis=1, keepdims=True))
    raised = np.maximum(fit.probabilities, least)
    return replace(fit, probabilities=raised / raised.sum(axis=-1, keepdims=True))


def identification_notes(spec: Specification, count: int) -> list[Note]:
    """Numeric columns or labels are taken to identify the classes."""
    if spec.categories is None or spec.n_features or spec.marks.labels is not None:
        return []
    return rank_notes(spec.categories, count, known_weights=spec.weights is not None)


def rank_notes(categories: Categories, count: int, *, known_weights: bool) -> list[Note]:
    """A model is locally identified if the Jacobian of its cells' probabilities has full rank (Goodman 1974)."""
    if not (lacking := _rank_deficit(categories, count, known_weights=known_weights)):
        return []
    size = count * n_parameters(categories.places) + (count - 1) * (not known_weights)
    rank = min(size - lacking, math.prod(categories.sizes.tolist()) - 1)
    text = (
        f"{count} latent classes have {size} parameters, and these columns can determine only {rank}, so the "
        "model is not identified: many different answers fit equally well. Lower n_components, or add columns."
    )
    return [Note("identification", text, n_parameters=size, rank=rank)]


def _rank_deficit(categories: Categories, count: int, *, known_weights: bool) -> int:
    """At random parameters, where the rank is the same as almost everywhere.

    The cells are too many to list, so each row of the Jacobian is of a random combination of them, Σₖ wₖ Πⱼ (uⱼ · pₖⱼ).
    Categories beyond K do not help, and three sets of columns with K cells each are enough (Allman, Matias & Rhodes 2009).
    """
    sizes, n_cells = np.sort(categories.sizes)[::-1].clip(max=count), np.ones(3)
    for size in sizes:
        n_cells[n_cells.argmin()] *= size
        if n_cells.min() >= count:
            return 0
    free = np.arange(1, count) < sizes[:, None]
    rng, n_rows = np.random.default_rng(0), 2 * count * (free.sum() + 1)
    u, p = (rng.standard_normal((length, *free.shape)) * free for length in (n_rows, count))
    factors = 1 + np.einsum("ncl,kcl->nkc", u, p)
    products = factors.prod(axis=2)
    by_probability = ((products[..., None] / factors)[..., np.nonzero(free)[0]] * u[:, None, free]).reshape(
        n_rows, -1
    )
    by_weight = products[:, 1:] - products[:, :1]
    jacobian = by_probability if known_weights else np.hstack([by_probability, by_weight])
    return jacobian.shape[1] - int(np.linalg.matrix_rank(jacobian))


def goodness_of_fit(fit: Mixtures, categories: Categories, weights: Floats, size: int) -> dict[str, float]:
    """G² and Pearson's χ² over the cells of the table of complete rows, for a model with `size` parameters."""
    assert fit.probabilities is not None
    complete = (categories.codes != EMPTY).all(axis=1) & (weights > 0)
    patterns, cells = np.unique(categories.codes[complete], axis=0, return_inverse=True)
    observed = np.bincount(cells.ravel(), weights[complete])
    chances = np.exp(Categories(patterns, categories.sizes).log_likelihoods(fit.probabilities[0]))
    expected, total = observed.sum() * fit.weights[0] @ chances, observed.sum() or np.nan
    with np.errstate(divide="ignore"):
        return {
            "g_squared": 2 * total * (observed / total) @ np.log(observed / expected),
            "chi_squared": (observed**2 / expected).sum() - total,
            "degrees_of_freedom": min(round(weights.sum()), math.prod(categories.sizes.tolist()) - 1) - size,
        }


def pair_residuals(probabilities: Floats, categories: Categories, masses: Floats) -> Floats:
    """Pearson's χ² of each pair of columns over its degrees of freedom, (c, c) (Vermunt & Magidson 2005).

    `masses` (n, K) are the rows' weights in each component. A pair is judged on the rows that have both cells.
    """
    codes, sizes = categories.codes, categories.sizes
    found = np.full((len(sizes), len(sizes)), np.nan)
    for a, b in combinations(np.flatnonzero(sizes > 1), 2):
        if (both := (codes[:, a] != EMPTY) & (codes[:, b] != EMPTY)).any():
            expected = probabilities[:, a].T * masses[both].sum(axis=0) @ probabilities[:, b]
            observed = np.zeros_like(expected)
            np.add.at(observed, (codes[both, a], codes[both, b]), masses[both].sum(axis=1))
            chi_squared = ((observed - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
            found[a, b] = found[b, a] = chi_squared / ((sizes[a] - 1) * (sizes[b] - 1))
    return found
