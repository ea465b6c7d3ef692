"""The one EM loop, accelerated by SQUAREM (Varadhan & Roland 2008).

A cycle is two plain steps and a third from a point extrapolated along them, which is kept only if it does
better. It is the sufficient statistics that are extrapolated, so the M-step that follows restores the
constraints of any covariance type.

On a plateau a plain step gains almost nothing, however far off the maximum is. A fit therefore stops only
after several cycles in a row have gained little, while the extrapolation was allowed ever longer strides. A long
stride along a curved ridge lands a little below its crest, so a slow fit may dip on its way, which about halves
its steps. What it returns is the highest point that it has seen.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints, diagonal, outer
from bayesmix.core.covariance_types import FULL
from bayesmix.em import spurious
from bayesmix.em.batch import FORMS, Fits, Moments, ParameterBatch, Status, join, overwrite, take
from bayesmix.em.expectation import Replicates, RowSource
from bayesmix.em.maximisation import Objective, log_prior, maximise, n_parameters
from bayesmix.spec.plan import Plan

PATIENCE = 3  # cycles, in which the longest stride can grow 64-fold
USUAL_STEPS = 24  # most fits are done by then; the others are slow
_DIP = 1.0  # of log-likelihood, too little to reach another maximum
_STRIDE_GROWTH = 4.0  # as in the paper
_NEGLIGIBLE = 1e-4  # one gain this far below the tolerance ends a fit


class Target(NamedTuple):
    """What is maximised, on which rows."""

    rows: RowSource
    objective: Objective
    plan: Plan
    least_variances: Floats  # (d,), below which rounding error is all there is
    rows_per_weight: float  # 1, unless the row weights average less

    def of(self, fits: Bools | Ints) -> "Target":
        """For some fits of a batch, which matters if each has a table of its own."""
        if not isinstance(self.rows, Replicates):
            return self
        return self._replace(rows=replace(self.rows, tables=self.rows.tables[fits]))

    def scores(self, fits: Fits) -> Floats:
        """BIC (Schwarz 1978) and ICL (Biernacki, Celeux & Govaert 2000), (2, B), and −inf for a fit that failed.

        Higher is better. Under a prior they are taken at the posterior mode (Fraley & Raftery 2007).
        """
        sizes = n_parameters(fits.types, fits.n_components, len(self.least_variances), self.objective)
        bic = 2 * fits.moments.log_likelihood - sizes * np.log(self.rows.total_weight)
        return np.where(fits.sound, [bic, bic + 2 * fits.moments.log_certainty], -np.inf)

    def costs(self, types: Ints, n_components: int) -> Floats:
        """The nominal seconds of one step of each type."""
        full = (FORMS[types] == FULL) | bool(self.objective.class_types)
        return n_components * np.where(full, self.plan.step_seconds(), self.plan.step_seconds(diagonal=True))


class Stopping(NamedTuple):
    tol: float  # a cycle's gain is small if it is less than this per unit of row weight
    patience: int  # small gains in a row that end a fit, at the least
    max_iter: int  # of a fit's whole life
    max_steps: int | None = None  # of this call


class _Pace(NamedTuple):
    """What a fit remembers from cycle to cycle."""

    position: Ints  # in the batch that the caller gave
    longest_stride: Floats
    small_gains: Ints
    best: Fits | None = None  # kept once a fit may dip


@np.errstate(all="ignore")
def evaluate(target: Target, types: Ints, parameters: ParameterBatch) -> Fits:
    """New fits at these parameters, after an E-step."""
    return spurious.screen(_evaluate(target, types, parameters), target.objective, target.rows_per_weight)


@np.errstate(all="ignore")
def climb(target: Target, fits: Fits, stopping: Stopping) -> Fits:
    """Run EM until each fit converges, fails or runs out of steps. The fits keep their order."""
    # A start with too few rows in a component may yet recover, but a singular one cannot.
    fits = fits._replace(status=np.where(fits.status == Status.SINGULAR, fits.status, Status.UNFINISHED))
    pace = _Pace(np.arange(fits.size), np.full(fits.size, _STRIDE_GROWTH), np.zeros(fits.size, dtype=int))
    steps_left = stopping.max_steps or stopping.max_iter
    retired, positions = [], []
    while True:  # `steps_left` falls in every turn
        done = (fits.status != Status.UNFINISHED) | (fits.n_iter >= stopping.max_iter) | (steps_left <= 0)
        if done.any():
            retired.append(take(_better(fits, pace.best), done))
            positions.append(pace.position[done])
            if done.all():
                ends = take(join(retired), np.argsort(np.concatenate(positions)))
                return spurious.screen(ends, target.objective, target.rows_per_weight)
            fits, pace, target = take(fits, ~done), take(pace, ~done), target.of(~done)
        if min(steps_left, stopping.max_iter - fits.n_iter.max()) >= 3:
            fits, pace = _cycle(target, fits, pace, stopping)
            steps_left -= 3
        else:
            fits = _step(target, fits, fits.moments)
            steps_left -= 1


def _cycle(target: Target, start: Fits, pace: _Pace, stopping: Stopping) -> tuple[Fits, _Pace]:
    first = _step(target, start, start.moments)
    second = _step(target, first, first.moments)
    path = [fits.moments for fits in (start, first, second)]
    moments, strides = _extrapolate(path, second.parameters, pace.longest_stride)
    result = _step(target, second, moments)
    best, floor = pace.best, second.objective
    if stopping.patience > 1 and start.n_iter.max() >= USUAL_STEPS:
        best = _better(second, best)
        dipping = best.objective - _DIP / target.rows_per_weight
        floor = np.where(start.n_iter >= USUAL_STEPS, dipping, floor)
    overshot = ~(result.sound & second.sound & (result.objective >= floor))
    if overshot.any():
        overwrite(result, second._replace(n_iter=result.n_iter), overshot)

    longest = np.where(strides >= pace.longest_stride, strides * _STRIDE_GROWTH, pace.longest_stride)
    longest = np.where(overshot, np.maximum(strides / _STRIDE_GROWTH, 2.0), longest)
    gain, allowance = np.abs(result.objective - start.objective), stopping.tol * target.rows.total_weight
    small_gains = np.where(gain < allowance, pace.small_gains + 1, 0)
    # The gains of a slow fit must stay small for a share of its steps.
    patience = np.maximum(stopping.patience, (stopping.patience - 1) * result.n_iter // USUAL_STEPS)
    converged = (small_gains >= patience) | (gain < _NEGLIGIBLE * allowance)
    result.status[converged & result.sound] = Status.CONVERGED
    return result._replace(gain=gain / 3), _Pace(pace.position, longest, small_gains, best)


def _better(fits: Fits, earlier: Fits | None) -> Fits:
    """`fits`, but at the `earlier` parameters where those were higher."""
    if earlier is None:
        return fits
    result = take(fits, np.arange(fits.size))
    overwrite(result, earlier, fits.sound & (earlier.objective > fits.objective))
    return result._replace(n_iter=fits.n_iter, status=fits.status)


def _step(target: Target, fits: Fits, moments: Moments) -> Fits:
    result = _evaluate(target, fits.types, maximise(fits.types, moments, target.objective, fits.parameters))
    np.copyto(result.status, fits.status, where=fits.status > 0)  # the first failure is the reason
    return result._replace(
        n_iter=fits.n_iter + 1, tally=fits.tally, gain=abs(result.objective - fits.objective)
    )


def _evaluate(target: Target, types: Ints, parameters: ParameterBatch) -> Fits:
    """Until it has taken a step, a fit is assumed to gain 1 a row."""
    moments, size = target.rows.expect(parameters, target.objective), len(types)
    values = moments.log_likelihood.copy()
    if target.objective.prior is not None:
        values += log_prior(types, parameters, target.objective)
    status = spurious.collapse(parameters, values, target.least_variances)
    progress = np.ones((size, 2), int), np.full(size, target.rows.total_weight), np.zeros(size, bool)
    return Fits(types, parameters, moments, values, np.ones(size, int), status, *progress)


def _extrapolate(path: list[Moments], parameters: ParameterBatch, longest: Floats) -> tuple[Moments, Floats]:
    """The SQUAREM point from three successive statistics, and the stride taken, where 1 means none."""
    counts, means, scatters = map(np.array, zip(*(each.gaussians for each in path), strict=True))
    tallies: list[list[Any]] = [[each.noise for each in path]]
    tallies += [] if path[0].category_counts is None else [[each.category_counts for each in path]]
    # Square roots keep the counts positive. Each coordinate is measured roughly in its standard errors.
    parts = [means, scatters / counts[..., None, None], np.sqrt(counts), *map(np.sqrt, tallies)]
    size, sharpness = counts[2, ..., None], diagonal(parameters.precisions)
    scales = [size * sharpness, size[..., None] * outer(sharpness) / 2]
    scales += [np.full(part.shape[1:], 4.0) for part in parts[2:]]
    points = np.concatenate([part.reshape(3, len(longest), -1) for part in parts], axis=2)
    metric = np.concatenate([scale.reshape(len(longest), -1) for scale in scales], axis=1)

    change = points[1] - points[0]
    bend = points[2] - points[1] - change
    squared = np.vecdot(change * change, metric) / np.vecdot(bend * bend, metric)
    # Strides lie on a grid, so that rounding error, as from another order of summing, does not steer the path.
    strides = np.fmin(np.fmax(np.exp2(np.floor(4 * np.log2(squared) + 0.3) / 8), 1.0), longest)
    point = points[0] + strides[:, None] * (2 * change + strides[:, None] * bend)

    pieces = np.split(point, np.cumsum([scale[0].size for scale in scales[:-1]]), axis=1)
    means, covariances, *roots = (
        piece.reshape(like.shape) for piece, like in zip(pieces, scales, strict=True)
    )
    counts, *rest = (root**2 for root in roots)
    return Moments.of(counts, means, covariances * counts[..., None, None], *rest), strides
