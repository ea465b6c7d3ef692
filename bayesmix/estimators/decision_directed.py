"""A Gaussian classifier that goes on learning from its own decisions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.exceptions import BayesmixWarning, DataWarning, Note, listed, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_partition, known_labels, warn_if_rows_reordered
from bayesmix.data.rows import FAR
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.schema import Rows
from bayesmix.data.screening import without_outliers
from bayesmix.data.table import as_rows
from bayesmix.em.decision_directed import (
    batch_passes,
    decide,
    label_codes,
    online_pass,
    specify_learner,
    starting_labels,
    trained,
)
from bayesmix.em.decision_monitoring import DecisionHistory, DecisionTotals, alarms
from bayesmix.estimators.base import MixtureBase, reading_of, result_of
from bayesmix.estimators.results import Result
from bayesmix.spec.gaussian import SufficientStats
from bayesmix.spec.priors import Prior, is_given
from bayesmix.spec.priors.base import DIMS
from bayesmix.spec.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class DecisionResult(Result):
    """The state that the next update starts from.

    Attributes
    ----------
    spec : the model in the user's units, with no rows
    stats, baseline : of every row learned from, and of those whose labels came from outside
    n_rows : all the rows seen
    labels, accepted, n_iter, converged : of the latest batch
    data_notes, alarms : `notes` in two parts
        Those from reading the first batch, and the latest message on each later topic.
    """

    spec: Specification
    stats: SufficientStats
    baseline: SufficientStats
    totals: DecisionTotals
    history: DecisionHistory
    n_rows: int
    labels: Ints
    accepted: Bools
    n_iter: int
    converged: bool
    data_notes: tuple[Note, ...]
    alarms: dict[str, str]

    @property
    def mixtures(self) -> Mixtures:
        return trained(self.spec, self.stats)

    def noting(self, notes: Iterable[Note], category: type[BayesmixWarning], *, once: bool = False) -> Self:
        """Warn of each note, or only `once` for its topic, and keep it in place of any earlier one on that topic."""
        latest = {
            topic: Note(topic, text, **getattr(text, "values", {})) for topic, text in self.alarms.items()
        }
        for note in notes:
            if not (once and note.topic in latest):
                warn(note, category)
            latest[note.topic] = note
        return replace(self, alarms=dict(latest), notes=(*self.data_notes, *latest.values()))


class DecisionDirected(MixtureBase[DecisionResult]):
    """Label new rows with the current classifier, and retrain on those labels (Duda, Hart & Stork, chapter 10).

    It is cheap and keeps no rows, but it is an approximation: where classes overlap it pushes their means apart
    and shrinks their variances. `RecursiveMixture` carries the uncertainty of each label instead.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes it from `weights`, the prior, the labels or the start.
    covariance_type : str
        One of the six conjugate types.
    prior : ConjugatePrior, optional
        Such as `ConjugatePrior.from_labelled`. By default a weak one is fixed from the first batch.
    mode : {"batch", "online"}
        Label a whole batch and retrain, until its labels settle; or retrain after every row.
    threshold : float, optional
        Learn only from rows whose label has at least this probability.
    weights : array of shape (K,), optional
        Known mixing weights.
    max_iter : int
        The most passes over one batch. With 1, each batch is labelled once.
    max_drift : float
        Warn when a mean is this many standard deviations from where the prior and the labelled rows put it,
        and farther than their own uncertainty explains.
    unlabelled, columns, screen, log_columns : as for `EMMixture`
    random_state : int, generator or None
        For the k-means start, which is used only if nothing else tells the components apart.

    Attributes
    ----------
    n_components_, covariance_type_, prior_ : the model
    weights_, means_, covariances_ : arrays of shape (K,), (K, d) and (K, d, d)
    classes_ : ndarray
        The class of each of the first components, if `labels` or the prior named any.
    counts_, drift_ : arrays of shape (K,)
        The rows that each component has learned from, and how far its mean has moved.
    labels_, accepted_ : arrays of shape (n,)
        For the latest batch: each row's component, and whether the row was learned from.
    n_iter_, converged_ : the passes over the latest batch, and whether its labels settled
    n_samples_seen_ : int
    seed_ : int
    """

    def __init__(
        self,
        n_components: Any = "auto",
        covariance_type: str = "VVV",
        *,
        prior: Prior | None = None,
        mode: str = "batch",
        threshold: float | None = None,
        weights: Any = None,
        max_iter: int = 300,
        max_drift: float = 0.5,
        unlabelled: Any = "warn",
        columns: Any = None,
        screen: bool = True,
        log_columns: Any = None,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.prior = prior
        self.mode = mode
        self.threshold = threshold
        self.weights = weights
        self.max_iter = max_iter
        self.max_drift = max_drift
        self.unlabelled = unlabelled
        self.columns = columns
        self.screen = screen
        self.log_columns = log_columns
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, labels: Any = None, start: Any = None) -> Self:
        """Forget all earlier rows, and learn from these.

        Parameters
        ----------
        X : array or table of shape (n, d)
            A row with an empty cell is labelled, but not learned from.
        y : ignored
        labels : array of shape (n,), optional
            The known class of some rows, with None or NaN elsewhere. These rows are learned from first.
        start : array of shape (n,) or a fitted clusterer, optional
            A partition that trains the first classifier. In either mode these rows are then one batch.
        """
        notes: list[Note] = []
        labels = known_labels(X, labels, self.unlabelled, notes=notes)
        warn_if_rows_reordered(X, notes, start=start)
        self._check_options()
        given, options = is_given(self.prior), reading_of(self)
        sample = prepare(X, rounding=None, given_prior=given, min_rows=2 - given, notes=notes, **options)
        return self._adopt(self._begin(sample, labels, start))

    def partial_fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Learn from one more row or batch. Decisions on earlier batches stand."""
        labels = [labels] if np.isscalar(labels) else labels
        if not self.__sklearn_is_fitted__():
            width = self.prior.n_features if self.prior is not None and is_given(self.prior) else 1
            return self.fit(as_rows(X, width), labels=labels)
        self._check_options()
        notes: list[Note] = []
        labels = known_labels(X, labels, self.unlabelled, notes=notes)
        rows = self._schema.rows(as_rows(X, self.n_features_in_), None, type(self).__name__, notes)
        codes = label_codes(labels, len(rows.values), self.classes_, self.n_components_)
        points = self._schema.column_map.logs(rows.values)
        rows, outliers = without_outliers(rows, self._far(points) & bool(self.screen), notes, keep=False)
        result, usable = _complete_rows(replace(result_of(self), outliers=outliers), rows, notes)
        return self._adopt(self._learn(result, points, usable, codes, None))

    def _adopt(self, result: DecisionResult) -> Self:
        self.n_components_, self.prior_ = result.spec.most_components, result.spec.stated_priors[0]
        self.covariance_type_ = result.spec.covariance_type.code
        self.counts_, self.drift_ = result.stats.counts, result.history.drift[-1]
        self.labels_, self.accepted_ = result.labels, result.accepted
        self.n_iter_, self.converged_ = result.n_iter, result.converged
        self.n_samples_seen_ = result.n_rows
        return super()._adopt(result)

    @property
    def _estimate(self) -> Mixtures:
        return result_of(self).mixtures

    @property
    def history_(self) -> xr.Dataset:
        """`weights`, `means`, `covariances`, `counts` and `drift` by `step`, with the rows seen as `n`."""
        series = result_of(self).history._asdict()
        coords = {"n": ("step", series.pop("n").copy()), "component": np.arange(self.n_components_)}
        coords |= {dim: list(self._schema.modelled) for dim in ("feature", "feature_bis")}
        dims = {name: ("step", *DIMS.get(name, ["component"])) for name in series}
        return xr.Dataset({name: (dims[name], values.copy()) for name, values in series.items()}, coords)

    def summary(self) -> Summary:
        """The model, what each class has learned and how far it has moved, and every warning."""
        spec, totals = result_of(self).spec, result_of(self).totals
        n_own = int(totals.won.sum())
        account = (
            f"{count_of(self.n_components_, 'component')}, {self.covariance_type_} "
            f"({spec.covariance_type.describe()}){'' if spec.weights is None else ', known weights'}.\n"
            f"Of {count_of(self.n_samples_seen_, 'row')}, it learned from {int(self.counts_.sum()) - n_own:,} "
            f"with given labels and {n_own:,} with its own; {totals.n_decided - n_own:,} fell short of "
            "the threshold.\nDrift is how far a mean has moved, in standard deviations."
        )
        table: Any = self._cluster_tables(drift=self.drift_)[0]
        return Summary(
            "Gaussian mixture by decision-directed learning",
            account,
            self._schema.describe(),
            table.assign(rows=self.counts_.astype(int)),
            listed(self.notes_),
        )

    def _check_options(self) -> None:
        if self.mode not in ("batch", "online"):
            raise ValueError(f"mode={self.mode!r} must be 'batch' or 'online'.")
        if not isinstance(self.threshold, Real | None) or not 0 <= float(self.threshold or 0) < 1:
            raise ValueError(f"threshold={self.threshold!r} must be None, or a probability below 1.")
        if not isinstance(self.max_drift, Real) or not float(self.max_drift) > 0:
            raise ValueError(
                f"max_drift={self.max_drift!r} must be a positive number of standard deviations."
            )
        whole_number(self.max_iter, "max_iter")

    def _begin(self, sample: Sample, labels: Any, start: Any) -> DecisionResult:
        points = sample.schema.column_map.logs(sample.rows.values)
        start = None if start is None else encode_partition(start, len(points))
        model = self.n_components, self.covariance_type, self.prior
        spec = specify_learner(sample, *model, weights=self.weights, labels=labels, start=start)
        codes = label_codes(labels, len(points), spec.classes, spec.most_components)
        self._warn_about(sample)
        seed = resolve_seed(self.random_state)
        result, usable = _complete_rows(_at_prior(spec, sample, seed), sample.rows, [])
        if not (usable.any() or is_given(self.prior)):
            raise ValueError(
                "Every row has an empty cell, and DecisionDirected learns only from complete rows. "
                "Use EMMixture or BayesMixture, which integrate empty cells out."
            )
        start = None if start is None else start[usable]
        provisional = starting_labels(spec, points[usable], codes[usable], start, seed)
        return self._learn(result, points, usable, codes, provisional)

    def _far(self, rows: Floats) -> Bools:
        """Rows far outside the whole mixture in some column."""
        centre = self.weights_ @ self.means_
        spread = np.sqrt(self.weights_ @ (diagonal(self.covariances_) + (self.means_ - centre) ** 2))
        return np.asarray((np.abs(rows - centre) > FAR * spread).any(axis=1))

    def _learn(
        self, result: DecisionResult, rows: Floats, usable: Bools, codes: Ints, provisional: Ints | None
    ) -> DecisionResult:
        """Take in the labelled rows, and then decide the rest. `provisional` labels the usable rows at first."""
        spec, count = result.spec, result.spec.most_components
        known, unknown = usable & (codes != UNLABELLED), usable & (codes == UNLABELLED)
        labelled = SufficientStats.of(rows[known], codes[known], count)
        baseline, stats = result.baseline.pooled_with(labelled), result.stats.pooled_with(labelled)
        first = stats
        if provisional is not None:
            baseline = first = SufficientStats.of(rows[usable], provisional, count)
        if not result.n_rows:
            result = replace(result, history=DecisionHistory.step(int(known.sum()), spec, baseline, first))
        result = replace(result, stats=stats, baseline=baseline, n_rows=result.n_rows + len(rows))
        online = self.mode == "online" and provisional is None and bool(unknown.any())
        result = self._decide(result, rows[unknown], first, online)

        labels, accepted = codes.copy(), known.copy()
        labels[unknown], accepted[unknown] = result.labels, result.accepted
        if (aside := labels == UNLABELLED).any():
            labels[aside] = decide(result.mixtures, rows[aside], 0.0).labels
        found = list(alarms(spec, baseline, result.stats, result.totals, self.max_drift))
        if not result.converged and self.max_iter > 1:
            text = f"A batch's labels were still changing after {self.max_iter} passes. Raise max_iter."
            found.append(Note("unsettled", text))
        return replace(result, labels=labels, accepted=accepted).noting(found, BayesmixWarning, once=True)

    def _decide(
        self, result: DecisionResult, rows: Floats, first: SufficientStats, online: bool
    ) -> DecisionResult:
        """The state after deciding `rows`, with their `labels` and `accepted`."""
        spec, threshold = result.spec, self.threshold or 0.0
        if online:
            stages = online_pass(spec, result.stats, rows, threshold)
        else:
            stages = batch_passes(spec, result.stats, first, rows, threshold, self.max_iter)
        steps = []
        for stage in stages:
            stats, decisions, settled = stage
            n_seen = result.n_rows - len(rows) + len(decisions.labels)
            steps.append(DecisionHistory.step(n_seen, spec, result.baseline, stats))
        return replace(
            result,
            stats=stats,
            totals=result.totals.after(decisions, trained(spec, first).weights[0]),
            history=result.history.extended(steps),
            labels=decisions.labels,
            accepted=decisions.accepted,
            n_iter=1 if online else len(steps),
            converged=settled,
        )


