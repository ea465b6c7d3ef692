"""What a fitted discriminant model can do, given its class densities."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import fraction
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.core.class_mixtures import log_likelihoods
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import Block, Summary, count_of, listing
from bayesmix.data.categorical import probability_blocks, probability_tables
from bayesmix.data.labels import UNLABELLED, encode_labels, known_labels, warn_if_rows_reordered
from bayesmix.estimators.base import MixtureBase, result_of
from bayesmix.estimators.classifier.fitted import DiscriminantResult, EstimatedClasses, SampledClasses
from bayesmix.estimators.classifier.likelihood import LEADERS
from bayesmix.estimators.classifier.scores import Scores, least_cost
from bayesmix.posterior import inference_data
from bayesmix.posterior.relabelling import pool
from bayesmix.posterior.result import Posterior
from bayesmix.spec.classes import class_codes, class_proportions, cost_matrix

# The most draws behind an interval and a novelty score, past which their Monte Carlo error is not visible.
_INTERVAL_DRAWS, _NOVELTY_DRAWS = 1000, 200
_NOVEL_BELOW = 0.001


class DiscriminantBase(ClassifierMixin, MixtureBase[DiscriminantResult]):
    """What is read from a `DiscriminantResult`.

    Wherever `class_prior` is taken, it replaces the fit's class proportions for that call: "uniform", a sequence
    in the order of `classes_`, or a mapping. A class given 0 is ruled out. `cost` likewise replaces the fit's.
    `errors` are the known errors of `X`, as for `fit`.
    """

    cost: Any
    unlabelled: Any

    def _adopt(self, result: DiscriminantResult) -> Self:
        model = result.model
        self.labels_ = result.classes[result.labels]
        self.class_prior_ = model.predictive.proportions.mean(axis=0)
        types = pd.Series(model.covariance_types, pd.Index(result.classes.tolist(), name="class"))
        self.covariance_type_ = types.iloc[0] if types.nunique() == 1 else types.rename("covariance_type")
        self.sharing_, self.model_table_, self.prior_ = model.sharing, model.table, model.prior
        self.category_probabilities_ = probability_tables(model.estimate.mixtures, result.schema.levels)
        self.n_iter_, self.converged_ = model.n_iter, model.converged
        self.n_unlabelled_ = int((result.kept.known[result.kept.fitted] == UNLABELLED).sum())
        self.powers_ = None
        if result.powers is not None:
            powers = pd.Series(result.powers, ["row", *result.schema.modelled], name="power")
            self.powers_ = powers[powers > 0]
        return super()._adopt(result)

    @property
    def _model(self) -> EstimatedClasses | SampledClasses:
        return result_of(self).model

    @property
    def _posterior(self) -> Posterior | None:
        return self._model.posterior if isinstance(self._model, SampledClasses) else None

    def _proportions(self, class_prior: Any) -> Floats | None:
        return class_proportions(class_prior, self.classes_.tolist(), zeros=True)

    def _cost(self, cost: Any) -> Floats:
        return cost_matrix(self.cost if cost is None else cost, self.classes_.tolist())

    def _sampled(self, purpose: str) -> SampledClasses:
        if not isinstance(self._model, SampledClasses):
            raise AttributeError(f"{purpose} needs a posterior. Fit with inference='bayes'.")
        return self._model

    def _estimated(self, purpose: str) -> EstimatedClasses:
        if not isinstance(self._model, EstimatedClasses):
            raise AttributeError(f"{purpose} belongs to a fit with inference='em'.")
        return self._model

    @property
    def log_likelihood_(self) -> float:
        return self._estimated("log_likelihood_").log_likelihood

    @property
    def bic_(self) -> float:
        return self._estimated("bic_").bic

    @property
    def n_parameters_(self) -> int:
        return self._estimated("n_parameters_").n_parameters

    @property
    def monte_carlo_error_(self) -> float:
        return self._sampled("monte_carlo_error_").monte_carlo_error

    @property
    def n_components_(self) -> pd.Series:
        counts = np.bincount(self._model.estimate.class_of)
        return pd.Series(counts, pd.Index(self.classes_, name="class"), name="n_components")

    @property
    def component_classes_(self) -> np.ndarray:
        return self.classes_[self._model.estimate.class_of]

    @property
    def weights_(self) -> Floats:
        estimate = self._model.estimate
        return estimate.mixtures.weights[0] / estimate.proportions[0, estimate.class_of]

    @property
    def _estimate(self) -> Mixtures:
        return self._model.estimate.mixtures

    @property
    def _mixtures(self) -> Mixtures:
        return result_of(self).classifier.mixtures

    def _gaussians(self) -> Mixtures:
        return self._estimate

    def _log_joint(self, rows: Observed) -> Floats:
        return self._result.classifier.log_joint(rows)

    def _label_of(self, column: Ints) -> Any:
        return self.classes_[column]

    def _count_posterior(self, of: str) -> pd.DataFrame:
        posterior = self._sampled(f"n_{of}_posterior_").posterior
        shares = [posterior.shares(of, code).mean(axis=(0, 1)) for code in range(len(self.classes_))]
        table = pd.DataFrame(map(list, shares), pd.Index(self.classes_.tolist(), name="class")).fillna(0.0)
        return table.iloc[:, 1:].rename_axis(columns=f"n_{of}")

    @property
    def n_components_posterior_(self) -> pd.DataFrame:
        """p(K | D), class by K. It counts empty components too."""
        return self._count_posterior("components")

    @property
    def n_clusters_posterior_(self) -> pd.DataFrame:
        """The same for the components that hold rows."""
        return self._count_posterior("clusters")

    @property
    def diagnostics_(self) -> pd.DataFrame:
        """R-hat and bulk ESS of the log-likelihood, and of each class's proportion, clusters and first few means."""
        return self._sampled("diagnostics_").diagnosis.table

    @property
    def _coords(self) -> dict[str, Any]:
        labels = {**self._result.kept.coords, "class": self.classes_.tolist()}
        return inference_data.column_coords(list(self._schema.modelled), self._schema.levels) | labels

    def _base_datasets(self) -> dict[str, xr.Dataset]:
        model, kept = self._sampled("idata_"), self._result.kept
        observed = kept.fitted_cells(self._schema) | {"labels": kept.known[kept.fitted]}
        datasets = inference_data.posterior_datasets(
            model.posterior, self._coords, self._schema.levels, model.families
        )
        return datasets | {"observed_data": inference_data.dataset(observed, self._coords, ())}

    @property
    def idata_(self) -> Any:
        """The draws for ArviZ, relabelled within each class and pooled onto its most probable clusters."""
        return inference_data.with_datasets(self._sampled("idata_").posterior, self._base_datasets)

    def compute_log_likelihood(self) -> Any:
        """Add each fitted row's log p(x, class) under each draw to `idata_`, for `az.loo`, and return that."""
        model, kept = self._sampled("compute_log_likelihood"), self._result.kept
        shape = (*model.posterior.draws.log_likelihood.shape, len(kept.fitted))
        check_stored(
            np.prod(shape, dtype=float) * 3 * len(self.classes_), "The log-likelihood", "Fit fewer draws."
        )
        joint = model.some_draws(shape[0] * shape[1]).log_joint_by_draw(
            kept.observed(self._result.schema)[kept.fitted]
        )
        values = log_likelihoods(joint, kept.known[kept.fitted]).reshape(shape)
        pointwise = inference_data.dataset({"X": values}, self._coords)
        return inference_data.with_datasets(model.posterior, self._base_datasets, log_likelihood=pointwise)

    def predict_log_proba(self, X: Any, *, class_prior: Any = None, errors: Any = None) -> Floats:
        """The logarithm of `predict_proba`."""
        rows = self._observe(X, errors)
        return self._result.classifier.log_probabilities(rows, self._proportions(class_prior))

    def predict_proba(self, X: Any, *, class_prior: Any = None, errors: Any = None) -> Floats:
        """P(class | x) for each row, (n, classes), with empty cells integrated out."""
        return np.exp(self.predict_log_proba(X, class_prior=class_prior, errors=errors))

    def predict(self, X: Any, *, class_prior: Any = None, errors: Any = None, cost: Any = None) -> np.ndarray:
        """The most probable class of each row, or with a cost matrix the one of least expected cost."""
        probabilities = self.predict_proba(X, class_prior=class_prior, errors=errors)
        return self.classes_[least_cost(probabilities, self._cost(cost))]

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, class_prior: Any = None, errors: Any = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends, each (n, classes), of a central credible interval on P(class | x, θ)."""
        rows = self._observe(X, errors)
        if not isinstance(self._model, SampledClasses):
            raise ValueError("A credible interval needs a posterior. Fit with inference='bayes'.")
        draws = replace(self._model.some_draws(_INTERVAL_DRAWS), powers=self._result.powers)
        lower, upper = draws.interval(rows, fraction(prob, "prob"), self._proportions(class_prior))
        return lower, upper

    def novelty_score(self, X: Any, *, errors: Any = None) -> Floats:
        """How unlike every class each row is: at 3, fewer than 1 in 10³ rows of any class lie so far out."""
        rows = self._observe(X, errors)
        if isinstance(self._model, SampledClasses):
            return self._model.some_draws(_NOVELTY_DRAWS, occupied=True).novelty(rows)
        return self._model.predictive.novelty(rows)

    def is_novel(self, X: Any, alpha: float = _NOVEL_BELOW, *, errors: Any = None) -> Bools:
        """Whether each row lies farther out than all but a share `alpha` of every class."""
        return self.novelty_score(X, errors=errors) > -np.log10(fraction(alpha, "alpha"))

    def classify(
        self,
        X: Any,
        *,
        class_prior: Any = None,
        errors: Any = None,
        cost: Any = None,
        alpha: float = _NOVEL_BELOW,
    ) -> pd.DataFrame:
        """A table of each row's `class`, a column `p_<class>` for each, its `novelty`, and whether it is `novel`."""
        probabilities, scores = (
            self.predict_proba(X, class_prior=class_prior, errors=errors),
            self.novelty_score(X, errors=errors),
        )
        columns = {
            "class": self.classes_[least_cost(probabilities, self._cost(cost))],
            **{f"p_{label}": column for label, column in zip(self.classes_, probabilities.T, strict=True)},
            "novelty": scores,
            "novel": scores > -np.log10(fraction(alpha, "alpha")),
        }
        return pd.DataFrame(columns, index_of(X, len(scores)))

    def evaluate(
        self, X: Any, y: Any, *, class_prior: Any = None, errors: Any = None, cost: Any = None
    ) -> Scores:
        """The `error`, `log_loss`, `brier`, `cost` and `confusion` table on the rows that `y` labels."""
        probabilities = self.predict_proba(X, class_prior=class_prior, errors=errors)
        table = pd.DataFrame(probabilities, index_of(X, len(probabilities)), self.classes_.tolist())
        codes = class_codes(known_labels(X, y, self.unlabelled, "y"), len(table), self.classes_.tolist())
        return Scores.of(table, codes, self._cost(cost))

    def _training_scores(self) -> Scores:
        kept = self._result.kept
        probabilities = np.exp(self._result.classifier.log_probabilities(kept.observed(self._schema)))
        weights = None if kept.weights is None and kept.counts.max() <= 1 else kept.counts
        return Scores.of(
            pd.DataFrame(probabilities, columns=self.classes_), kept.known, self._cost(None), weights
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, errors: Any = None) -> float:
        """The accuracy on the rows that `y` labels."""
        predicted = self.predict(X, errors=errors)
        warn_if_rows_reordered(X, sample_weight=sample_weight)
        found, codes = encode_labels(known_labels(X, y, self.unlabelled, "y"), len(predicted), "y")
        known = codes != UNLABELLED
        if not known.any():
            raise ValueError("y has no labelled row to score.")
        right = found.astype(object)[codes[known]] == predicted.astype(object)[known]
        return float(
            np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[known])
        )

    def summary(self, X: Any = None, y: Any = None) -> Summary:
        """Each class's model, and the confusion table and scores on the training rows or on `X` and `y`."""
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError("Give summary both X and y, or neither.")
        scores = self._training_scores() if X is None else self.evaluate(X, y)
        how = "the posterior mode" if self.prior_ else "maximum likelihood"
        return Summary(
            f"Mixture discriminant analysis, {'Bayesian' if self._posterior else f'by EM at {how}'}",
            self._describe_model(),
            self._schema.describe(),
            self._describe_tuning(),
            self._class_table(),
            *self._categories_by_class(),
            "These scores are on the training rows, and so flatter the fit." if X is None else "",
            *scores.blocks(),
            *self._rivals(),
            "\n".join(f"Warning: {note}" for note in self.notes_ if not note.routine),
        )

    def _describe_model(self) -> str:
        model = "Each class has its own type of covariance."
        if not self.columns_:
            model = "Each class is a latent class model."
        elif isinstance(self.covariance_type_, str):
            covariance_type = CovarianceType(self.covariance_type_)
            scope = " across all classes" if self.sharing_ == "all" else " within each class"
            model = f"Covariances {covariance_type.code} ({covariance_type.describe()}){scope * ('E' in covariance_type.code)}."
        if self._posterior is None:
            size = count_of(self.n_parameters_, "parameter")
            return f"{model}\nLog-likelihood {self.log_likelihood_:.2f} with {size}. BIC {self.bic_:.2f}; higher is better."
        n_chains, n_draws = self._posterior.draws.log_likelihood.shape
        return (
            f"{model}\n{count_of(n_chains, 'chain')} of {count_of(n_draws, 'draw')}. The Monte Carlo error of 98% "
            f"of the rows' probabilities is at most {self.monte_carlo_error_:.3f}. {self._sampled('summary').diagnosis}"
        )

    def _describe_tuning(self) -> str:
        lines, n_unlabelled = [], max(int((self._result.kept.known == UNLABELLED).sum()), self.n_unlabelled_)
        if self.powers_ is not None:
            powers = listing(f"{name} {power:.2f}" for name, power in self.powers_.items())
            lines.append(f"Probabilities are calibrated by these powers on the likelihood: {powers}.")
        if n_unlabelled:
            lines.append(
                f"It learned from {self.n_unlabelled_:,} of {count_of(n_unlabelled, 'unlabelled row')}."
            )
        return "\n".join(lines)

    def _class_table(self) -> pd.DataFrame:
        counts = self.n_components_
        sizes = np.bincount(self._result.kept.known + 1)[1:]
        table = pd.DataFrame(
            {"rows": sizes, "proportion": self.class_prior_, "components": counts}, counts.index
        )
        if self._posterior is None:
            return table.assign(type=self.covariance_type_)
        return table.assign(**{"P(clusters)": self.n_clusters_posterior_.max(axis=1).to_numpy().round(2)})

    def _categories_by_class(self) -> list[Block]:
        estimate = self._model.estimate
        classes = pool(estimate.mixtures, np.eye(estimate.n_classes)[None, estimate.class_of])
        return probability_blocks(classes, self._schema.levels, "class", self.classes_.tolist())

    def _rivals(self) -> list[Block]:
        if len(self.model_table_) == 1:
            return []
        rule = (
            "BIC" if self._posterior is None else "their cross-validated log score a row, less the best one's"
        )
        return [f"The leading models by {rule}:", self.model_table_.head(LEADERS)]


def index_of(X: Any, n_rows: int) -> pd.Index:
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(n_rows)
