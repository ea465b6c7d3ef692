"""A mixture's posterior from the chosen sampler: run until it settles, over a range of K that holds it, and judged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.core.draws import Draws
from bayesmix.core.limits import MAX_COMPONENTS
from bayesmix.core.run import Run
from bayesmix.data.blocks import RowBlocks
from bayesmix.data.sample import Sample
from bayesmix.posterior.cautions import piles_at_limit
from bayesmix.posterior.diagnostics import (
    Diagnosis,
    count_has_settled,
    density_has_settled,
    diagnose,
)
from bayesmix.posterior.groups.merging import group_counts
from bayesmix.posterior.result import Posterior
from bayesmix.posterior.settling import settle
from bayesmix.spec.priors import count_log_prior
from bayesmix.spec.specification import Specification

if TYPE_CHECKING:
    from bayesmix.sampling.chains import Chains

# Between a fit and its control chains, in total variation. Two fits that both pass are then within twice this.
_MOST_DISTANCE = 0.15


@dataclass(frozen=True)
class MixtureSampling:
    """`sampler` is "gibbs", "nuts" or "rjmcmc". With `blocks`, `spec` holds only a subsample of their rows.

    `widens` says that the range of K may grow, under `n_components_prior`.
    """

    sample: Sample
    spec: Specification
    run: Run
    sampler: str
    blocks: RowBlocks | None
    widens: bool
    n_components_prior: Any

    def posterior(self) -> tuple[Posterior, Diagnosis]:
        if self.sampler == "nuts":
            return self._judged(_sample_by_nuts(self.spec, self.run))
        posterior, diagnosis = settle(self._chains, self._judged, self._needs_room)
        if self._needs_room(posterior.draws):
            return replace(self, spec=self._wider).posterior()
        return posterior, diagnosis

    @cached_property
    def _wider(self) -> Specification:
        counts = range(1, min(2 * self.spec.most_components, MAX_COMPONENTS) + 1)
        return replace(self.spec, log_count_priors=(count_log_prior(counts, self.n_components_prior),))

    def _needs_room(self, draws: Draws) -> bool:
        return (
            self.widens
            and not self.spec.fixed
            and piles_at_limit(draws, self.spec.most_components)
            and self._wider.most_components > self.spec.most_components
        )

    @cached_property
    def _chains(self) -> "Chains[Any]":
        return self._new_chains(self.spec, self.run)

    @cached_property
    def _controls(self) -> "Chains[Any]":
        """Two chains from the usual starts, one of few clusters and one of many, tuned at least as usual."""
        spec = replace(self.spec, marks=self.spec.marks._replace(start=None))
        run = replace(
            self.run, chains=2, seed=self.run.seed + 1, tune=max(self.run.tune, Run.tune), max_sweeps=None
        )
        return self._new_chains(spec, run).first_run()

    def _new_chains(self, spec: Specification, run: Run) -> "Chains[Any]":
        """Engines load here, on first use, since each brings Numba with it."""
        if self.blocks is not None:
            from bayesmix.sampling.gibbs.distributed import DaskChains

            return DaskChains(spec, self.blocks, run)
        if self.sampler == "rjmcmc":
            from bayesmix.sampling.rjmcmc.sampler import JumpChains

            return JumpChains(spec, run)
        from bayesmix.sampling.gibbs.sampler import GibbsChains

        return GibbsChains(spec, run)

    def _judged(self, draws: Draws) -> tuple[Posterior, Diagnosis]:
        spec = self.spec
        n_rows = len(spec.X) if self.blocks is None else self.blocks.n_fitted
        posterior = Posterior.of(
            draws,
            spec.log_count_priors,
            spec.exchangeable(),
            [spec.anchor_rows],
            n_rows,
            inexact=spec.cells is not None,
        )
        diagnosis = diagnose(posterior, self.sample.schema.modelled)
        if not spec.fixed and (spec.start is not None or self.run.chains == 1):
            return posterior, self._controlled(posterior, diagnosis)
        if diagnosis.converged:
            return posterior, diagnosis.with_parts(density=True, groups=True)
        rows = self.sample.rows.witnesses(self.sample.schema) if self.blocks is None else None
        groups = group_counts(posterior, rows, len(spec.classes))
        return posterior, diagnosis.with_parts(
            density=density_has_settled(posterior), groups=count_has_settled(groups)
        )

    def _controlled(self, posterior: Posterior, diagnosis: Diagnosis) -> Diagnosis:
        """Chains that began at one count may agree only because they cannot leave it, so others must bear them out."""
        if diagnosis.converged and (distance := self._distance_from_controls(posterior)) > _MOST_DISTANCE:
            remedy = "Raise chains" if self.spec.start is None else "Leave out start"
            doubt = (
                "The answer depends on where the chains begin: others, started far apart, find a posterior of the "
                f"number of clusters that is {distance:.2f} away in total variation. {remedy}."
            )
            diagnosis = replace(diagnosis, problems=(doubt,))
        diagnosis = replace(diagnosis, settled=dict.fromkeys(diagnosis.settled, diagnosis.converged))
        return diagnosis.with_parts(density=False, groups=False)

    def _distance_from_controls(self, posterior: Posterior) -> float:
        while self._controls.thin < self._chains.thin:
            self._controls.double()
        theirs = self._controls.draws().cluster_shares
        assert theirs is not None
        return float(
            np.abs(theirs.mean(axis=(0, 1)) - posterior.shares("clusters").mean(axis=(0, 1))).sum() / 2
        )


def _sample_by_nuts(spec: Specification, run: Run) -> Draws:
    from bayesmix.em.fitting import quick_fit
    from bayesmix.models.symbolic.nuts import sample_nuts

    known = spec.labels if spec.start is None else spec.start
    first = quick_fit(spec.X, spec.most_components, spec.covariance_type, run.seed, known)
    return sample_nuts(spec, first, run)
