"""What a `RecursiveMixture` holds between updates, and the posterior that is read from it on demand."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.data.labels import UNLABELLED
from bayesmix.estimators.results import Result
from bayesmix.posterior.relabelling import choose_anchors
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.smc.draws import draws_of, with_long_chains
from bayesmix.sampling.smc.stream import Stream
from bayesmix.spec.priors import Prior

# So many rows tell which draw fits well enough for relabelling to start from.
_ROWS_TO_RANK_DRAWS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class RecursiveResult(Result):
    """The state that the next update starts from.

    Attributes
    ----------
    stream : the model and the particles
    kept : every input row, or None if streaming
    grid : (d,)
        The step that each column of the first batch was still rounded to, or 0.
    history : the arrays of `history_`
    reference : the estimate after the latest update, whose order the clusters keep
    surprise, latest_labels, latest_uncertainty : for the rows of the latest batch
        The last two are None unless streaming.
    data_notes : those of `notes` that came from reading the first batch
    warned : the topics that the user has been warned of
    """

    stream: Stream
    grid: Floats
    history: dict[str, Floats]
    reference: Mixtures | None
    surprise: Floats
    data_notes: tuple[str, ...]
    latest_labels: Ints | None = None
    latest_uncertainty: Floats | None = None
    degenerate: bool = False
    warned: tuple[str, ...] = ()

    @property
    def prior(self) -> Prior:
        return self.stream.spec.stated_priors[0]

    @property
    def covariance_type(self) -> str:
        return self.stream.spec.covariance_type.code

    @cached_property
    def mixed_stream(self) -> Stream:
        """The particles behind `posterior`."""
        return with_long_chains(self.stream)

    @cached_property
    def posterior(self) -> Posterior:
        with single_threaded_blas():
            stream = self.mixed_stream
            return posterior_of(stream, stream.n_particles, self.reference, with_rows=stream.keeps_rows)

    @property
    def mixtures(self) -> Mixtures:
        return self.posterior.predictive

    @cached_property
    def assignments(self) -> tuple[Ints, Floats]:
        """Each row's cluster and its uncertainty: of all rows so far, or if streaming of the latest batch."""
        if self.kept is not None:
            return assign(self.posterior, self.kept.values, self.kept.known)
        assert self.latest_labels is not None and self.latest_uncertainty is not None
        return self.latest_labels, self.latest_uncertainty

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what was read on demand, which can be far larger than the state."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def posterior_of(stream: Stream, n_draws: int, reference: Mixtures | None, *, with_rows: bool) -> Posterior:
    """Draws from the particles, with clusters in the order of `reference`. Without rows it costs no pass over them."""
    spec, draws = stream.spec, draws_of(stream, n_draws, with_rows=with_rows)
    anchors = choose_anchors(spec.units.undo(stream.values.T) if stream.keeps_rows else None, draws.gaussians)
    if not with_rows:
        log_densities = draws.gaussians.log_density_by_draw(anchors[:_ROWS_TO_RANK_DRAWS])
        draws = replace(draws, log_likelihood=log_densities.sum(axis=1)[None])
    exchangeable = spec.exchangeable(stream.named)
    return Posterior.of(draws, spec.log_count_priors, exchangeable, [anchors], stream.n_rows, reference)


def assign(posterior: Posterior, rows: Floats, known: Ints) -> tuple[Ints, Floats]:
    most_probable, doubt = posterior.classifier().assign(rows)
    return np.where(known == UNLABELLED, most_probable, known), np.where(known == UNLABELLED, doubt, 0.0)
