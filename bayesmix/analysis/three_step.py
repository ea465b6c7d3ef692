"""Relating latent clusters to other variables through assigned labels, whose errors are known.

Step 1 fits the mixture and step 2 assigns the rows. Step 3 treats the assignment W as one fallible indicator
of the true cluster, with the classification table D[k, t] = P(W = t | cluster k).

Each estimate's covariance is a sandwich, plus its spread over draws of D, which carries the uncertainty of step 1
(Bakk, Oberski & Vermunt 2014).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from bayesmix.analysis.bootstrap import Resampler, failure_notes
from bayesmix.core.arrays import Bools, Floats, Ints, evenly_spaced
from bayesmix.core.exceptions import Note
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import listing
from bayesmix.data.rows import read_weights, row_keys
from bayesmix.data.schema import Rows
from bayesmix.data.table import as_frame, for_rows
from bayesmix.estimators.base import result_of
from bayesmix.estimators.bayesian import BayesianMixtureBase
from bayesmix.estimators.em_mixture import EMMixture
from bayesmix.posterior.groups.result import Groups, clusters_of, merged_draws
from bayesmix.posterior.result import NO_CLUSTER

_LARGEST_LOGIT = 12.0  # for one standard deviation of a covariate; past it the likelihood is flat
_LEAST_INFORMATION = 1e-3  # in some direction of the standardised coefficients: a standard error of 30


@dataclass(frozen=True)
class Classified:
    """The rows of a table under a `fit`, and any `groups` of it. Below, a cluster stands for a group too.

    Attributes
    ----------
    used : (n,)
        The rows that have a measurement and are in a cluster. The other fields hold only those.
    rows : with their weights, and the clusters that were given
    probabilities : (m, K)
    """

    fit: Any
    groups: Groups | None
    used: Bools
    rows: Rows
    probabilities: Floats

    @classmethod
    def of(cls, source: Any, X: Any, errors: Any, sample_weight: Any, notes: list[Note]) -> Self:
        """Rows of the fitted table have the labels, weights and errors that they had in the fit."""
        source = source.groups if isinstance(getattr(source, "groups", None), Groups) else source
        groups, fit = (source, clusters_of(source).fit) if isinstance(source, Groups) else (None, source)
        if not isinstance(fit, EMMixture | BayesianMixtureBase):
            raise TypeError(
                f"relate takes a fitted EMMixture, BayesMixture or RecursiveMixture, or its groups(), and not "
                f"{type(source).__name__}."
            )
        schema, kept = result_of(fit).schema, result_of(fit).kept
        rows = schema.rows(X, errors, "relate", notes)
        weights = read_weights(for_rows(sample_weight, X, as_frame(X)[0], "sample_weight"), rows.index)
        rows = replace(rows, weights=weights).without(rows.empty | schema.outliers(rows.values))
        rows = rows if kept is None else _as_fitted(rows, kept)
        frame, errors = schema.as_input(rows), rows.errors
        if errors is not None and errors.ndim == 2:
            errors = dict(zip(schema.columns, np.sqrt(errors.T), strict=True))
        count = fit.n_components_ if groups is None else groups.n_groups
        shares = source.predict_proba(frame, errors=errors)[:, :count]
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        known = rows.known if groups is None else np.append(groups.cluster_groups, -1)[rows.known]
        shares[known >= 0] = np.eye(count)[known[known >= 0]]
        used = (rows.counts > 0) & (source.predict(frame, errors=errors) >= 0)
        rows = replace(rows, known=known, weights=rows.counts)
        return cls(fit, groups, used, rows.take(np.flatnonzero(used)), shares[used])

    @property
    def units(self) -> Ints:
        """As in `Assignment`. Copies that the fit pointed out may be one subject's, unless weights asked for them."""
        copied = any(note.topic == "copies" for note in self.fit.notes_) and self.rows.counts.max() == 1
        return pd.factorize(row_keys(self.rows.records))[0] if copied else np.arange(len(self.probabilities))

    def table(self, assigned: Floats) -> Floats:
        """P(assigned to t | in k), (K, K)."""
        return _by_row(self.probabilities.T @ (assigned * self.rows.counts[:, None]))

    def table_draws(self, assigned: Floats, size: int, notes: list[Note], *run: Any) -> Floats:
        """The same assignments' table under up to `size` other values of the parameters, (S, K, K)."""
        mixtures, owners = self._draws(size, notes, *run)
        members = owners[:, None, :] == np.arange(assigned.shape[1])[:, None]
        weighted, known = assigned * self.rows.counts[:, None], self.rows.known >= 0
        joint = np.tile(self.probabilities[known].T @ weighted[known], (len(mixtures.weights), 1, 1))
        free = np.flatnonzero(~known)
        for rows, shares in mixtures.responsibilities(self.rows.observed(result_of(self.fit).schema)[free]):
            inside = members @ shares[:, : owners.shape[1]]
            joint += inside / np.maximum(inside.sum(axis=1, keepdims=True), 1e-300) @ weighted[free[rows]]
        return _by_row(joint[(joint.sum(axis=2) > 0).all(axis=1)])

    def _draws(self, size: int, notes: list[Note], *run: Any) -> tuple[Mixtures, Ints]:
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


