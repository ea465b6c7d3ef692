"""The matrix algebra of a mixture's log density, with its gradient, as a few loops.

PyTensor would compile the same sums as some 150 separate functions, which takes minutes. Each kernel is the twin of
a graph in `algebra`. Its last argument is the gradient of the cost with respect to its first result, or is empty if
only the results are wanted. It returns the results, and then the gradient with respect to each leading argument.
An argument with one entry along its first axis serves for all.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import kernel

_LOG_TWO_PI = math.log(2 * math.pi)
_ROOT, _WHITENING, _PRECISION = range(3)


def _compiled(*types: Any) -> Callable[[Any], Any]:
    """Compile once, for these types. A number stands for any array of so many axes, whatever its strides."""

    def decorator(function: Any) -> Any:
        compiled = kernel(function)
        arrays = [numba.types.Array(numba.float64, rank, "A", readonly=True) for rank in range(5)]
        compiled.compile(tuple(arrays[each] if isinstance(each, int) else each for each in types))
        compiled.disable_compile()
        return compiled

    return decorator


@_compiled(2, numba.boolean, numba.float64[:, :, ::1])
def _factorise(matrix: Floats, full: bool, out: Floats) -> float:
    """Write the lower root, its inverse and the matrix's inverse. Return the log determinant, or NaN if it has none."""
    d, log_det = len(matrix), 0.0
    for i in range(d):
        first = 0 if full else i
        for j in range(first, i + 1):
            rest = matrix[i, j]
            for k in range(first, j):
                rest -= out[_ROOT, i, k] * out[_ROOT, j, k]
            out[_ROOT, i, j] = math.sqrt(rest) if i == j else rest / out[_ROOT, j, j]
        log_det += 2 * math.log(out[_ROOT, i, i])
        for j in range(first, i + 1):
            rest = 1.0 if i == j else 0.0
            for k in range(j, i):
                rest -= out[_ROOT, i, k] * out[_WHITENING, k, j]
            out[_WHITENING, i, j] = rest / out[_ROOT, i, i]
    for i in range(d):
        for j in range(0 if full else i, i + 1):
            total = 0.0
            for k in range(i, d if full else i + 1):
                total += out[_WHITENING, k, i] * out[_WHITENING, k, j]
            out[_PRECISION, i, j] = out[_PRECISION, j, i] = total
    return log_det


@_compiled(2, 2)
def _product(left: Floats, right: Floats) -> Floats:
    result = np.zeros((left.shape[0], right.shape[1]))
    for i in range(left.shape[0]):
        for k in range(left.shape[1]):
            for j in range(right.shape[1]):
                result[i, j] += left[i, k] * right[k, j]
    return result


@_compiled(3, 3, 1, 1)
def log_kernel(spreads: Floats, matrices: Floats, powers: Floats, upstream: Floats) -> tuple[Floats, ...]:
    count, d, _ = matrices.shape
    result, factors = np.zeros(count), np.zeros((3, d, d))
    by_spread, by_matrix, precision = np.zeros(spreads.shape), np.zeros(matrices.shape), factors[_PRECISION]
    for k in range(count):
        own, power = k % len(spreads), powers[k % len(powers)]
        result[k] = power * _factorise(matrices[k], True, factors)
        pull = _product(_product(precision, spreads[own]), precision)
        weight = upstream[k] if len(upstream) else 0.0
        for i in range(d):
            for j in range(d):
                result[k] -= precision[i, j] * spreads[own, i, j] / 2
                by_spread[own, i, j] -= weight * precision[i, j] / 2
                by_matrix[k, i, j] = weight * (power * precision[i, j] + pull[i, j] / 2)
    return result, by_spread, by_matrix


@_compiled(2, 3, 1, 3)
def from_triangles(entries: Floats, roots: Floats, stretch: Floats, upstream: Floats) -> tuple[Floats, ...]:
    count, d, _ = roots.shape
    result, by_entry, triangle = np.zeros(roots.shape), np.zeros(entries.shape), np.zeros((d, d))
    for k in range(count):
        slopes = np.zeros((d, d))
        for backwards in (False, True):
            for i in range(d):
                pivot = i * (i + 3) // 2
                for j in range(i + 1):
                    place, other = pivot - i + j, j * (j + 3) // 2
                    factor = math.exp(stretch[0] * (entries[k, pivot] + entries[k, other]))
                    triangle[i, j] = math.exp(entries[k, pivot]) if i == j else entries[k, place] * factor
                    by_entry[k, place] += slopes[i, j] * (triangle[i, j] if i == j else factor)
                    by_entry[k, pivot] += slopes[i, j] * triangle[i, j] * stretch[0] * (i != j)
                    by_entry[k, other] += slopes[i, j] * triangle[i, j] * stretch[0] * (i != j)
            if backwards:
                break
            root = _product(roots[k], triangle)
            square = _product(root, root.T)
            for i in range(d):
                for j in range(d):
                    result[k, i, j] = square[i, j]
                    slopes[i, j] = upstream[k, i, j] + upstream[k, j, i] if len(upstream) else 0.0
            slopes = _product(roots[k].T, _product(slopes, root))
    return result, by_entry


