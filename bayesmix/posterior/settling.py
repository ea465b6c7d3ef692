"""Chains that go on, doubling in length, until what they report has settled or their budget is spent."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesmix.core.draws import Draws
from bayesmix.posterior.diagnostics import LEAST_ESS, WORST_RHAT, Diagnosis, convergence_table, too_few_draws
from bayesmix.posterior.result import Posterior

if TYPE_CHECKING:  # it loads Numba
    from bayesmix.sampling.chains import Chains

# The parts that most often settle although the components never do.
_ROBUST_PARTS = ("density", "probabilities", "groups")
# Of the doublings to advise. An ESS of a few says only that the chains have not met, and not how long that takes.
_FEWEST_ADVISED, _MOST_ADVISED = 2, 5


def settle(
    chains: "Chains[Any]",
    judge: Callable[[Draws], tuple[Posterior, Diagnosis]],
    abandon: Callable[[Draws], bool] = lambda draws: False,
) -> tuple[Posterior, Diagnosis]:
    """The judged draws of the first run, or of a longer one. `abandon` says that the model itself is to change."""
    draws = chains.first_run().draws()
    if chains.run.thin is not None or too_few_draws(draws):
        posterior, diagnosis = judge(draws)
        return posterior, replace(diagnosis, sweeps=chains.sweeps)
    allowed = chains.spare_doublings()
    for left in range(allowed, 0, -1):
        if abandon(draws):
            break
        # A chain that is only slow to arrive looks hopeless at first, so each run may double once.
        patient = left == allowed or chains.run.max_sweeps is not None
        if not _plainly_goes_on(draws, 0 if patient else LEAST_ESS / 2**left):
            posterior, diagnosis = judge(draws)
            if diagnosis.converged or (not patient and _is_hopeless(diagnosis, left)):
                return posterior, _with_budget_advised(diagnosis, chains)
            del posterior
        del draws  # so that two are never held at once
        draws = chains.double().draws()
    posterior, diagnosis = judge(draws)
    return posterior, _with_budget_advised(diagnosis, chains)


def _plainly_goes_on(draws: Draws, least_ess: float) -> bool:
    """Whether what needs no relabelling, which is dear, has not settled, but has an ESS that leaves hope."""
    counts = {} if draws.cluster_shares is None else {"n_clusters": draws.n_clusters * 1.0}
    table = convergence_table({"log_likelihood": draws.log_likelihood} | counts)
    ess = table["ess_bulk"].min()
    return bool(ess >= least_ess and (ess < LEAST_ESS or table["r_hat"].max() > WORST_RHAT))


def _is_hopeless(diagnosis: Diagnosis, doublings: int) -> bool:
    """Whether so many doublings are unlikely to settle anything more."""
    if diagnosis.ess >= LEAST_ESS and diagnosis.r_hat <= WORST_RHAT:
        return True  # the doubt is not about how these chains mix
    if diagnosis.ess * 2**doublings >= LEAST_ESS:
        return False
    return bool(diagnosis.stuck) or all(diagnosis.settled.get(part, True) for part in _ROBUST_PARTS)


def _with_budget_advised(diagnosis: Diagnosis, chains: "Chains[Any]") -> Diagnosis:
    """Giving `thin` would stop the chains going on, so the advice is a budget, for twice the ESS that is needed."""
    shortfall = 2 * LEAST_ESS / diagnosis.ess if diagnosis.ess > 0 else 1.0
    doublings = min(max(math.ceil(math.log2(shortfall)), _FEWEST_ADVISED), _MOST_ADVISED)
    advice = f"Try max_sweeps={chains.sweeps_after(doublings)}, since each chain made {chains.sweeps:,}."
    problems = tuple(problem.replace(diagnosis.advice, advice) for problem in diagnosis.problems)
    return replace(diagnosis, problems=problems, sweeps=chains.sweeps, advice=advice)
