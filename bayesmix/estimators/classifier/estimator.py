"""Discriminant analysis in which each class is a Gaussian mixture."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesmix.core.arguments import is_auto, whole_number
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Note, warn
from bayesmix.core.run import Run
from bayesmix.core.runtime import Seed, progress_bar, resolve_seed, single_threaded_blas
from bayesmix.data.categorical import offered
from bayesmix.data.labels import UNLABELLED, known_labels
from bayesmix.data.recording import Recording
from bayesmix.data.sample import Sample, read_labelled
from bayesmix.em.search import MAX_ITER, TOL, Options, check_stopping
from bayesmix.estimators.base import reading_of
from bayesmix.estimators.classifier import likelihood
from bayesmix.estimators.classifier.base import DiscriminantBase
from bayesmix.estimators.classifier.choice import Trial, unlabelled_steps
from bayesmix.estimators.classifier.fitted import DiscriminantResult, EstimatedClasses, SampledClasses
from bayesmix.estimators.results import kept_rows
from bayesmix.spec.classes import any_given, cost_matrix
from bayesmix.spec.plan import plan
from bayesmix.spec.resolver import specify_classes
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import DEFAULT_TYPES


class MixtureDiscriminant(DiscriminantBase):
    """A classifier in which each class is a Gaussian mixture (Hastie & Tibshirani 1996).

    One component a class gives LDA under EEE, and QDA under VVV.

    Parameters
    ----------
    n_components : int, iterable of int or "auto", or a mapping from class to one of those
        The components of each class. Several are averaged over, or under EM chosen from. "auto" is 1 to 6, or
        fewer for a small class. A class that a mapping leaves out has 1.
    covariance_type : str, iterable of str or "auto"
        Bayes chooses by cross-validation, and EM by BIC. With "auto" and no prior written out in full, the fit is
        tuned to classify: it has one component a class if that does better, and see `calibrate` and `max_unlabelled`.
    inference : {"bayes", "em"}
    prior : a prior for all classes, or a mapping from class to prior
        By default all classes share a `HierarchicalPrior`, and so borrow strength from one another. Under EM,
        None is maximum likelihood, and "auto" or a `ConjugatePrior` gives the posterior mode.
    class_prior : "uniform", a sequence in sorted class order, or a mapping, optional
        Known class proportions. By default they are learned.
    class_concentration : float, sequence or mapping
        The Dirichlet prior of class proportions that Bayes learns.
    sharing : {"auto", "all", "class"}
        Whether what a type holds equal is so across all classes, or within each. "auto" is "all", but EM
        tries both if there are several types.
    cost : (classes, classes) array or DataFrame, optional
        The cost of each prediction (column) for each true class (row), which `predict` then minimises.
    calibrate : bool or "auto"
        Whether class probabilities take the likelihood to powers that minimise the cross-validated log loss. "auto"
        does so in a tuned fit, and otherwise keeps to Bayes' rule.
    max_unlabelled : int, None or "auto"
        The most rows with no label to learn from; None is all. "auto" is as many as help in a tuned fit, and else all.
    n_components_prior : as for `BayesMixture`, for each class
    draws, tune, chains, thin, max_sweeps : as for `BayesMixture`
        Left open, a tuned fit runs only as long as its class probabilities need.
    tol, max_iter : as for `EMMixture`
    unlabelled : a label, None or "warn"
        What marks a row with no label, besides None and NaN: -1 in scikit-learn. By default nothing does, and
        a label of -1 gets a warning.
    columns, categorical, screen, rounding, censoring, log_columns, reduce : as for `EMMixture`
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
    powers_ : Series, or None if the fit is not calibrated
        The power on the likelihood of the whole "row", and on that of each column that has one.
    n_unlabelled_ : the rows with no label that the fit learned from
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
        calibrate: bool | str = "auto",
        max_unlabelled: Any = "auto",
        n_components_prior: Any = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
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
        log_columns: Any = None,
        reduce: Any = None,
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
        self.calibrate = calibrate
        self.max_unlabelled = max_unlabelled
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
        self.log_columns = log_columns
        self.reduce = reduce
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any, *, errors: Any = None, sample_weight: Any = None) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array or table of shape (n, d)
            Empty cells are integrated out.
        y : array of shape (n,)
            Each row's class. Rows with None or NaN inform the fit with their class unknown.
        errors, sample_weight : as for `EMMixture.fit`
            A whole weight repeats a row. Other weights need `inference="em"`.
        """
        notes, seed = list[Note](), resolve_seed(self.random_state)
        y = known_labels(X, y, self.unlabelled, "y", notes)
        lengths = {name: getattr(self, name) for name in ("draws", "tune", "chains", "thin", "max_sweeps")}
        run = Run.of(seed, self.n_jobs, self.progress, **lengths)
        self._check_arguments()
        with single_threaded_blas():
            trial = self._choose(partial(self._specify, X, y, errors, sample_weight, notes), run)
            sample, powers = trial.sample, trial.powers() if self._calibrates else None
            self._warn_about(sample)
            model: EstimatedClasses | SampledClasses
            if self.inference == "em":
                model, doubts = likelihood.fit(trial, Options(self.tol, self.max_iter))
            else:
                from bayesmix.estimators.classifier import bayes

                model, doubts = bayes.fit(trial, run, powers, tuned=self._is_tuned)
        kept = kept_rows(sample, trial.spec)
        result = DiscriminantResult(
            schema=sample.schema,
            outliers=sample.outliers,
            classes=trial.spec.classes,
            notes=(*sample.notes, *doubts),
            seed=seed,
            model=model,
            kept=kept,
            labels=kept.known,
            powers=powers,
        )
        for note in doubts:
            warn(note, ConvergenceWarning)
        return self._adopt(_with_all_labelled(result, X, errors))

    def _check_arguments(self) -> None:
        if not isinstance(self.inference, str) or self.inference not in ("bayes", "em"):
            raise ValueError(f"inference={self.inference!r} must be 'bayes' or 'em'.")
        if not (is_auto(self.calibrate) or isinstance(self.calibrate, bool | np.bool_)):
            raise ValueError(f"calibrate={self.calibrate!r} must be 'auto', True or False.")
        if not (is_auto(self.max_unlabelled) or self.max_unlabelled is None):
            whole_number(self.max_unlabelled, "max_unlabelled", 0)
        check_stopping(self.tol, self.max_iter)

    @property
    def _is_tuned(self) -> bool:
        """Whether the user wants a classifier, and has stated no model whose own answer is to be given."""
        return is_auto(self.covariance_type) and not any_given(self.prior)

    @property
    def _calibrates(self) -> bool:
        return self._is_tuned if is_auto(self.calibrate) else bool(self.calibrate)

    def _specify(
        self, X: Any, y: Any, errors: Any, sample_weight: Any, notes: list[Note], most_unlabelled: int | None
    ) -> tuple[Sample, Specification]:
        given, by_em = any_given(self.prior), self.inference == "em"
        is_fixed = isinstance(self.n_components, int | np.integer)
        sample, classes, _ = read_labelled(
            X,
            y,
            errors=errors,
            sample_weight=sample_weight,
            categorical=offered(self.categorical),
            most_unlabelled=most_unlabelled,
            intervals=True,
            takes_weights=by_em,
            given_prior=given,
            fixed_count=is_fixed,
            as_recorded=bool(is_fixed and self.n_components == 1 and (by_em or given)),
            notes=notes,
            **reading_of(self, errors),
        )
        cost_matrix(self.cost, classes.tolist())
        model = partial(
            specify_classes,
            classes=classes,
            n_components=self.n_components,
            covariance_type=DEFAULT_TYPES if self._is_tuned and not by_em else self.covariance_type,
            prior=self.prior,
            inference=self.inference,
            n_components_prior=self.n_components_prior,
            sharing=self.sharing,
            class_prior=self.class_prior,
            class_concentration=self.class_concentration,
        )
        spec, stated = model(sample), [errors, self.rounding, self.censoring]
        if (
            self._is_tuned
            and all(each is None or is_auto(each) for each in stated)
            and _intervals_are_dear(spec)
        ):
            return (sample := _as_points(sample)), model(sample)
        return sample, spec

    def _choose(self, read: Callable[[int | None], tuple[Sample, Specification]], run: Run) -> Trial:
        """The candidates' trial, on more unlabelled rows for as long as they help.

        The table is read afresh for each number, so that with none the fit is exactly that of the labelled rows.
        """
        is_open = is_auto(self.max_unlabelled)
        whole = read(None if is_open else self.max_unlabelled)
        steps = unlabelled_steps(whole[1].labelled) if is_open and self._is_tuned else [(None, 0.0)]
        best, scored = None, self._calibrates or len(steps) > 1
        for count, n_errors in steps:
            try:
                trial = self._trial(*(whole if count is None else read(count)), run, scored)
            except ValueError:  # so few rows support no model
                if best is None and count == steps[-1][0]:
                    raise
                continue
            if best is not None and not trial.beats(best, n_errors):
                break
            best = trial
        assert best is not None
        return best

    def _trial(self, sample: Sample, spec: Specification, run: Run, scored: bool) -> Trial:
        may_be_single = self._is_tuned and is_auto(self.n_components) and self.n_components_prior is None
        if self.inference == "em":
            with progress_bar("EM", 1.0, self.progress) as advance:
                options = Options(self.tol, self.max_iter, run.seed, self.n_jobs, advance=advance)
                models, count = likelihood.candidates(spec, may_be_single, options)
            return Trial.run(sample, spec, models, count, run, scored=scored)
        # Numba loads here, so that a fit by EM never pays for it.
        from bayesmix.estimators.classifier import bayes

        listed = bayes.candidates(spec, may_be_single)
        return Trial.run(sample, spec, listed, len(listed), run, scored=scored)


def _intervals_are_dear(spec: Specification) -> bool:
    """Whether a full run on the intervals' likelihood would cost more than the plan allows."""
    size = plan(spec)
    a_pass = size.n_rows * size.count * size.inexact_seconds
    return spec.cells is not None and Run.chains * Run.draws * a_pass > size.seconds


def _as_points(sample: Sample) -> Sample:
    """To be fitted at plausible points within its intervals, and to predict at the recorded numbers."""
    codes = {
        name: Recording(codes=each.codes) for name, each in sample.schema.recordings.items() if each.codes
    }
    return replace(sample, schema=replace(sample.schema, recordings=codes), takes_cells=False)


def _with_all_labelled(result: DiscriminantResult, X: Any, errors: Any) -> DiscriminantResult:
    """Unlabelled rows that the fit did not learn from were not screened with it, so all are read as new ones."""
    if not (unknown := result.labels == UNLABELLED).any():
        return result
    notes, labels = list[Note](), result.labels.copy()
    rows = result.schema.rows(X, errors, notes=notes).observed(result.schema)
    labels[unknown] = result.classifier.log_probabilities(rows[unknown]).argmax(axis=1)
    notes = [note for note in notes if note not in result.notes]
    for note in notes:
        warn(note, DataWarning)
    return replace(result, labels=labels, notes=(*result.notes, *notes))
