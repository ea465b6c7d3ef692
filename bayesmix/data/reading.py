"""How each column was recorded: as the user states it, or as its ties show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import listing
from bayesmix.data.recording import Recording
from bayesmix.data.rounding import grid_step, is_coarse, is_rating_scale
from bayesmix.data.rows import n_standing_out

_NEIGHBOURS = 3  # the values next to an end, whose counts show what ties rounding alone makes
_PILE_WIDTH = (
    0.1  # of a column's spread: too narrow to hide a group, and near enough to share a prior with the rest
)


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
    def standing_out(self) -> Ints:
        """The positions of the values that are tied far more often than the others."""
        order = np.argsort(-self.counts, kind="stable")
        return order[: n_standing_out(self.counts[order])]


def read_columns(values: Floats, names: Sequence[str], rules: Rules) -> tuple[dict[str, Recording], Floats]:
    """The columns that are not exact, and the step of any finer grid that each of the others lies on."""
    steps = None if is_auto(rules.rounding) else _stated_steps(rules.rounding, names)
    limits = _stated_limits(rules.censoring, names) if rules.states_limits else {}
    recordings, grid = {}, np.zeros(len(names))
    for position, name in enumerate(names):
        tally, step = Tally.of(values[:, position]), None if steps is None else steps.get(name, 0.0)
        recording = Recording(step or 0.0, *limits.get(name, ()))
        if name in limits:
            _check_some_inside(name, tally, recording)
        if tally.counts.max(initial=0) > 1:
            recording, grid[position] = _read_ties(tally, recording, rules)
        if recording != Recording():
            recordings[name] = recording
    return recordings, grid


def _read_ties(tally: Tally, stated: Recording, rules: Rules) -> tuple[Recording, float]:
    """A column that has ties, and any grid that it is still on."""
    step = stated.step or grid_step(*tally)
    on_scale = is_rating_scale(tally.levels, step) and (stated.step or is_coarse(*tally, step))
    if on_scale and not stated.has_limit:
        if not (stated.step or is_auto(rules.rounding)):
            return stated, step
        low, high = tally.levels[[0, -1]].tolist()
        return Recording(step, low, high, is_scale=True) if rules.finds_limits else Recording(step), 0.0
    found = _with_limits(stated, tally) if rules.finds_limits else stated
    if found.step:
        return found, 0.0
    inside = tally.without(np.logical_or(*found.at_limits(tally.levels)))
    if not is_auto(rules.rounding):
        return found, grid_step(*inside)
    # Piles would make any grid look coarse.
    piles = inside.levels[inside.standing_out if rules.intervals else []]
    rest = inside.without(np.isin(inside.levels, piles))
    step = grid_step(*rest)
    if is_coarse(*rest, step):
        return replace(found, step=step), 0.0
    return with_piles(found, piles, inside) if len(piles) else found, step


def _with_limits(recording: Recording, tally: Tally) -> Recording:
    """A floor or a ceiling shows as more ties at an end than the values next to it have."""
    if len(tally.levels) <= _NEIGHBOURS:
        return recording
    for end, counts, level in (
        ("floor", tally.counts, tally.levels[0]),
        ("ceiling", tally.counts[::-1], tally.levels[-1]),
    ):
        usual = counts[1 : 1 + _NEIGHBOURS].mean()
        # Twice the usual count, and three Poisson standard deviations more: at least five ties.
        if counts[0] >= 2 * usual + 3 * np.sqrt(usual):
            recording = replace(recording, **{end: float(level)})  # type: ignore[arg-type]
    return recording


def with_piles(recording: Recording, piles: Floats, tally: Tally) -> Recording:
    """A component can then rest on one of these values, and its likelihood stay bounded."""
    width = max(grid_step(*tally), _PILE_WIDTH * robust_spread(tally.levels[:, None])[1][0])
    return replace(
        recording, piles=tuple(np.union1d(recording.piles, piles).tolist()), pile_width=float(width)
    )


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
    wanted = (
        f"'auto', None, or a mapping from a column ({listing(names)}) to (low, high), with None for no limit"
    )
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


def _check_some_inside(name: str, tally: Tally, recording: Recording) -> None:
    if len(tally.levels) and any(at.all() for at in recording.at_limits(tally.levels)):
        raise ValueError(
            f"censoring puts every value of column {name!r} at one limit, so nothing is known of it. Check the "
            "limits, or leave the column out."
        )


def notes_on_columns(
    values: Floats, names: Sequence[str], recordings: Mapping[str, Recording], rules: Rules
) -> list[str]:
    """What was inferred of the columns, and the ties that are left as they are."""
    notes = []
    for name, column in zip(names, values.T, strict=True):
        recording = recordings.get(name, Recording())
        if rules.finds_limits and not recording.is_scale:
            notes += _limit_notes(name, column, recording)
        notes += [] if recording.step else _tie_notes(name, column, recording, rules)
    steps = [f"{name} (step {each.step:g})" for name, each in recordings.items() if each.step]
    if steps and is_auto(rules.rounding):
        how = (
            "takes each value for its rounding interval"
            if rules.intervals
            else "spreads tied values over their rounding interval"
        )
        notes.append(
            f"Rounded to a coarse grid: {listing(steps)}. The fit {how}, so that grid values do not pass for groups. "
            "If they are codes, leave the column out; rounding=None fits them as they are."
        )
    if scales := [
        f"{name} ({each.floor:g} to {each.ceiling:g})" for name, each in recordings.items() if each.is_scale
    ]:
        notes.append(
            f"Read as a rating scale: {listing(scales)}. An end point stands for anything from there on; "
            "censoring=None closes the ends."
        )
    return notes


def _limit_notes(name: str, column: Floats, recording: Recording) -> list[str]:
    ends = (("floor", "least", "less", recording.floor), ("ceiling", "greatest", "more", recording.ceiling))
    return [
        f"Column {name} has its {extreme} value, {limit:g}, in {at.sum():,} rows. The fit reads that as a {end}: "
        f"censored, and standing for {limit:g} or {beyond}. If it stands for a missing value, make it NaN; "
        "censoring=None fits it as it is."
        for (end, extreme, beyond, limit), at in zip(ends, recording.at_limits(column), strict=True)
        if at.any()
    ]


def _tie_notes(name: str, column: Floats, recording: Recording, rules: Rules) -> list[str]:
    tally = Tally.of(column)
    tally = tally.without(np.logical_or(*recording.at_limits(tally.levels)))
    if not len(often := tally.standing_out):
        return []
    level, count = tally.levels[often[0]], tally.counts[often[0]]
    fate = "If it stands for a missing value, make it NaN."
    if level in recording.piles:
        fate = f"The fit takes it for an interval of width {recording.pile_width:.2g}. {fate}"
    elif not rules.intervals:
        fate = f"This method takes it as exact. {fate} EMMixture and Gibbs sampling can read a limit as censoring."
    return [
        f"Ties: column {name} has the value {level:g} in {count:,} rows, which can pass for a group. {fate}"
    ]
