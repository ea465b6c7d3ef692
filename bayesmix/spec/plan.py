"""How much work a default fit does: one budget, which each engine divides by the cost of its own step.

Costs are nominal seconds on one core. They come from a formula and not a clock, so a seed gives the same answer on
any machine. The budget grows as the square root of the cost of a step, so a larger problem gets more time and fewer
steps.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesmix.spec.specification import Specification

# Where K is unknown, about this many components are in use.
TYPICAL_COUNT = 5
# An engine may spend these seconds on a problem whose pass over the rows costs no more than these.
_BUDGET, _CHEAP_PASS = 1.0, 2e-5


@dataclass(frozen=True)
class Plan:
    """The size of a problem, and the work that it is allowed.

    Attributes
    ----------
    n_rows, n_features : of the table that is fitted
    count : the components in use, over all classes: K, or a typical number where that is unknown
    row_seconds : the cost of weighing one row in one component, with its cells taken as points
    inexact_seconds : what intervals, empty cells and known errors add to that
    """

    n_rows: int
    n_features: int
    count: int
    row_seconds: float
    inexact_seconds: float

    @property
    def seconds(self) -> float:
        """The budget of one engine: EM's search, or the first run of all the chains."""
        a_pass = self.n_rows * self.count * (self.row_seconds + self.inexact_seconds)
        return _BUDGET * math.sqrt(max(1.0, a_pass / _CHEAP_PASS))

    def affordable(self, seconds_each: float, least: int, most: int, share: float = 1.0) -> int:
        """How many steps of that cost a `share` of the budget pays for, within limits."""
        return int(np.clip(share * self.seconds / seconds_each, least, most))


def plan(spec: Specification, n_rows: int | None = None) -> Plan:
    """The plan for a specification, or for `n_rows` rows like its own."""
    d, cells = spec.n_features, spec.cells
    count = sum(each[0] if len(each) == 1 else min(each[-1], TYPICAL_COUNT) for each in spec.counts)
    products = d * d + (0 if spec.categories is None else 8 * len(spec.categories.sizes))
    inexact = np.isnan(spec.X) if cells is None else ~cells.exact
    nanoseconds = (80 * inexact.sum() + (30 + products) * inexact.any(axis=1).sum()) / max(len(inexact), 1)
    if cells is not None and cells.errors is not None:
        # Each row has a covariance of its own to factorise.
        nanoseconds += 100 + products * d
    return Plan(
        len(spec.X) if n_rows is None else n_rows, d, count, 1e-9 * (4 + products / 8), 1e-9 * nanoseconds
    )
