"""Step 2 for any fit or its groups: the rows' assignments, and how often those are wrong."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesmix.analysis.resampling import Resampler, failure_notes
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.categories import EMPTY
from bayesmix.core.cells import Cells, Observed, values_of
from bayesmix.core.mixture import Mixtures
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.groups.result import Groups, clusters_of, merged_draws
from bayesmix.posterior.result import NO_CLUSTER


@dataclass(frozen=True)
class Classified:
    """The rows of a table under a `fit`, and any `groups` of it. Below, a cluster stands for a group too.

    Attributes
    ----------
    used : (n,)
        The rows that have a measurement and are in a cluster. The other fields hold only those.
    probabilities : (m, K)
    labelled : (m,)
        The rows whose cluster was given.
    """

    fit: Any
    groups: Groups | None
    used: Bools
    rows: Observed
    weights: Floats
    probabilities: Floats
    labelled: Bools

    @classmethod
    def of(cls, source: Any, X: Any, errors: Any) -> Self:
        """If `X` is the fitted table, it has the labels, weights and errors that it had in the fit."""
        source = source.groups if isinstance(getattr(source, "groups", None), Groups) else source
        groups, fit = (source, clusters_of(source).fit) if isinstance(source, Groups) else (None, source)
        if not isinstance(fit, EMMixture | BayesianMixtureBase):
            raise TypeError(
                f"relate takes a fitted EMMixture, BayesMixture or RecursiveMixture, or its groups(), and not "
                f"{type(source).__name__}."
            )
        result = result_of(fit)
        own = result.kept if result.kept is not None and result.kept.holds(X, result.schema) else None
        if own and own.errors is not None and errors is None:
            errors = np.sqrt(own.errors) if own.errors.ndim == 2 else own.errors
        rows = result.schema.observe(X, errors, "relate")
        shares = source.predict_proba(X, errors=errors)
        count = fit.n_components_ if groups is None else groups.n_groups
        used = shares.argmax(axis=1) < count if groups is None else groups.predict(X, errors=errors) >= 0
        measured = ~np.isnan(values_of(rows)).all(axis=1)
        if isinstance(rows, Cells) and rows.categories is not None:
            measured |= (rows.categories.codes != EMPTY).any(axis=1)
        used &= measured
        shares = shares[:, :count] / np.maximum(shares[:, :count].sum(axis=1, keepdims=True), 1e-300)
        weights, known = np.ones(len(rows)), np.full(len(rows), -1)
        if own:
            weights, known = weights if own.weights is None else own.weights, own.known
            known = known if groups is None else np.append(groups.cluster_groups, -1)[known]
            shares[known >= 0] = np.eye(count)[known[known >= 0]]
            used &= np.isin(np.arange(len(rows)), own.fitted) & (weights > 0)
        return cls(fit, groups, used, rows[used], weights[used], shares[used], known[used] >= 0)

    def table(self, assigned: Floats) -> Floats:
        """P(assigned to t | in k), (K, K)."""
        return _by_row(self.probabilities.T @ (assigned * self.weights[:, None]))

    def table_draws(self, assigned: Floats, size: int, notes: list[str], *run: Any) -> Floats:
        """The same assignments' table under up to `size` other values of the parameters, (S, K, K)."""
        mixtures, owners = self._draws(size, notes, *run)
        members = owners[:, None, :] == np.arange(assigned.shape[1])[:, None]
        weighted, free = assigned * self.weights[:, None], np.flatnonzero(~self.labelled)
        joint = np.tile(
            self.probabilities[self.labelled].T @ weighted[self.labelled], (len(mixtures.weights), 1, 1)
        )
        for rows, shares in mixtures.responsibilities(self.rows[free]):
            inside = members @ shares[:, : owners.shape[1]]
            joint += inside / np.maximum(inside.sum(axis=1, keepdims=True), 1e-300) @ weighted[free[rows]]
        return _by_row(joint[(joint.sum(axis=2) > 0).all(axis=1)])

    def _draws(self, size: int, notes: list[str], *run: Any) -> tuple[Mixtures, Ints]:
        """From the bootstrap or the posterior, with the cluster that each component counts for."""
        count = self.fit.n_components_
        if isinstance(self.fit, EMMixture):
            mixtures = Resampler.of(self.fit, *run).mixtures(size, "nonparametric")
            notes += failure_notes(len(mixtures.weights), size, count)
            return mixtures, (np.arange(count) if self.groups is None else self.groups.cluster_groups)[None]
        if self.groups is not None:
            return merged_draws(self.groups, size)
        posterior = result_of(self.fit).posterior
        typical = np.flatnonzero(posterior.slots[:, 0] != NO_CLUSTER)
        return posterior.clusters.take(typical[evenly_spaced(len(typical), size)]), np.arange(count)[None]


def _by_row(joint: Floats) -> Floats:
    return joint / joint.sum(axis=-1, keepdims=True)
