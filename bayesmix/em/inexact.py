"""The E-step for rows with intervals or known errors.

The true row is one more latent variable, and `core.latent` gives its moments under each component (McLachlan &
Jones 1988; Lee & Scott 2012; Bovy, Hogg & Roweis 2011). The M-step is unchanged.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.cells import Cells
from bayesmix.core.latent import latent_rows
from bayesmix.core.scaling import Scaling
from bayesmix.em.batch import Expectation, Moments, Parameters, in_two_parts
from bayesmix.em.cases import Cases
from bayesmix.em.expectation import Rows, RowSource
from bayesmix.em.maximisation import Objective
from bayesmix.em.row_blocks import normalise


class _Labelled(NamedTuple):
    """Distinct rows with one label, or none. They are worked out only under the components that it allows."""

    cells: Cells
    weights: Floats
    allowed: Bools | None


def row_source(cases: Cases, origin: Floats, *, reused: bool = True) -> RowSource:
    """The rows less `origin`, as they were observed."""
    if cases.cells is None or cases.cells.plain.all():
        return Rows(*cases[:3], origin, reused=reused, categories=cases.categories)
    return InexactRows(cases, origin, reused=reused)


class InexactRows:
    """Equal rows are merged, which makes rating scales cheap. Rows that are exact take the usual, quicker E-step."""

    in_memory = True

    def __init__(self, cases: Cases, origin: Floats, *, reused: bool) -> None:
        assert cases.cells is not None
        plain = cases.cells.plain
        self.n_rows, self.total_weight = cases.n_informative, float(cases.weights.sum())
        self._plain = row_source(cases.take(plain), origin, reused=reused) if plain.any() else None
        self._parts: list[_Labelled] = []
        rest = cases.take(~plain)
        if rest.allowed is None:
            self._add(rest, None, origin)
            return
        for allowed in np.unique(rest.allowed, axis=0):
            self._add(
                rest.take((rest.allowed == allowed).all(axis=1)), None if allowed.all() else allowed, origin
            )

    def _add(self, cases: Cases, allowed: Bools | None, origin: Floats) -> None:
        assert cases.cells is not None
        cells = replace(cases.cells, categories=cases.categories)
        firsts, sets = cells.distinct
        centred = cells[firsts].rescaled(Scaling(origin, np.ones_like(origin)))
        self._parts.append(_Labelled(centred, np.bincount(sets, cases.weights).astype(float), allowed))

    def expect(self, parameters: Parameters, objective: Objective) -> Expectation:
        def on_fits(some: Parameters) -> Expectation:
            parts = [_expect(part, some, objective) for part in self._parts]
            return sum(parts[1:], parts[0])

        # Diagonal covariances have a much quicker form, but only in a batch of their own.
        correlated = np.count_nonzero(np.triu(parameters.covariances, 1), axis=(1, 2, 3)) > 0
        inexact = in_two_parts(parameters, correlated, on_fits, on_fits)
        return inexact if self._plain is None else inexact + self._plain.expect(parameters, objective)


def _expect(part: _Labelled, parameters: Parameters, objective: Objective) -> Expectation:
    n_fits, n_components, d = parameters.means.shape
    members: Ints = np.arange(n_components)
    if objective.masked and part.allowed is not None:
        members, objective = (
            np.flatnonzero(part.allowed[:n_components]),
            objective._replace(noise_widths=None),
        )
    means, covariances = parameters.means[:, members], parameters.covariances[:, members]
    log_weights, totals = np.log(parameters.weights[:, members, None]), np.zeros((3, n_fits))
    counts, first = np.zeros((n_fits, n_components)), np.zeros_like(parameters.means)
    second = np.zeros_like(parameters.covariances)
    categories, probabilities = part.cells.categories, parameters.probabilities
    category_counts = None if probabilities is None else np.zeros_like(probabilities)
    for rows, latent in latent_rows(part.cells, means.reshape(-1, d), covariances.reshape(-1, d, d)):
        log_joint = latent.log_density.reshape(n_fits, len(members), -1) + log_weights
        if categories is not None and probabilities is not None:
            log_joint += categories[rows].log_likelihoods(probabilities[:, members])
        log_noise = None
        if objective.noise_widths is not None:
            log_noise = np.log(parameters.noise)[:, None] + part.cells[rows].log_uniform(
                objective.noise_widths
            )
        shares, *sums = normalise(log_joint, log_noise, part.weights[rows])
        offsets, products = latent.moments(shares.reshape(-1, len(rows)))
        totals += sums
        if categories is not None and category_counts is not None:
            category_counts[:, members] += categories[rows].counts(shares)
        counts[:, members] += shares.sum(axis=2)
        first[:, members] += offsets.reshape(means.shape)
        second[:, members] += products.reshape(covariances.shape)
    noise, log_likelihood, log_certainty = totals
    return Expectation(
        Moments.from_sums(counts, first, second, noise, parameters.means), log_likelihood, log_certainty
    ).with_categories(category_counts)
