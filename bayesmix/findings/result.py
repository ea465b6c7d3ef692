"""BIC beside the posterior: the tables, the answer and the summary."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from bayesmix.core.covariance_types import CovarianceType
from bayesmix.core.summary import Block, Summary, count_of
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.findings import advice
from bayesmix.groups.result import Groups, category_blocks, diagnosis, group_table, is_bayesian, remarks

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
_METHODS = {"bic": "EM and BIC", "bayes": "full Bayes", "checks": "further checks"}


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        heading: table[name].map(lambda value, form=form: "" if pd.isna(value) else form.format(value))
        for name, (heading, form) in _SHOWN.items()
        if name in table
    }
    return pd.DataFrame(columns)


def _finite(**figures: float) -> dict[str, float | None]:
    return {name: value if np.isfinite(value) else None for name, value in figures.items()}


def _records(table: pd.DataFrame) -> Any:
    return json.loads(table.reset_index().to_json(orient="records", double_precision=12))


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """How many groups a table holds, by BIC and by the posterior.

    Attributes
    ----------
    groups : Groups
        The answer: the posterior's groups, or those of BIC's fit while the chains disagree on their number.
    table : DataFrame
        A row for each count of Gaussians. `covariance_type` and `bic` are the best model's with so many components, and
        `bic_probability` is what those BICs imply. `posterior_probability` is of so many clusters, with its
        `mc_error`; `components_probability` counts empty components too. Further checks add columns.
    models : DataFrame
        The same for each sampled type and number of components, the most probable first.
    em : EMMixture
    bayes : BayesMixture
        Under the most probable type.
    types : DataFrame
        The log evidence and probability of each sampled type.
    seconds : dict
        The time that "bic", "bayes" and any "checks" took, with any first compile.
    notes : tuple of str
        Every warning.
    index : Index
        Of the input's rows.
    options : dict
        The arguments of `compare` that the two fits do not record.
    """

    table: pd.DataFrame
    models: pd.DataFrame
    em: EMMixture
    bayes: BayesMixture
    types: pd.DataFrame
    seconds: dict[str, float]
    notes: tuple[str, ...]
    index: pd.Index
    options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def groups(self) -> Groups:
        return advice.advised_groups(self.bayes, self.em, self.options.get("n_groups"))

    @cached_property
    def _n_groups_by_bic(self) -> int:
        return self.em.groups().n_groups

    @property
    def n_clusters(self) -> int:
        """The most probable number of clusters."""
        return int(self.table["posterior_probability"].idxmax())

    @property
    def labels(self) -> pd.DataFrame:
        """Each input row's cluster under each method, and the posterior probability that it is in another."""
        columns = {
            "bic": self.em.labels_,
            "bayes": self.bayes.labels_,
            "uncertainty": self.bayes.uncertainty_,
        }
        return pd.DataFrame(columns, self.index)

    @property
    def agreement(self) -> float:
        """The adjusted Rand index of the two partitions (Hubert & Arabie 1985): 1 if they are the same."""
        return float(adjusted_rand_score(self.em.labels_, self.bayes.labels_))

    @property
    def answer(self) -> str:
        return advice.answer(self.groups, self._n_groups_by_bic)

    @property
    def advice(self) -> str:
        sentences = [
            advice.advice(self.groups, self.bayes, self._n_groups_by_bic),
            *remarks(self.groups),
            advice.on_sensitivity(self.table, self.n_clusters),
        ]
        return " ".join(filter(None, sentences))

    def summary(self, *, warnings: bool = True) -> Summary:
        """The answer and the groups, then the Gaussians by each method, the diagnostics and any warnings."""
        times = ", ".join(
            f"{name} {self.seconds[key]:.1f} s" for key, name in _METHODS.items() if key in self.seconds
        )
        clusters = "Gaussian clusters" if self.em.columns_ else "latent classes"
        types = f", under {', '.join(self.types.index)}.\n{type_key(self)}" if self.em.columns_ else "."
        blocks: list[Block] = [
            f"{self.answer}\n{self.advice}",
            result_of(self.bayes).schema.describe(),
            group_table(self.groups),
            *category_blocks(self.groups),
            group_counts_as_text(self),
            f"A group is one or more {clusters} that overlap. BIC uses {self.em.n_components_}, and the "
            f"posterior most often {self.n_clusters}. {differences(self)}",
            table_as_text(self),
            f"BIC is 2 log L − ν log n: higher is better. The posterior is of occupied clusters{types}",
            models_as_text(self),
            f"Time: {times}.\n{diagnosis(self.bayes.groups())}\nOf the whole fit: {self.bayes.diagnostics_}",
            "\n".join(f"Warning: {note}" for note in self.notes if warnings),
        ]
        return Summary(f"How many groups are in these {len(self.index):,} rows?", *blocks)

    def to_dict(self) -> dict[str, Any]:
        """All that `summary` says, as values that JSON can hold."""
        em, bayes, chains = self.em, self.bayes, self.bayes.diagnostics_
        posterior = self.table["posterior_probability"]
        return {
            "n_rows": len(self.index),
            "columns": list(bayes.columns_),
            **({"categories": bayes.categories_} if bayes.categories_ else {}),
            "left_out": dict(bayes.left_out_),
            "seed": bayes.seed_,
            "groups": self._groups_as_dict(),
            "bic": {
                "n_groups": self._n_groups_by_bic,
                "n_components": int(em.n_components_),
                "covariance_type": em.covariance_type_,
                "value": float(em.bic_),
                "higher_is_better": True,
                "seconds": self.seconds["bic"],
            },
            "bayes": {
                "n_clusters": self.n_clusters,
                "n_clusters_posterior": {str(count): float(p) for count, p in posterior.items()},
                "covariance_type": bayes.covariance_type_,
                "seconds": self.seconds["bayes"],
                "converged": chains.converged,
                **_finite(r_hat=chains.r_hat, ess_bulk=chains.ess),
                "diagnostics": str(chains),
            },
            "table": _records(self.table),
            "models": _records(self.models),
            "adjusted_rand_index": self.agreement,
            "answer": self.answer,
            "advice": self.advice,
            "warnings": list(self.notes),
        }

    def _groups_as_dict(self) -> dict[str, Any]:
        """The posterior and its diagnostics are the chains', whichever fit the groups are from."""
        groups, sampled = self.groups, self.bayes.groups()
        shares = {name: table.to_numpy().tolist() for name, table in groups.category_probabilities.items()}
        return {
            "n_groups": groups.n_groups,
            "posterior": {str(count): float(p) for count, p in sampled.posterior.items()},
            "method": "bayes" if is_bayesian(groups) else "bic",
            "converged": sampled.converged,
            **_finite(r_hat=sampled.r_hat, ess_bulk=sampled.ess),
            "weights": groups.weights.tolist(),
            **({"category_probabilities": shares} if shares else {}),
            "alternatives": list(groups.alternatives),
            "n_strays": len(groups.strays),
        }

    def _shown(self) -> Summary:
        """The warnings have been raised already, so they are only counted."""
        summary = self.summary(warnings=False)
        reminder = f"{count_of(len(self.notes), 'warning')}: see .notes" if self.notes else ""
        return Summary(summary.title_text, *summary.blocks, reminder)

    def __repr__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


