"""Compiled arithmetic and random draws for small matrices and truncated Gaussians, all written into arrays that the caller owns.

Triangular matrices are lower, and only the lower half of a symmetric one is read or written. Where `full` is
false the matrices are diagonal, and nothing else is touched.
"""

import math

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.compiled import inlined_step, step
from bayesmix.core.covariance_types import FULL, SPHERICAL
from bayesmix.core.truncated import LOG_TWO_PI

# Loops over rows take this many at a time, so that the terms of all components stay in the processor's cache.
ROWS_AT_A_TIME = 256
# The least Gamma draw: its square and its reciprocal are still floats.
TINY = 1e-150
# A covariance is singular if the other columns leave less than this share of one's variance.
SINGULAR = 1e-12
# Tied rows can draw a variance towards zero for ever. This is its floor, as a share of what it would otherwise be.
LEAST_VARIANCE = 1e-20
_FAR, _NARROW = 30.0, 1e-5  # past these a difference of tails has too few digits left
_MOST_TRIES = 200  # each succeeds about a third of the time or more, so only NaN gets this far


@inlined_step
def exp_of_negative(x: float) -> float:
    """exp(x) to nine digits for x ≤ 0, and 0 below −40. Unlike the library's, it vectorises."""
    y = max(x, -40.0) / 64
    high = 1 / 720 + y * (1 / 5040 + y * (1 / 40320 + y * (1 / 362880 + y * (1 / 3628800 + y / 39916800))))
    result = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * high)))))
    for _ in range(6):
        result *= result
    return result if x > -40.0 else 0.0


@step
def copy_lower(source: Floats, full: bool, out: Floats) -> None:
    for i in range(len(source)):
        for j in range(0 if full else i, i + 1):
            out[i, j] = source[i, j]


@step
def cholesky(matrix: Floats, full: bool, root: Floats) -> float:
    """Factor `matrix` as root·rootᵀ, in place if the two are one, and return its log determinant."""
    log_det = 0.0
    for i in range(len(matrix)):
        first = 0 if full else i
        for j in range(first, i + 1):
            rest = matrix[i, j]
            for k in range(first, j):
                rest -= root[i, k] * root[j, k]
            if j < i:
                root[i, j] = rest / root[j, j]
            else:
                # Rounding can take the pivot of a nearly singular matrix below zero.
                rest = max(rest, 1e-15 * matrix[i, i])
                root[i, i] = math.sqrt(rest)
                log_det += math.log(rest)
    return log_det


@step
def invert_triangle(triangle: Floats, full: bool, out: Floats) -> None:
    """The inverse, in place if the two are one."""
    for i in range(len(triangle)):
        reciprocal = 1.0 / triangle[i, i]
        for j in range(0 if full else i, i):
            total = 0.0
            for k in range(j, i):
                total -= triangle[i, k] * out[k, j]
            out[i, j] = total * reciprocal
        out[i, i] = reciprocal


@step
def gram(triangle: Floats, full: bool, out: Floats, keep: float) -> None:
    """out ← keep·out + triangleᵀ·triangle, on both halves."""
    d = len(triangle)
    for i in range(d):
        for j in range(0 if full else i, i + 1):
            total = keep * out[i, j] if keep else 0.0
            for k in range(i, d if full else i + 1):
                total += triangle[k, i] * triangle[k, j]
            out[i, j] = out[j, i] = total


@step
def square(root: Floats, full: bool, out: Floats) -> None:
    """out ← root·rootᵀ, on both halves."""
    for i in range(len(root)):
        first = 0 if full else i
        for j in range(first, i + 1):
            total = 0.0
            for k in range(first, j + 1):
                total += root[i, k] * root[j, k]
            out[i, j] = out[j, i] = total


@step
def forward_solve(root: Floats, vector: Floats) -> None:
    """vector ← root⁻¹·vector."""
    for i in range(len(vector)):
        for j in range(i):
            vector[i] -= root[i, j] * vector[j]
        vector[i] /= root[i, i]


