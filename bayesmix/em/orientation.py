"""The orientation that components of different shapes share (EVE and VVE).

It minimises Σₖ tr(Dᵀ Wₖ D Pₖ) over orthogonal D, for diagonal precisions Pₖ. Browne & McNicholas (2014)
majorise this objective. Plane rotations (Flury & Gautschi 1986) minimise it exactly for each pair of axes,
and keep their pace when the columns' scales differ by orders of magnitude, where a majoriser crawls.

With a pair of axes held as one complex vector, a rotation is a multiplication, and all the disjoint pairs of
a round turn at once.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints


@cache
def _round_robin(size: int) -> tuple[list[Ints], list[Ints]]:
    """Orders of the axes in which every pair is adjacent once, and the shuffles from each to the next."""
    ring = size - 1 + size % 2
    orders = []
    for turn in range(ring):
        pairs = [(turn + sign * step) % ring for step in range(1, ring // 2 + 1) for sign in (1, -1)]
        orders.append(np.array([*pairs, turn, *range(ring, size)]))
    shuffles = [np.argsort(before)[after] for before, after in pairwise([np.arange(size), *orders])]
    return orders, shuffles


def _scatter_along(axes: Floats, images: Floats) -> Floats:
    """The diagonal of Dᵀ Wₖ D, from D and the products Wₖ D."""
    return np.einsum("bij,bkij->bkj", axes, images)


def common_orientation(
    scatters: Floats, counts: Floats, axes: Floats, equal_volume: Bools
) -> tuple[Floats, Floats]:
    """Improve `axes` by one rotation of every pair. Returns them, and each component's scatter along them."""
    size = axes.shape[-1]
    paired = size - size % 2
    # D, followed by each Wₖ D: a rotation turns the columns of all of them alike.
    stack = np.concatenate([axes[:, None], scatters @ axes[:, None]], axis=1)
    spreads = _scatter_along(axes, stack[:, 1:])
    sizes = np.where(equal_volume[:, None], np.exp(np.log(spreads).mean(axis=2)), counts)
    precisions = sizes[..., None] / spreads
    for order, shuffle in zip(*_round_robin(size), strict=True):
        stack = stack.take(shuffle, axis=3)
        planes = stack[..., :paired].view(complex)
        contrast = precisions[..., order[1:paired:2]] - precisions[..., order[0:paired:2]]
        pull = (_scatter_along(planes[:, 0], planes[:, 1:]) * contrast).sum(axis=1)
        planes *= np.exp(-0.5j * np.arctan2(pull.imag, pull.real))[:, None, None]
    return stack[:, 0], _scatter_along(stack[:, 0], stack[:, 1:])
