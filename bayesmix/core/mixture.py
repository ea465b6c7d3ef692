"""Densities of a stack of mixtures: one for an EM fit, one a draw for a posterior.

Components are Gaussian, or Student's t where a conjugate posterior has been integrated out. Empty cells of a
row are integrated out too, which for either family means dropping those columns. Rows that are given as `Cells`
have the probability of their intervals, and their known errors. Categorical columns are independent of the rest
given the component, and are integrated out of rows that lack them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, log_sum_exp, missing_patterns, root_of_draw
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells, Observed, numeric_part, values_of, with_categories
from bayesmix.core.latent import latent_rows

BLOCK_NUMBERS = 2**19
_FARTHEST = 1e300
_STUDENT_NODES = 7  # Gaussians that stand in for a Student component, within 1% out to four of its scales
# Each parameter of a component, and its axes after those of the draw and the component.
PARAMETER_DIMS = {
    "weights": (),
    "means": ("feature",),
    "scales": ("feature", "feature_bis"),
    "dof": (),
    "probabilities": ("categorical", "level"),
}


@dataclass(frozen=True)
class Mixtures:
    """S mixtures of K components in d dimensions. Their average is the density.

    Attributes
    ----------
    weights : (S, K)
        Zero marks padding.
    means : (S, K, d)
    scales : (S, K, d, d)
        Covariances, or the scale matrices of Student components.
    dof : (S, K) or None
        Degrees of freedom; None for Gaussians.
    independent : bool
        Whether a Student component is a product of one t a column, as under a diagonal type.
    noise_weight, noise_box : float and (2, d)
        An optional uniform component with these corners. Its height is kept outside the box too, so that a
        far row counts as noise.
    probabilities : (S, K, c, most) or None
        Of the categories of any categorical columns.
    """

    weights: Floats
    means: Floats
    scales: Floats
    dof: Floats | None = None
    independent: bool = False
    noise_weight: float = 0.0
    noise_box: Floats | None = None
    probabilities: Floats | None = None

    @property
    def arrays(self) -> dict[str, Any]:
        """The parameters that these mixtures have, by name."""
        return {name: part for name in PARAMETER_DIMS if (part := getattr(self, name)) is not None}

    def take(self, draws: Any) -> Self:
        """Some of the mixtures, or with an index of two axes some of their components."""
        return replace(self, **{name: part[draws] for name, part in self.arrays.items()})

    def pooled(self, share: Floats | float = 1.0) -> Self:
        """The average as one long mixture without padding, each weight times `share` (S, K)."""
        weights = self.weights * share / len(self.weights)
        return replace(self, weights=weights).take(tuple(axis[None] for axis in np.nonzero(weights > 0)))

    def marginal(self, columns: Sequence[int] | Ints) -> Self:
        kept = np.asarray(columns, dtype=np.intp)
        box = None if self.noise_box is None else self.noise_box[:, kept]
        return replace(
            self, means=self.means[..., kept], scales=self.scales[..., kept[:, None], kept], noise_box=box
        )

    def log_terms(self, X: Observed) -> Iterator[tuple[Ints, Floats]]:
        """Blocks of (rows, log wₖ p(x | k)), the latter (S, K, rows), with noise as one more component."""
        if not isinstance(X, Cells):
            yield from self._plain_log_terms(X)
            return
        if X.categories is not None:
            for rows, terms in self.log_terms(numeric_part(X)):
                if self.probabilities is not None:
                    terms += X.categories[rows].log_likelihoods(self.probabilities)
                yield rows, terms
            return
        plain, inexact = np.flatnonzero(X.plain), np.flatnonzero(~X.plain)
        if len(plain):
            yield from ((plain[rows], terms) for rows, terms in self._plain_log_terms(X.values[plain]))
        if len(inexact):
            yield from ((inexact[rows], terms) for rows, terms in self._inexact_log_terms(X[inexact]))

    def _inexact_log_terms(self, cells: Cells) -> Iterator[tuple[Ints, Floats]]:
        """Equal rows, which rounding makes common, are worked out once."""
        used, (firsts, sets) = self.weights > 0, cells.distinct
        factors, log_shares = _scale_mixture(None if self.dof is None else self.dof[used])
        scales = self.scales[used] * factors[:, :, None, None]
        means = np.tile(self.means[used], (len(factors), 1))
        log_weights = (np.log(self.weights[used]) + log_shares)[:, :, None]
        distinct = cells[firsts]
        for some, latent in latent_rows(distinct, means, scales.reshape(-1, *scales.shape[2:])):
            terms = np.full((len(used), used.shape[1] + (self.noise_box is not None), len(some)), -np.inf)
            nodes = np.fmax(latent.log_density, -_FARTHEST).reshape(len(factors), -1, len(some)) + log_weights
            terms[:, : used.shape[1]][used] = nodes[0] if len(nodes) == 1 else log_sum_exp(nodes, 0)
            if self.noise_box is not None:
                terms[:, -1] = self._clutter(distinct[some])
            places = np.full(len(firsts), -1)
            places[some] = np.arange(len(some))
            rows = np.flatnonzero(places[sets] >= 0)
            for part in np.array_split(rows, 1 + len(rows) * used.size // (4 * BLOCK_NUMBERS)):
                yield part, terms[:, :, places[sets[part]]]

    def _plain_log_terms(self, X: Floats) -> Iterator[tuple[Ints, Floats]]:
        for rows, observed in missing_patterns(X):
            for block, terms in self.marginal(observed)._complete_log_terms(X[np.ix_(rows, observed)]):
                yield rows[block], terms

    def _complete_log_terms(self, X: Floats) -> Iterator[tuple[slice, Floats]]:
        used = self.weights > 0
        components = _Components(
            self.means[used],
            self.scales[used],
            None if self.dof is None else self.dof[used],
            self.independent,
        )
        log_weights = np.log(self.weights[used])[:, None]
        n_draws, n_components = used.shape
        step = max(16, BLOCK_NUMBERS // max(1, used.size * max(X.shape[1], 1)))
        for start in range(0, len(X), step):
            block = slice(start, start + step)
            terms = np.full((n_draws, n_components + (self.noise_box is not None), len(X[block])), -np.inf)
            terms[:, :n_components][used] = components.log_density(X[block]) + log_weights
            if self.noise_box is not None and self.noise_weight > 0:
                terms[:, -1] = np.log(self.noise_weight) - np.log(np.ptp(self.noise_box, axis=0)).sum()
            yield block, terms

    def log_joint(self, X: Observed) -> Floats:
        """log p(x, component) averaged over the stack, (n, K)."""
        result = np.empty((len(X), self.weights.shape[1] + (self.noise_box is not None)))
        for rows, terms in self.log_terms(X):
            result[rows] = (terms[0] if len(terms) == 1 else log_sum_exp(terms, 0)).T
        return result - np.log(len(self.weights))

    def log_density_by_draw(self, X: Observed) -> Floats:
        """log p(x) under each mixture, (S, n)."""
        result = np.empty((len(self.weights), len(X)))
        for rows, terms in self.log_terms(X):
            result[:, rows] = log_sum_exp(terms, 1)
        return result

    def log_density(self, X: Observed) -> Floats:
        """log p(x) averaged over the stack, (n,)."""
        return self.pooled().log_density_by_draw(X)[0]

    def responsibilities(self, X: Observed) -> Iterator[tuple[Ints, Floats]]:
        """Blocks of (rows, P(component | x) under each mixture), the latter (S, K, rows)."""
        for rows, terms in self.log_terms(X):
            odds = np.exp(terms - terms.max(axis=1, keepdims=True))
            yield rows, odds / odds.sum(axis=1, keepdims=True)

    def cdf_by_draw(self, x: Floats) -> Floats:
        """The distribution function of a one-dimensional stack, (S, n)."""
        result = np.zeros((len(self.weights), len(x)))
        used = self.weights > 0
        weights, means, spreads = (
            self.weights[used],
            self.means[used][:, 0],
            np.sqrt(self.scales[used][:, 0, 0]),
        )
        draw = np.nonzero(used)[0]
        for position, point in enumerate(x):
            z = (point - means) / spreads
            below = special.ndtr(z) if self.dof is None else special.stdtr(self.dof[used], z)
            result[:, position] = np.bincount(draw, weights * below, len(result))
        if self.noise_box is not None:
            result += self.noise_weight * np.interp(x, self.noise_box[:, 0], [0.0, 1.0])
        return result

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """The numeric columns of `simulate`."""
        return values_of(self.simulate(n_rows, rng))

    def simulate(self, n_rows: int, rng: np.random.Generator) -> Observed:
        """Independent rows from the averaged density."""
        flat = self.pooled()
        chosen = rng.choice(flat.weights.size, n_rows, p=flat.weights[0] / flat.weights.sum())
        noise = rng.standard_normal((n_rows, self.means.shape[-1]))
        roots = np.linalg.cholesky(flat.scales[0])
        for column in reversed(range(noise.shape[1])):
            noise[:, column] = np.einsum("ij,ij->i", roots[chosen, column], noise)
        if flat.dof is not None:
            dof = flat.dof[0, chosen, None]
            noise /= np.sqrt(rng.chisquare(dof, noise.shape if self.independent else dof.shape) / dof)
        rows = flat.means[0, chosen] + noise
        if self.noise_box is not None:
            clutter = rng.random(n_rows) < self.noise_weight
            rows[clutter] = rng.uniform(self.noise_box[0], self.noise_box[1], size=rows[clutter].shape)
        if flat.probabilities is None:
            return rows
        return with_categories(rows, Categories.drawn(flat.probabilities[0, chosen], rng))

    def sample_by_draw(self, n_rows: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """A data set from each Gaussian mixture, (S, n, d), and the component of each row, (S, n)."""
        n_draws, n_components, d = self.means.shape
        rows, labels = np.empty((n_draws, n_rows, d)), np.empty((n_draws, n_rows), dtype=np.intp)
        for draw, weights in enumerate(self.weights):
            labels[draw] = rng.choice(n_components, n_rows, p=weights / weights.sum())
            for component in np.unique(labels[draw]):
                members = labels[draw] == component
                root = root_of_draw(self.scales[draw, component])
                rows[draw, members] = (
                    self.means[draw, component] + rng.standard_normal((members.sum(), d)) @ root.T
                )
        return rows, labels

    def true_rows(self, X: Observed, logged: Bools | bool = False) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each cell's true value given its row, for Gaussian components.

        For the `logged` columns (d,), they are those of its exponential.
        """
        flat, cells = self.pooled(), Cells.of(X)
        centre, log_weights = np.median(flat.means[0], axis=0), np.log(flat.weights[0])[:, None]
        first, second = np.zeros(cells.shape), np.zeros(cells.shape)
        clutter, logged = self._clutter(cells), np.broadcast_to(logged, centre.shape)
        for rows, latent in latent_rows(cells, flat.means[0], flat.scales[0]):
            terms = np.fmax(latent.log_density, -_FARTHEST) + log_weights
            if cells.categories is not None and flat.probabilities is not None:
                terms += cells.categories[rows].log_likelihoods(flat.probabilities[0])
            shares = special.softmax(np.vstack([terms, clutter[rows]]), axis=0)
            guesses = (flat.means[0] - centre)[:, :, None] + latent.offsets
            variances = np.broadcast_to(latent.variances(), guesses.shape)
            means, squares = guesses.copy(), guesses**2 + variances
            means[:, logged] = np.exp(guesses[:, logged] + variances[:, logged] / 2)
            squares[:, logged] = np.exp(2 * (guesses[:, logged] + variances[:, logged]))
            first[rows] = np.einsum("kn,kjn->nj", shares[:-1], means)
            second[rows] = np.einsum("kn,kjn->nj", shares[:-1], squares)
            if self.noise_box is not None:
                low, high = (
                    np.clip(ends, cells.low[rows], cells.high[rows]) - centre for ends in self.noise_box
                )
                low, high = (np.where(logged, np.exp(ends * logged), ends) for ends in (low, high))
                first[rows] += shares[-1, :, None] * (low + high) / 2
                second[rows] += shares[-1, :, None] * (low**2 + low * high + high**2) / 3
        unit = np.exp(centre * logged)
        return first * unit + centre * ~logged, unit * np.sqrt(np.maximum(second - first**2, 0))

    def impute(self, X: Observed, logged: Bools | bool = False) -> tuple[Floats, Floats]:
        """`true_rows` for the empty cells. The others stay as they were recorded."""
        filled, spread = values_of(X).copy(), np.zeros(X.shape)
        empty = np.isnan(filled)
        if len(rows := np.flatnonzero(empty.any(axis=1))):
            filled[empty], spread[empty] = (part[empty[rows]] for part in self.true_rows(X[rows], logged))
        return filled, spread

    def _clutter(self, cells: Cells) -> Floats:
        """The log of each row's probability of being noise and as it is."""
        if self.noise_box is None or self.noise_weight == 0:
            return np.full(len(cells), -np.inf)
        return np.log(self.noise_weight) + cells.log_uniform(np.ptp(self.noise_box, axis=0))


