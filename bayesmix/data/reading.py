"""What a column's ties show: a grid, a limit or a pile. The user may state the first two."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.exceptions import Note
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import listing
from bayesmix.data.recording import Recording, counts_at

FEWEST_TIES = 10  # in a pile of values or of rows
_FEW_LEVELS = 3  # so few values show no pattern: they lie on some grid by accident
_WIDEST_CODING = 5.5  # codes are at most five units of their last digit apart, as in 0, 0.5 and 1
_MOST_SCALE_POINTS = 11  # as from 0 to 10
# Of a column's spread: too narrow to hide a group, and near enough to share a prior with the rest.
_PILE_WIDTH = 0.1


class Rules(NamedTuple):
    """The user's `screen`, `rounding` and `censoring`, and whether the engine takes intervals."""

    screen: bool = True
    rounding: Any = "auto"
    censoring: Any = "auto"
    intervals: bool = False

    @property
    def finds_limits(self) -> bool:
        as_they_are = not self.screen and (self.rounding is None or self.rounding is False)
        return self.intervals and is_auto(self.censoring) and not as_they_are

    @property
    def states_limits(self) -> bool:
        return not (self.censoring is None or self.censoring is False or is_auto(self.censoring))


class Tally(NamedTuple):
    """A column's distinct values in rising order, and how often each comes."""

    levels: Floats
    counts: Ints

    @classmethod
    def of(cls, column: Floats) -> Self:
        return cls(*np.unique(column[~np.isnan(column)], return_counts=True))

    def without(self, dropped: np.ndarray) -> "Tally":
        return Tally(self.levels[~dropped], self.counts[~dropped])

    @property
    def companions(self) -> float:
        """How many other rows share a row's value, on average."""
        return float(self.counts @ (self.counts - 1.0) / max(self.counts.sum(), 1))

    @property
    def piles(self) -> Floats:
        """The values that are tied far more often than the others. Two side by side are points of a grid."""
        often = standing_out(self.counts)
        return self.levels[often[~(np.isin(often + 1, often) | np.isin(often - 1, often))]]

    @property
    def step(self) -> float:
        """Of the even grid that the values lie on, or 0 if there is none or they have no ties."""
        if len(self.levels) < 2 or self.counts.max() == 1:
            return 0.0
        gaps = np.diff(self.levels)
        if (
            len(self.levels) <= _FEW_LEVELS
            and 0 < (digit := _last_digit(self.levels)) < gaps.max() / _WIDEST_CODING
        ):
            return digit
        multiples = gaps / np.quantile(gaps, 0.25, method="lower")
        on_grid = (np.abs(multiples - np.round(multiples)) < 0.02) & (multiples > 0.5)
        return float(np.median(gaps[np.abs(multiples - 1) < 0.02])) if on_grid.mean() >= 0.85 else 0.0

    @property
    def is_regular(self) -> bool:
        """Whether most gaps are like the next, as on a grid or its logs. Among random values, one in five is."""
        gaps = np.diff(self.levels)
        return len(gaps) < 2 or bool((abs(np.diff(np.log(gaps))) < np.log(1.5)).mean() > 0.5)

    @property
    def grid(self) -> Recording:
        """The intervals that the values stand for, whether or not the steps are even."""
        if len(self.levels) < 2 or not self.companions:
            return Recording()
        if step := self._heaping_step or self.step:
            return Recording(step)
        gaps = np.diff(self.levels)
        before, after = np.append(np.inf, gaps[:-1]), np.append(gaps[1:], np.inf)
        # A gap between groups is no step. The grid goes on for one step into it from either side.
        into = (self.levels[:-1] + before)[gaps > 4 * before], (self.levels[1:] - after)[gaps > 4 * after]
        typical = np.median(np.repeat(np.gradient(self.levels), self.counts))
        return Recording(float(typical), levels=tuple(np.union1d(self.levels, np.hstack(into)).tolist()))

    @property
    def _heaping_step(self) -> float:
        """The coarser step that most rows were rounded to, as when heights are given to the nearest five."""
        if self.companions < FEWEST_TIES:
            return 0.0
        rare = self.counts < self.companions / 2
        heaps, others = self.without(rare), self.without(~rare)
        if len(heaps.levels) <= _FEW_LEVELS or not rare.any() or not (step := heaps.step):
            return 0.0
        # Values that fill the gaps are a quarter of a step away on average. Those of tight groups are nearer.
        offsets = (others.levels - heaps.levels[0]) / step
        return step * bool(np.average(abs(offsets - offsets.round()), weights=others.counts) > 0.2)

    def is_coarse(self, grid: Recording) -> bool:
        """Whether groups are only a few steps wide, with enough rows on each value for its interval to matter."""
        n_rows, companions = self.counts.sum(), self.companions
        if not grid.step:
            return False
        if n_rows < 30:
            # Among few rows some ties come by chance, so only a column of two or three values counts.
            return bool(companions >= max(2, n_rows / 4))
        places = np.searchsorted(grid.levels, self.levels) * 1.0 if grid.levels else self.levels / grid.step
        above = np.dot(self.counts, counts_at(places + 1, places, self.counts, 1))
        here = np.dot(self.counts, counts_at(places, places, self.counts, 1))
        # In a group of standard deviation σ the ratio of the two is exp(−step² / 4σ²), however many groups there are.
        narrow = above < np.exp(-1 / (4 * 3.0**2)) * (here - n_rows)
        return bool(companions >= n_rows / 8 or (narrow and companions >= 15))

    def is_rating_scale(self, step: float) -> bool:
        """Whether the grid has few points between the column's ends, and most of them are used."""
        n_points = round(np.ptp(self.levels) / step) + 1 if step else 0
        return 1 < n_points <= _MOST_SCALE_POINTS and n_points / 2 < len(self.levels) <= n_points


