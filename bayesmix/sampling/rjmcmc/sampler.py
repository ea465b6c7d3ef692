"""From a specification to chains, and from their records to draws in the user's units."""

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.draws import Draws
from bayesmix.core.run import Run
from bayesmix.core.scaling import Scaling
from bayesmix.sampling.chains import MOST_THIN, Chains, acceptance_rates, joined, shares
from bayesmix.sampling.gibbs.arrays import Record, allocate, trimmed
from bayesmix.sampling.linalg import ROWS_AT_A_TIME
from bayesmix.sampling.rjmcmc.sweeps import run_sweeps
from bayesmix.sampling.rjmcmc.within import (
    JUMPS,
    MEAN,
    VARIANCE,
    JumpState,
    Univariate,
)
from bayesmix.spec.engines import check_engine
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.plan import TYPICAL_COUNT, plan
from bayesmix.spec.specification import Specification

# Some seconds' work, after which a chain is taken to be stuck.
_MOST_SWEEPS_IN_A_GAP = 2_000_000
# About 1 sweep in 150 is an effective draw of K, so p(K | y) to 0.004 takes 250 sweeps for each of 4,000 draws.
_MOST_THIN = 250

# The model, the state, K and the generator.
Chain = tuple[Univariate, JumpState, int, np.random.Generator]


class JumpChains(Chains[Chain]):
    """A sweep is one round of Gibbs steps, one split or combine, and one birth or death. Components go by their means."""

    name = "the reversible jump"

    def __init__(self, spec: Specification, run: Run) -> None:
        check_engine("rjmcmc", spec)
        self.units = spec.standardised().units
        prior = spec.prior.finite().rescaled(self.units)
        model = model_of(spec, prior, self.units)
        chains = [
            (model, start(model, prior, spec.log_count_prior, k), k, rng)
            for k, rng in zip(starting_counts(model, run.chains), run.generators(), strict=True)
        ]
        self.fixed = spec.fixed
        # In one feature a sweep needs no matrices, and costs what its rows do.
        size = plan(spec)
        super().__init__(chains, run, size, (size.n_rows + 100) * size.count * size.row_seconds)

    def _lengths(self) -> tuple[int, int, int]:
        """This is the engine for an accurate p(K | y), so an unknown K gets a long first run."""
        share, most_thin = (1.0, MOST_THIN) if self.fixed else (6.0, _MOST_THIN)
        return self.plan.lengths(self.asked, self.seconds_per_sweep, share, 2, most_thin)

    @property
    def tuning_sweeps(self) -> int:
        return self.run.tune * (self.run.thin or min(self.thin, _MOST_THIN // 5))

    @staticmethod
    def advance(chain: Chain, n_draws: int, thin: int, tuning: bool) -> tuple[Chain, Record]:
        model, state, k, rng = chain
        sizes = {"M": model.most, "T": model.most + 1, "K": model.most + 1, "B": 1, "F": 1, "d": 1}
        record, total = allocate(Record, **sizes, S=0 if tuning else n_draws), n_draws * thin
        done = stranded = 0
        while True:
            before = done
            k, done = run_sweeps(model, state, k, record, thin, done, total, rng)
            if done == total:
                break
            stranded = stranded + total if done == before else 0
            if stranded > _MOST_SWEEPS_IN_A_GAP:
                raise RuntimeError(
                    f"The reversible jump cannot get from {k} components to a count that the prior allows. "
                    "Raise tune, list counts without gaps, or use sampler='gibbs'."
                )
        if tuning:
            state.jumps[:] = 0
        return (model, state, k, rng), trimmed(record)

    def draws(self) -> Draws:
        acceptance = acceptance_rates(JUMPS, [state.jumps for _, state, _, _ in self.chains])
        return _as_draws(joined(self.records), self.chains[0][0], self.units, acceptance)


def model_of(spec: Specification, prior: PriorParameters, scaling: Scaling) -> Univariate:
    """`prior` is already in the units of `scaling`."""
    y = scaling.apply(spec.X)[:, 0]
    allowed = np.isfinite(spec.log_count_prior)
    scale_shape, shrinkage_shape = (prior.scale_dof or 0.0) / 2, float(prior.shrinkage_shape or 0.0)
    return Univariate(
        y=np.sort(y[~np.isnan(y)]),
        allowed=allowed,
        fewest=int(allowed.argmax()),
        most=spec.most_components,
        shared=spec.covariance_type.shared,
        concentration=float(prior.concentration[0]),
        mean=float(prior.mean[0, 0]),
        mean_variance=0.0 if prior.mean_covariance is None else float(prior.mean_covariance[0, 0, 0]),
        dof=float(prior.dof[0]),
        scale_shape=scale_shape,
        scale_rate=scale_shape / float(prior.scale[0, 0, 0]),
        shrinkage_shape=shrinkage_shape,
        shrinkage_rate=shrinkage_shape / float(prior.shrinkage[0]),
    )


def starting_counts(model: Univariate, n_chains: int) -> list[int]:
    """Allowed counts from the smallest upwards, far enough apart for R-hat to notice chains that do not meet.

    They are among the first, since a chain sheds components slowly.
    """
    counts = np.flatnonzero(model.allowed)[: 2 * TYPICAL_COUNT]
    return counts[np.linspace(0, len(counts) - 1, n_chains).round().astype(int)].tolist()


def start(model: Univariate, prior: PriorParameters, log_count_prior: Floats, k: int) -> JumpState:
    """The sorted rows cut into K equal runs."""
    allocations = (np.arange(len(model.y)) * k // max(len(model.y), 1)).astype(np.int32)
    counts = np.bincount(allocations, minlength=model.most)
    components = np.zeros((model.most, 3))
    components[:, MEAN] = np.bincount(allocations, model.y, model.most) / np.maximum(counts, 1)
    components[:, VARIANCE] = 1 / k**2
    support = np.flatnonzero(model.allowed)
    return JumpState(
        components=components,
        proposal=components.copy(),
        allocations=allocations,
        counts=counts,
        hyperparameters=np.array([prior.scale[0, 0, 0], prior.shrinkage[0]]),
        log_count_prior=np.interp(np.arange(model.most + 1), support, log_count_prior[support]),
        jumps=np.zeros((len(JUMPS), 2), dtype=np.int64),
        scratch=np.zeros((model.most + 1, ROWS_AT_A_TIME)),
    )


def _as_draws(record: Record, model: Univariate, scaling: Scaling, acceptance: dict[str, float]) -> Draws:
    hyperparameters = {}
    if model.scale_shape:
        hyperparameters["scale"] = scaling.undo_covariances(record.scales[:, :, 0])
    if model.shrinkage_shape:
        hyperparameters["shrinkage"] = record.shrinkages[:, :, 0]
    varies = model.fewest < model.most
    return Draws(
        weights=record.weights,
        means=scaling.undo(record.means),
        covariances=scaling.undo_covariances(np.where(record.covariances > 0, record.covariances, 1.0)),
        counts=record.counts,
        log_likelihood=record.log_likelihood + scaling.log_jacobian(model.y[:, None]),
        hyperparameters=hyperparameters,
        component_shares=shares(record.component_visits) if varies else None,
        cluster_shares=shares(record.cluster_visits[:, :, 0]) if varies else None,
        acceptance=acceptance,
    )