def _scale_mixture(dof: Floats | None) -> tuple[Floats, Floats]:
    """A Student's t is a Gaussian whose covariance has a random factor: nodes (Q, M) for it, and their log weights."""
    if dof is None:
        return np.ones((1, 1)), np.zeros((1, 1))
    nodes, weights = special.roots_hermitenorm(_STUDENT_NODES)
    factors = dof / np.maximum(special.chdtri(dof, special.ndtr(nodes)[:, None]), 1e-12)
    return factors, np.log(weights / weights.sum())[:, None]


class _Components:
    """M components, factorised once so that each block of rows costs one matrix product."""

    def __init__(self, means: Floats, scales: Floats, dof: Floats | None, independent: bool) -> None:
        n_components, d = means.shape
        spreads = np.sqrt(diagonal(scales))
        # Inverting the root of the correlations keeps columns in wildly different units accurate.
        roots = np.linalg.cholesky(scales / spreads[:, :, None] / spreads[:, None, :])
        whitening = np.linalg.inv(roots) / spreads[:, None, :]
        self.centre = np.median(means, axis=0)
        self.whitening = whitening.reshape(n_components * d, d)
        self.offsets = whitening @ (means - self.centre)[:, :, None]
        self.dof, self.independent = dof, independent
        self.constant = -np.log(diagonal(roots) * spreads).sum(axis=1)
        if dof is None:
            self.constant -= d / 2 * np.log(2 * np.pi)
        else:
            factors, width = (d, 1) if independent else (1, d)
            log_ratio = special.gammaln((dof + width) / 2) - special.gammaln(dof / 2)
            self.constant += factors * (log_ratio - width / 2 * np.log(np.pi * dof))

    def log_density(self, X: Floats) -> Floats:
        """(M, n)."""
        n_components, d, _ = self.offsets.shape
        with np.errstate(over="ignore"):
            white = (self.whitening @ (X - self.centre).T).reshape(n_components, d, len(X))
            white -= self.offsets
            if self.dof is not None and self.independent:
                tails = np.log1p(np.minimum(white**2, _FARTHEST) / self.dof[:, None, None]).sum(axis=1)
                return self.constant[:, None] - (self.dof[:, None] + 1) / 2 * tails
            distance = np.minimum(np.einsum("mjn,mjn->mn", white, white), _FARTHEST)
        if self.dof is None:
            return self.constant[:, None] - distance / 2
        return self.constant[:, None] - (self.dof[:, None] + d) / 2 * np.log1p(distance / self.dof[:, None])
