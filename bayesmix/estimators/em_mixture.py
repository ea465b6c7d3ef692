"""Gaussian mixtures by EM, with the number of components and the covariance type chosen by BIC or ICL."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.arrays import Floats, Ints, diagonal
from bayesmix.core.cells import Cells, Observed
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Note, Report, listed, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, progress_bar, resolve_seed
from bayesmix.core.summary import Summary, count_of
from bayesmix.data.blocks import RowBlocks, is_dask_array
from bayesmix.data.categorical import probability_tables
from bayesmix.data.labels import known_labels, warn_if_rows_reordered
from bayesmix.data.sample import Sample
from bayesmix.data.schema import Rows
from bayesmix.em import latent_classes
from bayesmix.em.distributed import assign_on_workers
from bayesmix.em.fitting import Model, assign
from bayesmix.em.search import MAX_ITER, TOL, Options, check_stopping
from bayesmix.em.table import ModelTable, check_room, fit_table, memberships, weight_notes
from bayesmix.estimators.base import MixtureBase, result_of
from bayesmix.estimators.grouping import groups_of_fit
from bayesmix.estimators.results import Result, kept_rows
from bayesmix.posterior.groups.merging import subsample
from bayesmix.posterior.groups.result import Groups
from bayesmix.spec.priors.conjugate import ConjugatePrior
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class EMResult(Result):
    """The `table` of models, and the one of them that `labels` and `uncertainty` are for.

    `data_notes` are those of `notes` that hold for every model. `kept` is None for a Dask array.
    """

    table: ModelTable
    n_components: int
    covariance_type: str
    criterion: str
    data_notes: tuple[Note, ...]
    labels: Ints
    uncertainty: Floats

    @property
    def model(self) -> Model:
        return self.n_components, self.covariance_type

    @property
    def mixtures(self) -> Mixtures:
        return self.table.mixtures(self.model)

    @property
    def predictive(self) -> Mixtures:
        return self.table.predictive(self.model)

    @property
    def rows(self) -> Rows | None:
        """`kept`, unless it is from a file that was written without the rows' weights."""
        kept, total = self.kept, self.table.total_weight
        return kept if kept and (kept.weights is not None or len(kept.fitted) == total) else None