def tallies_of(names: Sequence[str], values: Floats) -> dict[str, Tally]:
    return dict(zip(names, map(Tally.of, values.T), strict=True))


def standing_out(counts: Ints) -> Ints:
    """The positions of the counts of repeats that are far above the rest. Those from rounding fall off smoothly."""
    order = np.argsort(-counts, kind="stable")
    top = counts[order[: min(11, len(counts) // 2) * (len(counts) >= 10)]]
    cliffs = np.flatnonzero((top[:-1] >= FEWEST_TIES) & (top[:-1] >= 5 * top[1:]))
    return order[: cliffs.max(initial=-1) + 1]


def _last_digit(levels: Floats) -> float:
    """The place of the last digit, if the values are whole or were written with up to three decimals; else 0."""
    for digit in (1.0, 0.1, 0.01, 0.001):
        units = levels / digit
        if (np.abs(units - np.round(units)) < 1e-4).all() and np.diff(units).min() > 0.5:
            return digit
    return 0.0


def read_columns(tallies: Mapping[str, Tally], rules: Rules) -> dict[str, Recording]:
    """The columns that are not exact."""
    names = list(tallies)
    steps = {} if is_auto(rules.rounding) else _stated_steps(rules.rounding, names)
    limits = _stated_limits(rules.censoring, names) if rules.states_limits else {}
    recordings = {}
    for name, tally in tallies.items():
        stated = Recording(steps.get(name, 0.0), *limits.get(name, ()))
        if len(tally.levels) and any(at.all() for at in stated.at_limits(tally.levels)):
            raise ValueError(
                f"censoring puts every value of column {name!r} at one limit, so nothing is known of it. Check the "
                "limits, or leave the column out."
            )
        recordings[name] = _read_ties(tally, stated, rules) if tally.companions else stated
    return {name: each for name, each in recordings.items() if each != Recording()}


def _read_ties(tally: Tally, stated: Recording, rules: Rules) -> Recording:
    step = stated.step or tally.step
    on_scale = tally.is_rating_scale(step) and (stated.step or tally.is_coarse(Recording(step)))
    if on_scale and not stated.has_limit:
        if not (stated.step or is_auto(rules.rounding)):
            return stated
        low, high = tally.levels[[0, -1]].tolist()
        return Recording(step, low, high, is_scale=True) if rules.finds_limits else Recording(step)
    found = _with_limits(stated, tally) if rules.finds_limits else stated
    if not is_auto(rules.rounding):
        return found
    inside = tally.without(np.logical_or(*found.at_limits(tally.levels)))
    # Piles would make any grid look coarse, unless they are its points.
    piles = inside.piles[: 0 if inside._heaping_step else None]
    rest = inside.without(np.isin(inside.levels, piles))
    if rest.is_coarse(rest.grid):
        grid = (inside if inside.step else rest).grid
        return replace(found, step=grid.step, levels=tally.grid.levels if grid.levels else ())
    return with_piles(found, piles, inside) if len(piles) else found


def _with_limits(recording: Recording, tally: Tally) -> Recording:
    """A floor or a ceiling shows as more ties at an end than the values next to it have."""
    if len(tally.levels) <= _FEW_LEVELS:
        return recording
    for end, counts, level in (
        ("floor", tally.counts, tally.levels[0]),
        ("ceiling", tally.counts[::-1], tally.levels[-1]),
    ):
        usual = counts[1 : 1 + _FEW_LEVELS].mean()
        # Three Poisson standard deviations over twice the usual count, or over the usual if the end is the mode.
        if counts[0] >= max(5, usual * (1 if counts[0] == counts.max() else 2) + 3 * np.sqrt(usual)):
            recording = replace(recording, **{end: float(level)})  # type: ignore[arg-type]
    return recording


def with_piles(recording: Recording, piles: Floats, tally: Tally) -> Recording:
    """A component can then rest on one of these values, and its likelihood stay bounded."""
    width = max(tally.step, _PILE_WIDTH * robust_spread(tally.levels[:, None])[1][0])
    piles = np.union1d(recording.piles, piles)
    return replace(recording, piles=tuple(piles.tolist()), pile_width=float(width))


def _stated_steps(rounding: Any, names: Sequence[str]) -> dict[str, float]:
    if rounding is None or rounding is False:
        return {}
    try:
        if not isinstance(rounding, Mapping):
            rounding = dict(zip(names, np.broadcast_to(rounding, len(names)).tolist(), strict=True))
        steps = {str(name): float(step) for name, step in rounding.items()}
    except (TypeError, ValueError):
        steps = {"": -1.0}
    if not all(name in names and 0 <= step < np.inf for name, step in steps.items()):
        raise ValueError(
            f"rounding={rounding!r} must be 'auto', None, a step, or a mapping from a column ({listing(names)}) "
            "to its step."
        )
    return steps


def _stated_limits(censoring: Any, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    wanted = f"'auto', None, or a mapping from a column ({listing(names)}) to (low, high); either may be None"
    if not isinstance(censoring, Mapping):
        raise ValueError(f"censoring={censoring!r} must be {wanted}.")
    limits = {}
    for column, ends in censoring.items():
        name = str(column) if str(column) in names else f"x{column}"
        if name not in names:
            raise ValueError(f"censoring names {column!r}, which the fit does not use. It must be {wanted}.")
        try:
            low, high = ends
            limits[name] = (-np.inf if low is None else float(low), np.inf if high is None else float(high))
        except (TypeError, ValueError):
            raise ValueError(f"censoring has {ends!r} for column {column!r}. It must be {wanted}.") from None
        if not limits[name][0] < limits[name][1]:
            raise ValueError(f"censoring has {ends!r} for column {column!r}, but low must be below high.")
    return limits


def notes_on_columns(
    tallies: Mapping[str, Tally], recordings: Mapping[str, Recording], rules: Rules
) -> list[Note]:
    """What was inferred of the columns. Only a pile that may be a code, or is taken as exact, needs a look."""
    steps, scales, limits, piles = {}, {}, {}, {}
    for name, tally in tallies.items():
        each = recordings.get(name, Recording())
        if each.step and is_auto(rules.rounding):
            steps[name] = "uneven steps" if each.levels else f"step {each.step:g}"
        if each.is_scale:
            scales[name] = f"{each.floor:g} to {each.ceiling:g}"
            continue
        if each.has_limit and rules.finds_limits:
            ends = zip(("floor", "ceiling"), each.limits, strict=True)
            limits[name] = ", ".join(f"{end} {limit:g}" for end, limit in ends if limit is not None)
        inside = tally.without(np.logical_or(*each.at_limits(tally.levels)))
        if len(often := np.union1d(() if each.step else inside.piles, _detached(tally, inside))):
            count = tally.counts[np.isin(tally.levels, often)].sum()
            piles[name] = f"{listing(f'{value:g}' for value in often)} in {count:,} rows"
    how = "takes each value for" if rules.intervals else "spreads tied values over"
    texts = (
        f"Rounded to a coarse grid: {{}}. The fit {how} its rounding interval.",
        "Read as a rating scale: {}. An end point stands for anything from there on.",
        "Read as censored: {}. A value at a limit stands for anything from there on.",
        "Many rows have one value, which can make a group: {}. If it means missing, make it NaN.",
    )
    found, notes = {"rounding": steps, "scales": scales, "limits": limits, "piles": piles}, []
    for (topic, columns), text in zip(found.items(), texts, strict=True):
        if columns:
            listed = listing(f"{name} ({what})" for name, what in columns.items())
            notes.append(Note(topic, text.format(listed), columns=list(columns), routine=topic != "piles"))
    return notes


def _detached(tally: Tally, inside: Tally) -> Floats:
    """The piles at limits that lie apart from the other values, as a zero for "not measured" does."""
    if len(inside.levels) in (0, len(tally.levels)):
        return np.zeros(0)
    gap = max(robust_spread(np.repeat(*inside)[:, None])[1][0], 2 * inside.step)
    apart = (tally.levels < inside.levels[0] - gap) | (tally.levels > inside.levels[-1] + gap)
    return tally.levels[apart & (tally.counts >= FEWEST_TIES)]
