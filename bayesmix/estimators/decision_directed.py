"""A Gaussian classifier that goes on learning from its own decisions."""

from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import fraction, known_weights, whole_number
from bayesmix.core.arrays import Bools, Floats, Ints, diagonal
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.exceptions import BayesmixWarning, DataWarning, warn
from bayesmix.core.runtime import Seed, resolve_seed
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.labels import UNLABELLED, encode_partition
from bayesmix.data.rows import FAR
from bayesmix.data.sample import prepare
from bayesmix.data.table import as_rows
from bayesmix.em import decision_start
from bayesmix.em.decision_directed import Decisions, Tally, Trainer, batch_passes, decide, online_pass
from bayesmix.em.decision_watch import History, Ledger, alarms
from bayesmix.estimators.base import MixtureBase
from bayesmix.spec.priors import Prior, is_given
from bayesmix.spec.priors.base import DIMS


class DecisionDirected(MixtureBase):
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
        self._check_options()
        staged = copy(self)
        staged._begin(X, labels, start)
        return self._become(staged)

    def partial_fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Learn from one more row or batch. Decisions on earlier batches stand."""
        labels = [labels] if np.isscalar(labels) else labels
        if not self.__sklearn_is_fitted__():
            width = self.prior.n_features if self.prior is not None and is_given(self.prior) else 1
            return self.fit(as_rows(X, width), labels=labels)
        self._check_options()
        staged = copy(self)
        staged._continue(as_rows(X, self.n_features_in_), labels)
        return self._become(staged)

    @property
    def history_(self) -> xr.Dataset:
        """`weights`, `means`, `covariances`, `counts` and `drift` by `step`, with the rows seen as `n`."""
        check_is_fitted(self)
        series = self._history._asdict()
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
        check_is_fitted(self)
        n_own = int(self._ledger.won.sum())
        account = (
            f"{count_of(self.n_components_, 'component')}, {self.covariance_type_} "
            f"({self._trainer.kind.describe()}){'' if self._trainer.weights is None else ', known weights'}.\n"
            f"Of {count_of(self.n_samples_seen_, 'row')}, it learned from {int(self.counts_.sum()) - n_own:,} "
            f"with given labels and {n_own:,} with its own; {self._ledger.n_decided - n_own:,} fell short of "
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

    def _begin(self, X: Any, labels: Any, start: Any) -> None:
        given = is_given(self.prior)
        sample = prepare(
            X, columns=self.columns, screen=self.screen, rounding=None, given_prior=given, min_rows=2 - given
        )
        n_rows, d = sample.values.shape
        kind = parse_type(self.covariance_type, d, conjugate=True)
        self.prior_ = prior = decision_start.fixed_prior(self.prior, sample.training)
        self.classes_ = decision_start.classes_of(prior, labels, n_rows)
        groups = None if start is None else encode_partition(start, n_rows)
        count = decision_start.class_count(self.n_components, self.weights, prior, self.classes_, groups)
        codes = decision_start.label_codes(labels, n_rows, self.classes_, count)
        weights = None if self.weights is None else known_weights(self.weights, count)
        self._trainer = Trainer(prior.parameters(count, d).for_type(kind).finite(), kind, weights)
        self.n_components_, self.covariance_type_ = count, kind.code
        self.seed_, self.n_samples_seen_ = resolve_seed(self.random_state), 0
        self._warn_about(sample)
        self._adopt_sample(sample)
        self._data_notes, self._alarms = list(sample.notes), dict[str, str]()

        usable = self._complete(sample.values, sample.index, np.isin(np.arange(n_rows), sample.fitted))
        if not (usable.any() or given):
            raise ValueError(
                "Every row has an empty cell, and DecisionDirected learns only from complete rows. "
                "Use EMMixture or BayesMixture, which integrate empty cells out."
            )
        rows = sample.values[usable]
        self._anchor = self._tally = Tally.of(rows[:0], codes[:0], count)
        self._ledger = Ledger(0, 0.0, np.zeros(count), np.zeros(count))
        provisional = decision_start.starting_labels(
            self._trainer, rows, codes[usable], None if groups is None else groups[usable], self.seed_
        )
        self._learn(sample.values, usable, codes, provisional)

    def _continue(self, X: Any, labels: Any) -> None:
        table = self._schema.read(X, type(self).__name__)
        codes = decision_start.label_codes(labels, len(table.values), self.classes_, self.n_components_)
        far = self._far(table.values) & bool(self.screen)
        self.outliers_ = np.flatnonzero(far)
        if far.any():
            self._report(
                "outliers",
                f"{count_of(int(far.sum()), 'outlier')} over {FAR:.0f} standard deviations out: row "
                f"{listing(table.index[far])}. Labelled, but not learned from; screen=False keeps such rows in.",
                DataWarning,
            )
        self._learn(table.values, self._complete(table.values, table.index, ~far), codes, None)

    def _far(self, rows: Floats) -> Bools:
        """Rows far outside the whole mixture in some column."""
        centre = self.weights_ @ self.means_
        spread = np.sqrt(self.weights_ @ (diagonal(self.covariances_) + (self.means_ - centre) ** 2))
        return (np.abs(rows - centre) > FAR * spread).any(axis=1)

    def _complete(self, rows: Floats, index: pd.Index, candidates: Bools) -> Bools:
        gappy = candidates & np.isnan(rows).any(axis=1)
        if gappy.any():
            self._report(
                "empty cells",
                f"{count_of(int(gappy.sum()), 'row')} with an empty cell: row {listing(index[gappy])}. Labelled, "
                "but not learned from. EMMixture and BayesMixture can learn from such rows.",
                DataWarning,
            )
        return candidates & ~gappy

    def _learn(self, rows: Floats, usable: Bools, codes: Ints, provisional: Ints | None) -> None:
        """Take in the labelled rows, and then decide the rest. `provisional` labels the usable rows at first."""
        trainer, count = self._trainer, self.n_components_
        known, unknown = usable & (codes != UNLABELLED), usable & (codes == UNLABELLED)
        labelled = Tally.of(rows[known], codes[known], count)
        self._anchor, self._tally = self._anchor.plus(labelled), self._tally.plus(labelled)
        first = self._tally
        if provisional is not None:
            self._anchor = first = Tally.of(rows[usable], provisional, count)
        if not self.n_samples_seen_:
            self._history = History.step(int(known.sum()), trainer, self._anchor, first)
        self.n_samples_seen_ += len(rows)
        decisions = self._decide(rows[unknown], first, online=self.mode == "online" and provisional is None)
        self._ledger = self._ledger.after(decisions, trainer.classifier(first).weights[0])

        self._mixtures = mixtures = trainer.classifier(self._tally)
        self.weights_, self.means_, self.covariances_ = (
            mixtures.weights[0],
            mixtures.means[0],
            mixtures.scales[0],
        )
        self.counts_, self.drift_ = self._tally.counts, self._history.drift[-1]
        self.labels_, self.accepted_ = codes.copy(), known.copy()
        self.labels_[unknown], self.accepted_[unknown] = decisions.labels, decisions.accepted
        if (aside := self.labels_ == UNLABELLED).any():
            self.labels_[aside] = decide(mixtures, rows[aside], 0.0).labels
        self._raise_alarms()

    def _decide(self, rows: Floats, first: Tally, *, online: bool) -> Decisions:
        threshold = self.threshold or 0.0
        online = online and len(rows) > 0
        if online:
            stages = online_pass(self._trainer, self._tally, rows, threshold)
        else:
            stages = batch_passes(self._trainer, self._tally, first, rows, threshold, self.max_iter)
        steps = []
        for stage in stages:
            n_seen = self.n_samples_seen_ - len(rows) + len(stage.decisions.labels)
            steps.append(History.step(n_seen, self._trainer, self._anchor, stage.tally))
        self._tally, self._history = stage.tally, self._history.extended(steps)
        self.n_iter_, self.converged_ = 1 if online else len(steps), stage.settled
        return stage.decisions

    def _raise_alarms(self) -> None:
        names = [f"class {name!r}" for name in self.classes_.tolist()]
        names += [f"component {at}" for at in range(len(names), self.n_components_)]
        found = alarms(self._trainer, self._anchor, self._tally, self._ledger, names, self.max_drift)
        if not self.converged_ and self.max_iter > 1:
            found["unsettled"] = (
                f"A batch's labels were still changing after {self.max_iter} passes. Raise max_iter."
            )
        for key, message in found.items():
            # A stream would otherwise repeat the warning at every row.
            self._report(key, message, None if key in self._alarms else BayesmixWarning)
        self.notes_ = [*self._data_notes, *self._alarms.values()]

    def _report(self, key: str, message: str, category: type[BayesmixWarning] | None) -> None:
        """Keep the latest message of each kind, and warn if there is a `category`."""
        self._alarms = {**self._alarms, key: message}
        if category is not None:
            warn(message, category)
