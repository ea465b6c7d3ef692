"""What a posterior says about its own model and data, as warnings for the user."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesmix.core.arrays import diagonal, evenly_spaced
from bayesmix.core.categories import EMPTY
from bayesmix.core.cells import with_categories
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import Note
from bayesmix.core.summary import count_of, listing
from bayesmix.data.sample import Sample
from bayesmix.posterior.diagnostics import WORST_ERROR
from bayesmix.posterior.groups.merging import MOST_ROWS
from bayesmix.posterior.result import Posterior

_FEWEST_EVEN, _BY_CHANCE = 4, 0.001


def piles_at_limit(draws: Draws, most: int) -> bool:
    """Whether `most`, the largest K that is allowed, has so much probability that larger ones are missed."""
    shares = draws.n_components == most if draws.component_shares is None else draws.component_shares[..., -1]
    return bool(shares.mean() >= WORST_ERROR)


def _piling(posterior: Posterior) -> list[str]:
    if posterior.fixed or not piles_at_limit(posterior.draws, len(posterior.log_count_priors[0]) - 1):
        return []
    most, at_most = len(posterior.exchangeable), posterior.shares("components")[..., -1].mean()
    return [
        f"The largest number of components allowed, {most}, has posterior probability {at_most:.2f}, so the "
        "limit may be cutting the answer short. Raise n_components."
    ]


def _emptiness(posterior: Posterior, n_rows: int) -> list[str]:
    short = (posterior.draws.n_clusters < posterior.n_clusters).mean()
    if not posterior.fixed or short < 0.5 or n_rows < 5 * posterior.n_clusters:
        return []
    return [
        f"In {short:.0%} of the draws a component holds no rows, and so comes from the prior. "
        "Lower n_components, or use 'auto'."
    ]


def _scarcity(posterior: Posterior, n_rows: int, n_features: int) -> list[str]:
    if posterior.fixed or n_rows > n_features + 1 or posterior.draws.hyperparameters == {}:
        return []
    return [
        f"{count_of(n_rows, 'row')} in {count_of(n_features, 'column')} cannot support a search for groups: the "
        "answer is mostly the prior's. Use fewer columns or more rows."
    ]


def _idleness(posterior: Posterior, sample: Sample) -> list[str]:
    """Columns of evenly used categories that are unrelated to what the other columns say of a row's cluster.

    The average of K uniform Dirichlet draws lies nearer to even shares than one does, so such a column of L
    categories favours K clusters by about K^((L − 1) / 2).
    """
    if posterior.fixed or posterior.n_clusters == 1 or sample.rows.categories is None:
        return []
    rows = sample.rows.fitted[evenly_spaced(len(sample.rows.fitted), MOST_ROWS)]
    categories, names = sample.rows.categories[rows], []
    for column, (name, size) in enumerate(zip(sample.schema.levels, categories.sizes, strict=True)):
        marks = (categories.codes[:, column, None] == np.arange(size)).astype(float)
        shares = marks.sum(axis=0) / max(marks.sum(), 1)
        # Less uneven than the average of two draws from the prior.
        if size < _FEWEST_EVEN or not shares.all() or size**2 * shares.var() > (size - 1) / (size + 1) / 2:
            continue
        others = replace(
            categories, codes=np.where(np.arange(len(categories.sizes)) == column, EMPTY, categories.codes)
        )
        seen = marks.any(axis=1)
        log_joint = posterior.estimate.log_joint(with_categories(sample.observed[rows], others)[seen])
        memberships = special.softmax(log_joint, axis=1)
        axes, spreads, _ = np.linalg.svd(memberships - memberships.mean(axis=0), full_matrices=False)
        axes = axes[:, spreads > 1e-3 * max(spreads[0], 1e-3)]
        statistic = ((axes.T @ marks[seen]) ** 2 / shares).sum()
        # Twice the degrees of freedom, since the memberships were fitted with this column too.
        if statistic <= special.chdtri(2 * max(axes.shape[1], 1) * (size - 1), _BY_CHANCE):
            names.append(name)
    return [
        f"Categorical column {listing(names)} seems unrelated to the other columns, and its categories are evenly "
        "used. The posterior then splits clusters for nothing. Go by the groups, or leave it out of categorical=."
    ] * bool(names)


def cautions(posterior: Posterior, sample: Sample, n_rows: int) -> dict[str, Note]:
    """Each note under its topic, by which a stream knows what it has already said."""
    found: dict[str, Sequence[str]] = {
        "few rows": _scarcity(posterior, n_rows, sample.training.shape[1]),
        "limit on K": _piling(posterior),
        "empty components": _emptiness(posterior, n_rows),
        "idle categories": _idleness(posterior, sample),
        "ties": sample.collapse_notes(diagonal(posterior.draws.covariances), posterior.draws.counts),
    }
    return {
        topic: Note(topic, note, **getattr(note, "values", {}))
        for topic, notes in found.items()
        for note in notes
    }
