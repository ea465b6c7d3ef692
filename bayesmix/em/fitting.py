"""The engine's entry points. Everything that goes in or comes out is in the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.covariance_types import FULL, CovarianceType
from bayesmix.core.limits import check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.core.scaling import robust_moments
from bayesmix.em import spurious
from bayesmix.em.batch import Fits, Moments, Status, kind_of, take
from bayesmix.em.criteria import bic_and_icl, n_parameters
from bayesmix.em.loop import PATIENCE, Stopping, climb
from bayesmix.em.maximisation import Group, Objective, Penalty
from bayesmix.em.racing import best_of, entries
from bayesmix.em.search import Search
from bayesmix.em.sources import allowed_by, start_moments
from bayesmix.em.task import Cases, Task
from bayesmix.spec.parameters import PriorParameters

TOL = 1e-8
MAX_ITER = 1000
_KEPT_COPIES, _WORKING_COPIES = 9, 40  # of each matrix: for every K, and for the K in hand
Model = tuple[int, str]  # K, and a type's code


@dataclass(frozen=True)
class Estimate:
    """One fitted model. It is `polished` if it was run to the full tolerance."""

    weights: Floats
    means: Floats
    covariances: Floats
    noise_weight: float
    log_likelihood: float
    n_parameters: int
    bic: float
    icl: float
    n_iter: int
    converged: bool
    polished: bool

    def mixtures(self, noise_box: Floats | None = None) -> Mixtures:
        stacked = self.weights[None], self.means[None], self.covariances[None]
        return Mixtures(*stacked, noise_weight=self.noise_weight, noise_box=noise_box)

    def reordered(self, order: Ints) -> Self:
        return replace(
            self, weights=self.weights[order], means=self.means[order], covariances=self.covariances[order]
        )


class Results(NamedTuple):
    """Each cell that was asked for is in one of the two."""

    estimates: dict[Model, Estimate]
    reasons: dict[Model, str]


def penalty_of(prior: PriorParameters) -> Penalty:
    """A conjugate prior as EM takes it. Below a concentration of 1 the weights have no mode, so 1 is used."""
    prior = prior.finite()
    return Penalty(prior.mean, prior.shrinkage, prior.dof, prior.scale, np.maximum(prior.concentration, 1.0))


def check_room(
    kinds: Sequence[CovarianceType], counts: Sequence[int], n_rows: float, n_features: int
) -> None:
    """Refuse a search whose matrices would not fit in memory. Full types are not tried on too few rows."""
    n_kinds = sum(kind.form != FULL or n_rows > n_features for kind in kinds)
    check_stored(
        n_kinds * (_KEPT_COPIES * sum(counts) + _WORKING_COPIES * max(counts)) * n_features**2,
        "The covariance matrices of this search",
        "List fewer n_components or covariance_type, or use fewer columns.",
    )


def search_cells(
    task: Task,
    kinds: Sequence[CovarianceType],
    *,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    seed: int = 0,
    n_jobs: int | None = None,
    advance: Callable[[float], None] = lambda share: None,
    thorough: bool = True,
) -> Results:
    """Fit each of `kinds` at each K for which the task has an objective."""
    results = Results({}, _refusals(task, kinds))
    listed = {
        count: sorted(kind_of(kind) for kind in kinds if (count, kind.code) not in results.reasons)
        for count in task.objectives
    }
    if wanted := {count: np.array(each) for count, each in listed.items() if each}:
        with single_threaded_blas():
            outcome = Search(task, wanted, tol, max_iter, seed, n_jobs, advance).run(thorough=thorough)
        for fits in outcome.cells.values():
            _record(results, task, fits, kinds, outcome.polished)
    return results


def fit_from(
    task: Task, kinds: Sequence[CovarianceType], start: Moments, tol: float = TOL, max_iter: int = MAX_ITER
) -> Results:
    """Fit each of `kinds` from the statistics of one partition."""
    results = Results({}, _refusals(task, kinds))
    count = start.counts.shape[1]
    if tried := [kind_of(kind) for kind in kinds if (count, kind.code) not in results.reasons]:
        target = task.target(count)
        starts = entries(target.objective, start, [np.array(tried)], passes=200)
        fits = best_of(climb(target, starts, Stopping(tol, PATIENCE, max_iter)))
        _record(results, task, fits, kinds, {(count, kind) for kind in tried})
    return results


def fit_allowed(
    X: Floats,
    allowed: Bools,
    kinds: Sequence[CovarianceType],
    *,
    groups: Sequence[tuple[int, CovarianceType]] = (),
    prior: PriorParameters | None = None,
    start: Floats | None = None,
    sample_weight: Floats | None = None,
    grid: Floats | float = 0.0,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    seed: int = 0,
) -> Results:
    """EM in which each row may belong only to some components, as in Hastie & Tibshirani (1996).

    The log-likelihood is Σᵢ log Σₖ wₖ N(xᵢ | μₖ, Σₖ) over the k allowed for row i. Components keep their order.

    Parameters
    ----------
    X : (n, d)
        NaN is an empty cell.
    allowed : (n, K) bool
        The components of a row's class, or all of them for a row with no label.
    kinds : the types to fit, each across all K components
    groups : (size, type) pairs, optional
        Runs of consecutive components that share covariances only among themselves, each by its own type.
        Give a single one of `kinds`: it only names the result.
    prior : PriorParameters for K components, optional
        Find the posterior mode under this conjugate prior.
    start : (n, K) responsibilities, optional
        The only start. A row of zeros takes no part in it. By default there are several.
    grid : the step that each column is rounded to, or 0
    """
    count = allowed.shape[1]
    ends = np.cumsum([size for size, _ in groups]).tolist()
    runs = tuple(
        Group(kind_of(kind), end - size, end) for (size, kind), end in zip(groups, ends, strict=True)
    )
    objective = Objective(None if prior is None else penalty_of(prior), masked=True, groups=runs)
    cases = Cases(X, np.ones(len(X)) if sample_weight is None else sample_weight, allowed, start).counted()
    task = Task.of(cases, grid, seed=seed).with_objectives({count: objective})
    if start is None:
        return search_cells(task, kinds, tol=tol, max_iter=max_iter, seed=seed)
    return fit_from(task, kinds, start_moments(lambda function: function(cases), task), tol, max_iter)


def quick_fit(
    X: Floats, n_components: int, kind: CovarianceType, seed: int, labels: Ints | None = None
) -> Mixtures:
    """A cheap, good fit that never fails: by maximum likelihood, or else at the mode under a weak prior.

    `labels` holds each row's known component, or −1. Without them components are in the order of their means.
    """
    masked = labels is not None and bool((labels >= 0).any())
    allowed = allowed_by(labels, n_components) if labels is not None and masked else None
    task = Task.of(Cases(X, np.ones(len(X)), allowed), seed=seed)
    weak = _weak_penalty(X, n_components)
    for penalty in (None, weak):
        posed = task.with_objectives({n_components: Objective(penalty, masked=masked)})
        for estimate in search_cells(posed, [kind], tol=1e-6, seed=seed, thorough=False).estimates.values():
            return (estimate if masked else estimate.reordered(estimate.means[:, 0].argsort())).mixtures()
    spherical = np.eye(X.shape[1]) * weak.scale[0].diagonal().mean()
    scales = np.broadcast_to(spherical, weak.scale.shape) if kind.letters[1] == "I" else weak.scale
    return Mixtures(np.full((1, n_components), 1 / n_components), weak.mean[None], scales[None].copy())


def _weak_penalty(X: Floats, n_components: int) -> Penalty:
    d = X.shape[1]
    mean, deviation = np.zeros(d), np.ones(d)
    if (measured := ~np.isnan(X).all(axis=0)).any():
        mean[measured], deviation[measured], _ = robust_moments(X[:, measured])
    ones = np.ones(n_components)
    scale = np.diag(deviation**2) / n_components ** (2 / d)
    return Penalty(np.outer(ones, mean), 0.01 * ones, (d + 2) * ones, ones[:, None, None] * scale, 2 * ones)


def _refusals(task: Task, kinds: Sequence[CovarianceType]) -> dict[Model, str]:
    """The cells that are not even tried."""
    n_rows, d, counts = task.rows.n_rows, task.n_features, list(task.objectives)
    choosing = len(counts) * len(kinds) > 1
    reasons = {}
    for count, objective in task.objectives.items():
        for kind in kinds:
            reason = spurious.too_many_components(count, n_rows, d) if count > counts[0] else ""
            if objective.penalty is not None:
                reason = reason or spurious.unsuited(kind, objective)
            elif not objective.groups:
                reason = reason or spurious.unsupported(kind_of(kind), count, n_rows, d, choosing=choosing)
            if reason:
                reasons[count, kind.code] = reason
    return reasons


def _record(
    results: Results, task: Task, fits: Fits, kinds: Sequence[CovarianceType], polished: set[tuple[int, int]]
) -> None:
    codes, count = {kind_of(kind): kind.code for kind in kinds}, fits.n_components
    sizes = n_parameters(fits.kinds, count, task.n_features, task.objective(count))
    bic, icl = bic_and_icl(task, fits)
    for at, kind in enumerate(fits.kinds.tolist()):
        if not fits.sound[at]:
            results.reasons[count, codes[kind]] = spurious.REASONS[Status(fits.status[at])]
            continue
        parameters = take(fits.parameters, at)
        results.estimates[count, codes[kind]] = Estimate(
            parameters.weights,
            parameters.means + task.origin,
            (parameters.covariances + parameters.covariances.mT) / 2,
            float(parameters.noise),
            float(fits.expectation.log_likelihood[at]),
            int(sizes[at]),
            float(bic[at]),
            float(icl[at]),
            int(fits.n_iter[at]),
            converged=bool(fits.status[at] == Status.CONVERGED),
            polished=(count, kind) in polished,
        )
