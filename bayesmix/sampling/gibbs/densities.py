"""The densities that a jump on the parameters needs: of a mean, of a covariance, and of the rows."""

import math

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import step
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.sampling.gibbs.allocation import log_height, write_log_terms
from bayesmix.sampling.gibbs.arrays import SMALLER, WHOLE, WITHIN, Model, Observations, State
from bayesmix.sampling.linalg import ROWS_AT_A_TIME, cholesky, exp_of_negative

# A row's new density is found by subtraction, to nine digits of its old one. So a jump that changes it by more than
# this factor is refused, and so is its reverse. The product of so many such factors stays in range.
_MOST_CHANGE, _FACTORS_AT_A_TIME = 1e6, 32


@step
def log_normal(value: Floats, mean: Floats, whitening: Floats, full: bool, precision: float) -> float:
    """With covariance Σ / `precision`, where `whitening` is the inverse of Σ's root."""
    total = log_height(whitening, 1.0) + len(mean) / 2 * math.log(precision)
    for i in range(len(mean)):
        white = 0.0
        for j in range(0 if full else i, i + 1):
            white += whitening[i, j] * (value[j] - mean[j])
        total -= precision / 2 * white**2
    return total


@step
def log_inverse_wishart(form: int, whitening: Floats, dof: float, scale: Floats, root: Floats) -> float:
    """Of the covariance that `whitening` undoes, as `draw_wishart_root` draws it. `root` is scratch."""
    d, full = len(scale), form == FULL
    cholesky(scale, full, root)
    total = d * (1 - d) / 4 * math.log(math.pi) if full else 0.0
    for i in range(1 if form == SPHERICAL else d):
        total += dof * math.log(root[i, i] / math.sqrt(2)) - math.lgamma((dof - (i if full else 0)) / 2)
        total += (dof + (d + 1 if full else 2)) * math.log(whitening[i, i])
        for j in range(0 if full else i, i + 1):
            entry = 0.0
            for k in range(j, i + 1):
                entry += whitening[i, k] * root[k, j]
            total -= entry**2 / 2
    return total


@step
def set_log_densities(model: Model, rows: Observations, state: State) -> None:
    """Each row's log density under the mixture, with any cell that is not known exactly at its latest draw."""
    parameters = state.parameters
    for start in range(0, len(state.labels), ROWS_AT_A_TIME):
        peaks = state.split.log_densities[start : start + ROWS_AT_A_TIME]
        totals, terms = state.split.ratios[start:], state.scratch.terms[0, : len(peaks)]
        for row in range(len(peaks)):
            peaks[row], totals[row] = -1e300, 0.0
        for slot in range(len(parameters.active)):
            if not parameters.active[slot]:
                continue
            mean, whitening = parameters.means[slot], parameters.whitening[model.slots.owner[slot]]
            write_log_terms(model, rows, state, start, slot, parameters.weights[slot], mean, whitening, terms)
            for row in range(len(peaks)):
                excess = terms[row] - peaks[row]
                lesser = exp_of_negative(-abs(excess))
                totals[row] = totals[row] * lesser + 1 if excess > 0 else totals[row] + lesser
                peaks[row] = terms[row] if excess > 0 else peaks[row]
        for row in range(len(peaks)):
            peaks[row] += math.log(totals[row])


@step
def _log_product(ratios: Floats) -> float:
    total = 0.0
    for start in range(0, len(ratios), _FACTORS_AT_A_TIME):
        factors, product, n_extreme = ratios[start : start + _FACTORS_AT_A_TIME], 1.0, 0
        for row in range(len(factors)):
            product *= factors[row]
            n_extreme += (factors[row] < 1 / _MOST_CHANGE) | (factors[row] > _MOST_CHANGE)
        if n_extreme:
            return -math.inf
        total += math.log(product)
    return total


@step
def log_likelihood_ratio(
    model: Model, rows: Observations, state: State, a: int, b: int, sign: float
) -> float:
    """Of splitting `b` from `a` (`sign` 1), or of the reverse (−1). It leaves each row's ratio in `ratios`."""
    split, total = state.split, 0.0
    for start in range(0, len(state.labels), ROWS_AT_A_TIME):
        ratios = split.ratios[start : start + ROWS_AT_A_TIME]
        before, terms = split.log_densities[start:], state.scratch.terms[0, : len(ratios)]
        for row in range(len(ratios)):
            ratios[row] = 1.0
        for part in range(WITHIN):
            mean, whitening = split.means[part], split.whitening[part]
            home = b if part == SMALLER else a
            write_log_terms(model, rows, state, start, home, split.weights[part], mean, whitening, terms)
            direction = -sign if part == WHOLE else sign
            for row in range(len(ratios)):
                # It is as accurate for exponents of up to 40, which is past `_MOST_CHANGE`.
                ratios[row] += direction * exp_of_negative(terms[row] - before[row])
        total += _log_product(ratios)
        if total == -math.inf:
            break
    return total
