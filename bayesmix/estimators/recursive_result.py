"""What a `RecursiveMixture` holds between updates, and the posterior that is read from it on demand."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import Note
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.estimators.results import Result
from bayesmix.posterior.relabelling import choose_anchors
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.smc.draws import draws_of
from bayesmix.sampling.smc.stream import Stream
from bayesmix.spec.priors import Prior

# A streaming fit's memory must not grow, and so many entries draw a smooth curve over log n.
_MOST_STREAMING_HISTORY = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class RecursiveResult(Result):
    """The state that the next update starts from.

    Attributes
    ----------
    stream : the model and the particles
    kept : every input row, or None if streaming
    history : the arrays of `history_`, by update and then by cluster, with NaN for a cluster that an update lacked
    reference : the estimate after the latest update, whose order the clusters keep
    surprise, latest_labels, latest_uncertainty : for the rows of the latest batch
        The last two are None unless streaming.
    data_notes : those of `notes` that came from reading the batches
    warned : the topics of the doubts that the user has been warned of
    log_change : what the column map adds to the stream's log evidence
    far_rows : the outliers so far, which are too few for a group
    """

    stream: Stream
    history: dict[str, Floats]
    reference: Mixtures | None
    surprise: Floats
    data_notes: tuple[Note, ...]
    latest_labels: Ints | None = None
    latest_uncertainty: Floats | None = None
    degenerate: bool = False
    warned: tuple[str, ...] = ()
    log_change: float = 0.0
    far_rows: Floats | None = None

    @property
    def prior(self) -> Prior:
        return self.stream.spec.stated_priors[0]

    @property
    def covariance_type(self) -> str:
        return self.stream.spec.covariance_type.code

    @property
    def evidence(self) -> tuple[float, float]:
        """The log evidence of the table's own columns, and its standard error."""
        value, error = self.stream.evidence
        return value + self.log_change, error

    @cached_property
    def posterior(self) -> Posterior:
        with single_threaded_blas():
            return posterior_of(self, self.stream.n_particles, with_rows=self.kept is not None)

    @property
    def mixtures(self) -> Mixtures:
        return self.posterior.predictive

    @cached_property
    def assignments(self) -> tuple[Ints, Floats]:
        """Each row's cluster and its uncertainty: of all rows so far, or if streaming of the latest batch."""
        if self.kept is not None:
            return self.posterior.classifier().assign(self.kept.observed(self.schema), self.kept.known)
        assert self.latest_labels is not None and self.latest_uncertainty is not None
        return self.latest_labels, self.latest_uncertainty

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what was read on demand, which can be far larger than the state."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def posterior_of(result: RecursiveResult, n_draws: int, *, with_rows: bool) -> Posterior:
    """Draws from the particles, with clusters in the order of `reference`. Without rows it costs no pass over them."""
    stream, spec, kept = result.stream, result.stream.spec, result.kept
    draws = draws_of(stream, n_draws, with_rows=with_rows)
    if with_rows and kept is not None and kept.copies is not None:
        # Copies that were fitted once still count in the weights.
        weights = kept.with_shares(draws.gaussians, result.schema).weights[None]
        predictive = draws.predictive and kept.with_shares(draws.predictive, result.schema)
        draws = replace(draws, weights=weights, predictive=predictive)
    anchors = choose_anchors(spec.units.undo(stream.values.T) if stream.keeps_rows else None, draws.gaussians)
    if not with_rows:
        # Relabelling starts from the draw that fits best.
        draws = replace(draws, log_likelihood=draws.gaussians.log_density_by_draw(anchors).sum(axis=1)[None])
    model, inexact = (spec.log_count_priors, spec.exchangeable(stream.named)), stream.cells is not None
    return Posterior.of(draws, *model, [anchors], stream.n_rows, result.reference, inexact=inexact)


def with_history(result: RecursiveResult, posterior: Posterior) -> RecursiveResult:
    """With an entry for the latest update. A streaming fit then drops the one that adds least on a log scale."""
    clusters, (value, error) = posterior.clusters, result.evidence
    latest: dict[str, Any] = {
        "n": result.stream.n_rows,
        "log_evidence": value,
        "log_evidence_error": error,
        "mean_surprise": np.nanmean(result.surprise),
        "n_clusters": posterior.n_clusters,
    }
    parameters = {"weights": clusters.weights, "means": clusters.means, "covariances": clusters.scales}
    for name, draws in parameters.items():
        latest[name], latest[f"{name}_sd"] = draws.mean(axis=0), draws.std(axis=0)
    history = {name: _appended(result.history.get(name), np.array([each])) for name, each in latest.items()}
    if result.kept is None and len(history["n"]) > _MOST_STREAMING_HISTORY:
        crowded = 1 + np.argmin(history["n"][2:] / history["n"][:-2])
        history = {name: np.delete(values, crowded, axis=0) for name, values in history.items()}
    return replace(result, history=history, reference=posterior.estimate)


def _appended(series: Floats | None, latest: Floats) -> Floats:
    if series is None or latest.ndim == 1:
        return latest if series is None else np.append(series, latest)
    both = np.full((len(series) + 1, max(series.shape[1], latest.shape[1]), *latest.shape[2:]), np.nan)
    both[:-1, : series.shape[1]], both[-1:, : latest.shape[1]] = series, latest
    return both
