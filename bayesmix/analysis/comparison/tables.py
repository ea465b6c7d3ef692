"""The two answers side by side, for each count and for each model."""

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.diagnostics import count_table

_ESTIMATE = ["probability", "mc_error"]
_AS_POSTERIOR = {"probability": "posterior_probability"}


def implied_probabilities(bic: pd.Series) -> pd.Series:
    """exp(BIC/2), normalised: the posterior that BIC approximates if all candidates are equally likely."""
    scored = bic.dropna()
    return pd.Series(special.softmax(scored.to_numpy(dtype=float) / 2), scored.index)


def by_type(bayes: BayesMixture) -> pd.DataFrame:
    """The probability of each type that the chains jumped between."""
    shares, codes = result_of(bayes).posterior.draws.type_shares, bayes.covariance_type_posterior_.index
    types = pd.DataFrame(
        {"log_evidence": np.nan, "log_evidence_error": 0.0, "probability": 1.0, "mc_error": 0.0}, codes
    )
    if shares is not None:
        types[_ESTIMATE] = count_table(shares, np.arange(len(codes)), "type")[_ESTIMATE].to_numpy()
    return types


def with_evidence(types: pd.DataFrame, bayes: BayesMixture, evidences: pd.DataFrame) -> pd.DataFrame:
    """p(D | type) is p(D | K, type) p(K) / p(K | D, type) at any K, and in proportion to P(type | D) across types."""
    result, best = result_of(bayes), bayes.covariance_type_
    joint = _by_type_and_count(bayes).loc[best].loc[evidences.index]
    count = joint["probability"].idxmax()
    probability, error = joint.loc[count]
    value, own_error = evidences.loc[count]
    priors = pd.Series(0.0 if result.structures else 1.0, types.index)
    for each in result.structures:
        priors[each.covariance_type.code] += each.probability
    visited = types["probability"].where(types["probability"] > 0)
    odds = visited / probability * priors[best] / priors
    return types.assign(
        log_evidence=value + result.posterior.log_count_prior[count] + np.log(odds),
        log_evidence_error=np.sqrt(
            own_error**2 + (error / probability) ** 2 + (types["mc_error"] / visited) ** 2
        ),
    )


def _by_type_and_count(bayes: BayesMixture) -> pd.DataFrame:
    posterior, codes = result_of(bayes).posterior, bayes.covariance_type_posterior_.index
    tables = {codes[0]: bayes.n_components_table_}
    if posterior.draws.type_shares is not None:
        drawn, counts = (
            posterior.draws.sample_stats["covariance_type"][..., None],
            tables[codes[0]].index.to_numpy(),
        )
        sizes = np.eye(len(posterior.log_count_prior))[posterior.draws.n_components]
        tables = {code: count_table(sizes * (drawn == at), counts, "count") for at, code in enumerate(codes)}
    return pd.concat(tables, names=["covariance_type", "count"])[_ESTIMATE]


def by_count(em: EMMixture, bayes: BayesMixture) -> pd.DataFrame:
    scores = em.bic_table_.dropna(how="all")
    best = scores.max(axis=1)
    table = pd.DataFrame({"covariance_type": scores.idxmax(axis=1), "bic": best})
    table.loc[em.n_components_, "covariance_type"] = em.covariance_type_
    table["bic_probability"] = implied_probabilities(best)
    posterior = bayes.n_clusters_table_[_ESTIMATE].rename(columns=_AS_POSTERIOR)
    last = max(table.index.max(), posterior.index[posterior["posterior_probability"] > 0].max())
    table = (
        table.join(posterior, how="outer")
        .assign(components_probability=bayes.n_components_posterior_)
        .loc[:last]
    )
    unvisited = {"posterior_probability": 0.0, "components_probability": 0.0}
    return table.fillna(unvisited).rename_axis(index="count")


def by_model(em: EMMixture, bayes: BayesMixture) -> pd.DataFrame:
    """Each type that was sampled with each number of components, the most probable first."""
    table = _by_type_and_count(bayes).rename(columns=_AS_POSTERIOR)
    bic = em.bic_table_.unstack().reindex(table.index)
    table.insert(0, "bic", bic)
    table.insert(1, "bic_probability", implied_probabilities(bic) if bic.notna().any() else np.nan)
    table = table[table["bic"].notna() | (table["posterior_probability"] > 0)]
    ordered = table.sort_values(["posterior_probability", "bic"], ascending=False)
    return ordered.rename_axis(index=["covariance_type", "n_components"])
