"""Whether the chains agree, and if they do not, why, and what can be quoted all the same."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, diagonal, evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import Note
from bayesmix.core.run import FEWEST_DRAWS, LEAST_ESS
from bayesmix.core.summary import count_of, listing
from bayesmix.posterior.result import NO_CLUSTER, Posterior
from bayesmix.sampling.gibbs.starts import far_worse

WORST_RHAT = 1.05
_MOST_COLUMNS = 20  # judged of each cluster, since among hundreds some R-hat is high by chance
# The Monte Carlo error to allow in a probability, or relatively in a density: what `LEAST_ESS` draws give.
WORST_ERROR = 0.05
_RUN_LONGER = "Raise draws or thin."
# The parts of an answer that are judged separately.
_PARTS = {
    "density": "the density",
    "probabilities": "the class probabilities",
    "groups": "the number of groups",
    "n_components": "the number of components",
    "parameters": "the components' parameters",
    "covariance_type": "the covariance type",
}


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
    problems : tuple of Note
        Each doubt, with what to do about it.
    settled : dict
        Whether each part of the answer can be quoted: "density", "groups", and "n_components" or, if that is fixed,
        "parameters"; and "covariance_type" if several were averaged over. All can if `converged`.
    sweeps : int or None
        Made by each chain, with those of tuning.
    advice : str
        How to run longer.
    """

    table: pd.DataFrame
    switched: bool
    stuck: tuple[int, ...]
    problems: tuple[Note, ...]
    settled: dict[str, bool] = field(default_factory=dict)
    sweeps: int | None = None
    advice: str = _RUN_LONGER

    @property
    def converged(self) -> bool:
        return not self.problems

    def can_quote(self, part: str) -> bool:
        """Whether a part has settled. For one that was not judged, whether everything has."""
        if part not in _PARTS:
            raise ValueError(f"part={part!r} must be one of {listing(map(repr, _PARTS))}.")
        return self.settled.get(part, self.converged)

    def with_parts(self, shortfalls: dict[str, float]) -> "Diagnosis":
        """With verdicts on further parts, from how many times as long a run each needs."""
        settled = {part: each <= 1 for part, each in shortfalls.items()}
        return replace(self, settled=settled | self.settled)

    def with_advice(self, advice: str) -> "Diagnosis":
        """With `advice` in each doubt that a longer run would mend, and with what can be quoted after the first."""
        notes = [
            mixing_note(**note.values | {"advice": advice}) if note.topic == "mixing" else note
            for note in self.problems
        ]
        notes[:1] = [Note(note.topic, f"{note} {self._quotable()}", **note.values) for note in notes[:1]]
        return replace(self, problems=tuple(notes), advice=advice)

    def _quotable(self) -> str:
        good = _in_words((part for part, settled in self.settled.items() if settled), "and")
        bad = _in_words((part for part, settled in self.settled.items() if not settled), "or")
        if not good:
            return "Nothing can be quoted yet."
        return f"You can quote {good}, but not {bad}." if bad else f"You can still quote {good}."

    @property
    def r_hat(self) -> float:
        """The largest."""
        return float(self.table["r_hat"].max())

    @property
    def ess(self) -> float:
        """The least."""
        return float(self.table["ess_bulk"].min())

    @property
    def shortfall(self) -> float:
        """How many times as long a run would converge: at most 1 if it has, and infinite if length is not the doubt."""
        if not any(note.topic == "mixing" for note in self.problems):
            return 1.0 if self.converged else np.inf
        return float(np.fmax(LEAST_ESS / self.ess, 2))

    def __str__(self) -> str:
        figures = f"largest R-hat {self.r_hat:.3f}, least bulk ESS {self.ess:,.0f}"
        verdict = "The chains agree" if self.converged else "The chains cannot be trusted yet"
        if not self.converged and any(self.settled.values()):
            verdict = "The chains have settled only in part"
        if self.stuck:
            verdict = (
                f"Chain {listing(self.stuck)} {'is' if len(self.stuck) == 1 else 'are'} stuck in a worse mode"
            )
        sentences = [f"{verdict}: {figures}." if np.isfinite(self.ess) else f"{verdict}."]
        if self.settled and not self.converged:
            sentences.append(self._quotable())
        if self.switched:
            sentences.append("Labels switched, which is harmless and was undone.")
        return " ".join(sentences)


