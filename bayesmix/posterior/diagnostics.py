"""Whether the chains agree, and if they do not, why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, diagonal
from bayesmix.core.summary import count_of, listing
from bayesmix.posterior.result import NO_CLUSTER, Posterior

# Enough to quote a probability to about 0.05 (Vehtari et al. 2021 ask for 1.01 and 400 to quote tails).
WORST_RHAT, LEAST_ESS = 1.05, 100
_FEWEST_DRAWS = 8  # ArviZ needs four in each half of a chain
_MOST_COLUMNS = 20  # judged of each cluster, since among hundreds some R-hat is high by chance


@dataclass(frozen=True)
class Diagnosis:
    """What the chains showed.

    Attributes
    ----------
    table : DataFrame
        `r_hat` and `ess_bulk` of each quantity that was judged. Both are NaN for one that never varied.
    switched : bool
        Whether chains had the same clusters under different labels, which is harmless.
    stuck : tuple of int
        The chains that sit in a worse mode than the best one.
    problems : tuple of str
        Each doubt, with what to do about it.
    """

    table: pd.DataFrame
    switched: bool
    stuck: tuple[int, ...]
    problems: tuple[str, ...]

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def r_hat(self) -> float:
        """The largest."""
        return float(self.table["r_hat"].max())

    @property
    def ess(self) -> float:
        """The least."""
        return float(self.table["ess_bulk"].min())

    def __str__(self) -> str:
        figures = f"largest R-hat {self.r_hat:.3f}, least bulk ESS {self.ess:,.0f}"
        verdict = "The chains agree" if self.converged else "The chains cannot be trusted yet"
        if self.stuck:
            verdict = (
                f"Chain {listing(self.stuck)} {'is' if len(self.stuck) == 1 else 'are'} stuck in a worse mode"
            )
        switching = " Labels switched, which is harmless and was undone." if self.switched else ""
        return f"{verdict}: {figures}.{switching}" if np.isfinite(self.ess) else f"{verdict}.{switching}"


def convergence_table(series: dict[str, Floats]) -> pd.DataFrame:
    """R-hat and bulk ESS (Vehtari et al. 2021) of named (chain, draw) values."""
    values = np.stack(list(series.values()), axis=-1).astype(float)
    table = pd.DataFrame(np.nan, pd.Index(series, name="quantity"), ["r_hat", "ess_bulk"])
    varies = np.ptp(values, axis=(0, 1)) > 1e-12 * np.abs(values).max(axis=(0, 1))
    if varies.any() and values.shape[1] >= _FEWEST_DRAWS:
        # Chains that each hold a different constant have no variance to compare with.
        table.loc[varies, "r_hat"] = np.nan_to_num(
            arviz_compat.rhat(values[..., varies]), nan=np.inf, posinf=np.inf
        )
        table.loc[varies, "ess_bulk"] = arviz_compat.ess(values[..., varies])
    return table


def count_table(shares: Floats, counts: np.ndarray, name: str) -> pd.DataFrame:
    """The posterior probability of each count, with its Monte Carlo error, R-hat and ESS."""
    shares = shares[..., counts]
    table = convergence_table({str(count): shares[..., at] for at, count in enumerate(counts)})
    varies, errors = table["ess_bulk"].notna().to_numpy(), np.zeros(len(counts))
    if varies.any():
        errors[varies] = shares[..., varies].std(axis=(0, 1)) / np.sqrt(
            arviz_compat.ess(shares[..., varies], "mean")
        )
    table.insert(0, "probability", shares.mean(axis=(0, 1)))
    table.insert(1, "mc_error", errors if shares.shape[1] >= _FEWEST_DRAWS else np.nan)
    return table.set_axis(pd.Index(counts, name=name))


def _class_series(
    posterior: Posterior, columns: Sequence[str], classes: Sequence[object]
) -> dict[str, Floats]:
    moments, n_clusters, series = posterior.class_moments, posterior.counts("clusters") * 1.0, {}
    for code, label in enumerate(classes):
        series[f"class_proportions[{label}]"] = moments.weights[:, code]
        series[f"n_clusters[{label}]"] = n_clusters[..., code]
        for j, name in enumerate(columns):
            series[f"class_means[{label}, {name}]"] = moments.means[:, code, j]
    return series


def _mixture_series(posterior: Posterior, columns: Sequence[str]) -> dict[str, Floats]:
    draws, clusters = posterior.draws, posterior.clusters
    if not posterior.fixed:
        return {"n_components": draws.n_components * 1.0, "n_clusters": draws.n_clusters * 1.0}
    series = {}
    for k in range(posterior.n_clusters):
        series[f"weights[{k}]"] = clusters.weights[:, k]
        for j, name in enumerate(columns[:_MOST_COLUMNS]):
            series[f"means[{k}, {name}]"] = clusters.means[:, k, j]
            series[f"covariances[{k}, {name}, {name}]"] = diagonal(clusters.scales)[:, k, j]
    return series


def stuck_chains(log_likelihood: Floats) -> tuple[tuple[int, ...], float]:
    """The chains whose log-likelihood hardly overlaps the best chain's, and the widest gap."""
    levels = np.median(log_likelihood, axis=1)
    gaps = levels.max() - levels
    stuck = gaps > np.maximum(2.5 * log_likelihood.std(axis=1).min(), 2.0)
    return tuple(np.flatnonzero(stuck).tolist()), float(gaps.max())


