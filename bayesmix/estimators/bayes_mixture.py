"""The posterior of a Gaussian mixture, with the number of components known or not."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import ConvergenceWarning, DataWarning, Note, Report, listed, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.core.run import Run
from bayesmix.core.runtime import Seed, resolve_seed, single_threaded_blas
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.blocks import RowBlocks
from bayesmix.data.categorical import probability_tables
from bayesmix.data.labels import known_labels, warn_if_rows_reordered
from bayesmix.data.sample import Sample
from bayesmix.data.schema import Rows
from bayesmix.em.latent_classes import identification_notes
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.mixture_sampling import sample_posterior
from bayesmix.estimators.results import Result, kept_rows
from bayesmix.posterior.cautions import cautions
from bayesmix.posterior.diagnostics import Diagnosis, count_table
from bayesmix.posterior.groups.merging import subsample
from bayesmix.posterior.result import Posterior
from bayesmix.spec.engines import check_engine, refusal, takes_intervals
from bayesmix.spec.priors import Prior, is_given
from bayesmix.spec.resolver import specify
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import Structure, types_of

_SAMPLERS = {"gibbs": "Gibbs sampling", "nuts": "NUTS", "rjmcmc": "reversible jump"}


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesResult(Result):
    """`kept` is None after a fit to a Dask array. `labels` and `uncertainty` cover every input row.

    Where several `covariance_types` were averaged over, `covariance_type` and `prior` are the most probable.
    """

    posterior: Posterior
    diagnosis: Diagnosis
    prior: Prior
    covariance_type: str
    sampler: str
    labels: Ints
    uncertainty: Floats
    covariance_types: tuple[str, ...] = ()
    structures: tuple[Structure, ...] = ()

    @property
    def mixtures(self) -> Mixtures:
        return self.posterior.predictive


class BayesMixture(BayesianMixtureBase[BayesResult]):
    """A Gaussian mixture's full posterior, by Markov chain Monte Carlo.

    Parameters
    ----------
    n_components : int, iterable of int or "auto"
        One number fixes K. Otherwise K is unknown, and "auto" lets it be 1 to 30, or up to 200 if that is too few.
    covariance_type : str, iterable of str or "auto", optional
        EII, VII, EEI, VVI, EEE or VVV, or scikit-learn's name for one. Several are averaged over, and "auto" is all
        six. By default the posterior averages over EEI, VVI, EEE and VVV, and over how alike VVV's covariances are.
        With a `prior`, a Dask array or a sampler other than Gibbs, the default is VVV.
    prior : HierarchicalPrior, ConjugatePrior or IndependentPrior, optional
        By default a `HierarchicalPrior` in the data's units.
    n_components_prior : "poisson", "geometric", "uniform", a mapping or a frozen SciPy distribution, optional
        By default p(K) ∝ 1/K! where the covariances adapt, and 2⁻ᴷ under a type, a prior or a sampler of your choice.
    sampler : {"auto", "gibbs", "nuts", "rjmcmc"}
        "gibbs" adds split and merge jumps, and takes every model. "nuts" runs PyMC from an EM fit, for a fixed K.
        "rjmcmc" is Richardson & Green 1997, for one feature. "auto" is "gibbs", but "rjmcmc" for an unknown K
        under an `IndependentPrior` in one feature.
    draws, tune, chains : int, optional
        Draws kept and discarded by each chain. By default 4 chains keep 1000 after 500, and fewer as sweeps get dearer.
    thin : int, optional
        Sweeps to a draw. By default there are several where sweeps are cheap, and they double until the chains settle.
    max_sweeps : int, optional
        The most that a chain may make when `thin` is left open. By default, up to 6 times those of the first run.
    weights : array of shape (K,), optional
        Known mixing weights.
    unlabelled : as for `EMMixture`
    columns, categorical, screen, rounding, censoring, log_columns, reduce : as for `EMMixture`
        Only Gibbs sampling of rows in memory takes intervals and categories. The other samplers spread
        rounded values. A column's category probabilities have a uniform Dirichlet prior in each component.
    random_state : int, generator or None
    n_jobs : int, optional
        Chains to run at once, through joblib. The draws do not depend on it.
    progress : bool, optional
        Show a bar; by default in a terminal or notebook.

    Attributes
    ----------
    n_components_, weights_, means_, covariances_ : posterior means; with K unknown, at the most probable number of clusters
    category_probabilities_ : dict
        Likewise, for each categorical column, a DataFrame of the clusters by its categories.
    labels_, uncertainty_ : arrays of shape (n,)
        Each row's most probable cluster, and the probability that it is another.
    n_components_posterior_, n_clusters_posterior_ : Series
    n_components_table_, n_clusters_table_ : DataFrame
        The same probabilities with their Monte Carlo error, R-hat and ESS.
    covariance_type_posterior_ : Series
        The probability of each type. `covariance_type_` and `prior_` are the most probable.
    idata_ : the draws, for ArviZ
    prior_ : the prior, with whatever was set from the data
    diagnostics_ : Diagnosis
        `.table` of R-hat and ESS, `.settled` (what can be quoted), `.switched`, `.stuck` and `.problems`.
    converged_ : bool
    acceptance_ : dict
        The acceptance rate of each kind of move.
    classes_ : ndarray
        The class of each of the first components, if `labels` or the prior named any.
    sampler_, seed_ : what was used
    """

    def __init__(
        self,
        n_components: Any = "auto",
        covariance_type: Any = None,
        *,
        prior: Prior | None = None,
        n_components_prior: Any = None,
        sampler: str = "auto",
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        thin: int | None = None,
        max_sweeps: int | None = None,
        weights: Any = None,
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
        self.n_components_prior = n_components_prior
        self.sampler = sampler
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.thin = thin
        self.max_sweeps = max_sweeps
        self.weights = weights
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
        """Sample the posterior, undo label switching, and warn if the chains leave any doubt.

        Parameters
        ----------
        X : array, table or Dask array of shape (n, d)
            Empty cells are integrated out. A Dask array needs a fixed K.
        y : ignored
        labels : array of shape (n,), optional
            The known class of some rows, with None or NaN elsewhere.
        start : array of shape (n,) or a fitted clusterer, optional
            A partition for the chains to start from. By default they start far apart. With K unknown, the second
            and third do so in any case, to check the answer.
        sample_weight : whole numbers of shape (n,), or the name of a column, optional
            How many times each row counts. The posterior is that of the repeated rows.
        errors : as for `EMMixture.fit`
        """
        notes: list[Note] = []
        labels = known_labels(X, labels, self.unlabelled, notes=notes)
        warn_if_rows_reordered(X, notes, start=start)
        sample, blocks = self._read(X, errors, sample_weight, notes=notes, **self._engine)
        spec = self._specify(
            sample, blocks, labels=labels, start=start, n_rows=len((blocks or sample.rows).values)
        )
        run, sampler = self._run(), self._choose_sampler(spec, blocks)
        self._warn_about(sample)
        return self._adopt(self._solve(sample, spec, run, sampler, blocks, warn))

    @property
    def _engine(self) -> dict[str, Any]:
        given = is_given(self.prior)
        return {
            "intervals": takes_intervals(self.sampler),
            "given_prior": given,
            "min_rows": 1 if given else 2,
        }

    def _model_of(self, X: Any, errors: Any) -> tuple[Sample, Specification]:
        sample, blocks = self._read(X, errors, None, **self._engine)
        self._warn_about(sample)
        return sample, self._specify(sample, blocks)

    def _fit_sample(self, sample: Sample, report: Report) -> Self:
        """For `compare`, which runs on only for the groups and the density, and warns only for the groups."""
        spec = self._specify(sample, None)
        sampler = self._choose_sampler(spec, None)
        return self._adopt(
            self._solve(sample, spec, self._run(), sampler, None, report, ("groups", "density"))
        )

    @property
    def _can_average(self) -> bool:
        return str(self.sampler).lower() in ("auto", "gibbs")

    @property
    def _count_prior(self) -> Any:
        left_open = self.covariance_type is None and self.prior is None and self.n_components_prior is None
        return "poisson" if left_open and self._can_average else self.n_components_prior

    def _specify(self, sample: Sample, blocks: RowBlocks | None, **by_row: Any) -> Specification:
        averages = blocks is None and self._can_average
        covariance_type = "VVV" if self.covariance_type is None and not averages else self.covariance_type
        model = self.n_components, covariance_type, self.prior
        return specify(
            sample,
            *model,
            inference="averaging",
            n_components_prior=self._count_prior,
            weights=self.weights,
            **by_row,
        )

    def _solve(
        self,
        sample: Sample,
        spec: Specification,
        run: Run,
        sampler: str,
        blocks: RowBlocks | None,
        report: Report,
        needed: Collection[str] = (),
    ) -> BayesResult:
        widens = is_auto(self.n_components) and not isinstance(self.n_components_prior, Mapping)
        with single_threaded_blas():
            posterior, diagnosis = sample_posterior(
                sample,
                spec,
                run,
                sampler,
                blocks,
                widens=widens,
                n_components_prior=self._count_prior,
                needed=needed,
            )
            kept = kept_rows(sample, spec) if blocks is None else None
            labels, uncertainty = _assign(posterior, sample, kept, blocks)
        doubts = [*cautions(posterior, sample, len(spec.X) if blocks is None else blocks.n_fitted).values()]
        # With K unknown, a table too small for two classes leaves the count to the prior.
        doubts += identification_notes(spec, max(posterior.n_clusters, 1 if spec.fixed else 2))
        for note in doubts:
            report(note, DataWarning)
        problems = diagnosis.problems
        if needed and diagnosis.can_quote("groups"):
            problems = tuple(Note(note.topic, note, **note.values, routine=True) for note in problems)
        for note in problems:
            report(note, ConvergenceWarning)
        likeliest = _most_probable_structure(spec, posterior.draws)
        return BayesResult(
            schema=sample.schema,
            outliers=sample.outliers,
            classes=spec.classes,
            notes=(*sample.notes, *doubts, *problems),
            seed=run.seed,
            posterior=posterior,
            diagnosis=diagnosis,
            prior=likeliest.stated_priors[0],
            covariance_type=likeliest.covariance_type.code,
            covariance_types=tuple(types_of(spec.structures)),
            structures=spec.structures,
            sampler=sampler,
            kept=kept,
            subsample=subsample(sample.rows) if blocks else None,
            labels=labels,
            uncertainty=uncertainty,
        )

    def _adopt(self, result: BayesResult) -> Self:
        self.labels_, self.uncertainty_ = result.labels, result.uncertainty
        self.sampler_, self.acceptance_ = result.sampler, result.posterior.draws.acceptance
        self.category_probabilities_ = probability_tables(result.posterior.estimate, result.schema.levels)
        self.diagnostics_, self.converged_ = result.diagnosis, result.diagnosis.converged
        return super()._adopt(result)

    @property
    def covariance_type_posterior_(self) -> pd.Series:
        """p(type | D)."""
        result, shares = result_of(self), self._posterior.draws.type_shares
        codes = pd.Index(result.covariance_types or [result.covariance_type], name="covariance_type")
        return pd.Series(1.0 if shares is None else shares.mean(axis=(0, 1)), codes, name="probability")

    def _updatable_draws(self) -> Bools:
        types = self._posterior.draws.sample_stats.get("covariance_type")
        best = self.covariance_type_posterior_.argmax()
        return super()._updatable_draws() & (True if types is None else types.ravel() == best)

    @property
    def n_components_table_(self) -> pd.DataFrame:
        counts = self.n_components_posterior_.index
        return count_table(self._posterior.shares("components"), counts.to_numpy(), str(counts.name))

    @property
    def n_clusters_table_(self) -> pd.DataFrame:
        counts = self.n_clusters_posterior_.index
        return count_table(self._posterior.shares("clusters"), counts.to_numpy(), str(counts.name))

    def summary(self) -> Summary:
        """The number of clusters, the clusters, the diagnostics, the prior, and every warning."""
        check_is_fitted(self)
        covariance_type = CovarianceType(self.covariance_type_)
        n_chains, n_draws = self._posterior.draws.log_likelihood.shape
        model, counts = f"{count_of(self.n_components_, 'component')}, fixed", pd.DataFrame()
        if not self._posterior.fixed:
            counts = self.n_clusters_table_.query("probability >= 0.005")[["probability", "mc_error"]].round(
                3
            )
            probability = self.n_clusters_posterior_[self.n_components_]
            model = f"Most probably {count_of(self.n_components_, 'cluster')} (probability {probability:.2f})"
        types = self.covariance_type_posterior_.sort_values(ascending=False)
        odds = listing(f"{code} {share:.2f}" for code, share in types.items())
        others = f" are the most probable of those averaged over: {odds}" * (len(types) > 1)
        covariances = f"; covariances {covariance_type.code} ({covariance_type.describe()}){others}"
        priors = [
            repr(self.prior_)
            if self.columns_
            else f"Dirichlet({np.squeeze(vars(self.prior_)['concentration'])}) weights"
        ]
        priors += ["uniform category probabilities"] * bool(self.categories_)
        rates = ", ".join(f"{move} {rate:.1%}" for move, rate in self.acceptance_.items())
        return Summary(
            f"Bayesian {self._schema.model_name}, by {_SAMPLERS[self.sampler_]}",
            f"{model}{covariances * bool(self.columns_)}.",
            self._schema.describe(),
            counts,
            *self._cluster_tables(),
            f"{count_of(n_chains, 'chain')} of {count_of(n_draws, 'draw')}. {self.diagnostics_}"
            + (f"\nMoves accepted: {rates}." if rates else ""),
            f"Prior: {'; '.join(priors)}",
            listed(self.notes_),
        )

    def _run(self) -> Run:
        lengths = {name: getattr(self, name) for name in ("draws", "tune", "chains", "thin", "max_sweeps")}
        return Run.of(resolve_seed(self.random_state), self.n_jobs, self.progress, **lengths)

    def _choose_sampler(self, spec: Specification, blocks: RowBlocks | None) -> str:
        if not isinstance(self.sampler, str) or self.sampler.lower() not in ("auto", *_SAMPLERS):
            raise ValueError(f"sampler={self.sampler!r} must be 'auto', 'gibbs', 'nuts' or 'rjmcmc'.")
        sampler = self.sampler.lower()
        if sampler == "auto":
            # Without conjugacy the Gibbs sampler has no split or merge.
            needs_jumps = spec.prior.mean_covariance is not None and not spec.fixed and blocks is None
            suits = not spec.covariance_type.shared and not refusal("rjmcmc", spec)
            sampler = "rjmcmc" if needs_jumps and suits else "gibbs"
        if blocks is not None and sampler != "gibbs":
            raise ValueError("A Dask array needs sampler='gibbs' and one n_components.")
        check_engine(sampler if blocks is None else "dask", spec)
        return sampler


def _most_probable_structure(spec: Specification, draws: Draws) -> Specification:
    """Of the most probable type, that whose `dof` is drawn most often."""
    if draws.type_shares is None:
        return spec
    position = int(draws.type_shares.mean(axis=(0, 1)).argmax())
    code = types_of(spec.structures)[position]
    of_type = [each for each in spec.alternatives if each.covariance_type.code == code]
    if len(of_type) == 1:
        return of_type[0]
    drawn = draws.hyperparameters["dof"][draws.sample_stats["covariance_type"] == position]
    return max(of_type, key=lambda each: np.sum(drawn == each.stated_priors[0].dof))


def _assign(
    posterior: Posterior, sample: Sample, kept: Rows | None, blocks: RowBlocks | None
) -> tuple[Ints, Floats]:
    """Each row's most probable cluster, and the probability of the others."""
    if blocks is not None:
        labels, uncertainty = zip(*blocks.collect(posterior.classifier(most_draws=10).assign), strict=True)
        return np.concatenate(labels), np.concatenate(uncertainty)
    assert kept is not None
    return posterior.classifier().assign(sample.observed, kept.known)
