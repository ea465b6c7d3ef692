"""The posterior of a Gaussian mixture, updated as rows arrive."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import BayesmixWarning, ConvergenceWarning, DataWarning, warn
from bayesmix.core.runtime import Seed, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Summary, count_of
from bayesmix.data.labels import UNLABELLED, known_labels
from bayesmix.data.row_labels import row_names
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Rows
from bayesmix.data.table import as_rows
from bayesmix.estimators import recursive_intake as intake
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.recursive_result import RecursiveResult, assign, posterior_of
from bayesmix.posterior.cautions import cautions
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.smc import history, ties
from bayesmix.sampling.smc.draws import conjugate_posteriors
from bayesmix.sampling.smc.islands import Workers
from bayesmix.sampling.smc.partition_prior import is_symmetric
from bayesmix.sampling.smc.stream import N_ISLANDS, Stream, log_predictive, updated
from bayesmix.spec.priors import Prior, PriorParameters, is_given
from bayesmix.spec.priors.base import DIMS
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification

# Draws behind each entry of the history: a mean is then good to a tenth of its posterior deviation.
_HISTORY_DRAWS = 100
# A streaming fit's memory must not grow, and so many entries draw a smooth curve over log n.
_MOST_STREAMING_HISTORY = 50
# Past this standard error of the log evidence, the error itself is underestimated.
_TOO_NOISY = 0.5
# An island that descends from fewer particles has lost the posterior's spread.
_FEWEST_SURVIVORS = 3
# Early in a stream, empty components and a vague K are no surprise.
_FEWEST_ROWS_TO_CAUTION = 100


class RecursiveMixture(BayesianMixtureBase[RecursiveResult]):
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
    unlabelled : as for `EMMixture`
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
        unlabelled: Any = "warn",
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
        self.unlabelled = unlabelled
        self.columns = columns
        self.screen = screen
        self.rounding = rounding
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Forget any earlier rows, and start from the prior with these. `y` is ignored."""
        labels = known_labels(X, labels, self.unlabelled)
        return self._update(*self._begin(X), labels, whole=True)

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
        labels = known_labels(X, labels, self.unlabelled)
        if self.__sklearn_is_fitted__():
            batch = self._read_batch(as_rows(X, len(self.columns_)))
            return self._update(result_of(self), batch, labels, whole=False)
        if self.prior and is_given(self.prior):
            X = as_rows(X, self.prior.n_features)
        return self._update(*self._begin(X), labels, whole=False)

    def _adopt(self, result: RecursiveResult) -> Self:
        self.n_samples_seen_ = result.stream.n_rows
        self.log_evidence_, self.log_evidence_error_ = result.stream.evidence
        self.surprise_, self.degenerate_ = result.surprise, result.degenerate
        return super()._adopt(result)

    @property
    def history_(self) -> xr.Dataset:
        """By `n`, after each update: the evidence, and the posterior means and `_sd`s of the parameters.

        The moments are those of 100 draws. A streaming fit keeps 50 updates, spread evenly over log n.
        """
        series = result_of(self).history
        variables = {
            name: (("n", *DIMS.get(name.removesuffix("_sd"), ())), values.copy())
            for name, values in series.items()
        }
        features = {"feature": self.columns_, "feature_bis": self.columns_}
        return xr.Dataset(variables, {"component": np.arange(series["weights"].shape[1]), **features})

    @property
    def labels_(self) -> Ints:  # type: ignore[override]
        return result_of(self).assignments[0]

    @property
    def uncertainty_(self) -> Floats:
        return result_of(self).assignments[1]

    def summary(self) -> Summary:
        """The number of clusters, the clusters, the evidence, the prior, and every warning."""
        stream, model = result_of(self).stream, f"{count_of(self.n_components_, 'component')}, fixed"
        counts, clusters = pd.DataFrame(), self._cluster_tables()[0]
        if not stream.spec.fixed:
            shares = self.n_clusters_posterior_
            counts = shares[shares >= 0.005].round(3).to_frame()
            model = f"Most probably {count_of(self.n_components_, 'cluster')} (probability {shares[self.n_components_]:.2f})"
        return Summary(
            "Recursive Bayesian Gaussian mixture, by sequential Monte Carlo",
            f"{model}; covariances {self.covariance_type_} ({stream.spec.covariance_type.describe()}).",
            self._schema.describe(),
            counts,
            clusters if stream.keeps_rows else clusters.drop(columns="rows"),
            f"{count_of(stream.n_rows, 'row')} in {count_of(stream.n_updates, 'update')}, "
            f"{'kept' if stream.keeps_rows else 'not kept'}; {count_of(stream.n_particles, 'particle')}. "
            f"Log evidence {self.log_evidence_:.2f} ± {self.log_evidence_error_:.2f}.",
            f"Prior: {self.prior_!r}",
            "\n".join(f"Warning: {note}" for note in self.notes_),
        )

    def _model_of(self, X: Any, errors: Any) -> tuple[Sample, Specification]:
        if errors is not None:
            raise ValueError("RecursiveMixture cannot take errors=. Use BayesMixture.")
        given = is_given(self.prior)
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
        self._warn_about(sample)
        return sample, spec

    def _begin(self, X: Any) -> tuple[RecursiveResult, intake.Batch]:
        """The state at the prior, and the first batch."""
        n_particles, given = whole_number(self.n_particles, "n_particles", N_ISLANDS), is_given(self.prior)
        if not isinstance(self.streaming, bool | np.bool_):
            raise ValueError(f"streaming={self.streaming!r} must be True or False.")
        if not given and not isinstance(X, Sample):
            intake.check_first_batch(X, self.columns)
        sample, spec = self._model_of(X, None)
        batch = intake.complete_part(
            intake.Batch(sample.rows.values, sample.rows.index, sample.rows.fitted, sample.training)
        )
        if not len(batch.fitted):
            raise ValueError(
                "Every row of the first batch has a missing cell. BayesMixture can learn from such rows."
            )
        seed = resolve_seed(self.random_state)
        at_prior = RecursiveResult(
            schema=sample.schema,
            outliers=sample.outliers,
            classes=spec.classes,
            notes=sample.notes,
            seed=seed,
            stream=Stream.at_prior(spec, n_particles, not self.streaming, seed),
            kept=None if self.streaming else Rows(sample.rows.values[:0], np.arange(0), np.arange(0)),
            grid=sample.grid,
            history={},
            reference=None,
            surprise=np.zeros(0),
            data_notes=sample.notes,
        )
        return at_prior, batch

    def _read_batch(self, X: Any) -> intake.Batch:
        table = self._schema.read(X, type(self).__name__)
        batch = intake.complete_part(
            intake.Batch(table.values, table.index, np.arange(len(table.values)), table.values)
        )
        steps = [self.rounding_.get(name, 0.0) for name in self.columns_]
        return replace(
            batch, training=intake.spread(batch.training, steps, result_of(self).stream.generator("rounding"))
        )

    def _update(self, before: RecursiveResult, batch: intake.Batch, labels: Any, *, whole: bool) -> Self:
        stream, spec = before.stream, before.stream.spec
        classes, known = intake.components_of(
            labels, batch, before.classes, spec.most_components, symmetric=is_symmetric(spec)
        )
        surprise = np.full(len(batch.values), np.nan)
        with single_threaded_blas():
            if len(batch.fitted):
                surprise[batch.fitted] = -log_predictive(stream, batch.training)
                workers = Workers(self.n_jobs, self.progress)
                stream = updated(stream, batch.training, known[batch.fitted], workers)
            posterior = posterior_of(stream, _HISTORY_DRAWS, before.reference, with_rows=False)
            result = replace(before, stream=stream, classes=classes, surprise=surprise)
            result = _with_rows(
                result, batch, np.where(np.isin(known, stream.named), known, UNLABELLED), posterior
            )
        if len(batch.fitted):
            cautious = whole or stream.n_rows >= _FEWEST_ROWS_TO_CAUTION
            result = _with_doubts(_with_history(result, posterior), posterior, cautious)
        return self._adopt(result)

    def _base_datasets(self) -> dict[str, xr.Dataset]:
        found = super()._base_datasets()
        if self._kept is None:
            del found["sample_stats"]
        return found

    def _conjugate_terms(self, positions: Ints) -> list[PriorParameters]:
        stream = result_of(self).mixed_stream
        return conjugate_posteriors(stream, stream.n_particles, positions, self._posterior.slots[positions])


