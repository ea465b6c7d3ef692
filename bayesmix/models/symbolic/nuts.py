"""NUTS (Hoffman & Gelman 2014) on the PyMC model, as an engine of `BayesMixture`.

The chains step PyMC's sampler directly. `pm.sample` would tie each chain's tuning to the others' starts, and
would answer Ctrl-C with a shortened trace.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from joblib import Parallel, delayed, effective_n_jobs
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.core.run import Run
from bayesmix.core.runtime import progress_bar, single_threaded_blas
from bayesmix.models.symbolic.likelihood import PARAMETERS, MixtureInputs, MixtureRows
from bayesmix.models.symbolic.variables import ComponentVariables, cases_of
from bayesmix.spec.engines import check_engine
from bayesmix.spec.specification import Specification

_Trace = dict[str, np.ndarray]

# How many draws the whitening is worth when the mass matrix adapts.
_WHITENING_DRAWS = 30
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


def sample_nuts(spec: Specification, run: Run) -> Draws:
    """Sample with K known, from around a fit by EM."""
    check_engine("nuts", spec)
    rngs, n_steps = run.generators(), run.tune + run.draws
    shares = np.array_split(np.arange(run.chains), min(run.chains, effective_n_jobs(run.n_jobs)))
    traces: list[_Trace] = []
    with progress_bar("Compiling and sampling", run.chains * n_steps, run.progress) as report:
        if len(shares) == 1:
            traces = _run_chains(spec, run, rngs, report)
        else:
            jobs = (delayed(_run_chains)(spec, run, [rngs[chain] for chain in share]) for share in shares)
            for finished in Parallel(len(shares))(jobs):
                traces += finished
                report(len(finished) * n_steps)
    trace = _stacked(traces)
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


def _run_chains(
    spec: Specification,
    run: Run,
    rngs: Sequence[np.random.Generator],
    report: Callable[[float], None] = lambda amount: None,
) -> list[_Trace]:
    """Compile once, and run one chain for each generator."""
    traces = []
    with single_threaded_blas():
        sampler = _NutsChains(spec)
        for rng in rngs:
            trace = sampler.run(rng, run.tune, run.draws, report)
            mixtures = Mixtures(trace["weights"], trace["means"], trace["covariances"])
            trace["counts"], trace["log_likelihood"] = _allocate(spec, mixtures, rng)
            traces.append(trace)
    return traces


class _NutsChains:
    """A model's compiled functions, which hold nothing from one chain to the next."""

    def __init__(self, spec: Specification) -> None:
        (n, d), prior = spec.X.shape, spec.prior
        variables = ComponentVariables.of(cases_of(spec), prior, spec.covariance_type, spec.weights)
        sizes = {"component": spec.most_components, "row": n, "feature": d, "feature_bis": d}
        with pm.Model(coords={dim: range(size) for dim, size in sizes.items()}) as model:
            weights, covariances = variables.weights(spec.weights), variables.covariances()
            means, allowed = variables.means(covariances), spec.labelled.allowed(np.arange(len(prior.dof)))
            given = MixtureInputs(weights, means, covariances, allowed, np.zeros((1, d, d)))
            MixtureRows(variables.form).observe(spec.X, given)
        self.model, self.spreads = model, {}
        if prior.shrinkage_shape is not None:
            # The one variable that keeps PyMC's own transform, and so is not whitened.
            model.set_initval(model["shrinkage"], variables.hyperparameters.shrinkage[0])
            self.spreads["shrinkage_log__"] = 1 / np.sqrt(prior.shrinkage_shape + prior.mean.size / 2)
        self.centre = model.initial_point(random_seed=0)
        self.names = [name for name in (*PARAMETERS, *_HYPERPARAMETERS) if name in model.named_vars]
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
        point, step = self._start(rng)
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

    def _start(self, rng: np.random.Generator) -> tuple[_Trace, Any]:
        """A point about one posterior standard deviation from the centre, and a fresh step method."""
        names = [variable.name for variable in self.model.continuous_value_vars]
        spreads = {
            name: np.broadcast_to(self.spreads.get(name, 1.0), self.centre[name].shape) for name in names
        }
        point = {name: np.asarray(rng.normal(self.centre[name], spreads[name])) for name in names}
        centre, spread = (
            np.concatenate([each[name].ravel() for name in names]) for each in (self.centre, spreads)
        )
        for_momenta, for_trees = rng.spawn(2)
        return point, pm.NUTS(
            model=self.model,
            initial_point=point,
            logp_dlogp_func=self.gradient,
            potential=QuadPotentialDiagAdapt(
                len(centre), centre, spread**2, _WHITENING_DRAWS, rng=for_momenta
            ),
            rng=for_trees,
        )

    def _record(self, point: _Trace, statistics: dict[str, Any]) -> dict[str, Any]:
        kept = {_STATISTICS[name]: value for name, value in statistics.items() if name in _STATISTICS}
        return kept | dict(zip(self.names, self.natural(point), strict=True))


def _stacked(records: list[dict[str, Any]]) -> _Trace:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def _allocate(spec: Specification, mixtures: Mixtures, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """For each draw, the counts (S, K) of a sampled allocation, and the log likelihood (S,)."""
    n_draws, count = mixtures.weights.shape
    allowed = spec.labelled.allowed(np.arange(count))
    counts, log_likelihood = np.zeros((n_draws, count), dtype=np.intp), np.zeros(n_draws)
    for rows, terms in mixtures.log_terms(spec.X):
        terms = np.where(allowed[rows].T, terms, -np.inf)
        log_likelihood += log_sum_exp(terms, 1).sum(axis=1)
        chosen = (terms + rng.gumbel(size=terms.shape)).argmax(axis=1)
        counts += (chosen[:, None] == np.arange(count)[:, None]).sum(axis=2)
    return counts, log_likelihood