def mixing_note(finding: str, advice: str = _RUN_LONGER, hint: str = "") -> Note:
    """A doubt that a longer run would mend. `hint` is another remedy."""
    return Note("mixing", f"{finding} {advice} {hint}".strip(), finding=finding, advice=advice, hint=hint)


def _in_words(parts: Iterable[str], conjunction: str) -> str:
    return f" {conjunction} ".join(", ".join(_PARTS[part] for part in parts).rsplit(", ", 1))


def convergence_table(series: dict[str, Floats]) -> pd.DataFrame:
    """R-hat and bulk ESS (Vehtari et al. 2021) of named (chain, draw) values."""
    values = np.stack(list(series.values()), axis=-1).astype(float)
    table = pd.DataFrame(np.nan, pd.Index(series, name="quantity"), ["r_hat", "ess_bulk"])
    varies = np.ptp(values, axis=(0, 1)) > 1e-12 * np.abs(values).max(axis=(0, 1))
    if varies.any() and values.shape[1] >= FEWEST_DRAWS:
        table.loc[varies, "r_hat"] = np.nan_to_num(
            arviz_compat.rhat(values[..., varies]), nan=np.inf, posinf=np.inf
        )
        # Chains that each hold a different constant have no variance to compare with, but for rounding.
        table.loc[varies & ~np.ptp(values, axis=1).any(axis=0), "r_hat"] = np.inf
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
    table.insert(1, "mc_error", errors if shares.shape[1] >= FEWEST_DRAWS else np.nan)
    return table.set_axis(pd.Index(counts, name=name))


def count_shortfall(shares: Floats) -> float:
    """How many times as long a run gives each probability of a count to `WORST_ERROR`, from (chain, draw, count)."""
    table = count_table(shares, np.flatnonzero(shares.any(axis=(0, 1))), "count")
    return float(table["mc_error"].fillna(1.0).max() / WORST_ERROR) ** 2


