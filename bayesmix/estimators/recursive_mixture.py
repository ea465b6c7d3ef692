"""The posterior of a Gaussian mixture, updated as rows arrive."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Note, listed, warn
from bayesmix.core.run import Run
from bayesmix.core.runtime import Seed, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_labels, in_class_order, known_labels
from bayesmix.data.reading import Tally, with_piles
from bayesmix.data.recording import Recording
from bayesmix.data.rows import SMALLEST_GROUP, widened
from bayesmix.data.sample import Sample, prepare, prepare_batch
from bayesmix.data.schema import Rows, Schema, row_names
from bayesmix.data.table import as_rows, as_table
from bayesmix.estimators.base import reading_of, result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.recursive_result import RecursiveResult, posterior_of, with_history
from bayesmix.posterior.cautions import cautions
from bayesmix.posterior.result import Posterior
from bayesmix.sampling.smc.draws import conjugate_posteriors
from bayesmix.sampling.smc.filter import TOO_NOISY
from bayesmix.sampling.smc.partition_prior import is_symmetric
from bayesmix.sampling.smc.stream import N_ISLANDS, Stream, log_predictive, updated
from bayesmix.spec.priors import Prior, PriorParameters, is_given
from bayesmix.spec.priors.base import DIMS
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification

# Draws behind each entry of the history: a mean is then good to a tenth of its posterior deviation.
_HISTORY_DRAWS = 100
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
    columns, screen, rounding, censoring, log_columns, reduce : as for `EMMixture`
        They are settled by the first batch, and every later one is read in the same way.
    random_state, n_jobs, progress : as for `BayesMixture`

    Attributes
    ----------
    n_components_, weights_, means_, covariances_, n_components_posterior_, n_clusters_posterior_ : as for `BayesMixture`
        Clusters keep their order from one update to the next, and a new one goes last.
    idata_ : the draws for ArviZ, as one chain in which related particles are neighbours
    log_evidence_, log_evidence_error_ : float
        log p(Dⁿ), and its Monte Carlo error.
    n_samples_seen_ : int
        The rows learned from, each as many times as its weight.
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
        rounding: Any = "auto",
        censoring: Any = "auto",
        log_columns: Any = None,
        reduce: Any = None,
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
        self.censoring = censoring
        self.log_columns = log_columns
        self.reduce = reduce
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, labels: Any = None, sample_weight: Any = None) -> Self:
        """Forget any earlier rows, and start from the prior with these. The arguments are those of `partial_fit`."""
        return self._update(None, X, labels, sample_weight, whole=True)

    def partial_fit(self, X: Any, y: Any = None, *, labels: Any = None, sample_weight: Any = None) -> Self:
        """Update the posterior. If that fails or is interrupted, the earlier state stands.

        Parameters
        ----------
        X : one row, or an array or table of shape (n, d)
            Empty cells are integrated out.
        y : ignored
        labels : array of shape (n,), optional
            The known class of some rows, with None or NaN elsewhere.
        sample_weight : array of shape (n,) or a column's name, optional
            How many times each row was seen, in whole numbers.
        """
        if self.__sklearn_is_fitted__():
            return self._update(result_of(self), as_rows(X, len(self.columns_)), labels, sample_weight)
        if self.prior and is_given(self.prior):
            X = as_rows(X, self.prior.n_features)
        return self._update(None, X, labels, sample_weight)

    def _adopt(self, result: RecursiveResult) -> Self:
        self.n_samples_seen_ = result.stream.n_rows
        self.log_evidence_, self.log_evidence_error_ = result.evidence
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
        features = {dim: list(self._schema.modelled) for dim in ("feature", "feature_bis")}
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
        counts, clusters = pd.DataFrame(), pd.DataFrame(self._cluster_tables()[0])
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
            listed(self.notes_),
        )

    def _model_of(self, X: Any, errors: Any, sample_weight: Any = None) -> tuple[Sample, Specification]:
        if errors is not None:
            raise ValueError("RecursiveMixture cannot take errors=. Use BayesMixture.")
        options: dict[str, Any] = reading_of(self) | {
            "sample_weight": sample_weight,
            "intervals": True,
            "min_rows": 1,
        }
        is_fixed = isinstance(self.n_components, int | np.integer) or self.weights is not None
        sample = prepare(X, given_prior=is_given(self.prior), fixed_count=is_fixed, **options)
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

    def _begin(self, X: Any, sample_weight: Any) -> tuple[RecursiveResult, Sample]:
        """The state at the prior, and the first batch."""
        n_particles = whole_number(self.n_particles, "n_particles", N_ISLANDS)
        if not isinstance(self.streaming, bool | np.bool_):
            raise ValueError(f"streaming={self.streaming!r} must be True or False.")
        sets_prior = not is_given(self.prior) and not isinstance(X, Sample)
        if sets_prior and sample_weight is None:
            # Before screening, to which every column of a few rows looks redundant.
            _check_first_batch(as_table(X, self.columns).values)
        (sample, spec), seed = self._model_of(X, None, sample_weight), resolve_seed(self.random_state)
        if sets_prior and sample_weight is not None:
            _check_first_batch(sample.rows.fitted_values)
        at_prior = RecursiveResult(
            schema=sample.schema,
            outliers=np.arange(0),
            classes=spec.classes,
            notes=(),
            seed=seed,
            stream=Stream.at_prior(spec, n_particles, not self.streaming, seed),
            kept=None if self.streaming else Rows(sample.rows.values[:0]),
            history={},
            reference=None,
            surprise=np.zeros(0),
            data_notes=(),
        )
        return at_prior, sample

    def _later_batch(self, result: RecursiveResult, X: Any, sample_weight: Any) -> Sample:
        """Read as the first was, but for what the rows show to be wrong: fences, and limits that were inferred."""
        read = partial(prepare_batch, X, sample_weight=sample_weight, reader=type(self).__name__)
        sample = read(schema := result.schema)
        # Far rows are set aside until they are enough for a group, in this batch or with those of earlier ones.
        if len(far := _far_rows(result, sample)) >= SMALLEST_GROUP and len(sample.outliers):
            sample = read(schema.with_fences(widened(schema.fence_array, far)))
        if is_auto(self.censoring) and (passed := _without_passed_limits(sample)):
            sample = read(replace(sample.schema, recordings=schema.recordings | passed))
        self._warn_about(sample)
        return sample

    def _update(
        self, result: RecursiveResult | None, X: Any, labels: Any, sample_weight: Any, *, whole: bool = False
    ) -> Self:
        on_labels: list[Note] = []
        labels = known_labels(X, labels, self.unlabelled, notes=on_labels)
        for note in on_labels:
            warn(note, DataWarning)
        if result is None:
            result, sample = self._begin(X, sample_weight)
        else:
            sample = self._later_batch(result, X, sample_weight)
        classes, known = _components_of(labels, sample.rows, result.classes, result.stream.spec)
        result = replace(_with_notes(result, *on_labels, *sample.notes), classes=classes)
        run = Run(n_jobs=self.n_jobs, progress=self.progress)
        with single_threaded_blas():
            result = _learned(_with_schema(result, sample.schema, run), sample, known, run)
            posterior = posterior_of(result, _HISTORY_DRAWS, with_rows=False)
            known = np.where(np.isin(known, result.stream.named), known, UNLABELLED)
            result = _with_rows(result, replace(sample, rows=replace(sample.rows, known=known)), posterior)
        if len(sample.rows.fitted):
            result = with_history(result, posterior)
        cautious = whole or result.stream.n_rows >= _FEWEST_ROWS_TO_CAUTION
        return self._adopt(_with_doubts(result, posterior, cautious))

    def _base_datasets(self) -> dict[str, xr.Dataset]:
        found = super()._base_datasets()
        if self._kept is None:
            del found["sample_stats"]
        return found

    def _conjugate_terms(self, positions: Ints) -> list[PriorParameters]:
        stream = result_of(self).stream
        return conjugate_posteriors(stream, stream.n_particles, positions, self._posterior.slots[positions])


def _check_first_batch(values: Floats) -> None:
    n_rows, least = int((~np.isnan(values).all(axis=1)).sum()), max(SMALLEST_GROUP, values.shape[1] + 2)
    if n_rows < least:
        raise ValueError(
            f"The first batch has {count_of(n_rows, 'row')} ({count_of(n_rows, 'sample')}), which is too few to set "
            f"the default prior: that takes at least {least}, and better several times more. Start with a larger "
            "batch, or pass prior=."
        )


def _components_of(
    labels: Any, rows: Rows, classes: np.ndarray, spec: Specification
) -> tuple[np.ndarray, Ints]:
    """The classes so far, and each row's known component. New classes take the next components in sorted order.

    That will not do for a model whose components differ in prior or weight. There whole numbers are read as
    components, and other classes must not arrive after one that they sort before.
    """
    if labels is None:
        return classes, np.full(len(rows.values), UNLABELLED)
    seen, codes = encode_labels([labels] if np.isscalar(labels) else labels, len(rows.values))
    # A class whose only rows were set aside names no component.
    known, most, symmetric = classes.tolist(), spec.most_components, is_symmetric(spec)
    useful = np.array([label in known for label in seen.tolist()], dtype=bool)
    useful |= np.isin(np.arange(len(seen)), codes[rows.fitted])
    codes = np.append(np.where(useful, np.cumsum(useful) - 1, UNLABELLED), UNLABELLED)[codes]
    seen = seen[useful]
    new = [label for label in seen.tolist() if label not in known]
    if new and not known and not symmetric and set(new) <= set(range(most)):
        known, new = list(range(most)), []
    if len({isinstance(label, str) for label in known + new}) > 1:
        raise ValueError(
            f"labels has {new[0]!r}, but the classes so far are {listing(known)}. Use text or numbers, not both."
        )
    if len(known) + len(new) > most:
        raise ValueError(
            f"labels has {listing(map(repr, new))}, and each class needs a component, but n_components allows only "
            f"{most}" + (f" and they stand for {listing(known)}." if known else ". Raise it.")
        )
    if new and known and not symmetric and new[0] < max(known):
        raise ValueError(
            f"The components differ in prior or weight, so classes take them in sorted order, but {new[0]!r} came "
            f"after {max(known)!r}. Put a row of each class in the first batch, or name them in the prior's classes."
        )
    return in_class_order(seen, codes, (*known, *new))


def _far_rows(result: RecursiveResult, sample: Sample) -> Floats:
    """The outliers of this batch and of earlier ones that still lie beyond the fences."""
    far = sample.rows.values[sample.outliers]
    far = far if result.far_rows is None else np.vstack([result.far_rows, far])
    return far[sample.schema.outliers(far)]


def _without_passed_limits(sample: Sample) -> dict[str, Recording]:
    """The recordings that have a limit which some row lies beyond, without it. Its ties become a pile."""
    schema = sample.schema
    found: dict[str, Recording] = {}
    for name, each in schema.recordings.items():
        column = sample.rows.fitted_values[:, schema.columns.index(name)]
        for end, side in (("floor", -1), ("ceiling", 1)):
            limit, recording = getattr(each, end), found.get(name, each)
            if (side * (column - limit) > each.step / 2 + abs(limit) * np.finfo(np.float32).eps).any():
                recording = replace(recording, **{end: side * np.inf})  # type: ignore[arg-type]
                seen = Tally.of(np.append(column, schema.ranges[name][:2]))
                found[name] = recording if each.step else with_piles(recording, np.array([limit]), seen)
    return found


def _with_schema(result: RecursiveResult, schema: Schema, run: Run) -> RecursiveResult:
    """If it reads the kept rows otherwise, they are learned again."""
    kept, old = result.kept, result.stream
    if kept is None or schema.recordings == result.schema.recordings:
        return replace(result, schema=schema)
    at_prior = replace(
        Stream.at_prior(old.spec, old.n_particles, True, old.seed), n_updates=old.n_updates - 1
    )
    result = replace(result, schema=schema, stream=at_prior, log_change=0.0)
    return _learned(result, Sample(schema, kept, kept.points(schema)), kept.known, run)


def _with_notes(result: RecursiveResult, *notes: Note) -> RecursiveResult:
    """A batch's notes replace earlier ones on the same topics, so that a long stream does not gather them."""
    topics = {note.topic for note in notes}
    return replace(
        result, data_notes=(*(note for note in result.data_notes if note.topic not in topics), *notes)
    )


