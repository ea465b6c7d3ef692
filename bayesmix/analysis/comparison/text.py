"""A comparison's tables and remarks as text, for the summary and the report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.summary import Summary, count_of, listing
from bayesmix.data.schema import Schema
from bayesmix.estimators.base import result_of
from bayesmix.posterior.groups.result import Groups, clusters_of

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

# What the printed result has room for.
_WIDTH, _MOST_GROUPS, _MOST_COLUMNS = 100, 10, 5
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
    table, by_bic = result._sampled_groups.table, result._n_groups_by_bic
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
    beyond = "" if cells.shape[0] == cells.shape[1] else ", beyond subdividing clusters"
    return (
        f"The two fits place {count_of(n_apart, 'row')} differently{beyond} "
        f"(adjusted Rand index {result.agreement:.2f})."
    )


def title(result: "Comparison") -> str:
    kept = result_of(result.bayes).kept
    weighted = f", of {kept.counts.sum():,.0f} cases" if kept and kept.counts.max() > 1 else ""
    return f"How many groups are in these {len(result.index):,} rows{weighted}?"


def in_a_screen(
    result: "Comparison", next_steps: str = "bm.plot.groups(result), result.groups.labels, result.summary()"
) -> Summary:
    """The printed result. Any warnings have been raised already, so they are only counted."""
    n_warnings = sum(not note.routine for note in result.notes)
    reminder = f" See the {count_of(n_warnings, 'warning')} too." if n_warnings else ""
    return Summary(
        title(result),
        f"{result.answer}\n{on_the_gaussians(result)}",
        groups_in_brief(result.groups),
        f"{on_the_columns(result_of(result.bayes).schema)}\n{result.advice}\nNext: {next_steps}.{reminder}",
    )


def on_the_gaussians(result: "Comparison") -> str:
    em, parts = result.em, result_of(result.em).schema.component_name
    kind = f" ({em.covariance_type_})" if em.columns_ else ""
    return (
        f"A group is one or more {parts} that overlap. BIC uses {em.n_components_}{kind}, and the posterior "
        f"most often {result.n_clusters}."
    )


def on_the_columns(schema: Schema) -> str:
    """One line on what was used, logged and left out, with as many names as it has room for."""
    used = f"Used {count_of(len(schema.used), 'column')}"
    used += f", in {count_of(len(schema.modelled), 'direction')}" if schema.column_map.projection else ""
    named = {"Logged": schema.logged, "Left out": list(schema.left_out)}
    for most in range(_MOST_COLUMNS, -1, -1):
        parts = [
            f"{verb} {listing(names, most) if most else len(names)}" for verb, names in named.items() if names
        ]
        if len(line := ". ".join([used, *parts]) + ".") <= _WIDTH:
            break
    return line


def groups_in_brief(groups: Groups) -> pd.DataFrame:
    """The largest groups: their sizes, and their means or commonest categories in the columns that matter most."""
    sizes = np.bincount(groups.labels[groups.labels >= 0], minlength=groups.n_groups)
    table = pd.DataFrame({"rows": sizes, "share": groups.weights}).rename_axis(columns="group")
    table = table.nlargest(_MOST_GROUPS - (len(table) > _MOST_GROUPS), "share").sort_index()
    if len(others := np.setdiff1d(np.arange(groups.n_groups), table.index)):
        table.loc[f"{len(others)} more"] = sizes[others].sum(), groups.weights[others].sum()
    table = table.assign(rows=table["rows"].map("{:,.0f}".format), share=table["share"].map("{:.0%}".format))
    means = pd.DataFrame(groups.means, columns=clusters_of(groups).schema.columns)
    for name in groups.importance.sort_values(ascending=False, kind="stable").index[:_MOST_COLUMNS]:
        if (shares := groups.category_probabilities.get(name)) is None:
            decimals = max(2 - int(np.floor(np.log10(means[name].abs().max() or 1))), 0)
            heading, column = f"mean {name}", means[name].map(f"{{:z,.{decimals}f}}".format)
        else:
            heading = name
            column = shares.idxmax(axis=1).map(_clipped) + shares.max(axis=1).map(" {:.0%}".format)
        wider = pd.concat(
            [table, column.reindex(table.index, fill_value="").rename(_clipped(heading))], axis=1
        )
        if max(map(len, Summary("", wider.rename_axis(columns="group")).splitlines())) > _WIDTH:
            break
        table = wider
    return table.rename_axis(columns="group")


def _clipped(text: object) -> str:
    words, most = " ".join(str(text).split()), _WIDTH // 4
    return words if len(words) <= most else f"{words[: most - 1]}…"