@_compiled(2, 2, 2, 1, 2)
def from_ratios(
    white: Floats, centres: Floats, spreads: Floats, sizes: Floats, upstream: Floats
) -> tuple[Floats, ...]:
    result, by_white = np.zeros((len(white), white.shape[1] + len(sizes))), np.zeros(white.shape)
    for k in range(len(white)):
        first = 0
        for column in range(len(sizes)):
            last, peak, total, pull = first + int(sizes[column]) - 1, 0.0, 0.0, 0.0
            for i in range(first, last):
                result[k, i] = centres[k, i - column] + spreads[k, i - column] * white[k, i - column]
                peak = max(peak, result[k, i])
            for i in range(first, last + 1):
                result[k, i] = math.exp(result[k, i] - peak)
                total += result[k, i]
            for i in range(first, last + 1):
                result[k, i] /= total
                pull += result[k, i] * upstream[k, i] if len(upstream) else 0.0
            for i in range(first, last if len(upstream) else first):
                by_white[k, i - column] = spreads[k, i - column] * result[k, i] * (upstream[k, i] - pull)
            first = last + 1
    return result, by_white


@_compiled(2, 3, 2)
def coloured(white: Floats, covariances: Floats, upstream: Floats) -> tuple[Floats, ...]:
    """The gradient passes through the Cholesky factorisation as in Murray 2016."""
    count, d = white.shape
    result, by_white, by_covariance = np.zeros((count, d)), np.zeros((count, d)), np.zeros((count, d, d))
    factors, inner = np.zeros((3, d, d)), np.zeros((d, d))
    for k in range(count):
        _factorise(covariances[k], True, factors)
        for j in range(d):
            for i in range(j, d):
                result[k, i] += factors[_ROOT, i, j] * white[k, j]
                by_white[k, j] += factors[_ROOT, i, j] * upstream[k, i] if len(upstream) else 0.0
            for i in range(j + 1):
                inner[i, j] = inner[j, i] = by_white[k, j] * white[k, i] / 2
        pull = _product(factors[_WHITENING].T, _product(inner, factors[_WHITENING]))
        for i in range(d):
            for j in range(d):
                by_covariance[k, i, j] = pull[i, j]
    return result, by_white, by_covariance


@_compiled(1, 2, 2, numba.boolean, numba.float64[:, ::1], numba.float64[:, :, ::1])
def _factorise_seen(
    row: Floats, covariance: Floats, error: Floats, full: bool, total: Floats, out: Floats
) -> float:
    """Write the precision of the row's measured cells, with zeros for the others, and return their log height."""
    d, n_seen = len(row), 0
    for i in range(d):
        for j in range(0 if full else i, i + 1):
            total[i, j] = 1.0 * (i == j) if math.isnan(row[i] + row[j]) else covariance[i, j] + error[i, j]
    log_det = _factorise(total, full, out)
    for i in range(d):
        if math.isnan(row[i]):
            out[_PRECISION, i, i] = 0.0
        else:
            n_seen += 1
    return -(log_det + n_seen * _LOG_TWO_PI) / 2


@_compiled(2, 2, 3, 4, 3, 1, 1)
def mixture_rows(
    values: Floats,
    weights: Floats,
    means: Floats,
    covariances: Floats,
    errors: Floats,
    full: Floats,
    upstream: Floats,
) -> tuple[Floats, ...]:
    (n, d), count, is_full = values.shape, weights.shape[1], full[0] > 0
    for length in (len(weights), len(means), len(covariances), len(errors)):
        if length != 1 and length != n:
            raise ValueError(
                "The mixture's rows differ in number from its weights, means, labels or errors. Set them all."
            )
    densities, terms, by_value = np.zeros(n), np.zeros((n, count)), np.zeros((n, d))
    by_weight, by_mean, by_covariance = (
        np.zeros(weights.shape),
        np.zeros(means.shape),
        np.zeros(covariances.shape),
    )
    offset, pull, total, factors = np.zeros(d), np.zeros(d), np.zeros((d, d)), np.zeros((3, d, d))
    # Whether a row has errors or covariances of its own, or other empty cells than the row before.
    fresh = np.zeros(n)
    for row in range(n):
        fresh[row] = row == 0 or len(covariances) > 1 or len(errors) > 1
        for i in range(d):
            fresh[row] += math.isnan(values[row, i]) != math.isnan(values[row - 1, i])
    height = log_weight = 0.0
    for backwards in range(2 if len(upstream) else 1):
        for k in range(count):
            for row in range(n):
                at_weight, at_mean = min(row, len(weights) - 1), min(row, len(means) - 1)
                own = min(row, len(covariances) - 1)
                if fresh[row]:
                    error = errors[min(row, len(errors) - 1)]
                    height = _factorise_seen(values[row], covariances[own, k], error, is_full, total, factors)
                for i in range(d):
                    offset[i] = 0.0 if math.isnan(values[row, i]) else values[row, i] - means[at_mean, k, i]
                distance = 0.0
                for i in range(d):
                    image = 0.0
                    for j in range(0 if is_full else i, d if is_full else i + 1):
                        image += factors[_PRECISION, i, j] * offset[j]
                    pull[i], distance = image, distance + image * offset[i]
                if not backwards:
                    log_weight = math.log(weights[row, k]) if at_weight == row else log_weight
                    terms[row, k] = log_weight + height - distance / 2
                elif weights[at_weight, k] > 0:
                    share = upstream[row] * math.exp(terms[row, k] - densities[row])
                    by_weight[at_weight, k] += share / weights[at_weight, k]
                    for i in range(d):
                        by_mean[at_mean, k, i] += share * pull[i]
                        by_value[row, i] -= share * pull[i]
                        for j in range(0 if is_full else i, d if is_full else i + 1):
                            by_covariance[own, k, i, j] += (
                                share * (pull[i] * pull[j] - factors[_PRECISION, i, j]) / 2
                            )
        for row in range(0 if backwards else n):
            peak, mass = -1e300, 0.0
            for k in range(count):
                peak = max(peak, terms[row, k])
            for k in range(count):
                mass += math.exp(terms[row, k] - peak)
            densities[row] = peak + math.log(mass)
    return densities, terms, by_value, by_weight, by_mean, by_covariance
