"""The study's results as tables. Every difference is paired by data set, with a 95% interval."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.harness import print_table
from tests.reference import MCLUST

METHODS = ("BIC", "ICL", "MAP", "Bayes")


def _frame(results: list[dict]) -> pd.DataFrame:
    """A row for each simulated data set, with columns such as `right_BIC`."""
    rows = []
    for result in results:
        row = {name: value for name, value in result.items() if name != "methods"}
        for method, scores in result["methods"].items():
            given = scores["probabilities"]
            found = {name: scores[name] for name in ("count", "held_out", "ari", "seconds", "converged")}
            found["right"] = float(scores["count"] == result["K"])
            found["stated"] = given.get(str(scores["count"]), 0.0)
            found["brier"] = sum(p**2 for p in given.values()) - 2 * given.get(str(result["K"]), 0.0) + 1
            found["of_bic"] = given.get(str(result["methods"]["BIC"]["count"]), 0.0)
            row |= {f"{name}_{method}": value for name, value in found.items()}
        rows.append(row)
    return pd.DataFrame(rows)


def _paired(part: pd.DataFrame, measure: str, digits: int = 3, scale: float = 1, other: str = "BIC") -> str:
    differences = scale * (part[f"{measure}_Bayes"] - part[f"{measure}_{other}"])
    half = stats.t.ppf(0.975, len(part) - 1) * differences.sem()
    return f"{differences.mean():+.{digits}f} ± {half:.{digits}f}"


def _strata(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    gaussian = frame[frame["shape"] == "Gaussian"]
    several = gaussian[gaussian["K"] > 1]
    strata = {"**Gaussian, all**": gaussian}
    for factor, rows in (("n", gaussian), ("d", gaussian), ("K", gaussian), ("separation", several)):
        strata |= {f"{factor} = {value:g}": part for value, part in rows.groupby(factor)}
    for factor in ("weights", "covariances"):
        strata |= {f"{value} {factor}": part for value, part in several.groupby(factor)}
    for shape, part in frame[frame["shape"] != "Gaussian"].groupby("shape"):
        strata |= {
            f"**{shape}**, n ≤ 300": part[part["n"] <= 300],
            f"**{shape}**, n ≥ 1000": part[part["n"] > 300],
        }
    return {name: part for name, part in strata.items() if len(part) > 1}


def _by_stratum(frame: pd.DataFrame) -> None:
    header = [
        "Data sets",
        "Number",
        *(f"{m} right" for m in METHODS),
        "Bayes − BIC: right, points",
        "held-out",
        "ARI",
    ]
    rows = [
        [
            name,
            len(part),
            *(f"{part[f'right_{m}'].mean():.0%}" for m in METHODS),
            _paired(part, "right", 0, 100),
            _paired(part, "held_out"),
            _paired(part, "ari"),
        ]
        for name, part in _strata(frame).items()
    ]
    print_table(header, rows)


def _against_each(frame: pd.DataFrame) -> None:
    measures = (("right", 0, 100), ("brier", 3, 1), ("held_out", 3, 1), ("ari", 3, 1))
    rows = [
        ["Gaussian" if gaussian else "skewed or heavy-tailed", other]
        + [_paired(part, *measure, other=other) for measure in measures]
        for gaussian, part in reversed(list(frame.groupby(frame["shape"] == "Gaussian")))
        for other in METHODS[:-1]
    ]
    print_table(["Clusters", "Bayes less", "Right, points", "Brier score", "Held-out", "ARI"], rows)


def _calibration(frame: pd.DataFrame) -> None:
    rows = []
    for gaussian, part in reversed(list(frame.groupby(frame["shape"] == "Gaussian"))):
        for low, high in ((0, 0.6), (0.6, 0.8), (0.8, 0.95), (0.95, 1.0)):
            inside = [part[part[f"stated_{m}"].between(low, high, inclusive="right")] for m in METHODS]
            cells = [
                f"{each[f'right_{m}'].mean():.0%} of {len(each)}"
                for m, each in zip(METHODS, inside, strict=True)
            ]
            rows.append(
                ["Gaussian" if gaussian else "skewed or heavy-tailed", f"{low:g} to {high:g}", *cells]
            )
    print_table(["Clusters", "Stated probability", *(f"{m} right" for m in METHODS)], rows)


def _by_outcome(frame: pd.DataFrame) -> None:
    """The cases that `compare`'s advice tells apart."""
    bayes, bic = frame["count_Bayes"], frame["count_BIC"]
    cases = {
        "They agree, with posterior ≥ 0.8": (bayes == bic) & (frame["stated_Bayes"] >= 0.8),
        "They agree, less surely": bayes == bic,
        "They differ, and BIC's count has posterior ≥ 0.05": frame["of_bic_Bayes"] >= 0.05,
        "Otherwise, Bayes finds more": bayes > bic,
        "Otherwise, Bayes finds fewer": bayes < bic,
    }
    outcome, rows = np.select(list(cases.values()), list(cases), ""), []
    for case in cases:
        parts = [
            frame[(outcome == case) & ((frame["shape"] == "Gaussian") == side)] for side in (True, False)
        ]
        rows.append(
            [
                case,
                *(f"{p['right_BIC'].sum():.0f} and {p['right_Bayes'].sum():.0f} of {len(p)}" for p in parts),
            ]
        )
    print_table(["Outcome", "Gaussian: BIC and Bayes right", "Skewed or heavy-tailed"], rows)


def _cost(frame: pd.DataFrame) -> None:
    rows = [
        [
            n,
            *(f"{part[f'seconds_{m}'].median():.2f}" for m in ("BIC", "MAP", "Bayes")),
            _paired(part, "seconds", 2),
            f"{1 - part['converged_Bayes'].mean():.0%}",
        ]
        for n, part in frame.groupby("n")
    ]
    print_table(["n", "BIC or ICL, s", "MAP, s", "Bayes, s", "Bayes − BIC, s", "Chains warned"], rows)


def _real(results: list[dict]) -> None:
    rows = []
    for result in results:
        methods, mclust = result["methods"], MCLUST[result["name"]]
        gains = [f"{methods[m]['held_out'] - mclust['heldout_log_density']:+.3f}" for m in METHODS]
        indices = [*(methods[m]["ari"] for m in METHODS), mclust.get("ari")]
        rows.append(
            [
                result["name"],
                ", ".join(str(methods[m]["count"]) for m in METHODS),
                ", ".join(gains),
                "" if indices[0] is None else ", ".join(f"{index:.2f}" for index in indices),
                ", ".join(f"{methods[m]['seconds']:.1f}" for m in ("BIC", "Bayes")),
            ]
        )
    print_table(["Data", "Count", "Held-out, less mclust's", "ARI, then mclust's", "BIC and Bayes, s"], rows)


def print_tables(results: list[dict]) -> None:
    frame = _frame([result for result in results if "name" not in result])
    for table in (_by_stratum, _against_each, _calibration, _by_outcome, _cost):
        table(frame)
    _real([result for result in results if "name" in result])
