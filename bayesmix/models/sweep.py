"""The compiled Gibbs sweep, for a mixture of which some parts are set from outside between sweeps.

A parameter that is not drawn is pinned at its present value. Means that differ by row become a shift of the rows.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.compiled import announce_compile
from bayesmix.core.covariance_types import FULL, parse_type
from bayesmix.sampling.gibbs.allocation import allocate_incomplete
from bayesmix.sampling.gibbs.arrays import Observations
from bayesmix.sampling.gibbs.latent import allocate_latent
from bayesmix.sampling.gibbs.loop import repeat_sweeps
from bayesmix.sampling.gibbs.planning import plan
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import Move, move_table, moves_of
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.parameters import STIFFNESS, PriorParameters
from bayesmix.spec.specification import Specification

# Gibbs passes over a row's intervals, after its component is drawn afresh. One is exact for a single interval.
_PASSES = 10
_SAME_SHIFT = 1e-10  # in standard deviations


class Given(NamedTuple):
    """The model at the present point, in the user's units.

    `weights`, `means` and `covariances` are the likelihood's, with or without an axis for the row. `own_means` are
    those to draw, before any shift, and zero if there are none. The next three are the priors' parameters.
    """

    log_terms: Floats
    weights: Floats
    means: Floats
    covariances: Floats
    own_means: Floats
    prior_mean: Floats
    shrinkage: Floats
    scale: Floats


class _Stated(NamedTuple):
    """Stands for a `Prior`."""

    stated: PriorParameters

    def parameters(self, n_components: int, n_features: int) -> PriorParameters:
        return self.stated


def _with_pins(spec: Specification, drawn: Collection[str]) -> Specification:
    prior, count, covariance_type = spec.prior, spec.most_components, spec.covariance_type
    prior = replace(
        prior,
        scale_dof=prior.scale_dof if "scale" in drawn else None,
        shrinkage_shape=prior.shrinkage_shape if "shrinkage" in drawn else None,
    )
    if "means" not in drawn:
        prior = replace(prior, shrinkage=np.full(count, np.inf), mean_covariance=None)
    if "covariances" not in drawn:
        prior = replace(prior, dof=np.full(count, np.inf))
        covariance_type = parse_type(
            "VVV" if covariance_type.form == FULL else "VVI", spec.n_features, conjugate=True
        )
    weights = None if "weights" in drawn else np.full(count, 1 / count)
    return replace(
        spec, stated_priors=(_Stated(prior),), covariance_types=(covariance_type,), weights=weights
    )


class OpenSweep:
    """One chain. `drawn` names the parameters and hyperparameters that it draws.

    Until the next `load` it may draw `n_ahead` at a time, since a call from Python costs as much as several sweeps.
    """

    def __init__(
        self, spec: Specification, drawn: Collection[str], rng: np.random.Generator, n_ahead: int
    ) -> None:
        # Probabilities that are set from outside act as weights that differ by row.
        self.weighs_rows = spec.categories is not None and "category_probabilities" not in drawn
        spec = _with_pins(replace(spec, categories=None) if self.weighs_rows else spec, drawn).standardised()
        self.places = None if spec.categories is None else spec.categories.places
        (n, d), self.drawn, self.units, self.rng = spec.X.shape, drawn, spec.units, rng
        self.model = build_model(spec, n)
        self.rows, self.order = build_rows(
            spec.X, *spec.bounds(spec.labels), spec.most_components, spec.cells, spec.categories
        )
        self.state = new_state(spec, self.model, self.rows, np.zeros(n, dtype=np.intp))
        # The same rows, each held in one component.
        self.held = self.rows._replace(
            low=np.zeros(n, dtype=np.intp), high=np.ones(n, dtype=np.intp), restricted=True
        )
        self.unshifted = self.rows.values.copy(), self.rows.latent.low.copy(), self.rows.latent.high.copy()
        self.shift: Floats = np.zeros((n, d))
        self.offsets: Floats = np.zeros((spec.most_components, d))
        schedule = plan(spec, self.model, None)
        # What is set from outside may tell components apart.
        self.schedule = schedule._replace(n_swaps=1) if schedule.jump_period else schedule
        self.record, self.is_free, self.n_ahead = new_record(self.model, n_ahead), False, n_ahead
        self.waiting: list[dict[str, Any]] = []
        rows, columns = np.indices((d, d))
        self.mirror = ..., np.maximum(rows, columns), np.minimum(rows, columns)

    def _table(self, moves: list[Move]) -> Ints:
        with announce_compile("the Gibbs sampler"):
            return move_table(moves, self.model, self.rows, self.state, self.rng)

    @cached_property
    def _whole_sweep(self) -> Ints:
        return self._table(moves_of(self.model, self.rows, self.schedule))

    @cached_property
    def _parameters_only(self) -> Ints:
        return self._table(moves_of(self.model, self.rows, Schedule(allocates=False)))

    @cached_property
    def _filling(self) -> Ints:
        latent = self.rows.latent
        passes = _PASSES if (latent.n_seen - latent.n_exact > 1).any() else 1
        return self._table(
            [Move(allocate_latent, 1, passes) if len(latent.order) else Move(allocate_incomplete)]
        )

    def _run(self, table: Ints, rows: Observations, n_draws: int = 1, thin: int = 1) -> None:
        repeat_sweeps(table, (self.model,), rows, self.state, self.rng, n_draws * thin, thin, self.record)

    def load(self, given: Given) -> None:
        """Take the model's present values, and draw each row's component and true values given those.

        Other step methods move with these summed out, so the last ones no longer follow their conditional.
        """
        labels = (given.log_terms + self.rng.gumbel(size=given.log_terms.shape)).argmax(axis=1)[self.order]
        offsets = np.array(given.means - given.own_means, ndmin=3)
        self.offsets, by_row = offsets[0], given.weights.ndim > 1 or given.covariances.ndim > 3
        if len(offsets) > 1:
            shifts = (offsets[self.order] - self.offsets) / self.units.scale
            by_row |= bool(np.ptp(shifts, axis=1).max() > _SAME_SHIFT)
            self._shift_rows(shifts[np.arange(len(labels)), labels])
        # The sweep's own moves on the partition hold only where rows differ by a shift that all components share.
        self.waiting = []
        self.is_free = not (by_row or self.weighs_rows)
        self.state.labels[:], self.held.low[:], self.held.high[:] = labels, labels, labels + 1
        self._set_parameters(given)
        if len(self.rows.empty) or len(self.rows.latent.order):
            self._run(self._filling, self.held)

    def _shift_rows(self, shift: Floats) -> None:
        (values, low, high), latent = self.unshifted, self.rows.latent
        self.rows.values[:] = values - shift.T
        if len(low):
            last = slice(-len(low), None)
            latent.low[:], latent.high[:] = low - shift[last], high - shift[last]
            latent.measured[:] = np.clip(
                latent.measured + (self.shift - shift)[last], latent.low, latent.high
            )
        self.shift = shift

    def _set_parameters(self, given: Given) -> None:
        slots, parameters, units = self.model.slots, self.state.parameters, self.units
        # Covariances that differ by row leave only the weights to draw, which do not depend on them.
        covariances = units.apply_to_covariances(np.array(given.covariances, ndmin=4)[0])
        parameters.weights[:] = given.weights if given.weights.ndim == 1 else 1 / len(slots.mass)
        parameters.means[:] = units.apply(given.own_means + self.offsets)
        parameters.roots[:] = np.linalg.cholesky(covariances)
        parameters.whitening[:] = np.linalg.inv(parameters.roots)
        slots.mean[:] = units.apply(given.prior_mean + self.offsets)
        parameters.shrinkages[:] = given.shrinkage if "means" in self.drawn else STIFFNESS
        if "covariances" in self.drawn:
            parameters.scales[:] = units.apply_to_covariances(given.scale)
        else:
            parameters.scales[:] = STIFFNESS * covariances
        if "weights" not in self.drawn:
            slots.mass[:] = parameters.weights

    def _recorded(self, name: str) -> Floats:
        record = self.record
        if name == "means":
            return self.units.undo(record.means) - self.offsets
        if name in ("covariances", "scale"):
            halves = record.scales[:, 0] if name == "scale" else record.covariances
            return self.units.undo_covariances(halves[self.mirror])
        if name == "category_probabilities":
            return record.probabilities[:, :, self.places]
        return record.weights if name == "weights" else record.shrinkages[:, 0]

    def draw(self) -> dict[str, Any]:
        """The next value of each parameter. Unless `is_free`, `load` must come before each call."""
        if not self.waiting:
            n_draws = self.n_ahead if self.is_free else 1
            if self.is_free:
                self._run(self._whole_sweep, self.rows, n_draws, self.schedule.thin)
            else:
                self._run(self._parameters_only, self.held)
            recorded = {name: np.array(self._recorded(name), order="C") for name in self.drawn}
            self.waiting = [
                {name: each[at, ...] for name, each in recorded.items()} for at in range(n_draws)
            ][::-1]
        return self.waiting.pop()
