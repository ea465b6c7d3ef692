"""Discriminant analysis in which each class is a Gaussian mixture."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import CovarianceType, parse_types
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.runtime import Seed, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Block, Summary, count_of
from bayesmix.data.labelled import Labelled, read_labelled
from bayesmix.data.labels import UNLABELLED
from bayesmix.discriminant import likelihood
from bayesmix.discriminant.starts import starting_classes
from bayesmix.em.fitting import MAX_ITER, TOL
from bayesmix.estimators.discriminant_base import DiscriminantBase
from bayesmix.sampling.run import Run
from bayesmix.spec import classes as arguments
from bayesmix.spec.class_priors import any_given, class_priors, dealt_to_components

_RIVALS_SHOWN = 5


class MixtureDiscriminant(DiscriminantBase):
    """A classifier in which each class is a Gaussian mixture (Hastie & Tibshirani 1996).

    One component a class gives LDA under EEE, and QDA under VVV.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", or a mapping from class to one of those
        The components of each class. Several are averaged over, or under EM chosen from. "auto" is 1 to 6, or
        fewer for a small class. A class that a mapping leaves out has 1.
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
    draws, tune, chains, thin : as for `BayesMixture`
        By default a chain discards 200 draws and keeps 500, or fewer if the model is costly.
    tol, max_iter : as for `EMMixture`
    columns, screen, rounding : as for `EMMixture`
        Rows are screened within their class.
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
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        columns: Any = None,
        screen: bool = True,
        rounding: Any = "auto",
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
        self.tol = tol
        self.max_iter = max_iter
        self.columns = columns
        self.screen = screen
        self.rounding = rounding
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Empty cells are integrated out.
        y : array of shape (n,)
            Each row's class. Rows with None or NaN inform the fit with their class unknown.
        """
        if not isinstance(self.inference, str) or self.inference not in ("bayes", "em"):
            raise ValueError(f"inference={self.inference!r} must be 'bayes' or 'em'.")
        by_em, given, seed = self.inference == "em", any_given(self.prior), resolve_seed(self.random_state)
        options = {name: getattr(self, name) for name in ("columns", "screen", "rounding")}
        single = isinstance(self.n_components, int | np.integer) and self.n_components == 1
        sample, classes, codes = read_labelled(
            X, y, given_prior=given, as_recorded=bool(single) and (by_em or given), **options
        )
        rows = Labelled(sample.training, codes[sample.fitted], classes.tolist())
        arguments.cost_matrix(self.cost, rows.classes)
        self._warn_about(sample)
        with single_threaded_blas():
            results, doubts = self._by_em(rows, sample.grid, seed) if by_em else self._by_bayes(rows, seed)
            assigned, unknown = codes.copy(), codes == UNLABELLED
            if unknown.any():
                assigned[unknown] = results["_predictive"].log_joint(sample.values[unknown]).argmax(axis=1)
        for note in doubts:
            warn(note, ConvergenceWarning)

        for name in ("log_likelihood_", "bic_", "n_parameters_", "monte_carlo_error_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(results)
        self._adopt_sample(sample)
        self.classes_, self.labels_, self.class_prior_ = (
            classes,
            classes[assigned],
            self._predictive.proportions.mean(axis=0),
        )
        self._rows, self._codes, self._fitted = sample.values.copy(), codes, sample.fitted
        self.converged_, self.seed_ = not doubts, seed
        self.notes_ += doubts
        return self

    def _pose(self, rows: Labelled) -> tuple[list[Any], list[list[int]], list[CovarianceType], list[str]]:
        """Each class's prior and numbers of components, and the types and ways of sharing to try."""
        kinds = parse_types(self.covariance_type, rows.X.shape[1], conjugate=self.inference == "bayes")
        priors, n_components = class_priors(self.prior, rows.classes), self.n_components
        if is_auto(n_components) and isinstance(self.n_components_prior, Mapping):
            n_components = list(self.n_components_prior)
        fixed = [each.n_components if any_given(each) else None for each in priors]
        counts = arguments.component_counts(n_components, rows, fixed)
        sharings = arguments.sharing_options(self.sharing, len(kinds) > 1)
        return dealt_to_components(priors, counts), counts, kinds, sharings

    def _by_bayes(self, rows: Labelled, seed: int) -> tuple[dict[str, Any], list[str]]:
        # Numba loads here, so that a fit by EM never pays for it.
        from bayesmix.discriminant.bayes import Length, beliefs_of, fit_bayes

        priors, counts, kinds, sharings = self._pose(rows)
        beliefs = beliefs_of(
            self.prior,
            priors,
            counts,
            self.n_components_prior,
            arguments.class_proportions(self.class_prior, rows.classes),
            arguments.class_concentrations(self.class_concentration, rows.classes),
        )
        draws, thin, tune = (
            None if getattr(self, name) is None else whole_number(getattr(self, name), name, least)
            for name, least in (("draws", 1), ("thin", 1), ("tune", 0))
        )
        chains = whole_number(self.chains, "chains")
        run = Run(chains=chains, thin=thin, seed=seed, n_jobs=self.n_jobs, progress=self.progress)
        fit = fit_bayes(rows, beliefs, kinds, sharings, run, Length(draws, tune))
        return {
            "_predictive": fit.predictive,
            "_posterior": fit.posterior,
            "covariance_type_": fit.kind.code,
            "sharing_": fit.sharing,
            "model_table_": fit.table,
            "prior_": _one_or_each(fit.priors, rows.classes, isinstance(self.prior, Mapping)),
            "monte_carlo_error_": fit.monte_carlo_error,
            "n_iter_": fit.posterior.draws.log_likelihood.shape[1],
        }, fit.doubts

    def _by_em(self, rows: Labelled, grid: Floats, seed: int) -> tuple[dict[str, Any], list[str]]:
        if not isinstance(self.tol, Real) or not 0 <= self.tol < np.inf:
            raise ValueError(f"tol={self.tol!r} must be a number, 0 or more.")
        priors, counts, kinds, sharings = self._pose(rows)
        conjugate = likelihood.conjugate_priors(priors, rows)
        proportions = arguments.class_proportions(self.class_prior, rows.classes)
        limits = float(self.tol), whole_number(self.max_iter, "max_iter")
        homes = starting_classes(rows, np.array([each[-1] for each in counts]), seed)
        search = likelihood.Search(rows, homes, kinds, conjugate, proportions, grid, *limits, seed)
        with progress_bar("EM", 1.0, self.progress) as advance:
            models = likelihood.fit_models(search, counts, sharings, self.n_jobs, advance)
        best, estimate = models[0], models[0].estimate
        unfinished = f"EM did not converge in {count_of(estimate.n_iter, 'step')}. Raise max_iter."
        types = pd.Series(best.codes, pd.Index(rows.classes, name="class"), name="covariance_type")
        return {
            "_predictive": best.classifier,
            "_posterior": None,
            "covariance_type_": best.codes[0] if types.nunique() == 1 else types,
            "sharing_": best.sharing,
            "model_table_": likelihood.table_of(models),
            "prior_": conjugate and _one_or_each(conjugate, rows.classes, isinstance(self.prior, Mapping)),
            "log_likelihood_": estimate.log_likelihood,
            "bic_": estimate.bic,
            "n_parameters_": estimate.n_parameters,
            "n_iter_": max(estimate.n_iter, 1),
        }, [] if estimate.converged else [unfinished]

    def summary(self, X: Any = None, y: Any = None) -> Summary:
        """Each class's model, and the confusion table and scores on the training rows or on `X` and `y`."""
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise ValueError("Give summary both X and y, or neither.")
        labels = np.where(self._codes == UNLABELLED, np.array(None), self.labels_.astype(object))
        scores = self.evaluate(self._rows, labels) if X is None else self.evaluate(X, y)
        how = "the posterior mode" if self.prior_ else "maximum likelihood"
        n_unlabelled = int((self._codes[self._fitted] == UNLABELLED).sum())
        return Summary(
            f"Mixture discriminant analysis, {'Bayesian' if self._posterior else f'by EM at {how}'}",
            self._describe_model(),
            self._schema.describe()
            + (
                f"\nThe fit also learned from {count_of(n_unlabelled, 'unlabelled row')}."
                * (n_unlabelled > 0)
            ),
            self._class_table(),
            "These scores are on the training rows, and so flatter the fit." if X is None else "",
            *scores.blocks(),
            *self._rivals(),
            "\n".join(f"Warning: {note}" for note in self.notes_),
        )

    def _describe_model(self) -> str:
        model = "Each class has its own type of covariance."
        if isinstance(self.covariance_type_, str):
            kind = CovarianceType(self.covariance_type_)
            scope = " across all classes" if self.sharing_ == "all" else " within each class"
            model = f"Covariances {kind.code} ({kind.describe()}){scope * ('E' in kind.code)}."
        if self._posterior is None:
            size = count_of(self.n_parameters_, "parameter")
            return f"{model}\nLog-likelihood {self.log_likelihood_:.2f} with {size}. BIC {self.bic_:.2f}; higher is better."
        n_chains, n_draws = self._posterior.draws.log_likelihood.shape
        return (
            f"{model}\n{count_of(n_chains, 'chain')} of {count_of(n_draws, 'draw')}. The Monte Carlo error of 98% "
            f"of the rows' probabilities is at most {self.monte_carlo_error_:.3f}."
        )

    def _class_table(self) -> pd.DataFrame:
        counts = self.n_components_
        sizes = np.bincount(self._codes[self._codes != UNLABELLED])
        table = pd.DataFrame(
            {"rows": sizes, "proportion": self.class_prior_, "components": counts}, counts.index
        )
        if self._posterior is None:
            return table.assign(type=self.covariance_type_)
        return table.assign(**{"P(clusters)": self.n_clusters_posterior_.max(axis=1).to_numpy().round(2)})

    def _rivals(self) -> list[Block]:
        if len(self.model_table_) == 1:
            return []
        rule = (
            "BIC" if self._posterior is None else "their cross-validated log score a row, less the best one's"
        )
        return [f"The leading models by {rule}:", self.model_table_.head(_RIVALS_SHOWN)]


def _one_or_each(priors: list[Any], classes: list[Any], by_class: bool) -> Any:
    alike = not by_class and all(each is priors[0] for each in priors)
    return priors[0] if alike else dict(zip(classes, priors, strict=True))
