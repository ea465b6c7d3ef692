"""What cross-validation decides: the model, how many unlabelled rows it learns from, and how far to trust it.

Each candidate is fitted to four fifths of the labelled rows and scored on the rest (Geisser & Eddy 1979), by its log
loss at its own best power on the likelihood. Those clearly behind drop out after each fold (Maron & Moore 1994). Of
those within a standard error of the best, the one that predicts the density best is taken.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

# Fits a candidate to some of the rows, from a seed. None if they cannot support it.
Fit = Callable[[Specification, int], ClassMixtures | None]

FOLDS = 5
_NEVER_HELD = -1
_CLEAR = 2.5  # standard errors
# The log-likelihood that a column's own power must gain for each unit of it, so that most stay at 0.
_PENALTY = 3.0
# So many unlabelled rows, or twice the labelled ones, steady a fit but cannot outvote its labels.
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


def _folds(spec: Specification, seed: int) -> tuple[Ints, Ints]:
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
    return used, folds


@dataclass(frozen=True)
class Trial:
    """Candidates' held-out predictions. `run` makes them, and the other methods read them.

    Attributes
    ----------
    spec, rows, folds : the model for the n rows that are used, those rows as they would be predicted, and their folds
    fits : for each candidate, its fit without each fold that it has run
    likelihoods : (candidates, n, classes), the held-out log p(x | class); NaN where there is none
    """

    spec: Specification
    rows: Observed
    folds: Ints
    fits: list[list[ClassMixtures | None]]
    likelihoods: Floats

    @classmethod
    def run(
        cls, spec: Specification, observed: Observed, candidates: Sequence[Fit], run: Run, *, scored: bool
    ) -> "Trial":
        """`observed` is every input row. The last candidate left runs the other folds only if it is to be `scored`."""
        used, folds = _folds(spec, run.seed)
        spec, shape = spec.take(used), (len(candidates), len(used), len(spec.classes))
        trial = cls(spec, observed[spec.fitted], folds, [[] for _ in candidates], np.full(shape, np.nan))
        left = np.arange(len(candidates))
        with (
            progress_bar(
                "Choosing a model", folds.max() + 1, run.progress if left[1:].any() else False
            ) as advance,
            Parallel(run.n_jobs, prefer="threads") as parallel,
        ):
            for fold in range(folds.max() + 1):
                if scored or len(left) > 1:
                    rest, held = spec.take(folds != fold), folds == fold
                    fits = parallel(delayed(candidates[at])(rest, run.seed + fold) for at in left)
                    for at, fit in zip(left, fits, strict=True):
                        trial.fits[at].append(fit)
                        trial.likelihoods[at, held] = (
                            0.0 if fit is None else fit.log_likelihood(trial.rows[held])
                        )
                    left = left[trial._near_best(left, _CLEAR)]
                advance(1)
        return trial

    def _weights(self, rows: Ints) -> Floats:
        given = self.spec.marks.weights
        return np.ones(len(rows)) if given is None else (own := given[self.spec.fitted[rows]]) / own.mean()

    def _scored(self, candidate: int) -> Ints:
        return np.flatnonzero(~np.isnan(self.likelihoods[candidate, :, 0]))

    def _loss(self, evidence: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Each row's log loss, and its gradient by `evidence` (..., rows, classes).

        One row's worth of the labels is taken as unknown, since n rows cannot vouch for odds beyond n (Platt 1999).
        """
        n_classes, doubt, weights = evidence.shape[-1], 1 / (len(rows) + 2), self._weights(rows)[:, None]
        targets = (1 - doubt) * np.eye(n_classes)[self.spec.labels[rows]] + doubt / n_classes
        logs = special.log_softmax(evidence + np.log((weights * targets).sum(axis=0)), axis=-1)
        return -(weights * targets * logs).sum(axis=-1), weights * (np.exp(logs) - targets)

    def losses(self, candidate: int) -> pd.Series:
        """Of each scored row at the best power, by its position in the input."""
        rows = self._scored(candidate)
        powers = np.geomspace(1, 1 / 32, 16)[:, None, None]
        by_power = self._loss(powers * log_ratios(self.likelihoods[candidate, rows]), rows)[0]
        return pd.Series(by_power[by_power.sum(axis=1).argmin()], self.spec.fitted[rows])

    def _near_best(self, candidates: Ints, n_errors: float) -> np.ndarray:
        """Which of those that have run the same folds are within so many standard errors of the least loss."""
        if len(candidates) == 1 or not self.fits[candidates[0]]:
            return np.ones(len(candidates), dtype=bool)
        losses = np.array([self.losses(at) for at in candidates])
        gaps = losses - losses[losses.sum(axis=1).argmin()]
        # A unit of log-likelihood in all is no evidence, however steady it is from row to row.
        return gaps.sum(axis=1) <= n_errors * np.maximum(gaps.std(axis=1) * np.sqrt(gaps.shape[1]), 1.0)

    def best(self, preferred: Sequence[bool]) -> int:
        """Among those that classify as well as any, a `preferred` one, and then the best for the density."""
        n_folds = np.array([len(each) for each in self.fits])
        left = np.flatnonzero(n_folds == n_folds.max())
        left, rows = left[self._near_best(left, 1.0)], self._scored(left[0])
        densities = self.likelihoods[:, rows, self.spec.labels[rows]] @ self._weights(rows)
        return int(max(left, key=lambda at: (None not in self.fits[at], preferred[at], densities[at])))

    def table(self, best: int) -> pd.DataFrame:
        """Each candidate's log score a row less that of the best, with its standard error and the rows behind it."""
        gaps = pd.DataFrame(np.nan, range(len(self.fits)), range(len(self.folds)))
        for at in range(len(self.fits)) if self.fits[best] else ():
            rows = self._scored(at)
            own = pd.Series(self.losses(best).to_numpy(), self._scored(best))[rows]
            gaps.iloc[at, rows] = own.to_numpy() - self.losses(at).to_numpy()
        return pd.DataFrame(
            {"gap": gaps.mean(axis=1), "standard_error": gaps.sem(axis=1), "rows": gaps.count(axis=1)}
        )

    def powers(self, candidate: int) -> Floats:
        """`ClassMixtures.powers` with the least held-out loss, under an L1 penalty on those of the columns."""
        rows, d = self._scored(candidate), self.spec.n_features
        if not len(rows):
            return np.eye(1 + d)[0]
        # With no other column, a column alone is the whole row.
        columns = range(d if d > 1 or self.spec.categories is not None else 0)
        parts = np.zeros((1 + d, *self.likelihoods.shape[1:]))
        parts[0] = self.likelihoods[candidate]
        for fold, fit in enumerate(self.fits[candidate]):
            if fit is not None and columns:
                held = self.folds == fold
                parts[1:, held] = fit.column_likelihoods(self.rows[held], columns)
        parts, penalties = log_ratios(parts[:, rows]), np.append(0.0, np.full(d, _PENALTY))

        def objective(powers: Floats) -> tuple[float, Floats]:
            losses, gradient = self._loss(np.tensordot(powers, parts, 1), rows)
            return losses.sum() + penalties @ powers, np.tensordot(parts, gradient, 2) + penalties

        bounds = [(0, 1)] + [(0, None)] * d
        return optimize.minimize(objective, np.eye(1 + d)[0] / 2, jac=True, bounds=bounds).x


def unlabelled_steps(rows: Labelled) -> list[tuple[int | None, float]]:
    """The numbers of unlabelled rows to try, with the standard errors by which each must gain on the best before it.

    Where classes are not as modelled, unlabelled rows pull the fit towards the density and away from the labels
    (Cozman & Cohen 2006), so they count as far as held-out labels allow (Nigam et al. 2000). None stands for all.
    """
    n_labelled = int(rows.sizes.sum())
    n_unlabelled, some = len(rows.X) - n_labelled, max(2 * n_labelled, _SOME_UNLABELLED)
    steps = [(some, 0.0), (None, _CLEAR)] if n_unlabelled > some else [(None, 0.0)]
    if rows.sizes.max() == 1:  # so that no label can be held out
        return steps[:1]
    return [(0, 0.0), *steps] if n_unlabelled else steps


def gains(new: pd.Series, old: pd.Series, n_errors: float) -> bool:
    """Whether one set of `Trial.losses` is lower than another by so many standard errors, on the rows of both."""
    gaps = (old.groupby(level=0).mean() - new.groupby(level=0).mean()).dropna()
    return bool(gaps.mean() >= n_errors * gaps.sem())
