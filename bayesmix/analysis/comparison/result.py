"""BIC beside the posterior: the tables, the answer and the summary."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from bayesmix.analysis.comparison import advice
from bayesmix.analysis.comparison.text import (
    differences,
    group_counts_as_text,
    in_a_screen,
    models_as_text,
    on_the_gaussians,
    table_as_text,
    title,
    type_key,
)
from bayesmix.core.exceptions import Note, listed
from bayesmix.core.summary import Block, Summary
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayes_mixture import BayesMixture
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.groups.result import (
    Groups,
    category_blocks,
    diagnosis,
    group_table,
    is_bayesian,
)

_METHODS = {"bic": "EM and BIC", "bayes": "full Bayes", "checks": "further checks"}


def _finite(**figures: float) -> dict[str, float | None]:
    return {name: value if np.isfinite(value) else None for name, value in figures.items()}


def _records(table: pd.DataFrame) -> Any:
    return json.loads(table.reset_index().to_json(orient="records", double_precision=12))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How many groups a table holds, by BIC and by the posterior.

    Attributes
    ----------
    groups : Groups
        The answer: the posterior's groups, pooled over the chains.
    table : DataFrame
        A row for each count of Gaussians. `covariance_type` and `bic` are the best model's with so many components, and
        `bic_probability` is what those BICs imply. `posterior_probability` is of so many clusters, with its
        `mc_error`; `components_probability` counts empty components too. Further checks add columns.
    models : DataFrame
        The same for each sampled type and number of components, the most probable first.
    em : EMMixture
    bayes : BayesMixture
    types : DataFrame
        The probability of each sampled type, and with `evidence=True` its log evidence.
    seconds : dict
        The time that "bic", "bayes" and any "checks" took, with any first compile.
    notes : tuple of str
        Every warning, and what was routinely set aside.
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
    notes: tuple[Note, ...]
    index: pd.Index
    options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def groups(self) -> Groups:
        return advice.advised_groups(self.bayes, self.em, self.options.get("n_groups"))

    @cached_property
    def _sampled_groups(self) -> Groups:
        return self.groups if is_bayesian(self.groups) else self.bayes.groups()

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
            *advice.further_remarks(self.groups),
            advice.on_sensitivity(self.table, self.n_clusters),
        ]
        return " ".join(filter(None, sentences))

    def summary(self, *, warnings: bool = True) -> Summary:
        """The answer and the groups, then the Gaussians by each method, the diagnostics and any warnings."""
        times = ", ".join(
            f"{name} {self.seconds[key]:.1f} s" for key, name in _METHODS.items() if key in self.seconds
        )
        types = f", under {', '.join(self.types.index)}.\n{type_key(self)}" if self.em.columns_ else "."
        blocks: list[Block] = [
            f"{self.answer}\n{self.advice}",
            result_of(self.bayes).schema.describe(),
            group_table(self.groups),
            *category_blocks(self.groups),
            group_counts_as_text(self),
            f"{on_the_gaussians(self)} {differences(self)}",
            table_as_text(self),
            f"BIC is 2 log L − ν log n: higher is better. The posterior is of occupied clusters{types}",
            models_as_text(self),
            f"Time: {times}.\n{diagnosis(self._sampled_groups)}\nOf the whole fit: {self.bayes.diagnostics_}",
            listed(note for note in self.notes if warnings or note.routine),
        ]
        return Summary(title(self), *blocks)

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

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write a report: one page that needs no other file."""
        # Here, since the report loads matplotlib.
        from bayesmix.analysis.report import write_report

        write_report(self, path)

    def _groups_as_dict(self) -> dict[str, Any]:
        """The posterior and its diagnostics are the chains', whichever fit the groups are from."""
        groups, sampled = self.groups, self._sampled_groups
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

    def __repr__(self) -> str:
        return str(in_a_screen(self))

    def _repr_html_(self) -> str:
        return in_a_screen(self)._repr_html_()
