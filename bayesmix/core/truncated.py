"""The probability and the moments of a Gaussian within an interval, or within a box.

An interval is exact. A box is by expectation propagation (Cunningham, Hennig & Lacoste-Julien 2011), whose first
pass is the sequential conditioning of Mendell & Elston 1974. A fixed number of passes keeps the result a smooth
function of the parameters, and the same for a row whatever rows come with it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.core.arrays import Floats

LOG_TWO_PI = np.log(2 * np.pi)
# In standard deviations. Past these a difference of distribution functions has too few digits left.
_FAR, _NARROW = 30.0, 0.01
_UNBOUNDED = 1e100  # stands for infinity, so that a product with a zero density is zero
_LEAST_VARIANCE = 1e-6  # of the variance before truncation, so that a site can be divided out again
# A second pass lets each cell see those after it, and a third would change a log probability by under 0.002.
# The second costs three times the first, so a box of more cells than this gets the first alone.
_MOST_REFINED = 8


Truncated = tuple[Floats, Floats, Floats]  # the log probability, mean and variance
# The Gaussian factor that stands in for one interval: a centre, its log height and slope there, and a precision.
_Site = tuple[Floats, Floats, Floats, Floats]


@np.errstate(all="ignore")
def in_interval(mean: Floats, variance: Floats, low: Floats, high: Floats) -> Truncated:
    """Elementwise, for ends that may be infinite."""
    deviation = np.sqrt(variance)
    below = (np.maximum(low, -_UNBOUNDED) - mean) / deviation
    above = (np.minimum(high, _UNBOUNDED) - mean) / deviation
    # The lower tail keeps its digits, so an interval above the mean is mirrored.
    side = np.copysign(deviation, -(below + above))
    log_probability, shift, ratio = _standard(np.minimum(below, -above), np.minimum(above, -below))
    return log_probability, mean + side * shift, variance * ratio


def _standard(a: Floats, b: Floats) -> Truncated:
    """Of a standard Gaussian between a and b, where a + b ≤ 0."""
    lower, upper = np.maximum(a, -_FAR - 7), np.minimum(b, _FAR)
    mass = special.ndtr(upper) - special.ndtr(lower)
    at_a = np.exp(-0.5 * (lower * lower + LOG_TWO_PI)) / mass
    at_b = np.exp(-0.5 * (upper * upper + LOG_TWO_PI)) / mass
    mean = at_a - at_b
    found = np.log(mass), mean, 1 + lower * at_a - upper * at_b - mean * mean
    for where, limit in ((b < -_FAR, _far), (b - a < _NARROW, _narrow)):
        if where.any():
            for whole, part in zip(found, limit(a[where], b[where]), strict=True):
                whole[where] = part
    return found


def _exponential(rate: Floats, width: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of an exponential distribution cut off at `width`."""
    decay = rate * width
    gentle = decay < 1e-2
    mean = np.where(gentle, width * (0.5 - decay / 12), 1 / rate - width / np.expm1(decay))
    return mean, np.where(gentle, width**2 / 12, 1 / rate**2 - (width / 2 / np.sinh(decay / 2)) ** 2)


def _far(a: Floats, b: Floats) -> Truncated:
    """Far out, the density falls from the near end almost exponentially."""
    depth, variance = _exponential(-b, b - a)
    log_ratio = (b - a) * (a + b) / 2 + np.log(b / a)
    return special.log_ndtr(b) + np.log(-np.expm1(log_ratio)), b - depth, variance


def _narrow(a: Floats, b: Floats) -> Truncated:
    """Across a narrow interval the log density is almost a straight line."""
    width, middle = np.maximum(b - a, 1e-150), (a + b) / 2
    depth, variance = _exponential(-middle, width)
    tilt = np.log(special.exprel(middle * width)) - middle * width / 2 - width**2 / 24
    return np.log(width) + tilt - (middle**2 + LOG_TWO_PI) / 2, b - depth, variance


class Box(NamedTuple):
    """Gaussians within their boxes. Each covariance is its first one less Σ shrinkages[k] · columns[k] columns[k]ᵀ."""

    log_probability: Floats  # (...)
    mean: Floats  # (u, ...)
    columns: Floats  # (steps, u, ...)
    shrinkages: Floats  # (steps, ...)


def in_box(mean: Floats, covariance: Floats, low: Floats, high: Floats) -> Box:
    """For means and ends (u, ...), and covariances (u, u, ...).

    A step gives one cell the moments that its interval implies, and keeps the others' regression on it. Only the
    column of the covariance that the next step needs is ever worked out.
    """
    n_steps = len(mean) * (2 if 1 < len(mean) <= _MOST_REFINED else 1)
    log_probability, mean = np.zeros(mean.shape[1:]), mean.copy()
    columns, shrinkages = np.empty((n_steps, *mean.shape)), np.empty((n_steps, *mean.shape[1:]))
    sites: list[_Site | None] = [None] * len(mean)
    for step in range(n_steps):
        cell = step % len(mean)
        lost = np.einsum("ki...,k...->i...", columns[:step], shrinkages[:step] * columns[:step, cell])
        column = np.subtract(covariance[cell], lost, out=columns[step])
        centre, variance, removed = _without_site(mean[cell], column[cell], sites[cell])
        log_mass, inside, narrowed = in_interval(centre, variance, low[cell], high[cell])
        log_probability += log_mass - removed
        narrowed = np.maximum(narrowed, _LEAST_VARIANCE * variance)
        slope = (inside - centre) / variance
        height = log_mass + (np.log(variance / narrowed) + slope * slope * variance) / 2
        sites[cell] = inside, height, slope, 1 / narrowed - 1 / variance
        shrinkages[step] = (1 - narrowed / column[cell]) / column[cell]
        mean += column * ((inside - mean[cell]) / column[cell])
    return Box(log_probability, mean, columns, shrinkages)


def _without_site(
    mean: Floats, variance: Floats, site: _Site | None
) -> tuple[Floats, Floats, Floats | float]:
    """A cell's mean and variance given the other intervals alone, and the log of its site's mean under them."""
    if site is None:
        return mean, variance, 0.0
    centre, own_height, own_slope, precision = site
    offset = mean - centre
    slope = own_slope - precision * offset
    kept = np.maximum(1 - precision * variance, _LEAST_VARIANCE**2)
    wider = variance / kept
    height = own_height + offset * (own_slope + slope) / 2
    return mean - slope * wider, wider, height + (np.log(kept) - slope * slope * wider) / 2