def _learned(result: RecursiveResult, sample: Sample, known: Ints, run: Run) -> RecursiveResult:
    """With the fitted rows scored, and then taken into the stream."""
    stream, fitted, surprise = result.stream, sample.rows.fitted, np.full(len(known), np.nan)
    if not len(fitted):
        return replace(result, surprise=surprise)
    X, cells, log_changes = sample.for_evidence()
    batch, (rows, firsts) = stream.standardised(X, cells, known[fitted]), np.unique(fitted, return_index=True)
    surprise[rows] = -log_predictive(stream, batch.take(firsts)) - log_changes[firsts]
    log_change = result.log_change + float(log_changes.sum())
    return replace(result, stream=updated(stream, batch, run), surprise=surprise, log_change=log_change)


def _with_rows(result: RecursiveResult, sample: Sample, posterior: Posterior) -> RecursiveResult:
    """With the batch's rows, or if streaming only their labels."""
    old, rows, result = result.kept, sample.rows, replace(result, far_rows=_far_rows(result, sample))
    if old is None:
        labels, uncertainty = posterior.classifier().assign(rows.observed(result.schema), rows.known)
        return replace(result, latest_labels=labels, latest_uncertainty=uncertainty, outliers=sample.outliers)
    kept = Rows(
        np.vstack([old.values, rows.values]),
        np.append(old.known, rows.known),
        np.append(old.fitted, len(old.values) + rows.fitted),
        index=row_names(old.index.append(rows.index) if len(old.index) else rows.index),
        copies=None if old.copies is None and rows.copies is None else np.append(old.counts, rows.counts),
    )
    return replace(result, kept=kept, outliers=np.append(result.outliers, len(old.values) + sample.outliers))


