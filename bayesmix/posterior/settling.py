"""Chains that go on, doubling in length, until what they report has settled or their budget is spent."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesmix.core.draws import Draws
from bayesmix.core.run import LEAST_ESS
from bayesmix.posterior.diagnostics import Diagnosis, too_few_draws
from bayesmix.posterior.result import Posterior

if TYPE_CHECKING:  # it loads Numba
    from bayesmix.sampling.chains import Chains

# A posterior, its diagnosis, and the shortfall of further parts: how many times as long a run each needs.
Verdict = tuple[Posterior, Diagnosis, dict[str, float]]

# An ESS of a few says only that the chains have not met, and not how long that takes.
_MOST_ADVISED = 5  # doublings


def settle(
    chains: "Chains[Any]", judge: Callable[[Draws], Verdict], needed: Collection[str] = ()
) -> tuple[Posterior, Diagnosis]:
    """The judged draws of the first run, which is made if it has not been, or of a longer one.

    The chains go on for the `needed` parts, or by default for all, while one of them is within reach.
    """
    if not chains.n_draws:
        chains.first_run()
    seconds = chains.plan.most_seconds(for_count=not needed)
    while True:
        posterior, diagnosis, shortfalls = judge(chains.draws())
        wanted = [shortfalls[part] for part in needed] or [diagnosis.shortfall, *shortfalls.values()]
        unsettled = [each for each in wanted if each > 1]
        if not _goes_on(chains, min(unsettled, default=math.inf), seconds):
            advice = _advice(chains, max(unsettled, default=diagnosis.shortfall))
            diagnosis = replace(diagnosis, sweeps=chains.sweeps)
            return posterior, diagnosis.with_parts(shortfalls).with_advice(advice)
        del posterior  # so that two are never held at once
        chains.double()


def _needs_draws(chains: "Chains[Any]") -> bool:
    return "draws" not in chains.run.planned and too_few_draws(len(chains.chains), chains.n_draws)


def _goes_on(chains: "Chains[Any]", shortfall: float, seconds: float) -> bool:
    """A shortfall is overstated while chains are still arriving, so half of it need be within the default budget."""
    if chains.run.thin is not None or _needs_draws(chains) or shortfall == math.inf:
        return False
    doublings = chains.spare_doublings(seconds)
    return doublings > 0 and (chains.run.max_sweeps is not None or shortfall / 2 <= 2**doublings)


def _advice(chains: "Chains[Any]", shortfall: float) -> str:
    """The argument that gives twice the run that is needed, and how long that takes."""
    if _needs_draws(chains):
        return f"Raise draws to {math.ceil(4 * LEAST_ESS / len(chains.chains))} or more."
    doublings = math.ceil(min(1 + math.log2(max(shortfall, 2)), _MOST_ADVISED))
    if chains.run.thin is None:
        sweeps = chains.sweeps_after(doublings)
        sweeps += -sweeps % 10 ** (len(str(sweeps)) - 2)  # up to two figures
        argument = f"max_sweeps={sweeps}"
    else:
        sweeps = chains.sweeps * 2**doublings
        argument = f"thin={chains.thin * 2**doublings}"
    seconds = float(f"{max(sweeps * len(chains.chains) * chains.seconds_per_sweep, 2):.1g}")
    return (
        f"Try {argument}, which is {sweeps / chains.sweeps:.0f} times as long: about {seconds:,.0f} seconds."
    )
