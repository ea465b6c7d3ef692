"""The simulated data sets of the study. A design's number and the run's seed fix every row of it."""

from dataclasses import dataclass
from itertools import product

import numpy as np

SIZES, DIMENSIONS, COUNTS = (30, 100, 300, 1000, 3000), (1, 2, 5), (1, 2, 3, 4, 5)
SHAPES = ("Gaussian",) * 8 + ("skewed",) * 3 + ("heavy-tailed",) * 3
SEPARATIONS = (3.0, 4.5, 6.0)
N_HELD_OUT = 1000


@dataclass(frozen=True)
class Design:
    """`separation` is the distance between neighbouring means, in standard deviations of a typical cluster."""

    number: int
    n: int
    d: int
    K: int
    shape: str
    separation: float
    weights: str
    covariances: str


def designs(seed: int) -> list[Design]:
    """Every size, dimension, count and shape, with the other factors at random, in random order."""
    rng, cells = np.random.default_rng(seed), list(product(SIZES, DIMENSIONS, COUNTS, SHAPES))
    return [
        Design(
            number,
            *cells[cell],
            float(rng.choice(SEPARATIONS)),
            str(rng.choice(["equal", "unequal"])),
            str(rng.choice(["equal", "varying"])),
        )
        for number, cell in enumerate(rng.permutation(len(cells)))
    ]


def _means(design: Design, rng: np.random.Generator) -> np.ndarray:
    means = [np.zeros(design.d)]
    while len(means) < design.K:
        direction = rng.normal(size=design.d)
        mean = means[rng.integers(len(means))] + design.separation * direction / np.linalg.norm(direction)
        if min(np.linalg.norm(mean - other) for other in means) > 0.999 * design.separation:
            means.append(mean)
    return rng.permutation(means)


def _noise(shape: str, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """With unit variance: Gamma(4) in each direction, which has skewness 1, or Student's t with 5 dof."""
    if shape == "skewed":
        return (rng.gamma(4, size=size) - 4) / 2
    if shape == "heavy-tailed":
        return rng.normal(size=size) * np.sqrt(3 / rng.chisquare(5, (size[0], 1)))
    return rng.normal(size=size)


def simulate(design: Design, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(rows, their clusters, held-out rows). Unequal weights fall geometrically to a fifth."""
    rng, d, count = np.random.default_rng([seed, design.number]), design.d, design.K
    weights = np.geomspace(1, 0.2 if design.weights == "unequal" else 1, count)
    roots = np.array(
        [np.linalg.qr(rng.normal(size=(d, d)))[0] * np.exp(rng.normal(0, 0.3, d)) for _ in range(count)]
    )
    if design.covariances == "equal":
        roots[:] = roots[0] / abs(np.linalg.det(roots[0])) ** (1 / d)
    labels = rng.choice(count, design.n + N_HELD_OUT, p=weights / weights.sum())
    labels[:count] = range(count)
    noise = _noise(design.shape, (len(labels), d), rng)
    rows = _means(design, rng)[labels] + np.einsum("nij,nj->ni", roots[labels], noise)
    return rows[: design.n], labels[: design.n], rows[design.n :]
