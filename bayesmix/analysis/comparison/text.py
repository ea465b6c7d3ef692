"""A comparison's tables and remarks as text, for the summary and the report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.summary import count_of
from bayesmix.estimators.base import result_of

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

# Each column's printed heading and format.
_SHOWN = {
    "covariance_type": ("best type", "{}"),
    "bic": ("BIC", "{:.1f}"),
    "bic_probability": ("P by BIC", "{:.3f}"),
    "posterior_probability": ("posterior", "{:.3f}"),
    "mc_error": ("± MC error", "{:.3f}"),
    "log_evidence": ("log evidence", "{:.2f}"),
    "log_evidence_error": ("± error", "{:.2f}"),
    "elpd_loo": ("LOO", "{:.1f}"),
    "elpd_loo_error": ("± SE", "{:.1f}"),
    "wider_prior": ("wider prior", "{:.3f}"),
    "narrower_prior": ("narrower prior", "{:.3f}"),
}


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        heading: table[name].map(lambda value, form=form: "" if pd.isna(value) else form.format(value))
        for name, (heading, form) in _SHOWN.items()
        if name in table
    }
    return pd.DataFrame(columns)


def table_as_text(result: "Comparison") -> pd.DataFrame:
    """As text, without the counts past BIC's search that have almost no probability."""
    probabilities = result.table.filter(regex="^posterior_probability|_prior$").max(axis=1)
    last = result.table.index[result.table["bic"].notna() | (probabilities >= 0.005)].max()
    shown = result.table.loc[:last].drop(columns=[] if result.em.columns_ else "covariance_type")
    return _formatted(shown).rename_axis(index=None, columns=result_of(result.em).schema.component_name)


def group_counts_as_text(result: "Comparison") -> pd.DataFrame:
    """The posterior of the number of groups, without the counts that have almost none of it."""
    table, by_bic = result.bayes.groups().table, result._n_groups_by_bic
    counts = sorted({*table.index[table["probability"] >= 0.005], result.groups.n_groups, by_bic})
    shown = _formatted(
        table.reindex(counts, fill_value=0.0).rename(columns={"probability": "posterior_probability"})
    )
    shown["BIC's fit"] = np.where(shown.index == by_bic, "yes", "")
    return shown.rename_axis(index=None, columns="groups")


def type_key(result: "Comparison") -> str:
    """What each covariance type that is printed means."""
    codes = dict.fromkeys([*result.table["covariance_type"].dropna(), *result.types.index])
    return "\n".join(f"{code}: {CovarianceType(code).describe()}" for code in codes)


def models_as_text(result: "Comparison") -> pd.DataFrame:
    """The leading models as text; empty if only one type was sampled."""
    if len(result.types) == 1:
        return pd.DataFrame()
    leading = result.models[["posterior_probability", "bic_probability"]].max(axis=1) >= 0.005
    shown = _formatted(result.models[leading].head(12))
    return shown.set_axis([f"{code}, {count}" for code, count in shown.index]).rename_axis(columns="type, K")


def differences(result: "Comparison") -> str:
    cells = pd.crosstab(result.em.labels_, result.bayes.labels_).to_numpy()
    if cells.size == 1:
        return ""
    n_apart = int(cells.sum() - max(cells.max(axis=0).sum(), cells.max(axis=1).sum()))
    if n_apart == 0:
        same = cells.shape[0] == cells.shape[1]
        return (
            "Both put every row in the same cluster."
            if same
            else "One fit only subdivides the other's clusters."
        )
    beyond = "" if cells.shape[0] == cells.shape[1] else "Beyond subdividing clusters, "
    sentence = f"{beyond}they place {count_of(n_apart, 'row')} differently (adjusted Rand index {result.agreement:.2f})."
    return sentence[0].upper() + sentence[1:]
