"""Which groups to report, and what to say of them, in words for a non-specialist."""

import numpy as np
import pandas as pd

from bayesmix.core.summary import count_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.groups.result import (
    Groups,
    is_bayesian,
    remarks,
    stated,
    was_asked,
)

# A count is given alone if it holds this much of the posterior, and otherwise with the range that does.
_CREDIBLE = 0.9


def advised_groups(bayes: BayesMixture, em: EMMixture, n_groups: int | None) -> Groups:
    """The posterior's groups, unless it has too few clusters for `n_groups` and EM has a fit with enough."""
    if n_groups is None or n_groups <= bayes.n_components_:
        return bayes.groups(n_groups)
    if n_groups <= em.n_components_:
        return em.groups(n_groups)
    return (em.select(n_groups) if n_groups in em.bic_table_.dropna(how="all").index else bayes).groups(
        n_groups
    )


def plausible_range(probabilities: pd.Series) -> tuple[int, int]:
    """The ends of the smallest set of counts that holds 90% of the probability."""
    ordered = probabilities.sort_values(ascending=False)
    inside = ordered.index[: np.searchsorted(ordered.cumsum().to_numpy(), _CREDIBLE) + 1]
    return int(inside.min()), int(inside.max())


def answer(groups: Groups, by_bic: int) -> str:
    """`by_bic` is the number of groups that BIC's fit merges into."""
    count, found = groups.n_groups, count_of(groups.n_groups, "group")
    if was_asked(groups):
        return f"{found}, as asked, from {'the posterior' if is_bayesian(groups) else 'a fit by EM'}."
    words = f"BIC and full Bayes both find {found}" if by_bic == count else f"Full Bayes finds {found}"
    words += (
        f", with posterior probability {stated(groups.posterior[count])}" if groups.converged else ", for now"
    )
    return words + ("." if by_bic == count else f". BIC's fit has {by_bic}.")


def on_the_count(probabilities: pd.Series, by_bic: int, converged: bool) -> str:
    """What to report, from the posterior of the number of groups."""
    count = int(probabilities.idxmax())
    found, (low, high) = count_of(count, "group"), plausible_range(probabilities)
    span = f"{low} {'or' if high == low + 1 else 'to'} {high}"
    if not converged:
        so_far = f"allow {span} so far" if low < high else "have not settled"
        return f"Work with {found}, but do not quote a probability: the chains {so_far}."
    if low < high:
        return f"Work with {found}, and report that the data allow {span}. n_groups= shows another level."
    if by_bic != count:
        return f"Report {found}, but plot the fit first, since BIC's differs."
    if count == 1:
        return "Report 1 group. Groups under about three standard deviations apart would also look like one."
    return f"Report {found}."


def advice(groups: Groups, bayes: BayesMixture, by_bic: int) -> str:
    if was_asked(groups):
        return "The count is yours, so say so when you report it."
    words = on_the_count(groups.posterior, by_bic, groups.converged)
    return words if groups.converged else f"{words} {bayes.diagnostics_.advice}".strip()


def further_remarks(groups: Groups) -> list[str]:
    """Without the other natural counts, if the advice gives a range."""
    low, high = plausible_range(groups.posterior)
    return remarks(groups, alternatives=low == high)


def on_sensitivity(table: pd.DataFrame, n_clusters: int) -> str:
    if "wider_prior" not in table:
        return ""
    wider, narrower = table["wider_prior"].idxmax(), table["narrower_prior"].idxmax()
    if wider == narrower == n_clusters:
        return "A wider and a narrower prior give the same count of clusters."
    return f"The count of clusters depends on the prior: a wider one gives {wider}, and a narrower one {narrower}."