def _as_fitted(rows: Rows, kept: Rows) -> Rows:
    """With what the fit knew of these rows, in whatever order they come, unless the caller has said otherwise."""
    if (positions := kept.positions_of(rows)) is not None:
        errors = kept.take(positions).errors if rows.errors is None else rows.errors
        weights = kept.counts[positions] if rows.weights is None else rows.weights
        return replace(rows, known=kept.known[positions], errors=errors, weights=weights)
    lost = ["errors"] if kept.errors is not None and rows.errors is None else []
    lost += ["sample_weight"] if rows.weights is None and not np.isin(kept.counts, (0, 1)).all() else []
    if lost and np.isin(row_keys(rows.records), row_keys(kept.records)).mean() > 0.5:
        raise ValueError(
            f"X has rows that were fitted with {listing(lost)}, but its index does not say which they are. Keep the "
            f"index of the fitted table, or pass {lost[0]}= for these rows."
        )
    return rows


def _by_row(joint: Floats) -> Floats:
    return joint / joint.sum(axis=-1, keepdims=True)


class Assignment(NamedTuple):
    """Each row's W (n, K) and weight, the classification table (K, K), and draws of that table (S, K, K).

    Rows with the same number in `units` are not independent.
    """

    shares: Floats
    weights: Floats
    units: Ints
    table: Floats
    draws: Floats

    def of_rows(self, rows: Bools) -> "Assignment":
        return self._replace(shares=self.shares[rows], weights=self.weights[rows], units=self.units[rows])


# Values (K, p), and their covariance (K, p, K, p), which is NaN if the likelihood has no maximum.
Estimates = tuple[Floats, Floats]


def _covariance(influences: Floats, assignment: Assignment, shifts: Floats) -> Floats:
    """From each row's influence (n, K, p), and the estimate under each draw of step 1 (S, K, p)."""
    flat, weights = influences.reshape(len(influences), -1), assignment.weights
    # Whole weights count rows. Others, as in a survey, scale them.
    flat = flat * (np.sqrt(weights) if (weights % 1 == 0).all() else weights)[:, None]
    flat = pd.DataFrame(flat).groupby(assignment.units).sum(min_count=1).to_numpy()
    total = flat.T @ flat
    if len(shifts) > 1:
        total += np.cov(shifts.reshape(len(shifts), -1), rowvar=False)
    return total.reshape(influences.shape[1:] * 2)