class EMMixture(MixtureBase[EMResult]):
    """A Gaussian mixture fitted by EM, and the search of Fraley & Raftery (2002) for its size and shape.

    BIC is 2 log L − ν log n, so higher is better, as in mclust.

    Parameters
    ----------
    n_components : int, iterable of int or "auto"
        The candidates; "auto" is 1 to 9, and more for as long as the best is near the largest.
    covariance_type : str, iterable of str or "auto"
        Any of mclust's 14 codes or scikit-learn's four names; "auto" is all 14.
    prior : None, "auto" or ConjugatePrior
        None is maximum likelihood. With a prior the fit is the posterior mode, and BIC is taken there.
        "auto" is `ConjugatePrior.from_data` for each K.
    criterion : {"bic", "icl"}
    tol : float
        EM stops after three accelerated cycles in a row that each gain less than this a row. Models that are
        out of contention stop at 1,000 times this, or after at most some 30 steps.
    max_iter : int
        The most EM steps for one model.
    n_init : int
        Further random starts for every candidate, all of which run to the full tolerance. `fit_table` counts them.
    weights : array of shape (K,), optional
        Known mixing weights.
    noise : bool
        Add a component that is uniform on the data's bounding box. Its rows get the label −1.
    unlabelled : a label, None or "warn"
        What marks a row with no label, besides None and NaN: -1 in scikit-learn. By default nothing does, and
        a label of -1 gets a warning.
    columns : names, optional
        The columns to use.
    categorical : names, optional
        Columns of categories, which are independent given the component. Alone they make a latent class model.
    screen : bool
        Set aside ID, constant and collinear columns, gross outliers and heavy ties, with a warning.
    rounding : "auto", None, a step, or a mapping from column to step
        A rounded value stands for its interval.
    censoring : "auto", None, or a mapping from column to (low, high)
        A value at a limit stands for anything from there on. "auto" reads a pile of ties at an end as a limit.
    log_columns : None, "auto" or names
        Columns to fit on a log scale. "auto" takes those whose logs have the higher likelihood, with its Jacobian.
    reduce : None, "auto" or int
        Fit the mixture in so many leading directions, with one Gaussian for the rest. "auto" reduces wide tables.
    random_state : int, generator or None
    n_jobs : int, optional
        Values of K to fit at once, through joblib. The answer does not depend on it.
    progress : bool, optional
        Show a bar; by default in a terminal or notebook.

    Attributes
    ----------
    n_components_, covariance_type_ : the chosen model
    weights_, means_, covariances_ : arrays of shape (K,), (K, d) and (K, d, d)
        In the order of the first column's means, unless labels, known weights or a prior tell components apart.
    category_probabilities_ : dict
        For each categorical column, a DataFrame of the components by its categories.
    noise_weight_ : float
        What `weights_` leaves of 1.
    labels_, uncertainty_ : arrays of shape (n,)
        Each row's most probable component, and the probability that it is another.
    classes_ : ndarray
        The class of each of the first components, if `labels` or the prior named any.
    log_likelihood_, bic_, icl_, n_parameters_, n_iter_, converged_ : of the chosen model
    bic_table_, icl_table_ : DataFrame
        K by type, NaN where there is no fit.
    reasons_ : DataFrame
        The same shape: why each such cell is empty, and "" elsewhere.
    seed_ : int
        The `random_state` that repeats this fit.
    """

    def __init__(
        self,
        n_components: Any = "auto",
        covariance_type: Any = "auto",
        *,
        prior: ConjugatePrior | str | None = None,
        criterion: str = "bic",
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 0,
        weights: Any = None,
        noise: bool = False,
        unlabelled: Any = "warn",
        columns: Any = None,
        categorical: Any = None,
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
        self.criterion = criterion
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights = weights
        self.noise = noise
        self.unlabelled = unlabelled
        self.columns = columns
        self.categorical = categorical
        self.screen = screen
        self.rounding = rounding
        self.censoring = censoring
        self.log_columns = log_columns
        self.reduce = reduce
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        labels: Any = None,
        start: Any = None,
        sample_weight: Any = None,
        errors: Any = None,
    ) -> Self:
        """Fit every candidate and keep the best.

        Parameters
        ----------
        X : array, table or Dask array of shape (n, d)
            Empty cells are integrated out.
        y : ignored
        labels : array of shape (n,), optional
            The known class of some rows, with None or NaN elsewhere.
        start : array of shape (n,) or a fitted clusterer, optional
            A partition to start from, and then the only start.
        sample_weight : array of shape (n,) or the name of a column, optional
            How many times each row counts. A Series is matched to the rows by its index.
        errors : array of shape (n, d) or (n, d, d), optional
            The known standard deviation of each cell, or covariance of each row. The fit is then of the true rows.
        """
        notes: list[Note] = []
        labels = known_labels(X, labels, self.unlabelled, notes=notes)
        warn_if_rows_reordered(X, notes, start=start)
        self._check_options()
        # The weights of a Dask array go straight to the workers, and play no part in screening.
        on_workers, in_memory = (sample_weight, None) if is_dask_array(X) else (None, sample_weight)
        sample, blocks = self._read(X, errors, in_memory, takes_weights=True, notes=notes, **self._engine)
        by_row = {"labels": labels, "start": start, "sample_weight": on_workers}
        spec = self._specify(sample, n_rows=len((blocks or sample.rows).values), **by_row)
        self._warn_about(sample)
        return self._adopt(self._solve(sample, spec, blocks, warn))

    def _fit_sample(self, sample: Sample, report: Report) -> Self:
        self._check_options()
        return self._adopt(self._solve(sample, self._specify(sample), None, report))

    def select(
        self,
        n_components: int | None = None,
        covariance_type: str | None = None,
        criterion: str | None = None,
    ) -> Self:
        """A fitted copy for another cell of the table, without searching again.

        Whichever of `n_components` and `covariance_type` is not given is chosen by `criterion`.
        """
        result = result_of(self)
        criterion = result.criterion if criterion is None else _checked_criterion(criterion)
        model = result.table.best(criterion, n_components, covariance_type)
        if model == result.model:
            return copy(self)._adopt(replace(result, criterion=criterion))
        if result.kept is None:
            raise ValueError(f"A fit to a Dask array keeps no rows to label. Fit EMMixture{model} instead.")
        rows = result.kept.observed(result.schema)
        labels, uncertainty = assign(result.table.predictive(model), rows, result.kept.known)
        doubts, categories = [], result.kept.categories
        if categories and not self.columns_ and not len(result.classes):
            doubts = latent_classes.rank_notes(categories, model[0], known_weights=self.weights is not None)
        for note in doubts:
            warn(note, DataWarning)
        selected = replace(
            result,
            n_components=model[0],
            covariance_type=model[1],
            criterion=criterion,
            notes=(*result.data_notes, *doubts, *result.table.notes(model, chosen=n_components is None)),
            labels=labels,
            uncertainty=uncertainty,
        )
        return copy(self)._adopt(selected)

    def fit_table(self, *, lower_is_better: bool = False) -> pd.DataFrame:
        """The figures that a paper reports for each candidate that could be fitted.

        Parameters
        ----------
        lower_is_better : bool
            Give the four criteria as −2 log L plus a penalty, as Mplus, tidyLPA and poLCA print them.

        Returns
        -------
        DataFrame, indexed by `n_components` and `covariance_type`
            `log_likelihood`, `n_parameters`, `aic`, `bic`, `sabic` (Sclove 1987) and `icl`.
            `entropy` is 1 if every row's cluster is certain and 0 if none is known (Ramaswamy et al. 1993).
            With each row put in its most probable cluster, `smallest_class` is the least share of the rows, and
            `min_probability` the least average probability of the cluster among its own rows.
            Of `n_starts` that ran to a maximum, `n_starts_at_best` reached this one. `converged` is false where
            EM stopped short of the full tolerance, so that the scores are lower bounds.
            Latent classes also have `g_squared` and `chi_squared`, over the table of the complete rows, and their
            `degrees_of_freedom`: the free cells, or the rows if they are fewer, less the parameters, as in poLCA.
        """
        result = result_of(self)
        rows = _fitted_rows(result)
        if rows is None and max(result.table.counts) > 1:
            warn("This fit keeps no rows, so the columns on classification are empty. Fit rows in memory.")
        return result.table.indices(rows, lower_is_better)

    def pair_residuals(self) -> pd.DataFrame:
        """The bivariate residual of each pair of categorical columns: Pearson's χ² over its degrees of freedom.

        One over about 4 says that the two depend on each other within a class, which the model rules out.
        """
        result = result_of(self)
        fitted, probabilities = _fitted_rows(result), result.mixtures.probabilities
        if fitted is None or probabilities is None or not (categories := Cells.of(fitted[0]).categories):
            raise ValueError("pair_residuals needs a fit with categorical= columns, whose rows it has kept.")
        masses = memberships(result.mixtures, fitted[0], fitted[2]) * fitted[1][:, None]
        names = list(result.schema.levels)
        return pd.DataFrame(latent_classes.pair_residuals(probabilities[0], categories, masses), names, names)

    def groups(self, n_groups: int | None = None) -> Groups:
        """Merge the clusters that overlap into groups: as many as the data suggest, or `n_groups`."""
        return groups_of_fit(self, n_groups)

    def summary(self) -> Summary:
        """The model in words, its scores, its clusters, the runners-up, and every warning."""
        table = result_of(self).table
        model = count_of(self.n_components_, "component")
        if self.columns_:
            model += f", {self.covariance_type_} ({CovarianceType(self.covariance_type_).describe()})"
        noise = "" if self._mixtures.noise_box is None else ", plus uniform noise"
        scores = (
            f"{model}{noise}.\n"
            f"Log-likelihood {self.log_likelihood_:.2f} with {count_of(self.n_parameters_, 'parameter')}, "
            f"on {table.total_weight:,.10g} rows.\n"
            f"BIC {self.bic_:.2f} and ICL {self.icl_:.2f}; higher is better."
        )
        return Summary(
            f"{self._schema.model_name.capitalize()} by EM, at the {'posterior mode' if table.at_mode else 'maximum likelihood'}",
            scores,
            self._schema.describe(),
            *self._cluster_tables(),
            *table.rivals(self._result.model, self._result.criterion),
            listed(self.notes_),
        )

    def _check_options(self) -> None:
        _checked_criterion(self.criterion)
        check_stopping(self.tol, self.max_iter)
        whole_number(self.n_init, "n_init", 0)
        if not isinstance(self.noise, bool | np.bool_):
            raise ValueError(f"noise={self.noise!r} must be True or False. In start, −1 marks noise.")

    @property
    def _engine(self) -> dict[str, bool]:
        return {"intervals": True, "given_prior": isinstance(self.prior, ConjugatePrior)}

    def _specify(self, sample: Sample, **by_row: Any) -> Specification:
        model = self.n_components, self.covariance_type, self.prior
        spec = specify(sample, *model, inference="em", weights=self.weights, noise=self.noise, **by_row)
        check_room(spec)
        return spec

    def _solve(
        self, sample: Sample, spec: Specification, blocks: RowBlocks | None, report: Report
    ) -> EMResult:
        criterion, seed = _checked_criterion(self.criterion), resolve_seed(self.random_state)
        doubted_weights = weight_notes(spec)
        for note in doubted_weights:
            report(note, DataWarning)
        # Weights that are too large make every further component look better.
        inflated = any(note.values["inflated"] for note in doubted_weights)
        widen = is_auto(self.n_components) and not spec.fixed and not inflated
        with progress_bar("EM", 1.0, self.progress) as advance:
            options = Options(self.tol, self.max_iter, seed, self.n_jobs, advance=advance)
            options = options._replace(compared=not is_auto(self.n_components), n_init=self.n_init)
            table = fit_table(spec, blocks, options, criterion if widen else None)
        table = _of_whole_rows(table, sample, spec)
        model = table.best(criterion)
        data_notes, fit_notes = table.data_notes(), table.notes(model, chosen=not inflated)
        best = table.mixtures(model)
        doubts = sample.collapse_notes(diagonal(best.scales), best.weights * table.total_weight)
        doubts += latent_classes.identification_notes(spec, model[0])
        for note in data_notes + doubts:
            report(note, DataWarning)
        for note in fit_notes:
            report(note, ConvergenceWarning)
        if blocks is None:
            labels, uncertainty = assign(table.predictive(model), sample.observed, spec.marks.labels)
        else:
            labels, uncertainty = assign_on_workers(table.mixtures(model), blocks, spec.marks.labels)
        return EMResult(
            schema=sample.schema,
            outliers=sample.outliers,
            classes=spec.classes,
            notes=(*sample.notes, *doubted_weights, *data_notes, *doubts, *fit_notes),
            seed=seed,
            table=table,
            n_components=model[0],
            covariance_type=model[1],
            criterion=criterion,
            data_notes=(*sample.notes, *doubted_weights, *data_notes),
            kept=None if blocks else kept_rows(sample, spec),
            subsample=subsample(sample.rows, spec.marks.weights) if blocks else None,
            labels=labels,
            uncertainty=uncertainty,
        )

    def _adopt(self, result: EMResult) -> Self:
        estimate, table = result.table.estimates[result.model], result.table
        self.n_components_, self.covariance_type_ = result.model
        self.labels_, self.uncertainty_ = result.labels, result.uncertainty
        self.noise_weight_, self.log_likelihood_ = estimate.mixtures.noise_weight, estimate.log_likelihood
        self.bic_, self.icl_, self.n_parameters_ = estimate.bic, estimate.icl, estimate.n_parameters
        self.n_iter_, self.converged_ = estimate.n_iter, estimate.converged
        self.bic_table_, self.icl_table_ = table.scores("bic"), table.scores("icl")
        self.category_probabilities_ = probability_tables(result.mixtures, result.schema.levels)
        self.reasons_ = table.frame(table.reasons, "")
        return super()._adopt(result)

    @property
    def _estimate(self) -> Mixtures:
        return result_of(self).mixtures

    @property
    def _mixtures(self) -> Mixtures:
        return result_of(self).predictive


