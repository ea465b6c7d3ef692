"""A mixture's posterior from the chosen sampler: run until it settles, over a range of K that holds it, and judged."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bayesmix.core.draws import Draws
from bayesmix.core.limits import MAX_COMPONENTS
from bayesmix.core.run import Run
from bayesmix.data.blocks import RowBlocks
from bayesmix.data.sample import Sample
from bayesmix.posterior.cautions import piles_at_limit
from bayesmix.posterior.diagnostics import Diagnosis, count_shortfall, density_shortfall, diagnose
from bayesmix.posterior.groups.merging import merge_draws, subsample
from bayesmix.posterior.result import Posterior
from bayesmix.posterior.settling import Verdict, settle
from bayesmix.spec.priors import count_log_prior
from bayesmix.spec.specification import Specification

if TYPE_CHECKING:
    from bayesmix.sampling.chains import Chains


def sample_posterior(
    sample: Sample,
    spec: Specification,
    run: Run,
    sampler: str,
    blocks: RowBlocks | None,
    *,
    widens: bool,
    n_components_prior: Any,
    needed: Collection[str] = (),
) -> tuple[Posterior, Diagnosis]:
    """`sampler` is "gibbs", "nuts" or "rjmcmc". With `blocks`, `spec` holds only a subsample of their rows.

    `widens` says that the range of K may grow, under `n_components_prior`. `needed` is as for `settle`.
    """
    if sampler == "nuts":
        posterior, diagnosis, shortfalls = _judged(sample, spec, blocks, needed, _sample_by_nuts(spec, run))
        return posterior, diagnosis.with_parts(shortfalls).with_advice(diagnosis.advice)
    while True:
        most = spec.most_components
        may_widen = widens and not spec.fixed and most < MAX_COMPONENTS
        chains = _new_chains(spec, run, sampler, blocks).first_run()
        if not (may_widen and piles_at_limit(chains.draws(), most)):
            posterior, diagnosis = settle(chains, partial(_judged, sample, spec, blocks, needed), needed)
            if not (may_widen and piles_at_limit(posterior.draws, most)):
                return posterior, diagnosis
        counts = range(1, min(2 * most, MAX_COMPONENTS) + 1)
        spec = replace(spec, log_count_priors=(count_log_prior(counts, n_components_prior),))


def _new_chains(spec: Specification, run: Run, sampler: str, blocks: RowBlocks | None) -> "Chains[Any]":
    """Engines load here, on first use, since each brings Numba with it."""
    if blocks is not None:
        from bayesmix.sampling.gibbs.distributed import DaskChains

        return DaskChains(spec, blocks, run)
    if sampler == "rjmcmc":
        from bayesmix.sampling.rjmcmc.sampler import JumpChains

        return JumpChains(spec, run)
    from bayesmix.sampling.gibbs.sampler import GibbsChains

    return GibbsChains(spec, run)


def _judged(
    sample: Sample, spec: Specification, blocks: RowBlocks | None, needed: Collection[str], draws: Draws
) -> Verdict:
    n_rows = len(spec.X) if blocks is None else blocks.n_fitted
    posterior = Posterior.of(
        _with_shares(draws, sample),
        spec.log_count_priors,
        spec.exchangeable(),
        [spec.anchor_rows],
        n_rows,
        inexact=spec.cells is not None,
    )
    diagnosis = diagnose(posterior, sample.schema.modelled)
    if diagnosis.converged and not needed:
        return posterior, diagnosis, {"density": 1.0, "groups": 1.0}
    rows = sample.rows if blocks is None else subsample(sample.rows)
    shares = merge_draws(posterior, rows, sample.schema, len(spec.classes)).shares
    groups = shares.reshape(len(draws.counts), -1, shares.shape[1])
    return posterior, diagnosis, {"density": density_shortfall(posterior), "groups": count_shortfall(groups)}


def _with_shares(draws: Draws, sample: Sample) -> Draws:
    """With weights that count the copies which were fitted once."""
    if sample.rows.copies is None:
        return draws
    weights = sample.rows.with_shares(draws.gaussians, sample.schema).weights.reshape(draws.weights.shape)
    predictive = draws.predictive and sample.rows.with_shares(draws.predictive, sample.schema)
    return replace(draws, weights=weights, predictive=predictive)


def _sample_by_nuts(spec: Specification, run: Run) -> Draws:
    from bayesmix.models.symbolic.nuts import sample_nuts

    return sample_nuts(spec, run)
