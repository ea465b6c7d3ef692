"""A standard Gaussian within an interval, for compiled code."""

import math

import numpy as np

from bayesmix.core.compiled import step

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_FAR, _NARROW = 30.0, 1e-5  # past these a difference of tails has too few digits left
_MOST_TRIES = 200  # each succeeds about a third of the time or more, so only NaN gets this far


@step
def log_mass(low: float, high: float) -> float:
    """log P(low < Z < high)."""
    near, far = max(low, -high), max(high, -low)
    if far - near < _NARROW:
        return math.log(max(far - near, 1e-300)) - (near + far) ** 2 / 8 - HALF_LOG_TWO_PI
    if near > _FAR:
        inside = -math.expm1((near - far) * (near + far) / 2)
        return math.log(inside / near) - near**2 / 2 - HALF_LOG_TWO_PI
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
