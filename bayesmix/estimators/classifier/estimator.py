"""Discriminant analysis in which each class is a Gaussian mixture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Ints
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.run import Run
from bayesmix.core.runtime import Seed, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Block, Summary, count_of
from bayesmix.data.categorical import offered, probability_blocks
from bayesmix.data.labels import UNLABELLED, known_labels
from bayesmix.data.sample import Sample, read_labelled
from bayesmix.em.search import MAX_ITER, TOL, Options, check_stopping, is_wide
from bayesmix.estimators.classifier import likelihood
from bayesmix.estimators.classifier.base import DiscriminantBase, DiscriminantResult
from bayesmix.estimators.classifier.fitted import EstimatedClasses, SampledClasses
from bayesmix.estimators.classifier.starts import starting_classes
from bayesmix.estimators.results import kept_rows
from bayesmix.posterior.pooling import pool
from bayesmix.spec.class_priors import any_given
from bayesmix.spec.classes import ClassArguments, cost_matrix
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification

if TYPE_CHECKING:
    from bayesmix.estimators.classifier.choice import Choice

_RIVALS_SHOWN = 5


class MixtureDiscriminant(DiscriminantBase):
    """A classifier in which each class is a Gaussian mixture (Hastie & Tibshirani 1996).

    One component a class gives LDA under EEE, and QDA under VVV.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", or a mapping from class to one of those
        The components of each class. Several are averaged over, or under EM chosen from. "auto" is 1 to 6, or
        fewer for a small class, or 1 in a wide table where Bayes finds that mixtures classify worse. A class that a mapping leaves out has 1.
    covariance_type : str, iterable of str or "auto"
        Bayes chooses among the six conjugate types by cross-validation, and EM among all 14 by BIC.
    inference : {"bayes", "em"}
    prior : a prior for all classes, or a mapping from class to prior
        By default all classes share a `HierarchicalPrior`, and so borrow strength from one another. Under EM,
        None is maximum likelihood, and "auto" or a `ConjugatePrior` gives the posterior mode.
    class_prior : "uniform", a sequence in sorted class order, or a mapping, optional
        Known class proportions. By default they are learned.
    class_concentration : float, sequence or mapping
        The Dirichlet prior of class proportions that Bayes learns.
    sharing : {"auto", "all", "class"}
        Whether what a type holds equal is so across all classes, or within each. "auto" is "all" for one type,
        and tries both for several.
    cost : (classes, classes) array or DataFrame, optional
        The cost of each prediction (column) for each true class (row), which `predict` then minimises.
    n_components_prior : as for `BayesMixture`, for each class
    draws, tune, chains, thin, max_sweeps : as for `BayesMixture`
        By default a chain discards 200 draws and keeps 500, or fewer if the model is costly, and goes on if
        they have not settled.
    tol, max_iter : as for `EMMixture`
    unlabelled : a label, None or "warn"
        What marks a row with no label, besides None and NaN: -1 in scikit-learn. By default nothing does, and
        a label of -1 gets a warning.
    columns, categorical, screen, rounding, censoring : as for `EMMixture`
        Rows are screened within their class. One Gaussian a class cannot collapse on ties, so by EM or under
        a given prior it takes only the rounding and the limits that you state.
    random_state : int, generator or None
    n_jobs : int, optional
        Candidates and chains to run at once, through joblib. The answer does not depend on it.
    progress : bool, optional

    Attributes
    ----------
    classes_, class_prior_ : the sorted classes, and their proportions
    labels_ : each input row's label, or its predicted class if it had none
    n_components_ : Series by class; under Bayes, the most probable number that hold rows
    covariance_type_ : str, or a Series by class if EM gave classes different types
    sharing_ : str
    component_classes_, weights_, means_, covariances_ : the components of one class after another
        Weights sum to 1 within a class.
    category_probabilities_ : dict
        For each categorical column, a DataFrame of those components by its categories.
    model_table_ : DataFrame of the candidates, best first
    prior_ : the prior with whatever was set from the data, or a dict of them by class
    converged_, seed_ : whether the fit can be trusted, and the `random_state` that repeats it
    idata_, diagnostics_, monte_carlo_error_, n_components_posterior_, n_clusters_posterior_ : Bayes only
    log_likelihood_, bic_, n_parameters_ : EM only. Of the rows and their labels; a higher BIC is better.
    """

    def __init__(
        self,
        n_components: Any = "auto",
        covariance_type: Any = "auto",
        *,
        inference: str = "bayes",
        prior: Any = None,
        class_prior: Any = None,
        class_concentration: Any = 1.0,
        sharing: str = "auto",
        cost: Any = None,
        n_components_prior: Any = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        thin: int | None = None,
        max_sweeps: int | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        unlabelled: Any = "warn",
        columns: Any = None,
        categorical: Any = None,
        screen: bool = True,
        rounding: Any = "auto",
        censoring: Any = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.inference = inference
        self.prior = prior
        self.class_prior = class_prior
        self.class_concentration = class_concentration
        self.sharing = sharing
        self.cost = cost
        self.n_components_prior = n_components_prior
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.thin = thin
        self.max_sweeps = max_sweeps
        self.tol = tol
        self.max_iter = max_iter
        self.unlabelled = unlabelled
        self.columns = columns
        self.categorical = categorical
        self.screen = screen
        self.rounding = rounding
        self.censoring = censoring
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any, *, errors: Any = None) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Empty cells are integrated out.
        y : array of shape (n,)
            Each row's class. Rows with None or NaN inform the fit with their class unknown.
        errors : as for `EMMixture.fit`
        """
        y = known_labels(X, y, self.unlabelled, "y")
        if not isinstance(self.inference, str) or self.inference not in ("bayes", "em"):
            raise ValueError(f"inference={self.inference!r} must be 'bayes' or 'em'.")
        sample, classes, codes, spec = self._specify(X, y, errors, self.n_components, self.rounding)
        cost_matrix(self.cost, classes.tolist())
        seed = resolve_seed(self.random_state)
        with single_threaded_blas():
            if self.inference == "em":
                if is_auto(self.rounding) and _is_wide_and_only_rounded(spec):
                    sample, classes, codes, spec = self._specify(X, y, errors, self.n_components, None)
                self._warn_about(sample)
                model: EstimatedClasses | SampledClasses
                model, doubts = self._by_em(spec, seed)
            else:
                choice = self._choice(spec, seed)
                if choice.single:  # which cannot mistake the values of a grid for clusters
                    rounding = None if is_auto(self.rounding) else self.rounding
                    sample, classes, codes, spec = self._specify(X, y, errors, 1, rounding)
                self._warn_about(sample)
                model, doubts = self._by_bayes(spec, sample, seed, choice)
            assigned, unknown = codes.copy(), codes == UNLABELLED
            if unknown.any():
                assigned[unknown] = model.predictive.log_joint(sample.observed[unknown]).argmax(axis=1)
        for note in doubts:
            warn(note, ConvergenceWarning)
        return self._adopt(
            DiscriminantResult(
                schema=sample.schema,
                outliers=sample.outliers,
                classes=classes,
                notes=(*sample.notes, *doubts),
                seed=seed,
                model=model,
                kept=kept_rows(sample, spec),
                labels=assigned,
            )
        )

    def _specify(
        self, X: Any, y: Any, errors: Any, n_components: Any, rounding: Any
    ) -> tuple[Sample, np.ndarray, Ints, Specification]:
        """The sample, the classes, each input row's code, and the model."""
        given = any_given(self.prior)
        single = isinstance(n_components, int | np.integer) and n_components == 1
        sample, classes, codes = read_labelled(
            X,
            y,
            given_prior=given,
            as_recorded=bool(single) and (self.inference == "em" or given),
            errors=errors,
            intervals=True,
            rounding=rounding,
            categorical=offered(self.categorical),
            **{name: getattr(self, name) for name in ("columns", "screen", "censoring")},
        )
        spec = specify(
            sample,
            n_components,
            self.covariance_type,
            self.prior,
            inference=self.inference,
            n_components_prior=self.n_components_prior,
            by_class=ClassArguments(classes, codes, self.sharing, self.class_prior, self.class_concentration),
        )
        return sample, classes, codes, spec

    def _run(self, seed: int) -> tuple[Run, tuple[int | None, ...]]:
        """And the draws, tune and max_sweeps, which may be left open."""
        draws, thin, tune, max_sweeps = (
            None if getattr(self, name) is None else whole_number(getattr(self, name), name, least)
            for name, least in (("draws", 1), ("thin", 1), ("tune", 0), ("max_sweeps", 1))
        )
        chains = whole_number(self.chains, "chains")
        run = Run(chains=chains, thin=thin, seed=seed, n_jobs=self.n_jobs, progress=self.progress)
        return run, (draws, tune, max_sweeps)

    def _choice(self, spec: Specification, seed: int) -> "Choice":
        # Numba loads here, so that a fit by EM never pays for it.
        from bayesmix.estimators.classifier.choice import choose

        left_open = is_auto(self.n_components) and self.n_components_prior is None
        return choose(spec, self._run(seed)[0], may_be_single=left_open and not any_given(self.prior))

    def _by_bayes(
        self, spec: Specification, sample: Sample, seed: int, choice: "Choice"
    ) -> tuple[SampledClasses, list[str]]:
        from bayesmix.estimators.classifier import bayes

        run, length = self._run(seed)
        start = spec.labels if choice.single else choice.start
        chosen = spec.with_start(start).narrowed(*choice.best)
        posterior, diagnosis = bayes.fit_bayes(chosen, run, bayes.Length(*length), sample.schema.columns)
        model = SampledClasses(
            covariance_types=(chosen.covariance_type.code,) * len(spec.classes),
            sharing=chosen.sharing,
            prior=self._one_or_each(chosen),
            table=choice.table,
            posterior=posterior,
            families=spec.families,
            diagnosis=diagnosis,
            monte_carlo_error=bayes.monte_carlo_error(posterior, spec.anchor_rows),
        )
        return model, list(diagnosis.problems)

    def _by_em(self, spec: Specification, seed: int) -> tuple[EstimatedClasses, list[str]]:
        check_stopping(self.tol, self.max_iter)
        homes = starting_classes(spec.labelled, spec.widths, seed)
        with progress_bar("EM", 1.0, self.progress) as advance:
            options = Options(self.tol, self.max_iter, seed, self.n_jobs, advance=advance)
            models = likelihood.fit_models(likelihood.Search(spec, homes, options))
        best, estimate = models[0], models[0].estimate
        model = EstimatedClasses(
            covariance_types=tuple(best.codes),
            sharing=best.sharing,
            prior=self._one_or_each(spec),
            table=likelihood.table_of(models),
            predictive=best.classifier,
            log_likelihood=estimate.log_likelihood,
            n_parameters=estimate.n_parameters,
            bic=estimate.bic,
            n_iter=max(estimate.n_iter, 1),
            converged=estimate.converged,
        )
        unfinished = f"EM did not converge in {count_of(estimate.n_iter, 'step')}. Raise max_iter."
        return model, [] if estimate.converged else [unfinished]

    def _one_or_each(self, spec: Specification) -> Any:
        first, *others = spec.stated_priors
        if first is None or (not isinstance(self.prior, Mapping) and all(each is first for each in others)):
            return first
        return dict(zip(spec.classes.tolist(), spec.stated_priors, strict=True))

    def summary(self, X: Any = None, y: Any = None) -> Summary:
        """Each class's model, and the confusion table and scores on the training rows or on `X` and `y`."""
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError("Give summary both X and y, or neither.")
        kept = self._result.kept
        scores = self._training_scores() if X is None else self.evaluate(X, y)
        how = "the posterior mode" if self.prior_ else "maximum likelihood"
        n_unlabelled = int((kept.known[kept.fitted] == UNLABELLED).sum())
        return Summary(
            f"Mixture discriminant analysis, {'Bayesian' if self._posterior else f'by EM at {how}'}",
            self._describe_model(),
            self._schema.describe()
            + (
                f"\nThe fit also learned from {count_of(n_unlabelled, 'unlabelled row')}."
                * (n_unlabelled > 0)
            ),
            self._class_table(),
            *self._categories_by_class(),
            "These scores are on the training rows, and so flatter the fit." if X is None else "",
            *scores.blocks(),
            *self._rivals(),
            "\n".join(f"Warning: {note}" for note in self.notes_),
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

    def _class_table(self) -> pd.DataFrame:
        counts = self.n_components_
        known = self._result.kept.known
        sizes = np.bincount(known[known != UNLABELLED])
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
        return [f"The leading models by {rule}:", self.model_table_.head(_RIVALS_SHOWN)]


def _is_wide_and_only_rounded(spec: Specification) -> bool:
    """Rounding can then hide all the variance of some direction, and maximum likelihood crawls towards none."""
    return is_wide(*spec.X.shape) and spec.cells is not None and spec.without_rounding().cells is None
