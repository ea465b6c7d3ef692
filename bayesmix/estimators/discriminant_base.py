"""What a fitted discriminant model can do, given its class densities."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.summary import listing
from bayesmix.data.labels import UNLABELLED, encode_labels
from bayesmix.discriminant.classifier import ClassMixtures
from bayesmix.discriminant.novelty import novelty
from bayesmix.discriminant.posterior import ClassPosterior
from bayesmix.discriminant.scores import Scores, least_cost
from bayesmix.estimators.base import TableEstimator
from bayesmix.spec.classes import class_proportions, cost_matrix

_INTERVAL_DRAWS = 1000
_NOVELTY_DRAWS = 200
_NOVEL_BELOW = 0.001


class DiscriminantBase(ClassifierMixin, TableEstimator):
    """Predictions and results. A subclass sets `classes_`, `_fitted`, `_predictive` and `_posterior` (None after EM).

    Wherever `class_prior` is taken, it replaces the fit's class proportions for that call: "uniform", a sequence
    in the order of `classes_`, or a mapping. A class given 0 is ruled out. `cost` likewise replaces the fit's.
    """

    classes_: np.ndarray
    cost: Any
    _fitted: Ints
    _predictive: ClassMixtures
    _posterior: ClassPosterior | None

    def _proportions(self, class_prior: Any) -> Floats | None:
        return class_proportions(class_prior, self.classes_.tolist(), zeros=True)

    def _cost(self, cost: Any) -> Floats:
        return cost_matrix(self.cost if cost is None else cost, self.classes_.tolist())

    def _sampled(self, purpose: str) -> ClassPosterior:
        check_is_fitted(self)
        if self._posterior is None:
            raise AttributeError(f"{purpose} needs a posterior. Fit with inference='bayes'.")
        return self._posterior

    @property
    def _estimate(self) -> ClassMixtures:
        check_is_fitted(self)
        return self._predictive if self._posterior is None else self._posterior.estimate

    @property
    def n_components_(self) -> pd.Series:
        counts = np.bincount(self._estimate.class_of)
        return pd.Series(counts, pd.Index(self.classes_, name="class"), name="n_components")

    @property
    def component_classes_(self) -> np.ndarray:
        class_of = self._estimate.class_of
        return self.classes_[class_of]

    @property
    def weights_(self) -> Floats:
        estimate = self._estimate
        return estimate.mixtures.weights[0] / estimate.proportions[0, estimate.class_of]

    @property
    def means_(self) -> Floats:
        return self._estimate.mixtures.means[0]

    @property
    def covariances_(self) -> Floats:
        return self._estimate.mixtures.scales[0]

    @property
    def n_components_posterior_(self) -> pd.DataFrame:
        """p(K | D), class by K. It counts empty components too."""
        return self._sampled("n_components_posterior_").count_posterior("components")

    @property
    def n_clusters_posterior_(self) -> pd.DataFrame:
        """The same for the components that hold rows."""
        return self._sampled("n_clusters_posterior_").count_posterior("clusters")

    @property
    def diagnostics_(self) -> pd.DataFrame:
        """R-hat and bulk ESS of the log-likelihood, and of each class's proportion, clusters and mean."""
        return self._sampled("diagnostics_").convergence(self.columns_)

    @property
    def _coords(self) -> dict[str, Any]:
        return {"feature": self.columns_, "feature_bis": self.columns_, "row": self._fitted}

    @property
    def idata_(self) -> Any:
        """The draws for ArviZ, relabelled within each class and pooled onto its most probable clusters."""
        return self._sampled("idata_").inference_data(self._coords)

    def compute_log_likelihood(self) -> Any:
        """Add each fitted row's log p(x, class) under each draw to `idata_`, for `az.loo`, and return that."""
        return self._sampled("compute_log_likelihood").inference_data(self._coords, log_likelihood=True)

    def predict_log_proba(self, X: Any, *, class_prior: Any = None) -> Floats:
        """The logarithm of `predict_proba`."""
        rows = self._read(X)
        return self._predictive.log_probabilities(rows, self._proportions(class_prior))

    def predict_proba(self, X: Any, *, class_prior: Any = None) -> Floats:
        """P(class | x) for each row, (n, classes), with empty cells integrated out."""
        return np.exp(self.predict_log_proba(X, class_prior=class_prior))

    def predict(self, X: Any, *, class_prior: Any = None, cost: Any = None) -> np.ndarray:
        """The most probable class of each row, or with a cost matrix the one of least expected cost."""
        probabilities = self.predict_proba(X, class_prior=class_prior)
        return self.classes_[least_cost(probabilities, self._cost(cost))]

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, class_prior: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends, each (n, classes), of a central credible interval on P(class | x, θ)."""
        rows = self._read(X)
        if self._posterior is None:
            raise ValueError("A credible interval needs a posterior. Fit with inference='bayes'.")
        draws = self._posterior.gaussians
        draws = draws.take(evenly_spaced(len(draws.mixtures.weights), _INTERVAL_DRAWS))
        lower, upper = draws.interval(rows, fraction(prob, "prob"), self._proportions(class_prior))
        return lower, upper

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row's measured cells, over all classes."""
        rows = self._read(X)
        return self._predictive.mixtures.log_density(rows)

    def novelty_score(self, X: Any) -> Floats:
        """How unlike every class each row is: at 3, fewer than 1 in 10³ rows of any class lie so far out."""
        rows = self._read(X)
        return novelty(
            self._posterior.occupied(_NOVELTY_DRAWS) if self._posterior else self._predictive, rows
        )

    def is_novel(self, X: Any, alpha: float = _NOVEL_BELOW) -> Bools:
        """Whether each row lies farther out than all but a share `alpha` of every class."""
        return self.novelty_score(X) > -np.log10(fraction(alpha, "alpha"))

    def classify(
        self, X: Any, *, class_prior: Any = None, cost: Any = None, alpha: float = _NOVEL_BELOW
    ) -> pd.DataFrame:
        """A table of each row's `class`, a column `p_<class>` for each, its `novelty`, and whether it is `novel`."""
        probabilities, scores = self.predict_proba(X, class_prior=class_prior), self.novelty_score(X)
        columns = {
            "class": self.classes_[least_cost(probabilities, self._cost(cost))],
            **{f"p_{label}": column for label, column in zip(self.classes_, probabilities.T, strict=True)},
            "novelty": scores,
            "novel": scores > -np.log10(fraction(alpha, "alpha")),
        }
        return pd.DataFrame(columns, index_of(X, len(scores)))

    def _codes_of(self, y: Any, n_rows: int) -> Ints:
        found, codes = encode_labels(y, n_rows, "y")
        classes = self.classes_.tolist()
        if strangers := [label for label in found.tolist() if label not in classes]:
            raise ValueError(f"y has {strangers[0]!r}, but the fit's classes are {listing(classes)}.")
        return np.array([*map(classes.index, found.tolist()), UNLABELLED])[codes]

    def evaluate(self, X: Any, y: Any, *, class_prior: Any = None, cost: Any = None) -> Scores:
        """The `error`, `log_loss`, `brier`, `cost` and `confusion` table on the rows that `y` labels."""
        probabilities = self.predict_proba(X, class_prior=class_prior)
        codes, index = self._codes_of(y, len(probabilities)), index_of(X, len(probabilities))
        return Scores.of(probabilities, codes, self.classes_.tolist(), self._cost(cost), index)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that `y` labels."""
        predicted = self.predict(X)
        found, codes = encode_labels(y, len(predicted), "y")
        known = codes != UNLABELLED
        if not known.any():
            raise ValueError("y has no labelled row to score.")
        right = found.astype(object)[codes[known]] == predicted.astype(object)[known]
        return float(
            np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[known])
        )


def index_of(X: Any, n_rows: int) -> pd.Index:
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(n_rows)
