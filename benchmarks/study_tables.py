"""The study's results as tables. Every difference is paired by data set, with a 95% interval."""

from itertools import pairwise

import pandas as pd
from scipy import stats

from benchmarks.harness import print_table

METHODS = ("BIC", "ICL", "Bayes", "HDBSCAN", "k-means", "BIC groups", "Groups")
# Fewer rows seldom show the groups to any method.
_ENOUGH_ROWS = 100


def _frame(results: list[dict]) -> pd.DataFrame:
    """A row for each data set, with columns such as `right_BIC`."""
    rows = []
    for result in results:
        row = {name: value for name, value in result.items() if name != "methods"}
        for method, scores in result["methods"].items():
            found = {name: value for name, value in scores.items() if name != "probabilities"}
            found["right"] = float(scores["count"] == result["K"])
            found["stated"] = scores["probabilities"].get(str(scores["count"]), 0.0)
            row |= {f"{name}_{method}": value for name, value in found.items()}
        rows.append(row)
    return pd.DataFrame(rows)


def _paired(part: pd.DataFrame, measure: str, digits: int = 3, scale: float = 1) -> str:
    differences = scale * (part[f"{measure}_Bayes"] - part[f"{measure}_BIC"])
    half = stats.t.ppf(0.975, len(part) - 1) * differences.sem()
    return f"{differences.mean():+.{digits}f} ± {half:.{digits}f}"


def _groups(simulated: pd.DataFrame, named: pd.DataFrame) -> None:
    """The share of right counts, and the mean ARI."""
    large = simulated[simulated["n"] >= _ENOUGH_ROWS]
    strata = {f"{shape}, n ≥ {_ENOUGH_ROWS}": part for shape, part in large.groupby("shape")}
    strata |= {f"All shapes, n = {n:g}": part for n, part in simulated.groupby("n")}
    strata |= {f"{apart:g} SD apart": part for apart, part in large[large["K"] > 1].groupby("separation")}
    strata |= {"One group": large[large["K"] == 1]} | dict(list(named.groupby("family")))
    real = named[named["family"] == "real"]
    strata |= {"real: 1st, 3rd, … by name": real[::2], "real: 2nd, 4th, …": real[1::2]}
    rows = [
        [
            name,
            len(part),
            *(f"{part[f'right_{m}'].mean():.0%}, {part[f'ari_{m}'].mean():.2f}" for m in METHODS),
        ]
        for name, part in strata.items()
    ]
    print_table(["Data sets", "Number", *METHODS], rows)


def _calibration(parts: dict[str, tuple[pd.DataFrame, str]], edges: tuple[float, ...]) -> None:
    rows = []
    for low, high in pairwise(edges):
        cells = []
        for part, method in parts.values():
            right = part.loc[
                part[f"stated_{method}"].between(low, high, inclusive="right"), f"right_{method}"
            ]
            cells.append(f"{right.mean():.0%} of {len(right)}" if len(right) else "")
        rows.append([f"{low:g} to {high:g}", *cells])
    print_table(["Stated probability", *parts], rows)


def _clusters(gaussian: pd.DataFrame) -> None:
    strata, several = {"**All**": gaussian}, gaussian[gaussian["K"] > 1]
    for factor in ("n", "d"):
        strata |= {f"{factor} = {value:g}": part for value, part in gaussian.groupby(factor)}
    strata["K = 1"] = gaussian[gaussian["K"] == 1]
    for factor in ("weights", "covariances"):
        strata |= {f"{value} {factor}": part for value, part in several.groupby(factor)}
    rows = [
        [
            name,
            len(part),
            *(f"{part[f'right_{m}'].mean():.0%}" for m in METHODS[:3]),
            _paired(part, "right", 0, 100),
            _paired(part, "held_out"),
        ]
        for name, part in strata.items()
        if len(part) > 1
    ]
    print_table(["Gaussian sets", "Number", *METHODS[:3], "Bayes − BIC: points", "held-out"], rows)


def _cost(frame: pd.DataFrame) -> None:
    rows = [
        [
            f"{n:g}",
            *(f"{part[f'seconds_{m}'].median():.2f}" for m in ("BIC", "Bayes", "Groups", "HDBSCAN")),
            *(f"{part[f'converged_{m}'].astype(bool).mean():.0%}" for m in ("Bayes", "Groups")),
        ]
        for n, part in frame.groupby("n")
    ]
    print_table(
        ["n", "BIC, s", "Bayes, s", "groups(), s", "HDBSCAN, s", "Clusters settled", "Groups settled"], rows
    )


def _by_name(named: pd.DataFrame) -> None:
    rows = [
        [
            row["name"],
            row["K"],
            *(f"{row[f'count_{m}']}, {row[f'ari_{m}']:.2f}" for m in METHODS if m != "ICL"),
            f"{row['stated_Groups']:.2f}",
        ]
        for _, row in named.iterrows()
    ]
    print_table(["Data", "Classes", *(m for m in METHODS if m != "ICL"), "Its probability"], rows)


def print_tables(results: list[dict]) -> None:
    simulated = _frame([result for result in results if "name" not in result])
    named = _frame([result for result in results if "name" in result])
    gaussian = simulated[simulated["shape"] == "Gaussian"]
    _groups(simulated, named)
    _by_name(named)
    parts = {
        "Simulated": simulated,
        f"n ≥ {_ENOUGH_ROWS}": simulated[simulated["n"] >= _ENOUGH_ROWS],
        **dict(list(named.groupby("family"))),
    }
    _calibration({name: (part, "Groups") for name, part in parts.items()}, (0, 0.6, 0.8, 0.9, 1))
    _clusters(gaussian)
    _calibration({method: (gaussian, method) for method in METHODS[:3]}, (0, 0.6, 0.8, 0.95, 1))
    _cost(simulated)