def density_shortfall(posterior: Posterior) -> float:
    """How many times as long a run would make the chains' halves agree on the log density of typical rows.

    Its Monte Carlo error, as a root mean square, must be within `WORST_ERROR` or within what `LEAST_ESS` draws
    would leave. Components can change a great deal without changing their sum.
    """
    n_chains, n_draws = posterior.draws.log_likelihood.shape
    if n_draws < FEWEST_DRAWS:
        return float(LEAST_ESS)
    kept = np.arange(n_chains)[:, None] * n_draws + evenly_spaced(n_draws, min(LEAST_ESS, n_draws // 2 * 2))
    values = posterior.draws.gaussians.take(kept.ravel()).log_density_by_draw(posterior.anchor_rows)
    halves = values.reshape(2 * n_chains, -1, values.shape[1])
    squared_errors = halves.mean(axis=1).var(axis=0, ddof=1) / len(halves)
    allowed = np.maximum(WORST_ERROR**2, halves.var(axis=1).mean(axis=0) / LEAST_ESS)
    return float((squared_errors / allowed).mean())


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
        if clusters.probabilities is not None:
            for j in range(min(clusters.probabilities.shape[2], _MOST_COLUMNS)):
                series[f"category_probabilities[{k}, {j}, 0]"] = clusters.probabilities[:, k, j, 0]
    return series


def _stuck_chains(draws: Draws) -> tuple[tuple[int, ...], float]:
    """The chains whose log-likelihood hardly overlaps the best chain's, and the widest gap.

    A fuller model fits better whether or not it is more probable, so where K or the type varies that is allowed for.
    """
    levels = np.median(draws.log_likelihood, axis=1)
    gaps = levels.max() - levels
    stuck = np.flatnonzero(gaps > np.maximum(2.5 * draws.log_likelihood.std(axis=1).min(), 2.0))
    if len({*np.median(draws.n_clusters, axis=1)}) > 1 or draws.type_shares is not None:
        stuck = np.intersect1d(stuck, far_worse(draws.log_likelihood, int(draws.counts[0, 0].sum())))
    return tuple(stuck.tolist()), float(gaps.max())


def _find_problem(table: pd.DataFrame, draws: Draws) -> tuple[tuple[int, ...], str]:
    """The stuck chains and the doubt, if any, that a `convergence_table` raises."""
    log_likelihood = draws.log_likelihood
    if log_likelihood.shape[1] < FEWEST_DRAWS:
        return (), f"{count_of(log_likelihood.shape[1], 'draw')} a chain are too few to judge by."
    r_hat, ess = table["r_hat"].fillna(1.0), table["ess_bulk"].fillna(np.inf)
    stuck, gap = _stuck_chains(draws) if r_hat["log_likelihood"] > WORST_RHAT else ((), 0.0)
    if stuck:
        return stuck, (
            f"Stuck in a worse mode: chain {listing(stuck)} stayed up to {gap:.0f} below the best chain in "
            "log-likelihood. This is not label switching, and the summaries blend different answers."
        )
    if r_hat.max() > WORST_RHAT:
        return (), (
            f"The chains disagree about {r_hat.idxmax()} (R-hat {r_hat.max():.2f}). This is not label switching, "
            "and no chain fits clearly worse: they mix slowly."
        )
    if ess.min() < LEAST_ESS:
        return (), f"The draws of {ess.idxmin()} are worth only {ess.min():.0f} independent ones."
    return (), ""


def _is_sound(table: pd.DataFrame, *names: str) -> bool:
    """Of the quantities whose names begin so. Chains in different modes may agree on one by chance, so their
    log-likelihoods must agree too."""
    own = table[table.index.str.startswith(names)]
    r_hat = pd.concat([own, table.loc[["log_likelihood"]]])["r_hat"]
    return (
        bool(r_hat.notna().any())
        and not (r_hat > WORST_RHAT).any()
        and not (own["ess_bulk"] < LEAST_ESS).any()
    )


def too_few_draws(n_chains: int, n_draws: int) -> bool:
    """Whether they would be likely to fail even if they were independent, so that more sweeps cannot help."""
    return n_draws < FEWEST_DRAWS or n_chains * n_draws < 2 * LEAST_ESS


def diagnose(posterior: Posterior, columns: Sequence[str], classes: Sequence[object] = ()) -> Diagnosis:
    """Judge a mixture's relabelled parameters if K is fixed, and otherwise what does not depend on labels."""
    log_likelihood = posterior.draws.log_likelihood
    if posterior.is_classifier:
        series = _class_series(posterior, columns, classes)
    else:
        series = _mixture_series(posterior, columns)
    if posterior.draws.type_shares is not None:
        series["covariance_type"] = posterior.draws.sample_stats["covariance_type"] * 1.0
    series = {name: values.reshape(log_likelihood.shape) for name, values in series.items()}
    table = convergence_table({"log_likelihood": log_likelihood} | series)
    stuck, problem = _find_problem(table, posterior.draws)
    advice = "Raise draws." if too_few_draws(*log_likelihood.shape) else _RUN_LONGER
    suspects_count = posterior.fixed and table["r_hat"].max() > WORST_RHAT
    hint = (
        "Too many or too few components also cause this: try n_components='auto'." if suspects_count else ""
    )
    problems = [mixing_note(problem, advice, hint)] if problem else []
    n_divergent = int(np.sum(posterior.draws.sample_stats.get("diverging", 0)))
    if n_divergent > 0.002 * log_likelihood.size:
        text = f"NUTS diverged in {count_of(n_divergent, 'draw')}. Raise tune, or use sampler='gibbs'."
        problems.append(Note("divergences", text, count=n_divergent))
    if len(log_likelihood) == 1 and not posterior.fixed and "split" not in posterior.draws.acceptance:
        text = "Under this prior no jump splits a cluster, so one chain may keep the count that it began with. Raise chains."
        problems.append(Note("one chain", text))
    switched = not stuck and any(
        len(np.unique(slots[slots != NO_CLUSTER])) > 1 for slots in posterior.slots.T
    )
    if posterior.fixed:
        settled = {"parameters": not problems}
    else:
        settled = {"n_components": _is_sound(table, "n_components", "n_clusters")}
    if "covariance_type" in series:
        settled["covariance_type"] = _is_sound(table, "covariance_type")
    return Diagnosis(table, switched, stuck, tuple(problems), settled, advice=advice)