def _with_rows(
    result: RecursiveResult, batch: intake.Batch, known: Ints, posterior: Posterior
) -> RecursiveResult:
    """With the batch's rows, or if streaming only their labels."""
    old = result.kept
    if old is None:
        labels, uncertainty = assign(posterior, batch.values, known)
        return replace(result, latest_labels=labels, latest_uncertainty=uncertainty)
    fitted = np.concatenate([old.fitted, len(old.values) + batch.fitted])
    index = row_names(old.index.append(batch.index) if len(old.index) else batch.index)
    kept = Rows(
        np.vstack([old.values, batch.values]), np.concatenate([old.known, known]), fitted, index=index
    )
    return replace(result, kept=kept)


def _with_history(result: RecursiveResult, posterior: Posterior) -> RecursiveResult:
    stream, evidence = result.stream, result.stream.evidence
    series = history.extended(
        result.history,
        posterior.clusters,
        np.inf if stream.keeps_rows else _MOST_STREAMING_HISTORY,
        n=stream.n_rows,
        log_evidence=evidence.value,
        log_evidence_error=evidence.standard_error,
        mean_surprise=float(np.nanmean(result.surprise)),
        n_clusters=posterior.n_clusters,
    )
    return replace(result, history=series, reference=posterior.estimate)


def _with_doubts(result: RecursiveResult, posterior: Posterior, cautious: bool) -> RecursiveResult:
    """List the present doubts in `notes`, and warn of each topic once."""
    stream, error = result.stream, result.stream.evidence.standard_error
    doubts: dict[str, tuple[str, type[BayesmixWarning]]] = {}
    if cautious:
        rows = posterior.anchors[: stream.n_rows]
        sample = Sample(result.schema, Rows(rows), rows, result.grid, np.arange(0), ())
        for topic, note in cautions(posterior, sample, stream.n_rows).items():
            doubts[topic] = note, DataWarning
    if any(island.met_ties for island in stream.islands):
        doubts["tied partitions"] = ties.NOTE, DataWarning
    # Without the rows, what a collapse has lost is lost for good.
    collapsed = not stream.keeps_rows and (result.degenerate or stream.fewest_survivors < _FEWEST_SURVIVORS)
    degenerate = collapsed or not error <= _TOO_NOISY
    if degenerate:
        doubts["degeneracy"] = _degeneracy_note(error, stream.keeps_rows), ConvergenceWarning
    new = [topic for topic in doubts if topic not in result.warned]
    for topic in new:
        warn(*doubts[topic])
    notes = (*result.data_notes, *(note for note, _ in doubts.values()))
    return replace(result, notes=notes, degenerate=degenerate, warned=(*result.warned, *new))


def _degeneracy_note(error: float, keeps_rows: bool) -> str:
    other = (
        "or use fewer columns"
        if keeps_rows
        else "start with a larger and well-mixed batch, or use streaming=False"
    )
    return (
        "The particles have degenerated: few lines of descent are left, so the posterior may be too narrow or "
        f"miss a cluster, and the log evidence is uncertain by {error:.2g} or more. Raise n_particles, {other}."
    )