def _at_prior(spec: Specification, sample: Sample, seed: int) -> DecisionResult:
    count, none = spec.most_components, np.arange(0)
    empty = SufficientStats.of(spec.X, none, count)
    return DecisionResult(
        schema=sample.schema,
        outliers=sample.outliers,
        classes=spec.classes,
        notes=sample.notes,
        seed=seed,
        spec=spec,
        stats=empty,
        baseline=empty,
        totals=DecisionTotals(0, 0.0, np.zeros(count), np.zeros(count)),
        history=DecisionHistory.step(0, spec, empty, empty),
        n_rows=0,
        labels=none,
        accepted=none > 0,
        n_iter=0,
        converged=True,
        data_notes=sample.notes,
        alarms={},
    )


def _complete_rows(result: DecisionResult, rows: Rows, notes: list[Note]) -> tuple[DecisionResult, Bools]:
    """With the `notes` on a batch, and which of its rows can be learned from."""
    candidates, incomplete = rows.counts > 0, np.isnan(rows.values).any(axis=1)
    if len(names := rows.index[candidates & incomplete]):
        text = (
            f"{count_of(len(names), 'row')} with an empty cell: row {listing(names)}. "
            "Labelled, but not learned from. EMMixture and BayesMixture can learn from such rows."
        )
        notes = [*notes, Note("empty cells", text)]
    return result.noting(notes, DataWarning), candidates & ~incomplete
