"""The engine's entry points. Everything that goes in or comes out is in the user's units."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.core.covariance_types import FULL, CovarianceType
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import single_threaded_blas
from bayesmix.data.blocks import SUBSAMPLE_ROWS
from bayesmix.em import spurious
from bayesmix.em.batch import Fits, Status, take, type_index
from bayesmix.em.cases import Cases
from bayesmix.em.loop import climb
from bayesmix.em.maximisation import Objective, n_parameters
from bayesmix.em.multistart import SHORT_STEPS, polish, race, starts_from
from bayesmix.em.search import MAX_ITER, ModelSearch, Options
from bayesmix.em.training import Training

Model = tuple[int, str]  # K, and a type's code
SAME_SCORE = 1e-6  # scores this close are one model under several names, and the first name wins


@dataclass(frozen=True)
class Estimate:
    """One fitted model, as a single draw with no box for its noise. It is `polished` if it was run to the full tolerance.

    Of the `n_starts` that ran to a maximum, `n_starts_at_best` reached this one. Older files have neither.
    """

    mixtures: Mixtures
    log_likelihood: float
    n_parameters: int
    bic: float
    icl: float
    n_iter: int
    converged: bool
    polished: bool
    n_starts: int | None = None
    n_starts_at_best: int | None = None


class Results(NamedTuple):
    """Each model that was asked for is in one of the two."""

    estimates: dict[Model, Estimate]
    reasons: dict[Model, str]


def fit_models(
    training: Training,
    counts: list[int],
    types: Sequence[CovarianceType],
    options: Options,
    widen_by: str = "bic",
    most: int = 0,
) -> Results:
    """Fit each of `types` at each K: from the training's start, or else by a search.

    The search adds larger K, up to `most`, if the criterion to `widen_by` calls for them.
    """
    refused = cache(partial(_refusals, training, counts, types))

    def wanted(count: int) -> Ints:
        return _indices(types, refused(count))

    if all(each.form != FULL or each.code in refused(count) for each in types for count in counts):
        training = replace(training, diagonal=True)
    fits: dict[int, Fits] = {}
    with single_threaded_blas():
        if training.start is not None and len(tried := wanted(counts[0])):
            # A user's partition gets its exact M-step, as in mclust.
            target, passes = training.target(counts[0]), MAX_ITER if options.thorough else SHORT_STEPS
            starts = starts_from(target, training.start, tried, passes)
            ends = climb(target, starts, options.stopping(training.inexact))
            fits = {counts[0]: ends._replace(polished=ends.sound)}
        elif any(len(wanted(count)) for count in counts):
            fits = ModelSearch(training, wanted, options).run(counts, ("bic", "icl").index(widen_by), most)
    results = Results({}, {})
    for count in sorted({*counts, *range(counts[-1], max(fits, default=0) + 1)}):
        results.reasons.update({(count, code): reason for code, reason in refused(count).items()})
        if count in fits:
            _record(results, training, fits[count], types)
    return results


def _indices(types: Sequence[CovarianceType], refused: Mapping[str, str]) -> Ints:
    return np.array(sorted(type_index(each) for each in types if each.code not in refused), dtype=int)


def fit_cases(
    cases: Cases, objectives: Mapping[int, Objective], types: Sequence[CovarianceType], options: Options
) -> Results:
    """`fit_models` for rows in memory, at each K that has an objective. Components keep their order.

    Under a masked objective a row's likelihood sums only its allowed components (Hastie & Tibshirani 1996).
    """
    training = Training.of(cases, defaultdict(Objective, objectives).__getitem__, seed=options.seed)
    return fit_models(training, sorted(objectives), types, options)


def fit_from_starts(
    candidates: Sequence[tuple[Cases, Objective, Sequence[CovarianceType]]], options: Options
) -> list[Results]:
    """Rival models of the same rows, each from the `start` of its cases and under each of its types.

    Those that could lead by BIC run on, as far as the plan pays for, and the leaders run to the full tolerance.
    """
    trainings, targets, fits, found = {}, {}, {}, []
    with single_threaded_blas():
        for key, (cases, objective, types) in enumerate(candidates):
            assert cases.start is not None
            count = cases.start.shape[1]
            trainings[key] = training = Training.of(cases, {count: objective}.__getitem__, seed=options.seed)
            refused = _refusals(training, [count], types, count)
            found.append(Results({}, {(count, code): reason for code, reason in refused.items()}))
            if len(tried := _indices(types, refused)):
                assert training.start is not None
                targets[key] = training.target(count)
                fits[key] = starts_from(targets[key], training.start, tried, SHORT_STEPS)
        if fits:
            seconds = training.plan.seconds / 2
            fits = race(targets, fits, options.loose(), seconds)
            fits = polish(targets, fits, options.stopping(training.inexact), seconds)
    for key, batch in fits.items():
        _record(found[key], trainings[key], batch, candidates[key][2])
    return found


def _refusals(
    training: Training, counts: list[int], types: Sequence[CovarianceType], count: int
) -> dict[str, str]:
    """Why each type that is not even tried with `count` components is not, in a search of `counts`."""
    n_rows, d, objective = training.rows.n_rows, training.n_features, training.objective_of(count)
    choosing, reasons = len(counts) * len(types) > 1, {}
    for each in types:
        reason = spurious.too_many_components(count, n_rows, d) if count > counts[0] else ""
        if objective.prior is not None:
            reason = reason or spurious.unsuited(each, objective)
        elif not objective.class_types:
            reason = reason or spurious.unsupported(type_index(each), count, n_rows, d, choosing=choosing)
        if reason:
            reasons[each.code] = reason
    return reasons


def _record(results: Results, training: Training, fits: Fits, types: Sequence[CovarianceType]) -> None:
    codes, count = {type_index(each): each.code for each in types}, fits.n_components
    target = training.target(count)
    sizes = n_parameters(fits.types, count, training.n_features, target.objective)
    (bic, icl) = target.scores(fits)
    for at, index in enumerate(fits.types.tolist()):
        if not fits.sound[at]:
            results.reasons[count, codes[index]] = spurious.REASONS[Status(fits.status[at])]
            continue
        own = take(fits.parameters, [at])
        gaussians = own.weights, own.means + training.origin, (own.covariances + own.covariances.mT) / 2
        results.estimates[count, codes[index]] = Estimate(
            Mixtures(*gaussians, noise_weight=float(own.noise[0]), probabilities=own.probabilities),
            float(fits.moments.log_likelihood[at]),
            int(sizes[at]),
            float(bic[at]),
            float(icl[at]),
            int(fits.n_iter[at]),
            converged=bool(fits.status[at] == Status.CONVERGED),
            polished=bool(fits.polished[at]),
            n_starts=int(fits.tally[at, 0]),
            n_starts_at_best=int(fits.tally[at, 1]),
        )


def assign(mixtures: Mixtures, X: Observed, known: Ints | None = None) -> tuple[Ints, Floats]:
    """The most probable component, or −1 for noise, and the probability of the others. `known` ones stand."""
    labels, uncertainty = np.empty(len(X), dtype=np.intp), np.empty(len(X))
    for start in range(0, len(X), SUBSAMPLE_ROWS):
        for rows, (shares,) in mixtures.responsibilities(X[start : start + SUBSAMPLE_ROWS]):
            labels[start + rows], uncertainty[start + rows] = shares.argmax(axis=0), 1 - shares.max(axis=0)
    labels[labels == mixtures.weights.shape[1]] = -1
    if known is not None:
        labels[known >= 0], uncertainty[known >= 0] = known[known >= 0], 0.0
    return labels, uncertainty
