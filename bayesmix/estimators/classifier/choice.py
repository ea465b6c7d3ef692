"""What cross-validation decides: the model, how many unlabelled rows it learns from, and how far to trust it.

Each candidate is fitted to four fifths of the labelled rows and scored on the rest (Geisser & Eddy 1979), by its log
loss at its own best power on the likelihood. Those clearly behind drop out after each fold (Maron & Moore 1994). Of
those within a standard error of the best, the one that predicts the density best is taken.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special
from sklearn.model_selection import KFold, StratifiedKFold

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.core.class_mixtures import ClassMixtures, log_ratios
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar
from bayesmix.data.labels import UNLABELLED, Labelled
from bayesmix.data.sample import Sample
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

FOLDS = 5
_NEVER_HELD = -1
_CLEAR = 2.5  # standard errors
_LEAST_POWER = 1 / 32  # of the whole row, so that no column is ever ignored
# The log-likelihood that a column's own power must gain for each unit of it, so that most stay at 0.
_PENALTY = 3.0
# So many unlabelled rows, or as many as the labelled ones, steady a fit but seldom outvote its labels.
_SOME_UNLABELLED = 50


def stratified_folds(codes: Ints, n_folds: int, seed: int) -> Ints:
    """Each row's fold. With more folds than any class has rows, there is nothing to stratify."""
    splitter = StratifiedKFold if np.unique(codes, return_counts=True)[1].max() >= n_folds else KFold
    folds = np.empty(len(codes), dtype=np.intp)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = splitter(min(n_folds, len(codes)), shuffle=True, random_state=seed % 2**32)
        for fold, (_, held) in enumerate(splits.split(codes, codes)):
            folds[held] = fold
    return folds


def _folds(spec: Specification, seed: int) -> tuple[Specification, Ints]:
    """The rows to use, which of a long table are a stratified sample, and their folds. A lone row is never held out."""
    rng, share = np.random.default_rng(seed), plan(spec).search_rows / len(spec.X)
    members = [np.flatnonzero(spec.labels == code) for code in np.unique(spec.labels)]
    used = np.sort(
        np.concatenate([rng.permutation(each)[: max(round(share * len(each)), FOLDS**2)] for each in members])
    )
    sizes, codes = spec.labelled.sizes, spec.labels[used]
    folds, scored = np.full(len(used), _NEVER_HELD), (codes != UNLABELLED) & (sizes[codes] > 1)
    if scored.any():
        folds[scored] = stratified_folds(codes[scored], min(FOLDS, sizes.max()), seed)
    return spec.take(used), folds


