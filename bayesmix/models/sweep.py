"""The compiled Gibbs sweep, for a mixture of which some parts are set from outside between sweeps.

A parameter that is not drawn is pinned at its present value. Means that differ by row become a shift of the rows.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Cells
from bayesmix.core.compiled import announce_compile
from bayesmix.core.covariance_types import FULL, parse_type
from bayesmix.core.run import Run
from bayesmix.sampling.chains import MOST_THIN
from bayesmix.sampling.gibbs.allocation import allocate_incomplete
from bayesmix.sampling.gibbs.arrays import Observations
from bayesmix.sampling.gibbs.latent import allocate_latent
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import Move, move_table, moves_of, repeat_sweeps
from bayesmix.sampling.schedule import Schedule, schedule_of, seconds_per_sweep
from bayesmix.sampling.smc.boxes import draw_rows, new_box
from bayesmix.spec.parameters import STIFFNESS
from bayesmix.spec.plan import plan
from bayesmix.spec.specification import Specification

_SAME_SHIFT = 1e-10  # in standard deviations


class Given(NamedTuple):
    """The model at the present point, in the user's units.

    `log_terms` leave out the numeric columns if some column is rounded or censored. The next three are the
    likelihood's, with or without an axis for the row. `own_means` are those to draw, before any shift, and zero if
    there are none. The last three are the priors' parameters.
    """

    log_terms: Floats
    weights: Floats
    means: Floats
    covariances: Floats
    own_means: Floats
    prior_mean: Floats
    shrinkage: Floats
    scale: Floats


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
    return replace(spec, stated_priors=(prior,), covariance_types=(covariance_type,), weights=weights)


class OpenSweep:
    """Draws of the parameters and hyperparameters that `drawn` names. Nothing carries over from one call to the next.

    Parameters
    ----------
    n_ahead : how many draws to make at a time where that is valid, since a call costs as much as many sweeps
    weighs_rows : whether rows favour components in a way that the specification's labels do not state
    intervals : the rows in the user's units, if `Given.log_terms` leave out their numeric columns
    """

    def __init__(
        self,
        spec: Specification,
        drawn: Collection[str],
        n_ahead: int,
        weighs_rows: bool,
        intervals: Cells | None,
    ) -> None:
        # Probabilities that are set from outside act as weights that differ by row.
        is_set = spec.categories is not None and "category_probabilities" not in drawn
        self.weighs_rows, self.intervals = weighs_rows or is_set, intervals
        spec = _with_pins(replace(spec, categories=None) if is_set else spec, drawn).standardised()
        self.places = None if spec.categories is None else spec.categories.places
        (n, d), self.drawn, self.units = spec.X.shape, drawn, spec.units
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
        self.offsets: Floats = np.zeros((spec.most_components, d))
        schedule = schedule_of(spec)
        # PyMC's own work on a draw costs as much as several cheap sweeps, so those are thinned as in a default run.
        seconds = Run.chains * Run.draws * seconds_per_sweep(spec, n, schedule)
        schedule = schedule._replace(thin=plan(spec).affordable(seconds, 1, MOST_THIN))
        # What is set from outside may tell components apart.
        self.schedule = schedule._replace(n_swaps=1) if schedule.jump_period else schedule
        self.moves = {
            "whole sweep": moves_of(self.model, self.rows, self.schedule),
            "parameters": moves_of(self.model, self.rows, Schedule(allocates=False)),
            "filling": [Move(allocate_latent if len(self.rows.latent.order) else allocate_incomplete)],
        }
        self.tables: dict[str, Ints] = {}
        self.record, self.n_ahead = new_record(self.model, n_ahead), n_ahead
        rows, columns = np.indices((d, d))
        self.mirror = ..., np.maximum(rows, columns), np.minimum(rows, columns)

    def _run(
        self, name: str, rows: Observations, rng: np.random.Generator, n_draws: int = 1, thin: int = 1
    ) -> None:
        """Sweeps of the `moves` of that name, which are compiled when they are first needed."""
        if name not in self.tables:
            with announce_compile("the Gibbs sampler"):
                arguments = self.model, self.rows, self.state, np.random.default_rng(0)
                self.tables[name] = move_table(self.moves[name], *arguments)
        repeat_sweeps(
            self.tables[name], (self.model,), rows, self.state, rng, n_draws * thin, thin, self.record
        )

    def _allocate(self, given: Given, rng: np.random.Generator) -> tuple[Ints, Floats | None]:
        """An exact draw of each row's component, and of what was measured in its intervals."""
        if (cells := self.intervals) is None:
            return (given.log_terms + rng.gumbel(size=given.log_terms.shape)).argmax(axis=1), None
        (n, d), count, errors = cells.shape, len(self.offsets), cells.error_covariances
        by_row = (
            np.broadcast_to(given.means, (n, count, d)),
            np.broadcast_to(given.covariances + (0 if errors is None else errors[:, None]), (n, count, d, d)),
            np.broadcast_to(given.log_terms, (n, count)),
        )
        drawn = np.empty(n, dtype=np.intp), np.empty((n, d))
        with announce_compile("the Gibbs sampler"):
            ends = np.ascontiguousarray(cells.low), np.ascontiguousarray(cells.high)
            means, covariances, odds = (each.copy() for each in by_row)
            if draw_rows(new_box(d), ends, means, covariances, odds, drawn, rng):
                return drawn
        raise ValueError(
            "MixtureStep cannot draw the rounded or censored cells exactly, because a covariance is nearly singular. "
            "Drop a column that the others determine, or leave out step= to sample by NUTS."
        )

    def _load(self, given: Given, rng: np.random.Generator) -> bool:
        """Take the model's present values, and draw each row's component and measured values given those.

        Other step methods move with these summed out, so earlier ones would no longer follow their conditional.
        Returns whether the sweep's own moves on the partition hold. They do if rows differ only by a shift that all
        components share.
        """
        labels, measured = self._allocate(given, rng)
        labels, offsets = labels[self.order], np.array(given.means - given.own_means, ndmin=3)
        self.offsets, by_row = offsets[0], given.weights.ndim > 1 or given.covariances.ndim > 3
        shift, latent = np.zeros(self.rows.values.T.shape), self.rows.latent
        last = slice(len(labels) - len(latent.order), None)
        if len(offsets) > 1:
            shifts = (offsets[self.order] - self.offsets) / self.units.scale
            by_row |= bool(np.ptp(shifts, axis=1).max() > _SAME_SHIFT)
            shift = shifts[np.arange(len(labels)), labels]
        self.rows.values[:] = self.unshifted[0] - shift.T
        if len(latent.order):
            latent.low[:], latent.high[:] = (ends - shift[last] for ends in self.unshifted[1:])
            inside = 0.0 if measured is None else (self.units.apply(measured[self.order]) - shift)[last]
            latent.measured[:] = np.clip(inside, latent.low, latent.high)
        self.state.labels[:], self.held.low[:], self.held.high[:] = labels, labels, labels + 1
        self._set_parameters(given)
        return not (by_row or self.weighs_rows)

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

    def draws(self, given: Given, rng: np.random.Generator) -> list[dict[str, Any]]:
        """The next values of each parameter: one, or up to `n_ahead` in their order."""
        is_free = self._load(given, rng)
        if len(self.rows.empty) or len(self.rows.latent.order):
            self._run("filling", self.held, rng)
        if is_free:
            # Moves that have a period then come at their usual rate.
            self.state.clock[0] = rng.integers(2**31)
            self._run("whole sweep", self.rows, rng, self.n_ahead, self.schedule.thin)
        else:
            self._run("parameters", self.held, rng)
        recorded = {name: np.array(self._recorded(name), order="C") for name in self.drawn}
        return [
            {name: each[at, ...] for name, each in recorded.items()}
            for at in range(self.n_ahead if is_free else 1)
        ]
