"""The posterior of a Gaussian mixture, updated as rows arrive."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.exceptions import BayesmixWarning, ConvergenceWarning, DataWarning, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Summary, count_of
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.table import as_rows
from bayesmix.estimators import recursive_intake as intake
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.results import KeptRows
from bayesmix.posterior.cautions import cautions
from bayesmix.posterior.relabelling import choose_anchors
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.smc import ties
from bayesmix.sampling.smc.draws import conjugate_posteriors, draws_of, polished
from bayesmix.sampling.smc.history import History
from bayesmix.sampling.smc.islands import Workers
from bayesmix.sampling.smc.stream import N_ISLANDS, Stream, log_predictive, updated
from bayesmix.sampling.smc.target import Target
from bayesmix.spec.priors import Prior, PriorParameters, is_given
from bayesmix.spec.resolver import specify

_SKETCH_DRAWS = 100
_MOST_STREAMING_HISTORY = 50
_TOO_NOISY = 0.5
_FEWEST_SURVIVORS = 3
# Early in a stream, empty components and a vague K are no surprise.
_FEWEST_ROWS_TO_CAUTION = 100
_Value = TypeVar("_Value")


def _once_an_update(work: Callable[[Any], _Value]) -> Callable[[Any], _Value]:
    """Remember a result for as long as its stream lives, outside the fit, which reading must not change."""
    results: WeakKeyDictionary[Stream, _Value] = WeakKeyDictionary()

    @wraps(work)
    def remembered(fit: Any) -> _Value:
        check_is_fitted(fit)
        if fit._stream not in results:
            results[fit._stream] = work(fit)
        return results[fit._stream]

    return remembered


class RecursiveMixture(BayesianMixtureBase):
    """p(θ | Dⁿ) ∝ p(xₙ | θ) p(θ | Dⁿ⁻¹), by sequential Monte Carlo over allocations (Fearnhead 2004).

    The model's arguments are read at the first batch. Later changes to them take effect at the next `fit`.

    Parameters
    ----------
    n_components, covariance_type, n_components_prior, weights : as for `BayesMixture`
    prior : HierarchicalPrior, ConjugatePrior or IndependentPrior, optional
        By default a `HierarchicalPrior` in the units of the first batch.
    n_particles : int
        They are split among four independent islands, whose disagreement measures the error.
    streaming : bool
        By default the rows are kept and the particles rejuvenated by MCMC, so that the order of the rows does
        not matter. With True no row is kept and memory stays constant, but no allocation is ever revised.
    columns, screen, rounding : as for `EMMixture`
        They are settled by the first batch. Every complete row of a later one is learned from.
    random_state, n_jobs, progress : as for `BayesMixture`

    Attributes
    ----------
    n_components_, weights_, means_, covariances_, n_components_posterior_, n_clusters_posterior_ : as for `BayesMixture`
        Clusters keep their order from one update to the next, and a new one goes last.
    idata_ : the draws for ArviZ, as one chain in which related particles are neighbours
    log_evidence_, log_evidence_error_ : float
        log p(Dⁿ), and its Monte Carlo error.
    n_samples_seen_ : int
        The rows learned from.
    surprise_ : array
        −log p(x | all earlier batches) for each row of the latest batch; NaN for one that was set aside.
    history_ : xarray.Dataset
    labels_, uncertainty_ : arrays
        For all the rows so far, or if streaming, for the latest batch.
    classes_ : ndarray
        The class of each of the first components, in the order that they arrived.
    degenerate_ : bool
        Whether the particles can no longer be trusted.
    prior_, covariance_type_, seed_ : what was used
    """

    def __init__(
        self,
        n_components: Any = "auto",
        covariance_type: str = "VVV",
        *,
        prior: Prior | None = None,
        n_components_prior: Any = None,
        n_particles: int = 2000,
        streaming: bool = False,
        weights: Any = None,
        columns: Any = None,
        screen: bool = True,
        rounding: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.prior = prior
        self.n_components_prior = n_components_prior
        self.n_particles = n_particles
        self.streaming = streaming
        self.weights = weights
        self.columns = columns
        self.screen = screen
        self.rounding = rounding
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Forget any earlier rows, and start from the prior with these. `y` is ignored."""
        staged = copy(self)
        staged._learn(staged._begin(X), labels, whole=True)
        return self._become(staged)

    def partial_fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Update the posterior. If that fails or is interrupted, the earlier state stands.

        Parameters
        ----------
        X : one row, or an array or table of shape (n, d)
            A row with an empty cell is set aside, with a warning.
        y : ignored
        labels : array of shape (n,), optional
            The known class of some rows, with None or NaN elsewhere.
        """
        staged = copy(self)
        if self.__sklearn_is_fitted__():
            batch = staged._read_batch(as_rows(X, len(self.columns_)))
        else:
            batch = staged._begin(
                as_rows(X, self.prior.n_features) if self.prior and is_given(self.prior) else X
            )
        staged._learn(batch, labels, whole=False)
        return self._become(staged)

    @property
    def history_(self) -> xr.Dataset:
        """By `n`, after each update: the evidence, and the posterior means and `_sd`s of the parameters.

        The moments are those of 100 draws. A streaming fit keeps 50 updates, spread evenly over log n.
        """
        check_is_fitted(self)
        return self._history.to_xarray(self.columns_)

    @property
    def labels_(self) -> Ints:  # type: ignore[override]
        return self._assigned[0]

    @property
    def uncertainty_(self) -> Floats:
        return self._assigned[1]

    def summary(self) -> Summary:
        """The number of clusters, the clusters, the evidence, the prior, and every warning."""
        check_is_fitted(self)
        stream, model = self._stream, f"{count_of(self.n_components_, 'component')}, fixed"
        counts, clusters = pd.DataFrame(), self._cluster_table()
        if stream.target.varies:
            shares = self.n_clusters_posterior_
            counts = shares[shares >= 0.005].round(3).to_frame()
            model = f"Most probably {count_of(self.n_components_, 'cluster')} (probability {shares[self.n_components_]:.2f})"
        return Summary(
            "Recursive Bayesian Gaussian mixture, by sequential Monte Carlo",
            f"{model}; covariances {self.covariance_type_} ({stream.target.kind.describe()}).",
            self._schema.describe(),
            counts,
            clusters if stream.keeps_rows else clusters.drop(columns="rows"),
            f"{count_of(stream.n_rows, 'row')} in {count_of(stream.n_updates, 'update')}, "
            f"{'kept' if stream.keeps_rows else 'not kept'}; {count_of(stream.n_particles, 'particle')}. "
            f"Log evidence {self.log_evidence_:.2f} ± {self.log_evidence_error_:.2f}.",
            f"Prior: {self.prior_!r}",
            "\n".join(f"Warning: {note}" for note in self.notes_),
        )

    def _begin(self, X: Any) -> intake.Batch:
        n_particles, given = whole_number(self.n_particles, "n_particles", N_ISLANDS), is_given(self.prior)
        if not isinstance(self.streaming, bool | np.bool_):
            raise ValueError(f"streaming={self.streaming!r} must be True or False.")
        if not given and not isinstance(X, Sample):
            intake.check_first_batch(X, self.columns)
        sample = prepare(
            X, columns=self.columns, screen=self.screen, rounding=self.rounding, given_prior=given, min_rows=1
        )
        spec = specify(
            sample,
            self.n_components,
            self.covariance_type,
            self.prior,
            n_components_prior=self.n_components_prior,
            weights=self.weights,
        )
        self.prior_, self.classes_ = spec.stated_priors[0], spec.classes
        self._warn_about(sample)
        self._adopt_sample(sample)
        batch = intake.complete_part(
            intake.Batch(sample.values, sample.fitted, sample.training), sample.index
        )
        if not len(batch.fitted):
            raise ValueError(
                "Every row of the first batch has a missing cell. BayesMixture can learn from such rows."
            )
        self.covariance_type_, self.seed_ = spec.covariance_type.code, resolve_seed(self.random_state)
        target = Target.of(spec, named=len(self.classes_) > 0)
        self._stream = Stream.at_prior(target, n_particles, not self.streaming, self.seed_)
        self._kept = None if self.streaming else KeptRows(sample.values[:0], np.arange(0), np.arange(0))
        self._history, self._grid, self._first_notes = History(), sample.grid, list(sample.notes)
        self._reference: Mixtures | None = None
        self._warned: list[str] = []
        self.degenerate_ = False
        return batch

    def _read_batch(self, X: Any) -> intake.Batch:
        table = self._schema.read(X, type(self).__name__)
        batch = intake.complete_part(
            intake.Batch(table.values, np.arange(len(table.values)), table.values), table.index
        )
        steps = [self.rounding_.get(name, 0.0) for name in self.columns_]
        return replace(batch, training=intake.spread(batch.training, steps, self._stream.generator(4)))

    def _learn(self, batch: intake.Batch, labels: Any, *, whole: bool) -> None:
        # Even a batch with no usable row changes what is read from the stream.
        self._stream, target = replace(self._stream), self._stream.target
        self.classes_, known = intake.components_of(
            labels, batch, self.classes_, target.n_slots, alike=target.alike
        )
        self.surprise_ = np.full(len(batch.values), np.nan)
        with single_threaded_blas():
            if len(batch.fitted):
                self.surprise_[batch.fitted] = -log_predictive(self._stream, batch.training)
                self._stream = updated(
                    self._stream, batch.training, known[batch.fitted], Workers(self.n_jobs, self.progress)
                )
            sketch = self._read_particles(self._stream, _SKETCH_DRAWS, with_rows=False)
            self._keep(batch, np.where(np.isin(known, self._stream.named), known, UNLABELLED), sketch)
        self.n_samples_seen_ = self._stream.n_rows
        self.log_evidence_, self.log_evidence_error_ = self._stream.evidence
        if len(batch.fitted):
            self._record(sketch)
            self._report(sketch, whole or self.n_samples_seen_ >= _FEWEST_ROWS_TO_CAUTION)

    def _keep(self, batch: intake.Batch, known: Ints, sketch: Posterior) -> None:
        """The rows, or if streaming only their labels."""
        old = self._kept
        self._latest = _assign(sketch, batch.values, known) if old is None else None
        if old is not None:
            fitted = np.concatenate([old.fitted, len(old.values) + batch.fitted])
            self._kept = KeptRows(
                np.vstack([old.values, batch.values]), np.concatenate([old.known, known]), fitted
            )

    def _record(self, sketch: Posterior) -> None:
        self._reference = sketch.estimate
        self._history = self._history.extended(
            sketch.clusters,
            np.inf if self._stream.keeps_rows else _MOST_STREAMING_HISTORY,
            n=self.n_samples_seen_,
            log_evidence=self.log_evidence_,
            log_evidence_error=self.log_evidence_error_,
            mean_surprise=float(np.nanmean(self.surprise_)),
            n_clusters=sketch.n_clusters,
        )

    def _report(self, sketch: Posterior, cautious: bool) -> None:
        """List the present doubts in `notes_`, and warn of each kind once."""
        rows, none = sketch.anchors[: self.n_samples_seen_], np.arange(0)
        sample = Sample(self._schema, pd.Index([]), rows, none, rows, self._grid, self.rounding_, none, ())
        doubts: dict[str, type[BayesmixWarning]] = dict.fromkeys(
            cautions(sketch, sample, self.n_samples_seen_) if cautious else (), DataWarning
        )
        stream, noisy = self._stream, not self.log_evidence_error_ <= _TOO_NOISY
        if any(island.met_ties for island in stream.islands):
            doubts[ties.NOTE] = DataWarning
        # Without the rows, what a collapse has lost is lost for good.
        self.degenerate_ = noisy or (
            not stream.keeps_rows and (self.degenerate_ or stream.fewest_survivors < _FEWEST_SURVIVORS)
        )
        if self.degenerate_:
            doubts[
                "The particles have degenerated: few lines of descent are left, so the posterior may be too narrow or "
                f"miss a cluster, and the log evidence is uncertain by {self.log_evidence_error_:.2g} or more. Raise n_particles"
                + (
                    ", or use fewer columns."
                    if stream.keeps_rows
                    else ", start with a larger and well-mixed batch, or use streaming=False."
                )
            ] = ConvergenceWarning
        self.notes_ = [*self._first_notes, *doubts]
        for note, category in doubts.items():
            if (kind := re.sub(r"[^a-z]", "", note)[:24]) not in self._warned:
                self._warned = [*self._warned, kind]
                warn(note, category)

    def _read_particles(self, stream: Stream, n_draws: int, *, with_rows: bool) -> Posterior:
        target, draws = stream.target, draws_of(stream, n_draws, with_rows=with_rows)
        anchors = choose_anchors(
            target.scaling.undo(stream.values.T) if stream.keeps_rows else None, draws.gaussians
        )
        if not with_rows:
            # Relabelling starts from a draw that fits well, which the anchors can tell.
            draws = replace(
                draws, log_likelihood=draws.gaussians.log_density_by_draw(anchors[:50]).sum(axis=1)[None]
            )
        return Posterior.of(
            draws,
            [target.log_count_prior],
            target.kinds(stream.named),
            [anchors],
            stream.n_rows,
            self._reference,
        )

    @property
    @_once_an_update
    def _polished(self) -> Stream:
        # A copy, since a remembered result must not keep its own key alive.
        return polished(replace(self._stream))

    @property
    @_once_an_update
    def _posterior(self) -> Posterior:  # type: ignore[override]
        with single_threaded_blas():
            return self._read_particles(
                self._polished, self._stream.n_particles, with_rows=self._stream.keeps_rows
            )

    @property
    @_once_an_update
    def _assigned(self) -> tuple[Ints, Floats]:
        if self._latest is not None:
            return self._latest
        kept = self._rows_for("labels_")
        return _assign(self._posterior, kept.values, kept.known)

    def _base_datasets(self) -> dict[str, xr.Dataset]:
        found = super()._base_datasets()
        if self._kept is None:
            del found["sample_stats"]
        return found

    def _conjugate_posteriors(self, most: int = 200) -> tuple[list[PriorParameters], Floats]:
        posterior = self._fitted_posterior
        if self._stream.target.prior.mean_covariance is not None:
            raise ValueError("Updating needs a conjugate or hierarchical prior. Fit all the rows at once.")
        positions = np.flatnonzero(
            posterior.fixed | (posterior.draws.n_clusters.ravel() == posterior.n_clusters)
        )
        some = evenly_spaced(len(positions), most)
        terms = conjugate_posteriors(
            self._polished, self._stream.n_particles, positions[some], posterior.slots[positions[some]]
        )
        return terms, np.full(len(terms), 1 / len(terms))


def _assign(posterior: Posterior, rows: Floats, known: Ints) -> tuple[Ints, Floats]:
    most_probable, doubt = posterior.classifier().assign(rows)
    return np.where(known == UNLABELLED, most_probable, known), np.where(known == UNLABELLED, doubt, 0.0)
