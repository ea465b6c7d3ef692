"""What a posterior says about its own model and data, as warnings for the user."""

from bayesmix.core.arrays import diagonal
from bayesmix.core.draws import Draws
from bayesmix.core.summary import count_of
from bayesmix.data.sample import Sample
from bayesmix.posterior.result import Posterior

_PILED = 0.05  # so much probability at the limit suggests as much again beyond it


def piles_at_limit(draws: Draws, most: int) -> bool:
    """Whether `most`, the largest K that is allowed, has so much probability that larger ones are missed."""
    shares = draws.n_components == most if draws.component_shares is None else draws.component_shares[..., -1]
    return bool(shares.mean() >= _PILED)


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


def cautions(posterior: Posterior, sample: Sample, n_rows: int) -> dict[str, str]:
    """Each note under its topic, by which a stream knows what it has already said."""
    found = {
        "few rows": _scarcity(posterior, n_rows, sample.training.shape[1]),
        "limit on K": _piling(posterior),
        "empty components": _emptiness(posterior, n_rows),
        "ties": sample.collapse_notes(diagonal(posterior.draws.covariances), posterior.draws.counts),
    }
    return {topic: note for topic, notes in found.items() for note in notes}