def _with_doubts(result: RecursiveResult, posterior: Posterior, cautious: bool) -> RecursiveResult:
    """List the present doubts in `notes`, and warn of each topic once."""
    stream, error, doubts = result.stream, result.evidence[1], []
    if cautious:
        rows = posterior.anchors[: stream.n_rows]
        sample = Sample(result.schema, Rows(rows), rows)
        doubts += [Note(*each) for each in cautions(posterior, sample, stream.n_rows).items()]
    survivors = min(island.least_share * island.size for island in stream.islands)
    # Without the rows, what a collapse has lost is lost for good.
    collapsed = not stream.keeps_rows and (result.degenerate or survivors < _FEWEST_SURVIVORS)
    if degenerate := collapsed or not error <= TOO_NOISY:
        doubts.append(_degeneracy_note(error, stream.keeps_rows))
    new = [note for note in doubts if note.topic not in result.warned]
    for note in new:
        warn(note, ConvergenceWarning if note.topic == "degeneracy" else DataWarning)
    warned = (*result.warned, *(note.topic for note in new))
    return replace(result, notes=(*result.data_notes, *doubts), degenerate=degenerate, warned=warned)


def _degeneracy_note(error: float, keeps_rows: bool) -> Note:
    other = (
        "use fewer columns" if keeps_rows else "start with a larger, well-mixed batch, or use streaming=False"
    )
    return Note(
        "degeneracy",
        "The particles have degenerated: they descend from few ancestors, so the posterior may be too narrow or "
        f"miss a cluster, and the log evidence is uncertain by {error:.2g} or more. Raise n_particles, or {other}.",
    )
