"""What the two answers mean, in words for a non-specialist. The rules rest on docs/study.md."""

import numpy as np
import pandas as pd

from bayesmix.core.summary import count_of

_SURE = 0.8  # a probability at which one count can be reported alone
_CREDIBLE = 0.9
_SMALL = 0.05  # a share of the rows


def plausible_range(probabilities: pd.Series) -> tuple[int, int]:
    """The ends of the smallest set of counts that holds 90% of the probability."""
    ordered = probabilities.sort_values(ascending=False)
    inside = ordered.index[: np.searchsorted(ordered.cumsum().to_numpy(), _CREDIBLE) + 1]
    return int(inside.min()), int(inside.max())


def _groups(count: int) -> str:
    return count_of(count, "group")


def answer(table: pd.DataFrame, by_bic: int, by_bayes: int) -> str:
    probability = table.loc[by_bayes, "posterior_probability"]
    stated = "above 0.99" if probability > 0.995 else f"{probability:.2f}"
    if by_bic == by_bayes:
        return f"BIC and full Bayes both find {_groups(by_bayes)}, with posterior probability {stated}."
    return (
        f"Full Bayes finds {_groups(by_bayes)}, with posterior probability {stated}, and BIC finds {by_bic}."
    )


def advice(table: pd.DataFrame, by_bic: int, by_bayes: int, weights: np.ndarray, converged: bool) -> str:
    """`weights` are those of the clusters that the posterior finds."""
    if not converged:
        return (
            "The chains have not settled, so do not quote the posterior probabilities yet. Run longer, with "
            f"more draws or thin; until then, BIC's {_groups(by_bic)} is the answer to work with."
        )
    probabilities = table["posterior_probability"]
    low, high = plausible_range(probabilities)
    span = f"{low} {'or' if high == low + 1 else 'to'} {high}"
    if by_bic == by_bayes and (probabilities[by_bayes] >= _SURE or low == high):
        words = f"Report {_groups(by_bayes)}. " + (
            "Nothing here suggests more than one."
            if by_bayes == 1
            else "Plot them first: one skewed group can pass for two."
        )
    elif by_bic == by_bayes:
        words = f"Work with {_groups(by_bayes)}, and report that the data allow {span}."
    elif probabilities[by_bic] >= 0.05:
        words = (
            f"The data do not settle it: they allow {span if low < high else 'both'}. Report that, and let what "
            f"you know of the subject choose; with nothing else to go on, take BIC's {by_bic}."
        )
    elif by_bayes > by_bic:
        words = (
            f"Full Bayes sees structure that BIC does not. Plot its {by_bayes} clusters: keep those that stand "
            f"apart, and if the extra ones only trace a skewed group's tail, report {by_bic}."
        )
    else:
        words = (
            "Either may be right: BIC can split a skewed group, and the posterior can merge groups that overlap. "
            f"Plot BIC's {by_bic} clusters, and report {by_bayes} unless more than that stand apart."
        )
    if by_bayes > 1 and weights.min() < _SMALL and by_bayes >= by_bic:
        words += f" The smallest cluster holds {weights.min():.1%} of the rows, so it may be a few outliers."
    return words + _sensitivity(table, by_bayes)


def _sensitivity(table: pd.DataFrame, by_bayes: int) -> str:
    if "wider_prior" not in table:
        return ""
    wider, narrower = table["wider_prior"].idxmax(), table["narrower_prior"].idxmax()
    if wider == narrower == by_bayes:
        return " A wider and a narrower prior give the same count."
    return f" The count depends on the prior: a wider one gives {wider}, and a narrower one {narrower}."