def _find_problems(
    table: pd.DataFrame, log_likelihood: Floats, advice: str
) -> tuple[tuple[int, ...], list[str]]:
    """The stuck chains and the doubts that a `convergence_table` raises. `advice` is for a stuck chain."""
    if log_likelihood.shape[1] < _FEWEST_DRAWS:
        return (), [
            f"{count_of(log_likelihood.shape[1], 'draw')} a chain are too few to judge by. Raise draws."
        ]
    r_hat, ess = table["r_hat"].fillna(1.0), table["ess_bulk"].fillna(np.inf)
    stuck, gap = stuck_chains(log_likelihood) if r_hat["log_likelihood"] > WORST_RHAT else ((), 0.0)
    if stuck:
        return stuck, [
            f"Stuck in a worse mode: chain {listing(stuck)} stayed up to {gap:.0f} below the best chain in "
            "log-likelihood. This is not label switching, and the summaries blend different answers. Raise tune "
            f"and thin{advice}."
        ]
    if r_hat.max() > WORST_RHAT:
        return (), [
            f"The chains disagree about {r_hat.idxmax()} (R-hat {r_hat.max():.2f}). This is not label switching, "
            f"and no chain fits clearly worse: they mix slowly. Raise draws or thin."
        ]
    if ess.min() < LEAST_ESS:
        return (), [
            f"The draws of {ess.idxmin()} are worth only {ess.min():.0f} independent ones. Raise draws or thin."
        ]
    return (), []


def diagnose(posterior: Posterior, columns: Sequence[str], classes: Sequence[object] = ()) -> Diagnosis:
    """Judge a mixture's relabelled parameters if K is fixed, and otherwise what does not depend on labels."""
    log_likelihood, advice = posterior.draws.log_likelihood, ""
    if posterior.is_classifier:
        series = _class_series(posterior, columns, classes)
    else:
        series = _mixture_series(posterior, columns)
        advice = ", or pass start= a good partition, such as an EMMixture's"
    series = {name: values.reshape(log_likelihood.shape) for name, values in series.items()}
    table = convergence_table({"log_likelihood": log_likelihood} | series)
    stuck, problems = _find_problems(table, log_likelihood, advice)
    if problems and posterior.fixed and table["r_hat"].max() > WORST_RHAT:
        problems[0] += " Too many or too few components also cause this: try n_components='auto'."
    n_divergent = int(np.sum(posterior.draws.sample_stats.get("diverging", 0)))
    if n_divergent > 0.002 * posterior.draws.log_likelihood.size:
        problems.append(
            f"NUTS diverged in {count_of(n_divergent, 'draw')}. Raise tune, or use sampler='gibbs'."
        )
    switched = not stuck and any(
        len(np.unique(slots[slots != NO_CLUSTER])) > 1 for slots in posterior.slots.T
    )
    return Diagnosis(table, switched, stuck, tuple(problems))