@step
def draw_from_precision(root: Floats, whitened: Floats, rng: np.random.Generator) -> None:
    """Overwrite root⁻¹b with a draw from N(P⁻¹b, P⁻¹), where P = root·rootᵀ."""
    d = len(whitened)
    for i in range(d - 1, -1, -1):
        whitened[i] += rng.standard_normal()
        for j in range(i + 1, d):
            whitened[i] -= root[j, i] * whitened[j]
        whitened[i] /= root[i, i]


@step
def add_noise(
    root: Floats, full: bool, factor: float, normals: Floats, out: Floats, rng: np.random.Generator
) -> None:
    """Add `factor` times a draw from N(0, root·rootᵀ) to `out`. `normals` is scratch."""
    for i in range(len(out)):
        normals[i] = factor * rng.standard_normal()
        for j in range(0 if full else i, i + 1):
            out[i] += root[i, j] * normals[j]


@step
def draw_gamma(shape: float, rng: np.random.Generator) -> float:
    """Gamma(shape, 1), kept above zero, to which a small shape underflows."""
    return max(rng.standard_gamma(shape), TINY)


@step
def draw_wishart_root(form: int, dof: float, rate: Floats, out: Floats, rng: np.random.Generator) -> None:
    """A triangle W with WᵀW ~ Wishart(dof, rate⁻¹), by the decomposition of Bartlett 1933 in reverse order.

    For the other forms WᵀW is χ²(dof) over the diagonal of `rate`: one draw a column, or one for all.
    """
    d, full = len(rate), form == FULL
    cholesky(rate, full, out)
    invert_triangle(out, full, out)
    chi = 0.0
    for i in range(d - 1, -1, -1):
        if form != SPHERICAL or i == d - 1:
            chi = math.sqrt(2 * draw_gamma((dof - (d - 1 - i if full else 0)) / 2, rng))
        first = 0 if full else i
        for j in range(first, i + 1):
            out[i, j] *= chi
        for k in range(first, i):
            normal = rng.standard_normal()
            for j in range(k + 1):
                out[i, j] += normal * out[k, j]


@inlined_step
def draw_below(count: int, rng: np.random.Generator) -> int:
    """A uniform integer in range(count)."""
    return min(int(rng.random() * count), count - 1)


@inlined_step
def draw_index(odds: Floats, rng: np.random.Generator) -> int:
    """An index with probability in proportion to `odds`."""
    total = 0.0
    for index in range(len(odds)):
        total += odds[index]
    rest, chosen = total * rng.random(), 0
    for index in range(len(odds)):
        if odds[index] > 0:
            chosen = index
            rest -= odds[index]
            if rest < 0:
                break
    return chosen


@step
def log_mass(low: float, high: float) -> float:
    """log P(low < Z < high)."""
    near, far = max(low, -high), max(high, -low)
    if far - near < _NARROW:
        return math.log(max(far - near, 1e-300)) - (near + far) ** 2 / 8 - LOG_TWO_PI / 2
    if near > _FAR:
        inside = -math.expm1((near - far) * (near + far) / 2)
        return math.log(inside / near) - near**2 / 2 - LOG_TWO_PI / 2
    beyond = math.erfc(far * math.sqrt(0.5)) if far < math.inf else 0.0
    return math.log((math.erfc(near * math.sqrt(0.5)) - beyond) / 2)


@step
def draw_between(low: float, high: float, rng: np.random.Generator) -> float:
    """By rejection from a uniform, a Gaussian or an exponential, whichever suits the interval (Robert 1995)."""
    side = -1.0 if -low > high else 1.0
    near, far = max(low, -high), max(high, -low)
    peak = max(near, 0.0)
    for _ in range(_MOST_TRIES):
        if (far - peak) * (far + peak) < 3:
            z = near + (far - near) * rng.random()
            accepted = (z - peak) * (z + peak) < 2 * rng.standard_exponential()
        elif near < 0.3:
            z = rng.standard_normal() if near < 0 else abs(rng.standard_normal())
            accepted = near < z < far
        else:
            rate = (near + math.sqrt(near**2 + 4)) / 2
            z = near + rng.standard_exponential() / rate
            accepted = z <= far and (z - rate) ** 2 < 2 * rng.standard_exponential()
        if accepted:
            return side * z
    return side * peak
