"""Which groups to report, and what to say of them, in words for a non-specialist."""

import numpy as np
import pandas as pd

from bayesmix.core.summary import count_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.groups.result import (
    Groups,
    chains_concur,
    clusters_of,
    is_bayesian,
    stated,
    was_asked,
)

# Counts stated with at least this probability are nearly always right in docs/study.md.
_SURE = 0.9  # below it, a count of groups is right less often than stated (docs/study.md)
_CREDIBLE = 0.9


def advised_groups(bayes: BayesMixture, em: EMMixture, n_groups: int | None) -> Groups:
    """The posterior's groups, unless its chains disagree on the count or it has too few clusters for `n_groups`."""
    found = bayes.groups()
    usable = found.converged or chains_concur(found)
    if n_groups is None:
        return found if usable else em.groups()
    if n_groups <= em.n_components_ and not (usable and n_groups <= bayes.n_components_):
        return em.groups(n_groups)
    if n_groups > bayes.n_components_ and n_groups in em.bic_table_.dropna(how="all").index:
        return em.select(n_groups).groups(n_groups)
    return bayes.groups(n_groups)


def plausible_range(probabilities: pd.Series) -> tuple[int, int]:
    """The ends of the smallest set of counts that holds 90% of the probability."""
    ordered = probabilities.sort_values(ascending=False)
    inside = ordered.index[: np.searchsorted(ordered.cumsum().to_numpy(), _CREDIBLE) + 1]
    return int(inside.min()), int(inside.max())


def answer(groups: Groups, by_bic: int) -> str:
    """`by_bic` is the number of groups that BIC's fit merges into."""
    count, n_clusters = groups.n_groups, clusters_of(groups).count
    found = count_of(count, "group")
    if was_asked(groups):
        words = f"{found}, as asked, from {'the posterior' if is_bayesian(groups) else 'a fit by EM'}."
    elif not is_bayesian(groups):
        words = f"BIC's fit has {found}. Full Bayes has not settled."
    else:
        words = f"BIC and full Bayes both find {found}" if by_bic == count else f"Full Bayes finds {found}"
        if groups.converged:
            words += f", with posterior probability {stated(groups.posterior[count])}"
        else:
            words += ", for now"
        words += "." if by_bic == count else f", and BIC's fit has {by_bic}."
    if n_clusters > count:
        parts = clusters_of(groups).schema.component_name
        words += f" {'It takes' if count == 1 else 'They take'} {n_clusters} {parts} to describe."
    return words


def on_the_count(probabilities: pd.Series, by_bic: int, converged: bool) -> str:
    """What to report, from the posterior of the number of groups."""
    count = int(probabilities.idxmax())
    found, (low, high) = count_of(count, "group"), plausible_range(probabilities)
    if not converged:
        return (
            f"Work with {found}, the favourite of every chain, but do not quote a probability: the chains have "
            "not settled on one."
        )
    if probabilities[count] < _SURE and low < high:
        return f"Work with {found}, and report that the data allow {low} {'or' if high == low + 1 else 'to'} {high}."
    if by_bic != count:
        return f"Report {found}, but plot them first, since BIC's fit has {by_bic}."
    if count == 1:
        return "Report 1 group. Groups under about three standard deviations apart would also look like one."
    return f"Report {found}."


def advice(groups: Groups, bayes: BayesMixture, by_bic: int) -> str:
    if was_asked(groups):
        return "The count is yours, so say so when you report it."
    if is_bayesian(groups):
        words = on_the_count(groups.posterior, by_bic, groups.converged)
    else:
        words = (
            f"Work with the {count_of(groups.n_groups, 'group')} of BIC's fit, and do not quote the posterior until "
            "the chains agree on a count."
        )
    return words if is_bayesian(groups) and groups.converged else f"{words} {bayes.diagnostics_.advice}"


def on_sensitivity(table: pd.DataFrame, n_clusters: int) -> str:
    if "wider_prior" not in table:
        return ""
    wider, narrower = table["wider_prior"].idxmax(), table["narrower_prior"].idxmax()
    if wider == narrower == n_clusters:
        return "A wider and a narrower prior give the same count of clusters."
    return f"The count of clusters depends on the prior: a wider one gives {wider}, and a narrower one {narrower}."
