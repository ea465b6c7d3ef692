"""The choice of a covariance structure, by how well its posterior predicts rows that it has not seen.

Each candidate is sampled briefly on four fifths of the rows and scored on the rest, fold by fold (Geisser &
Eddy 1979). Candidates that are clearly behind drop out after each fold (Maron & Moore 1994).

With many columns, mixtures nearly always predict the density better than one Gaussian a class, yet they may classify
worse. There the winner also meets its own form with one component, on the class probabilities alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from bayesmix.core.arrays import Bools, Floats, Ints, log_sum_exp
from bayesmix.core.class_mixtures import ClassMixtures, log_likelihoods
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar
from bayesmix.data.labels import Labelled
from bayesmix.em.search import is_wide
from bayesmix.estimators.classifier.starts import starting_classes
from bayesmix.sampling.gibbs.sampler import sample_gibbs
from bayesmix.sampling.schedule import seconds_per_sweep
from bayesmix.spec.class_priors import leaves_dof_open
from bayesmix.spec.specification import Specification
from bayesmix.spec.structures import dof_ladder

_FOLDS = 5
_ALWAYS_FITTED = -1
# A subsample of so many rows, or so many a feature, ranks the candidates as all the rows would.
_MOST_ROWS, _ROWS_PER_FEATURE = 2000, 40
# The draws of a candidate on a fold: few will do, since each gives a whole Student predictive density.
_PILOT_DRAWS, _PILOT_SECONDS = (4, 20), 0.0125
# A quantile of Student's t, high because it is applied to every candidate after every fold.
_CLEARLY_BEHIND = 0.9975
_FEWEST_TO_JUDGE = 8  # rows, below which a standard error means little
# The density is the steadier guide, but it is the probabilities that a classifier is for.
_CLASS_WEIGHT = 3.0
_CLEAR_GAIN = 2.5  # standard errors, after which further folds are spared
_NEGLIGIBLE_GAIN = 0.05  # of log loss. One component must gain more, since short chains undersell a mixture.
_WORST_LOSS = 5.0  # of a row, so that a few strays do not hide the difference


class Candidate(NamedTuple):
    """The arguments of `Specification.narrowed`."""

    covariance_type: CovarianceType
    sharing: str
    dof: float | None


class Choice(NamedTuple):
    """The best candidate, a table of them all, the class that each row starts in, and whether one component wins."""

    best: Candidate
    table: pd.DataFrame
    start: Ints
    single: bool


def candidates(spec: Specification) -> list[Candidate]:
    """Those that the priors suit. Varying covariances are tried loosely and tightly tied to their common scale."""
    d, types, sharings, listed = spec.n_features, spec.covariance_types, spec.sharings, []
    ladder = dof_ladder(d) if d and any(map(leaves_dof_open, spec.stated_priors)) else [None]
    for each in types:
        if not each.shared:
            listed += [Candidate(each, sharings[0], dof) for dof in ladder]
            continue
        # With one component a class, sharing within classes is the varying type over again.
        repeats = spec.widths.max() == 1 and CovarianceType(each.code.replace("E", "V")) in types
        listed += [
            Candidate(each, sharing, ladder[0 if sharing == "all" else -1])
            for sharing in (sharings[:1] if repeats else sharings)
        ]
    suited, refusals = [], []
    for candidate in listed:
        try:
            spec.narrowed(*candidate)
            suited.append(candidate)
        except ValueError as refusal:
            refusals.append(refusal)
    if not suited:
        raise refusals[-1]
    return suited


def _folds(rows: Labelled, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The rows to use, and the fold of each. Classes are spread evenly, and a lone row is never held out."""
    most = max(_MOST_ROWS, _ROWS_PER_FEATURE * rows.X.shape[1])
    share, chosen = min(1.0, most / len(rows.X)), []
    for code in np.unique(rows.codes):
        members = rng.permutation(np.flatnonzero(rows.codes == code))
        chosen.append(members[: max(round(share * len(members)), 2 * _FOLDS)])
    used = np.concatenate(chosen)
    lone = np.append(rows.sizes == 1, False)[rows.codes[used]]
    return used, np.where(lone, _ALWAYS_FITTED, np.arange(len(used)) % _FOLDS)


def _held_out(spec: Specification, held: Bools, candidate: Candidate, seed: int) -> Floats:
    """Each held-out row's log p(x, class), and log P(class | x), which is 0 without a label: (2, held)."""
    rest = spec.take(~held).narrowed(*candidate)
    draws = int(np.clip(_PILOT_SECONDS / seconds_per_sweep(rest, len(rest.X)), *_PILOT_DRAWS))
    sampled = sample_gibbs(rest, Run(draws=draws, tune=draws, chains=1, thin=2, seed=seed))
    joint = ClassMixtures(sampled.predictive or sampled.gaussians, spec.class_of).log_joint(
        spec.observed[held]
    )
    own = log_likelihoods(joint, spec.labels[held])
    return np.array([own, own - log_sum_exp(joint, 1)])