def _fitted_rows(result: EMResult) -> tuple[Observed, Floats, Ints] | None:
    """With their weights and any known components."""
    if (kept := result.rows) is None:
        return None
    weights = np.ones(len(kept.values)) if kept.weights is None else kept.weights
    return kept.observed(result.schema)[kept.fitted], weights[kept.fitted], kept.known[kept.fitted]


def _of_whole_rows(table: ModelTable, sample: Sample, spec: Specification) -> ModelTable:
    """With weights that count the copies which were fitted once, and the scores of the table's own columns.

    Fits under different column maps can then be compared.
    """
    rows, schema, weights, change = sample.rows, sample.schema, spec.marks.weights, 0.0
    if schema.column_map:
        change = float((rows.mapped(schema)[1] * (1 if weights is None else weights))[rows.fitted].sum())
    d, r = len(schema.columns), len(schema.modelled)
    added = (d * (d + 3) - r * (r + 3)) // 2  # the other directions, and their Gaussian
    gain = float(2 * change - added * np.log(table.total_weight))
    estimates = {
        model: replace(
            each,
            mixtures=replace(rows.with_shares(table.mixtures(model), schema), noise_box=None),
            log_likelihood=each.log_likelihood + change,
            n_parameters=each.n_parameters + added,
            bic=each.bic + gain,
            icl=each.icl + gain,
        )
        for model, each in table.estimates.items()
    }
    return replace(table, estimates=estimates)


def sample_for(estimator: EMMixture, X: Any, errors: Any, sample_weight: Any) -> Sample:
    """A table in memory as the estimator would read it, with a row for each case, for several fits to share."""
    if is_dask_array(X):
        raise TypeError("This needs rows that are held in memory, and X is a Dask array. Pass X.compute().")
    return estimator._read(X, errors, sample_weight, **estimator._engine)[0]


def _checked_criterion(criterion: object) -> str:
    if not isinstance(criterion, str) or criterion.lower() not in ("bic", "icl"):
        raise ValueError(f"criterion={criterion!r} must be 'bic' or 'icl'.")
    return criterion.lower()