def table_as_text(findings: Findings) -> pd.DataFrame:
    """As text, without the counts past BIC's search that have almost no probability."""
    probabilities = findings.table.filter(regex="^posterior_probability|_prior$").max(axis=1)
    last = findings.table.index[findings.table["bic"].notna() | (probabilities >= 0.005)].max()
    shown = findings.table.loc[:last].drop(columns=[] if findings.em.columns_ else "covariance_type")
    return _formatted(shown).rename_axis(index=None, columns=result_of(findings.em).schema.component_name)


def group_counts_as_text(findings: Findings) -> pd.DataFrame:
    """The posterior of the number of groups, without the counts that have almost none of it."""
    table, by_bic = findings.bayes.groups().table, findings._n_groups_by_bic
    counts = sorted({*table.index[table["probability"] >= 0.005], findings.groups.n_groups, by_bic})
    shown = _formatted(
        table.reindex(counts, fill_value=0.0).rename(columns={"probability": "posterior_probability"})
    )
    shown["BIC's fit"] = np.where(shown.index == by_bic, "yes", "")
    return shown.rename_axis(index=None, columns="groups")


def type_key(findings: Findings) -> str:
    """What each covariance type that is printed means."""
    codes = dict.fromkeys([*findings.table["covariance_type"].dropna(), *findings.types.index])
    return "\n".join(f"{code}: {CovarianceType(code).describe()}" for code in codes)


def models_as_text(findings: Findings) -> pd.DataFrame:
    """The leading models as text; empty if only one type was sampled."""
    if len(findings.types) == 1:
        return pd.DataFrame()
    leading = findings.models[["posterior_probability", "bic_probability"]].max(axis=1) >= 0.005
    shown = _formatted(findings.models[leading].head(12))
    return shown.set_axis([f"{code}, {count}" for code, count in shown.index]).rename_axis(columns="type, K")


def differences(findings: Findings) -> str:
    cells = pd.crosstab(findings.em.labels_, findings.bayes.labels_).to_numpy()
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
    sentence = f"{beyond}they place {count_of(n_apart, 'row')} differently (adjusted Rand index {findings.agreement:.2f})."
    return sentence[0].upper() + sentence[1:]