def _merit(scores: Floats) -> Floats:
    return scores[..., 0, :] + _CLASS_WEIGHT * scores[..., 1, :]


def _contenders(scores: Floats) -> Bools:
    """Which of the candidates (candidates, 2, rows) may yet be the best."""
    merits = _merit(scores)
    if merits.shape[1] < _FEWEST_TO_JUDGE:
        return np.ones(len(merits), dtype=bool)
    gaps = merits[merits.sum(axis=1).argmax()] - merits
    spare = gaps.shape[1] - 1
    return gaps.mean(axis=1) <= special.stdtrit(spare, _CLEARLY_BEHIND) * gaps.std(axis=1) / np.sqrt(spare)


def choose(spec: Specification, run: Run, *, may_be_single: bool) -> Choice:
    """Cross-validate the candidates."""
    listed, start = candidates(spec), starting_classes(spec.labelled, spec.widths, run.seed)
    wide = is_wide(*spec.X.shape)
    may_be_single &= wide and int(spec.widths.max()) > 1 and not spec.labelled.semi_supervised
    used, folds = _folds(spec.labelled, np.random.default_rng(run.seed))
    spec = spec.with_start(start).take(used)
    if wide:
        spec = spec.without_rounding()
    with progress_bar("Choosing a model", 1.0, run.progress if listed[1:] else False) as advance:
        best, scores = _race(spec, folds, listed, run, advance)
    single = may_be_single and _one_classifies_better(spec, folds, listed[best], scores[best, 1], run.seed)
    return Choice(listed[best], _table(listed, scores, best), start, single)


def _one_classifies_better(
    spec: Specification, folds: Ints, best: Candidate, known: Floats, seed: int
) -> bool:
    """`known` holds the mixtures' log P(class | x), for the rows that they have been scored on."""
    single, gains = replace(spec, log_count_priors=(np.array([-np.inf, 0.0]),) * len(spec.classes)), []
    for fold in range(_FOLDS):
        held = folds == fold
        theirs = _held_out(spec, held, best, seed + fold)[1] if np.isnan(known[held]).any() else known[held]
        ours = _held_out(single, held, best, seed + fold)[1]
        gains += (np.maximum(ours, -_WORST_LOSS) - np.maximum(theirs, -_WORST_LOSS)).tolist()
        gain, error = np.mean(gains), np.std(gains) / np.sqrt(len(gains))
        if abs(gain) > _CLEAR_GAIN * error:
            break
    return bool(gain > max(error, _NEGLIGIBLE_GAIN))


def _race(
    spec: Specification, folds: Ints, listed: list[Candidate], run: Run, advance: Callable[[float], None]
) -> tuple[int, Floats]:
    """The position of the best candidate, and the scores (candidates, 2, rows), with NaN once one is out."""
    scores, remaining = np.full((len(listed), 2, len(folds)), np.nan), np.arange(len(listed))
    done = np.zeros(len(folds), dtype=bool)
    with Parallel(run.n_jobs, prefer="threads") as parallel:
        for fold in np.unique(folds[folds != _ALWAYS_FITTED]).tolist():
            if len(remaining) > 1:
                held = folds == fold
                scores[np.ix_(remaining, np.arange(2), held)] = parallel(
                    delayed(_held_out)(spec, held, listed[at], run.seed + fold) for at in remaining
                )
                done |= held
                remaining = remaining[_contenders(scores[remaining][..., done])]
            advance(1 / _FOLDS)
    return int(remaining[_merit(scores[remaining][..., done]).sum(axis=1).argmax()]), scores


def _table(listed: list[Candidate], scores: Floats, best: int) -> pd.DataFrame:
    gaps = pd.DataFrame(_merit(scores) - _merit(scores[best]))
    table = pd.DataFrame(
        {
            "covariance_type": [each.covariance_type.code for each in listed],
            "sharing": [each.sharing if each.covariance_type.shared else "" for each in listed],
            "dof": np.array([each.dof for each in listed], dtype=float),
            "gap": gaps.mean(axis=1),
            "standard_error": gaps.sem(axis=1),
            "rows": gaps.count(axis=1),
        }
    )
    order = np.lexsort([-table["gap"], -table["rows"], np.arange(len(listed)) != best])
    return table.iloc[order].reset_index(drop=True)
