"""Numbers such as −999, which files hold in place of a missing value."""

import re
from collections.abc import Sequence

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.scaling import robust_spread
from bayesmix.core.summary import count_of, listing
from bayesmix.data.recording import Recording

# Nines, and the 97 and 98 of surveys. A positive 9 is more often a measurement.
_CODE = re.compile(r"-9|-?9+[789](\.9+)?")
_GAP = 3.0  # robust standard deviations between a code and the nearest measurement
_FEWEST_LEVELS = 5  # a column with fewer may be all codes, or a few tight groups


def codes_in(column: Floats) -> tuple[float, ...]:
    """The values at either end that look like codes, and lie well apart from all the others."""
    if not any(map(_looks_like_code, (np.fmin.reduce(column), np.fmax.reduce(column)))):
        return ()
    levels = np.unique(column[~np.isnan(column)])
    plain = [level for level in (*levels[:4], *levels[-4:]) if not _looks_like_code(level)]
    if not plain or len(levels) < _FEWEST_LEVELS:
        return ()
    low, high = min(plain), max(plain)
    rest = column[(low <= column) & (column <= high)]
    gap = _GAP * (robust_spread(rest[:, None])[1][0] or high - low)
    apart = levels[(levels < low - gap) | (levels > high + gap)]
    return tuple(level for level in apart.tolist() if _looks_like_code(level))


def _looks_like_code(value: float) -> bool:
    return bool(
        _CODE.fullmatch(f"{value:.7g}") or (value == np.round(value) and _CODE.fullmatch(f"{value:.0f}"))
    )


def find_codes(
    values: Floats, names: Sequence[str], notes: list[str], *, as_missing: bool
) -> dict[str, Recording]:
    """Point out each column's likely codes, and return them if they are to be read `as_missing`."""
    found = {}
    for name, column in zip(names, values.T, strict=True):
        if codes := codes_in(column):
            found[name] = Recording(codes=codes)
            fate = (
                "The fit reads such cells as empty; screen=False takes them for measurements."
                if as_missing
                else "Make such cells NaN if that is what it means."
            )
            notes.append(
                f"A likely code for missing: column {name} has the value {listing(f'{code:.10g}' for code in codes)} in "
                f"{count_of(int(np.isin(column, codes).sum()), 'row')}, far from its other values. {fate}"
            )
    return found if as_missing else {}