def outcome_means(assignment: Assignment, outcomes: Floats) -> Estimates:
    """Each cluster's mean of the `outcomes` (n, p), by weighting rows with W D⁻¹ (Bakk & Vermunt 2016)."""
    shares, weights = assignment.shares, assignment.weights
    inverses = np.linalg.pinv(np.concatenate([assignment.table[None], assignment.draws]))
    sizes = inverses.mT @ (weights @ shares)
    means = inverses.mT @ ((shares.T * weights) @ outcomes) / sizes[..., None]
    influences = (shares @ inverses[0] / sizes[0])[..., None] * (outcomes[:, None] - means[0])
    return means[0], _covariance(influences, assignment, means[1:])


def membership_logits(assignment: Assignment, covariates: Floats, reference: int) -> Estimates:
    """The multinomial logistic regression of the true cluster on a constant and `covariates` (Vermunt 2010).

    The `reference` cluster's coefficients are 0.
    """
    centre, scale = covariates.mean(axis=0), covariates.std(axis=0)
    design = np.column_stack([np.ones(len(covariates)), (covariates - centre) / scale])
    n_clusters, n_terms = len(assignment.table), design.shape[1]
    model = _Logits(assignment.shares, assignment.weights, design, np.arange(n_clusters) != reference)
    table, start = assignment.table, np.zeros((n_clusters - 1) * n_terms)
    fitted = optimize.minimize(
        model.loss, start, (table,), "trust-exact", True, model.information, options={"gtol": 1e-7}
    ).x
    information = model.information(fitted, table)
    bounded = abs(fitted).max() < _LARGEST_LOGIT and np.linalg.eigvalsh(information)[0] > _LEAST_INFORMATION
    inverse = np.linalg.inv(information) if bounded else np.full_like(information, np.nan)
    # One Newton step stands in for a fit to each draw.
    gradients = [model.loss(fitted, each)[1] for each in assignment.draws]
    shifts = np.reshape(gradients, (-1, len(start))) @ inverse
    to_units = np.diag(np.append(1.0, 1 / scale))
    to_units[1:, 0] = -centre / scale

    def in_full(flat: Floats) -> Floats:
        return np.insert(flat.reshape(len(flat), n_clusters - 1, n_terms) @ to_units, reference, 0.0, axis=1)

    scores = (model.residuals(fitted, table)[1][:, :, None] * design[:, None]).reshape(len(design), -1)
    return (in_full(fitted[None])[0], _covariance(in_full(scores @ inverse), assignment, in_full(shifts)))


class _Logits(NamedTuple):
    """The likelihood of the assignments, in the flattened coefficients of the `free` clusters."""

    shares: Floats
    weights: Floats
    design: Floats
    free: Bools

    def _probabilities(self, coefficients: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Of each true cluster and of each assignment, given the covariates."""
        logits = np.zeros(self.shares.shape)
        logits[:, self.free] = self.design @ coefficients.reshape(-1, self.design.shape[1]).T
        prior = special.softmax(logits, axis=1)
        return prior, np.maximum(prior @ table, 1e-100)

    def residuals(self, coefficients: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Each row's log-likelihood, and its gradient in the free logits."""
        prior, assigned = self._probabilities(coefficients, table)
        gradient = prior * ((self.shares / assigned) @ table.T - 1)
        return (self.shares * np.log(assigned)).sum(axis=1), gradient[:, self.free]

    def loss(self, coefficients: Floats, table: Floats) -> tuple[float, Floats]:
        terms, gradient = self.residuals(coefficients, table)
        return -float(self.weights @ terms), -((gradient.T * self.weights) @ self.design).ravel()

    def information(self, coefficients: Floats, table: Floats) -> Floats:
        prior, assigned = self._probabilities(coefficients, table)
        posterior = (prior[:, :, None] * table / assigned[:, None])[:, self.free]
        prior = prior[:, self.free]
        by_row = (posterior * self.shares[:, None]) @ posterior.mT - prior[:, :, None] * prior[:, None]
        by_row -= self.residuals(coefficients, table)[1][:, :, None] * np.eye(prior.shape[1])
        total = np.einsum(
            "nkl,ni,nj->kilj", by_row, self.design * self.weights[:, None], self.design, optimize=True
        )
        return total.reshape(len(coefficients), -1)
