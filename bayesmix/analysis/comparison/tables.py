"""The two answers side by side, for each count and for each model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.diagnostics import count_table

_ESTIMATE = ["probability", "mc_error"]


def implied_probabilities(bic: pd.Series) -> pd.Series:
    """exp(BIC/2), normalised: the posterior that BIC approximates if all candidates are equally likely."""
    scored = bic.dropna()
    return pd.Series(special.softmax(scored.to_numpy(dtype=float) / 2), scored.index)


class OverTypes(NamedTuple):
    """The posterior of the type, of the clusters, of the components, and of type and components together."""

    types: pd.DataFrame
    clusters: pd.DataFrame
    components: pd.Series
    models: pd.DataFrame


def of_one_fit(fit: BayesMixture) -> OverTypes:
    """From chains that jumped between any types themselves."""
    posterior, codes = result_of(fit).posterior, fit.covariance_type_posterior_.index
    types = pd.DataFrame({"log_evidence": np.nan, "log_evidence_error": 0.0}, codes)
    shares, counts = posterior.draws.type_shares, fit.n_components_posterior_.index.to_numpy()
    if shares is None:
        types = types.assign(probability=1.0, mc_error=0.0)
        by_type = {codes[0]: fit.n_components_table_}
    else:
        types[_ESTIMATE] = count_table(shares, np.arange(len(codes)), "type")[_ESTIMATE].to_numpy()
        drawn = posterior.draws.sample_stats["covariance_type"][..., None]
        sizes = np.eye(len(posterior.log_count_prior))[posterior.draws.n_components]
        by_type = {code: count_table(sizes * (drawn == at), counts, "count") for at, code in enumerate(codes)}
    clusters, models = (
        table[_ESTIMATE].rename(columns={"probability": "posterior_probability"})
        for table in (fit.n_clusters_table_, pd.concat(by_type, names=["covariance_type", "count"]))
    )
    return OverTypes(types, clusters, fit.n_components_posterior_, models)


def of_several_fits(fits: dict[str, BayesMixture], types: pd.DataFrame) -> OverTypes:
    """From a fit for each type, weighed by their evidence."""
    return OverTypes(
        types,
        _averaged({code: fit.n_clusters_table_ for code, fit in fits.items()}, types),
        sum(fit.n_components_posterior_ * types.loc[code, "probability"] for code, fit in fits.items()),
        _weighted({code: fit.n_components_table_ for code, fit in fits.items()}, types),
    )


def _weighted(tables: dict[str, pd.DataFrame], types: pd.DataFrame) -> pd.DataFrame:
    """p(type, count | D) from p(count | type, D) and p(type | D), with the error that both bring."""
    parts = {}
    for code, table in tables.items():
        share, error = types.loc[code, ["probability", "mc_error"]]
        errors = np.hypot(share * table["mc_error"], error * table["probability"])
        parts[code] = pd.DataFrame(
            {"posterior_probability": share * table["probability"], "mc_error": errors}
        )
    return pd.concat(parts, names=["covariance_type", "count"])


def _averaged(tables: dict[str, pd.DataFrame], types: pd.DataFrame) -> pd.DataFrame:
    """p(count | D) over types. An error in a type's probability matters only as far as the types disagree."""
    probabilities, errors = (
        pd.DataFrame({code: table[column] for code, table in tables.items()})
        for column in ("probability", "mc_error")
    )
    average = probabilities @ types["probability"]
    within = errors**2 @ types["probability"] ** 2
    between = (
        probabilities.sub(average, axis=0) ** 2 @ (types["probability"] * types["log_evidence_error"]) ** 2
    )
    return pd.DataFrame({"posterior_probability": average, "mc_error": np.sqrt(within + between)})


def by_count(em: EMMixture, bayes: OverTypes) -> pd.DataFrame:
    scores = em.bic_table_.dropna(how="all")
    best = scores.max(axis=1)
    table = pd.DataFrame({"covariance_type": scores.idxmax(axis=1), "bic": best})
    table.loc[em.n_components_, "covariance_type"] = em.covariance_type_
    table["bic_probability"] = implied_probabilities(best)
    posterior = bayes.clusters
    last = max(table.index.max(), posterior.index[posterior["posterior_probability"] > 0].max())
    table = table.join(posterior, how="outer").assign(components_probability=bayes.components).loc[:last]
    unvisited = {"posterior_probability": 0.0, "components_probability": 0.0}
    return table.fillna(unvisited).rename_axis(index="count")


def by_model(em: EMMixture, bayes: OverTypes) -> pd.DataFrame:
    """Each type that was sampled with each number of components, the most probable first."""
    table = bayes.models.copy()
    bic = em.bic_table_.unstack().reindex(table.index)
    table.insert(0, "bic", bic)
    table.insert(1, "bic_probability", implied_probabilities(bic) if bic.notna().any() else np.nan)
    table = table[table["bic"].notna() | (table["posterior_probability"] > 0)]
    ordered = table.sort_values(["posterior_probability", "bic"], ascending=False)
    return ordered.rename_axis(index=["covariance_type", "n_components"])
