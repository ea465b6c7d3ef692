"""Groups that are far from Gaussian. Each recipe gives the rows of each group."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import pi
from numpy.random import Generator

Point = Sequence[float]


def _blob(rng: Generator, n: int, centre: Point, spread: float) -> np.ndarray:
    return rng.normal(centre, spread, (n, len(centre)))


def _box(rng: Generator, n: int, low: Point, high: Point) -> np.ndarray:
    return rng.uniform(low, high, (n, len(low)))


def _sphere(rng: Generator, n: int, d: int) -> np.ndarray:
    directions = rng.normal(size=(n, d))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _ball(rng: Generator, n: int, centre: Point, radius: float) -> np.ndarray:
    return centre + radius * _sphere(rng, n, len(centre)) * rng.random((n, 1)) ** (1 / len(centre))


def _arc(rng: Generator, n: int, radius: float, spread: float, ends: Point = (0, 2 * pi)) -> np.ndarray:
    angles = rng.uniform(*ends, n)
    return rng.normal(radius * np.column_stack([np.cos(angles), np.sin(angles)]), spread)


def _path(rng: Generator, n: int, corners: Sequence[Point], spread: float) -> np.ndarray:
    places = rng.uniform(0, len(corners) - 1, n)
    rows = np.column_stack([np.interp(places, range(len(corners)), axis) for axis in np.transpose(corners)])
    return rng.normal(rows, spread)


def _spiral(rng: Generator, n: int, phase: float) -> np.ndarray:
    radii = np.sqrt(rng.uniform(1.5**2, 7.5**2, n))
    return rng.normal(radii[:, None] * np.column_stack([np.cos(radii + phase), np.sin(radii + phase)]), 0.15)


def _banana(rng: Generator, n: int) -> np.ndarray:
    along, across = rng.normal(size=(2, n))
    return np.column_stack([along, 0.4 * across + 0.6 * along**2])


Recipes = dict[str, Callable[[Generator], list[np.ndarray]]]
# The constants of the rule were chosen on other rows from these recipes.
SEEN: Recipes = {
    "moons": lambda r: [
        _arc(r, 250, 1, 0.08, (0, pi)),
        _arc(r, 250, 1, 0.08, (pi, 2 * pi)) + np.array([1, 0.5]),
    ],
    "two rings": lambda r: [_arc(r, 500, 1, 0.06), _arc(r, 500, 0.5, 0.06)],
    "two spirals": lambda r: [_spiral(r, 300, 0), _spiral(r, 300, pi)],
    "core and shell": lambda r: [_blob(r, 400, [0, 0, 0], 0.5), r.normal(5 * _sphere(r, 400, 3), 0.1)],
    "two slabs": lambda r: [_box(r, 500, [0, 0], [1, 2]), _box(r, 500, [1.2, 0.3], [2.2, 2.3])],
    "four discs": lambda r: [
        _ball(r, 300, [0, 0], 2),
        _ball(r, 100, [3.2, 0], 1),
        _ball(r, 200, [0, 4], 1.5),
        _ball(r, 40, [4, 4], 0.6),
    ],
    "skewed in 8 columns": lambda r: [r.gamma(2, size=(400, 8)) + 8 * corner for corner in np.eye(8)[:3]],
    "one log-normal": lambda r: [r.lognormal(0, 0.7, (1000, 3))],
    "one banana": lambda r: [_banana(r, 700)],
    "one square": lambda r: [_box(r, 800, [0, 0], [1, 1])],
    "one ring": lambda r: [_arc(r, 600, 3, 0.25)],
}
# These had no part in that choice.
UNSEEN: Recipes = {
    "three stripes": lambda r: [_box(r, 300, [0, level], [10, level + 0.6]) for level in range(3)],
    "horseshoe round two blobs": lambda r: [
        _arc(r, 200, 5, 0.3, (-0.3 * pi, 1.3 * pi)),
        _blob(r, 100, [-1.6, 0], 0.6),
        _blob(r, 100, [1.6, 0], 0.6),
    ],
    "letters": lambda r: [
        _path(r, 200, [[0, 2], [0, 0], [1.2, 0]], 0.08),
        _path(r, 200, [[1.6, 2], [2.4, 0], [3.2, 2]], 0.08),
        _path(r, 300, [[4, 2], [5.4, 2], [4, 0], [5.4, 0]], 0.08),
    ],
    "nested bananas": lambda r: [_banana(r, 400), _banana(r, 400) + np.array([0, 3])],
    "five balls in 4 columns": lambda r: [_ball(r, 150, 2 * corner, 1) for corner in np.eye(5, 4)],
    "two log-normals": lambda r: [r.lognormal(0, 0.5, (900, 2)), r.lognormal([1.8, 1.6], 0.3, (300, 2))],
    "nine squares": lambda r: [_box(r, 120, corner, np.add(corner, 0.75)) for corner in np.ndindex(3, 3)],
    "one triangle": lambda r: [r.dirichlet([1, 1, 1], 600)[:, :2]],
    "one exponential": lambda r: [r.exponential(size=(2000, 1))],
}


def make_shape(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the group of each."""
    groups = (SEEN | UNSEEN)[name](np.random.default_rng(seed))
    return np.vstack(groups), np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
