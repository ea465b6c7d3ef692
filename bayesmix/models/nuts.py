"""NUTS (Hoffman & Gelman 2014) on the PyMC model, as an engine of `BayesMixture`.

The chains step PyMC's sampler directly. `pm.sample` would tie each chain's tuning to the others' starts, and
would answer Ctrl-C with a shortened trace.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from joblib import Parallel, delayed, effective_n_jobs

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import progress_bar, single_threaded_blas
from bayesmix.models.blocks import Blocks, allowed_by
from bayesmix.models.inputs import require_complete
from bayesmix.priors.problem import Problem

_Trace = dict[str, np.ndarray]

_TARGET_ACCEPTANCE = 0.85
_PARAMETERS = ("weights", "means", "covariances")
_HYPERPARAMETERS = ("scale", "shrinkage")
# ArviZ's name for each of PyMC's statistics.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "model_logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "step_size": "step_size",
    "depth": "tree_depth",
    "tree_size": "n_steps",
    "reached_max_treedepth": "reached_max_treedepth",
}


def sample_nuts(
    problem: Problem,
    start: Mixtures,
    *,
    draws: int,
    tune: int,
    chains: int,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
) -> Draws:
    """Sample a problem with K known, from around the one mixture in `start`, whose components may be in any order."""
    _check(problem)
    rngs = np.random.default_rng(seed).spawn(chains)
    shares = np.array_split(np.arange(chains), min(chains, effective_n_jobs(n_jobs)))
    traces: list[_Trace] = []
    with progress_bar("Compiling and sampling", chains * (tune + draws), progress) as report:
        if len(shares) == 1:
            traces = _run_chains(problem, start, rngs, tune, draws, report)
        else:
            jobs = (
                delayed(_run_chains)(problem, start, [rngs[chain] for chain in share], tune, draws)
                for share in shares
            )
            for finished in Parallel(len(shares))(jobs):
                traces += finished
                report(len(finished) * (tune + draws))
    trace = {name: np.stack([each[name] for each in traces]) for name in traces[0]}
    statistics = {name: trace[name] for name in _STATISTICS.values() if name in trace}
    return Draws(
        trace["weights"],
        trace["means"],
        trace["covariances"],
        trace["counts"],
        trace["log_likelihood"],
        hyperparameters={name: trace[name] for name in _HYPERPARAMETERS if name in trace},
        sample_stats=statistics,
        acceptance={"nuts": float(statistics["acceptance_rate"].mean())} if statistics else {},
    )


def _check(problem: Problem) -> None:
    if not problem.fixed:
        raise ValueError(
            "sampler='nuts' needs n_components to be one number. For several, use sampler='auto'."
        )
    require_complete(problem.X, range(len(problem.X)), range(problem.X.shape[1]))


def _run_chains(
    problem: Problem,
    start: Mixtures,
    rngs: Sequence[np.random.Generator],
    tune: int,
    draws: int,
    report: Callable[[float], None] = lambda amount: None,
) -> list[_Trace]:
    """Compile once, and run one chain for each generator."""
    traces = []
    with single_threaded_blas():
        sampler = _Sampler(_started_model(problem, start))
        for rng in rngs:
            trace = sampler.run(rng, tune, draws, report)
            mixtures = Mixtures(trace["weights"], trace["means"], trace["covariances"])
            trace["counts"], trace["log_likelihood"] = _allocate(problem, mixtures, rng)
            traces.append(trace)
    return traces


def _started_model(problem: Problem, start: Mixtures) -> pm.Model:
    (n, d), count = problem.X.shape, problem.most_components
    log_joint = start.log_joint(problem.X)[:, :count]
    groups = np.zeros((n, count))
    groups[:, : log_joint.shape[1]] = np.exp(log_joint - log_sum_exp(log_joint, 1)[:, None])
    blocks = Blocks._posed(problem, groups, {"row": range(n), "feature": range(d), "feature_bis": range(d)})
    model = blocks._model()
    if model["weights"] in model.free_RVs:
        shares = blocks._variables.anchor.counts + problem.prior.concentration
        model.set_initval(model["weights"], shares / shares.sum())
    return model


class _Sampler:
    """A model's compiled functions, which hold nothing from one chain to the next."""

    def __init__(self, model: pm.Model) -> None:
        self.model, self.centre = model, model.initial_point(random_seed=0)
        self.names = [name for name in (*_PARAMETERS, *_HYPERPARAMETERS) if name in model.named_vars]
        self.natural = model.compile_fn(
            model.replace_rvs_by_values([model[name] for name in self.names]),
            inputs=model.value_vars,
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )
        if model.free_RVs:
            self.gradient = model.logp_dlogp_function(ravel_inputs=True, initial_point=self.centre)
            self.gradient.trust_input = True

    def run(self, rng: np.random.Generator, tune: int, draws: int, report: Callable[[float], None]) -> _Trace:
        if not self.model.free_RVs:
            return _stacked([self._record({}, {})] * draws)
        # The coordinates are whitened, so this starts chains about one posterior standard deviation apart.
        point = {name: value + rng.uniform(-1, 1, value.shape) for name, value in self.centre.items()}
        step = pm.NUTS(
            model=self.model,
            initial_point=point,
            logp_dlogp_func=self.gradient,
            target_accept=_TARGET_ACCEPTANCE,
            rng=rng.spawn(1)[0],
        )
        records = []
        for iteration in range(tune + draws):
            if iteration == tune:
                step.stop_tuning()
            with np.errstate(all="ignore"):
                point, (statistics,) = step.step(point)
            if iteration >= tune:
                records.append(self._record(point, statistics))
            report(1)
        return _stacked(records)

    def _record(self, point: _Trace, statistics: dict[str, Any]) -> dict[str, Any]:
        kept = {_STATISTICS[name]: value for name, value in statistics.items() if name in _STATISTICS}
        return kept | dict(zip(self.names, self.natural(point), strict=True))


def _stacked(records: list[dict[str, Any]]) -> _Trace:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def _allocate(problem: Problem, mixtures: Mixtures, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """For each draw, the counts (S, K) of a sampled allocation, and the log likelihood (S,)."""
    n_draws, count = mixtures.weights.shape
    allowed = allowed_by(problem.labels, np.arange(count))
    counts, log_likelihood = np.zeros((n_draws, count), dtype=np.intp), np.zeros(n_draws)
    for rows, terms in mixtures.log_terms(problem.X):
        terms = np.where(allowed[rows].T, terms, -np.inf)
        log_likelihood += log_sum_exp(terms, 1).sum(axis=1)
        chosen = (terms + rng.gumbel(size=terms.shape)).argmax(axis=1)
        counts += (chosen[:, None] == np.arange(count)[:, None]).sum(axis=2)
    return counts, log_likelihood
