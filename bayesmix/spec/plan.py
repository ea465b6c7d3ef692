"""How much work a default fit does: one budget, which each engine divides by the cost of its own step.

Costs are nominal seconds on one core. They come from a formula and not a clock, so a seed gives the same answer on
any machine. The budget grows as the square root of the cost of a step, so a larger problem gets more time and fewer
steps.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells
from bayesmix.core.run import LEAST_ESS, Run
from bayesmix.spec.specification import Specification

# Where K is unknown, about this many components are in use.
TYPICAL_COUNT = 5
# An engine may spend these seconds on a problem whose pass over the rows costs no more than these.
_BUDGET, _CHEAP_PASS = 1.0, 2e-5
# Enough for EM to tell good starts from bad ones. Longer and wider tables get somewhat more.
_SEARCH_ROWS = 2000
# Chains keep draws of about so many numbers in all, since relabelling one costs more than a sweep.
_KEPT_NUMBERS = 1e6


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
        a_pass = self.n_rows * self.count * self.row_seconds
        return _BUDGET * math.sqrt(max(1.0, a_pass / _CHEAP_PASS))

    def most_seconds(self, for_count: bool) -> float:
        """What chains may spend in all. K mixes far more slowly than the groups and the density do."""
        return max(12 * _BUDGET, 2.5 * self.seconds) if for_count else max(2 * _BUDGET, self.seconds)

    def affordable(self, seconds_each: float, least: int, most: int, share: float = 1.0) -> int:
        """How many steps of that cost a `share` of the budget pays for, within limits."""
        return int(np.clip(share * self.seconds / seconds_each, least, most))

    @property
    def search_rows(self) -> int:
        """How many rows EM compares its starts on."""
        return round(
            _SEARCH_ROWS * max(1, self.n_rows / (10 * _SEARCH_ROWS)) ** (1 / 3) + 50 * self.n_features
        )

    @property
    def pilot_rows(self) -> int:
        """How many rows chains are first tuned on, if the table has over twice as many."""
        return 2 * self.search_rows

    @property
    def most_searched(self) -> int:
        """The largest K that EM may widen to: one step at every K up to it takes a tenth of the budget."""
        return int(math.sqrt(2 * self.seconds / 10 / self.step_seconds(on_points=True)))

    def step_seconds(self, *, diagonal: bool = False, on_points: bool = False) -> float:
        """The cost of one component in a step of EM, on all rows as observed or on the search's points."""
        d = self.n_features
        matrices = 1e-9 * (1000 + 40 * d * d + d**3)
        if on_points:
            return matrices + min(self.n_rows, self.search_rows) * self.row_seconds
        # Correlated intervals are worked out one after another, and independent ones are looked up.
        return matrices + self.n_rows * (self.row_seconds + self.inexact_seconds * (0.1 if diagonal else 2))

    def n_chains(self, run: Run, seconds_per_sweep: float) -> int:
        """Half of the usual number, if that is left open and the budget cannot pay for the fewest sweeps of them all."""
        is_dear = run.chains * LEAST_ESS * seconds_per_sweep > 2 * self.seconds
        return run.chains // 2 if is_dear and "chains" in run.planned else run.chains

    def most_draws(self, n_chains: int) -> int:
        """That a chain keeps, if that is left open."""
        numbers = n_chains * self.count * (self.n_features + 3) ** 2
        return int(np.clip(_KEPT_NUMBERS / numbers, LEAST_ESS, Run.draws))

    def lengths(
        self, run: Run, seconds_per_sweep: float, share: float, least_thin: int, most_thin: int
    ) -> tuple[int, int, int]:
        """The `draws`, `tune` and `thin` of a first run: as given, or else for a `share` of the budget.

        A third of the sweeps are tuning. Giving more of anything lengthens the run, and shortens nothing else.
        """
        n_chains = min(run.chains, Run.chains)
        most_thin = max(most_thin, least_thin)
        sweeps = self.affordable(
            n_chains * seconds_per_sweep, LEAST_ESS // 2, most_thin * Run.draws, 2 / 3 * share
        )
        draws = min(max(sweeps // least_thin, LEAST_ESS // 2), self.most_draws(n_chains))
        thin = min(round(sweeps / draws), most_thin)
        tuning = max(draws * thin // 2, LEAST_ESS)
        if "draws" not in run.planned:
            draws, thin = run.draws, max(min(thin, sweeps // run.draws), 1)
        elif run.thin:
            draws = int(np.clip(sweeps // run.thin, draws, Run.draws))
        tune = min(-(-tuning // min(thin, run.thin or thin)), Run.tune) if "tune" in run.planned else run.tune
        thin, lengths = run.thin or thin, {"draws": draws, "tune": tune}
        if (limit := run.max_sweeps) and draws + tune > limit:
            planned = sum(n for name, n in lengths.items() if name in run.planned)
            room = limit - (draws + tune - planned)
            draws, tune = (n * room // planned if name in run.planned else n for name, n in lengths.items())
        draws = max(draws, 1)
        return draws, tune, min(thin, limit // (draws + tune)) if limit else thin


def plan(spec: Specification, n_rows: int | None = None) -> Plan:
    """The plan for a specification, or for `n_rows` rows like its own."""
    count = sum(each[0] if len(each) == 1 else min(each[-1], TYPICAL_COUNT) for each in spec.counts)
    return plan_for_rows(
        spec.X, spec.cells, spec.categories, len(spec.X) if n_rows is None else n_rows, count
    )


def plan_for_rows(
    X: Floats, cells: Cells | None, categories: Categories | None, n_rows: int, count: int = TYPICAL_COUNT
) -> Plan:
    """The plan for `n_rows` rows like these."""
    d = X.shape[1]
    products = d * d + (0 if categories is None else 8 * len(categories.sizes))
    inexact = np.isnan(X) if cells is None else ~cells.exact
    nanoseconds = (80 * inexact.sum() + (30 + products) * inexact.any(axis=1).sum()) / max(len(inexact), 1)
    if cells is not None and cells.errors is not None:
        # Each row has a covariance of its own to factorise.
        nanoseconds += 100 + products * d
    return Plan(n_rows, d, count, 1e-9 * (4 + products / 8), 1e-9 * nanoseconds)
