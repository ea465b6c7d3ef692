"""A Gaussian classifier that goes on learning from its own decisions."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core.arguments import fraction, whole_number
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_partition, known_labels, warn_if_rows_reordered
from bayesmix.data.rows import FAR
from bayesmix.data.sample import Sample, prepare
from bayesmix.data.table import as_rows
from bayesmix.em.decision_directed import batch_passes, decide, online_pass, trained
from bayesmix.em.decision_monitoring import DecisionHistory, DecisionTotals, alarms
from bayesmix.em.decision_start import label_codes, specify_learner, starting_labels
from bayesmix.estimators.base import MixtureBase, result_of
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
    data_notes: tuple[str, ...]
    alarms: dict[str, str]

    @property
    def prior(self) -> Prior:
        return self.spec.stated_priors[0]

    @property
    def mixtures(self) -> Mixtures:
        return trained(self.spec, self.stats)

    def noting(self, topic: str, message: str) -> Self:
        """With `message` in place of any earlier one on its topic."""
        alarms = {**self.alarms, topic: message}
        return replace(self, alarms=alarms, notes=(*self.data_notes, *alarms.values()))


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
    unlabelled : as for `EMMixture`
    columns : names, optional
        The columns to use.
    screen : bool
        Set aside ID, constant and collinear columns, gross outliers and heavy ties, with a warning.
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
        labels = known_labels(X, labels, self.unlabelled)
        warn_if_rows_reordered(X, start=start)
        self._check_options()
        return self._adopt(self._begin(X, labels, start))

    def partial_fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Learn from one more row or batch. Decisions on earlier batches stand."""
        labels = [labels] if np.isscalar(labels) else labels
        if not self.__sklearn_is_fitted__():
            width = self.prior.n_features if self.prior is not None and is_given(self.prior) else 1
            return self.fit(as_rows(X, width), labels=labels)
        self._check_options()
        labels = known_labels(X, labels, self.unlabelled)
        return self._adopt(self._continue(result_of(self), as_rows(X, self.n_features_in_), labels))

    def _adopt(self, result: DecisionResult) -> Self:
        self.n_components_, self.prior_ = result.spec.most_components, result.prior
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
        return xr.Dataset(
            {
                name: (("step", *DIMS.get(name, ["component"])), values.copy())
                for name, values in series.items()
            },
            coords | {"feature": self.columns_, "feature_bis": self.columns_},
        )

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
        table = pd.DataFrame(
            {"rows": self.counts_.astype(int), "weight": self.weights_, "drift": self.drift_}
        )
        table[[f"mean {name}" for name in self.columns_]] = self.means_
        if len(self.classes_):
            table.insert(0, "class", pd.Series(self.classes_.astype(str)).reindex(table.index, fill_value=""))
        return Summary(
            "Gaussian mixture by decision-directed learning",
            account,
            self._schema.describe(),
            table.rename_axis(columns="cluster"),
            "\n".join(f"Warning: {note}" for note in self.notes_),
        )

    def _check_options(self) -> None:
        if self.mode not in ("batch", "online"):
            raise ValueError(f"mode={self.mode!r} must be 'batch' or 'online'.")
        if self.threshold is not None:
            if not isinstance(self.threshold, Real):
                raise ValueError(f"threshold={self.threshold!r} must be None or a probability.")
            if self.threshold != 0:
                fraction(float(self.threshold), "threshold")
        if not isinstance(self.max_drift, Real) or not float(self.max_drift) > 0:
            raise ValueError(
                f"max_drift={self.max_drift!r} must be a positive number of standard deviations."
            )
        whole_number(self.max_iter, "max_iter")

    def _begin(self, X: Any, labels: Any, start: Any) -> DecisionResult:
        given = is_given(self.prior)
        sample = prepare(
            X, columns=self.columns, screen=self.screen, rounding=None, given_prior=given, min_rows=2 - given
        )
        n_rows = len(sample.rows.values)
        start = None if start is None else encode_partition(start, n_rows)
        model = self.n_components, self.covariance_type, self.prior
        spec = specify_learner(sample, *model, weights=self.weights, labels=labels, start=start)
        codes = label_codes(labels, n_rows, spec.classes, spec.most_components)
        self._warn_about(sample)
        result = _at_prior(spec, sample, resolve_seed(self.random_state))
        candidates = np.isin(np.arange(n_rows), sample.rows.fitted)
        result, usable = _complete_rows(result, sample.rows.values, sample.rows.index, candidates)
        if not (usable.any() or given):
            raise ValueError(
                "Every row has an empty cell, and DecisionDirected learns only from complete rows. "
                "Use EMMixture or BayesMixture, which integrate empty cells out."
            )
        provisional = starting_labels(
            spec,
            sample.rows.values[usable],
            codes[usable],
            None if start is None else start[usable],
            result.seed,
        )
        return self._learn(result, sample.rows.values, usable, codes, provisional)

    def _continue(self, result: DecisionResult, X: Any, labels: Any) -> DecisionResult:
        table = self._schema.read(X, type(self).__name__)
        codes = label_codes(labels, len(table.values), self.classes_, self.n_components_)
        far = self._far(table.values) & bool(self.screen)
        result = replace(result, outliers=np.flatnonzero(far))
        if far.any():
            message = (
                f"{count_of(int(far.sum()), 'outlier')} over {FAR:.0f} standard deviations out: row "
                f"{listing(table.index[far])}. Labelled, but not learned from; screen=False keeps such rows in."
            )
            warn(message, DataWarning)
            result = result.noting("outliers", message)
        result, usable = _complete_rows(result, table.values, table.index, ~far)
        return self._learn(result, table.values, usable, codes, None)

    def _far(self, rows: Floats) -> Bools:
        """Rows far outside the whole mixture in some column."""
        centre = self.weights_ @ self.means_
        spread = np.sqrt(self.weights_ @ (diagonal(self.covariances_) + (self.means_ - centre) ** 2))
        return (np.abs(rows - centre) > FAR * spread).any(axis=1)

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
        history = (
            result.history if result.n_rows else DecisionHistory.step(int(known.sum()), spec, baseline, first)
        )
        result = replace(
            result, stats=stats, baseline=baseline, history=history, n_rows=result.n_rows + len(rows)
        )
        online = self.mode == "online" and provisional is None and bool(unknown.any())
        result = self._decide(result, rows[unknown], first, online)

        labels, accepted = codes.copy(), known.copy()
        labels[unknown], accepted[unknown] = result.labels, result.accepted
        if (aside := labels == UNLABELLED).any():
            labels[aside] = decide(result.mixtures, rows[aside], 0.0).labels
        return self._with_alarms(replace(result, labels=labels, accepted=accepted))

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
            n_seen = result.n_rows - len(rows) + len(stage.decisions.labels)
            steps.append(DecisionHistory.step(n_seen, spec, result.baseline, stage.stats))
        return replace(
            result,
            stats=stage.stats,
            totals=result.totals.after(stage.decisions, trained(spec, first).weights[0]),
            history=result.history.extended(steps),
            labels=stage.decisions.labels,
            accepted=stage.decisions.accepted,
            n_iter=1 if online else len(steps),
            converged=stage.settled,
        )

    def _with_alarms(self, result: DecisionResult) -> DecisionResult:
        names = [f"class {name!r}" for name in result.classes.tolist()]
        names += [f"component {at}" for at in range(len(names), result.spec.most_components)]
        found = alarms(result.spec, result.baseline, result.stats, result.totals, names, self.max_drift)
        if not result.converged and self.max_iter > 1:
            found["unsettled"] = (
                f"A batch's labels were still changing after {self.max_iter} passes. Raise max_iter."
            )
        for topic, message in found.items():
            # A stream would otherwise repeat the warning at every row.
            if topic not in result.alarms:
                warn(message)
            result = result.noting(topic, message)
        return result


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


def _complete_rows(
    result: DecisionResult, rows: Floats, index: pd.Index, candidates: Bools
) -> tuple[DecisionResult, Bools]:
    """The candidates that have no empty cell, with a warning about the others."""
    incomplete = candidates & np.isnan(rows).any(axis=1)
    if incomplete.any():
        message = (
            f"{count_of(int(incomplete.sum()), 'row')} with an empty cell: row {listing(index[incomplete])}. "
            "Labelled, but not learned from. EMMixture and BayesMixture can learn from such rows."
        )
        warn(message, DataWarning)
        result = result.noting("empty cells", message)
    return result, candidates & ~incomplete