@dataclass(frozen=True, eq=False)
class Trial:
    """Candidates for a `sample` and its `spec`, with the held-out predictions of the first m.

    A candidate says whether it has a `single` component a class. Its `fit(spec, seed)` is a `ClassMixtures`, or None
    if those rows cannot support it.

    Attributes
    ----------
    used, folds : the model for the n rows that are used, and the fold of each
    fits : for each of the m, its fit without each fold that it has run
    likelihoods : (m, n, classes), the held-out log p(x | class); NaN where there is none
    """

    sample: Sample
    spec: Specification
    candidates: list[Any]
    used: Specification
    folds: Ints
    fits: list[list[ClassMixtures | None]]
    likelihoods: Floats

    @classmethod
    def run(
        cls, sample: Sample, spec: Specification, candidates: list[Any], count: int, run: Run, *, scored: bool
    ) -> Self:
        """Race the first `count`. The last one left runs the other folds only if it is to be `scored`."""
        used, folds = _folds(spec, run.seed)
        left: Ints = np.arange(count)
        likelihoods = np.full((count, len(folds), len(spec.classes)), np.nan)
        trial = cls(sample, spec, candidates, used, folds, [[] for _ in left], likelihoods)
        bar = progress_bar("Choosing a model", folds.max() + 1, count > 1 and run.progress)
        with bar as advance, Parallel(run.n_jobs, prefer="threads") as parallel:
            for fold in range(folds.max() + 1):
                if scored or len(left) > 1:
                    rest, rows = used.take(folds != fold), trial._held_out(fold)
                    fits = parallel(delayed(candidates[at].fit)(rest, run.seed + fold) for at in left)
                    for at, fit in zip(left, fits, strict=True):
                        trial.fits[at].append(fit)
                        likelihoods[at, folds == fold] = 0.0 if fit is None else fit.log_likelihood(rows)
                    left = trial._near_best(left, _CLEAR)
                advance(1)
        return trial

    def _held_out(self, fold: int) -> Observed:
        """As they would be predicted, with no ties spread."""
        return self.sample.observed[self.used.fitted[self.folds == fold]]

    def _scored(self, candidate: int) -> Ints:
        return np.flatnonzero(~np.isnan(self.likelihoods[candidate, :, 0]))

    def _loss(self, evidence: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Each row's log loss, and its gradient by `evidence` (..., rows, classes).

        One row's worth of the labels is taken as unknown, since n rows cannot vouch for odds beyond n (Platt 1999).
        """
        n_classes, doubt, weights = evidence.shape[-1], 1 / (len(rows) + 2), self.used.row_weights[rows, None]
        targets = (1 - doubt) * np.eye(n_classes)[self.used.labels[rows]] + doubt / n_classes
        targets *= weights / weights.mean()
        logs = special.log_softmax(evidence + np.log(targets.sum(axis=0)), axis=-1)
        return -(targets * logs).sum(axis=-1), targets.sum(axis=1, keepdims=True) * np.exp(logs) - targets

    def losses(self, candidate: int) -> pd.Series:
        """Of each scored row at the best power, by its position among those used."""
        if not len(rows := self._scored(candidate)):
            return pd.Series(dtype=float)
        powers = np.geomspace(1, _LEAST_POWER, 16)[:, None, None]
        by_power = self._loss(powers * log_ratios(self.likelihoods[candidate, rows]), rows)[0]
        return pd.Series(by_power[by_power.sum(axis=1).argmin()], rows)

    def _near_best(self, candidates: Ints, n_errors: float) -> Ints:
        """Of some that have run the same folds, those within so many standard errors of the least loss."""
        losses = np.array([self.losses(at) for at in candidates])
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        # A unit of log-likelihood in all is no evidence, however steady it is from row to row.
        errors = np.maximum(np.sqrt(gaps.shape[1]) * gaps.std(axis=1), 1.0) if gaps.size else 1.0
        return candidates[gaps.sum(axis=1) <= n_errors * errors]

    @cached_property
    def best(self) -> int:
        """Among those that classify as well as any, a mixture, and then the best for the density."""
        n_folds = np.array([len(each) for each in self.fits])
        left = self._near_best(np.flatnonzero(n_folds == n_folds.max()), 1.0)
        rows = self._scored(left[0])
        densities = self.likelihoods[:, rows, self.used.labels[rows]] @ self.used.row_weights[rows]
        return int(
            max(left, key=lambda at: (all(self.fits[at]), not self.candidates[at].single, densities[at]))
        )

    def beats(self, other: "Trial", n_errors: float) -> bool:
        """Whether its best has the lower loss by so many standard errors, on the input rows that both scored."""
        own, theirs = (
            (losses := each.losses(each.best)).groupby(each.used.fitted[losses.index]).mean()
            for each in (self, other)
        )
        return bool((theirs - own).mean() >= n_errors * (theirs - own).sem())

    def table(self) -> pd.DataFrame:
        """Each candidate's log score a row less that of the best, with its standard error and the rows behind it."""
        gaps = pd.DataFrame([self.losses(self.best) - self.losses(at) for at in range(len(self.fits))])
        return pd.DataFrame(
            {"gap": gaps.mean(axis=1), "standard_error": gaps.sem(axis=1), "rows": gaps.count(axis=1)}
        )

    def powers(self) -> Floats:
        """The best one's `ClassMixtures.powers` with the least held-out loss, under an L1 penalty on the columns'."""
        rows, d = self._scored(self.best), self.spec.n_features
        if not len(rows):
            return np.eye(1 + d)[0]
        parts: Floats = np.zeros((1 + d, *self.likelihoods.shape[1:]))
        parts[0] = self.likelihoods[self.best]
        for fold, fit in enumerate(self.fits[self.best]):
            if fit is not None and d:
                parts[1:, self.folds == fold] = fit.column_likelihoods(self._held_out(fold), range(d))
        parts, penalties = log_ratios(parts[:, rows]), np.append(0.0, np.full(d, _PENALTY))

        def objective(powers: Floats) -> tuple[float, Floats]:
            losses, gradient = self._loss(np.tensordot(powers, parts, 1), rows)
            return losses.sum() + penalties @ powers, np.tensordot(parts, gradient, 2) + penalties

        bounds = [(_LEAST_POWER, 1)] + [(0, None)] * d
        return optimize.minimize(objective, np.eye(1 + d)[0] / 2, jac=True, bounds=bounds).x


def unlabelled_steps(rows: Labelled) -> list[tuple[int | None, float]]:
    """The numbers of unlabelled rows to try, with the standard errors by which each must gain on the best before it.

    Where classes are not as modelled, unlabelled rows pull the fit towards the density and away from the labels
    (Cozman & Cohen 2006), so they count as far as held-out labels allow (Nigam et al. 2000). Some are used
    unless they lose by a standard error, and all, which None stands for, only if they clearly gain.
    """
    n_labelled = int(rows.sizes.sum())
    n_unlabelled, some = len(rows.X) - n_labelled, max(n_labelled, _SOME_UNLABELLED)
    steps: list[tuple[int | None, float]]
    steps = [(some, -1.0), (None, _CLEAR)] if n_unlabelled > some else [(None, -1.0)]
    if rows.sizes.max() == 1:  # so that no label can be held out
        return steps[:1]
    return [(0, 0.0), *steps] if n_unlabelled else steps
