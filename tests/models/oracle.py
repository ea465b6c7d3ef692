"""The models' densities written directly in SciPy, and ways to evaluate a model beside them."""

import numpy as np
import pymc as pm
import pytensor
from scipy import special, stats

import bayesmix as bm
from bayesmix.core import arviz_compat

TYPES = ["EII", "VII", "EEI", "VVI", "EEE", "VVV"]


def rows(n=9, d=2, seed=0):
    return (
        np.random.default_rng(seed).normal(size=(n, d)) * np.arange(1, d + 1)
        + 3 * (np.arange(n) % 2)[:, None]
    )


def scale_matrix(d):
    return 0.4 + np.diag(np.arange(1.0, d + 1))


def conjugate(d):
    return bm.ConjugatePrior(np.arange(d) + 1.0, 0.3, d + 3.5, scale_matrix(d), 1.5)


def hierarchical(d):
    return bm.HierarchicalPrior(
        mean=np.ones(d),
        scale_mean=scale_matrix(d),
        scale_dof=d + 1.5,
        shrinkage_shape=2.0,
        shrinkage_rate=5.0,
        concentration=2.5,
    )


def independent(d, scale_dof=None):
    return bm.IndependentPrior(np.ones(d), 3 * scale_matrix(d), d + 2.5, scale_matrix(d), scale_dof=scale_dof)


def evaluate(model, seed=0, **fixed):
    """(the named variables, the log density without Jacobians) at a random point."""
    rng = np.random.default_rng(seed)
    point = {
        name: fixed[name] if name in fixed else value + 0.5 * rng.normal(size=value.shape)
        for name, value in model.initial_point().items()
    }
    named = model.free_RVs + model.deterministics
    outputs = [*model.replace_rvs_by_values(named), model.logp(jacobian=False)]
    *values, logp = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")(point)
    return {variable.name: value for variable, value in zip(named, values, strict=True)}, float(logp)


def _variances(matrix, code):
    return np.diag(matrix) if code[1] != "I" else np.trace(matrix) / len(matrix)


def log_prior(prior, code, at, owners=None):
    """Of the means, covariances and hyperparameters in `at`, under `PriorParameters`."""
    count, d = prior.mean.shape
    full, total = code[2] != "I", 0.0
    scales, shrinkages = prior.scale, prior.shrinkage
    if prior.scale_dof is not None:
        dof, scales = prior.scale_dof, [at["scale"]] * count
        if full:
            total += stats.wishart(dof, prior.scale[0] / dof).logpdf(at["scale"])
        else:
            law = stats.gamma(dof / 2, scale=2 * _variances(prior.scale[0], code) / dof)
            total += law.logpdf(_variances(at["scale"], code)).sum()
    if prior.shrinkage_shape is not None:
        shape, shrinkages = prior.shrinkage_shape, [at["shrinkage"]] * count
        total += stats.gamma(shape, scale=prior.shrinkage[0] / shape).logpdf(at["shrinkage"])
    if owners is None:
        owners = [0] * count if code[0] == "E" else list(range(count))
    for k, (mean, covariance) in enumerate(zip(at["means"], at["covariances"], strict=True)):
        if np.isinf(prior.dof[k]) or owners.index(owners[k]) != k:
            same = prior.scale[k] if np.isinf(prior.dof[k]) else at["covariances"][owners.index(owners[k])]
            np.testing.assert_allclose(_variances(covariance, code), _variances(same, code))
        elif full:
            total += stats.invwishart(prior.dof[k], scales[k]).logpdf(covariance)
        else:
            law = stats.invgamma((prior.dof[k] - d + 1) / 2, scale=_variances(scales[k], code) / 2)
            total += law.logpdf(_variances(covariance, code)).sum()
        if np.isinf(shrinkages[k]):
            np.testing.assert_allclose(mean, prior.mean[k])
        else:
            spread = covariance / shrinkages[k] if prior.mean_covariance is None else prior.mean_covariance[k]
            total += stats.multivariate_normal(prior.mean[k], spread).logpdf(mean)
    return total


def log_dirichlet(weights, concentration):
    return stats.dirichlet(concentration).logpdf(weights) if len(weights) > 1 else 0.0


def log_rows(X, weights, at):
    """The log density of each row, under weights (K,) or (n, K)."""
    pairs = zip(at["means"], at["covariances"], strict=True)
    densities = np.column_stack([stats.multivariate_normal(*pair).logpdf(X) for pair in pairs])
    return special.logsumexp(densities, b=weights, axis=1)


def squared_error(draws):
    """Of the mean of (chain, draw, ...) values."""
    return draws.var(axis=(0, 1)) / arviz_compat.ess(draws, "mean")


def assert_centred(draws, expected):
    assert np.abs((draws.mean(axis=(0, 1)) - expected) / np.sqrt(squared_error(draws))).max() < 4


def assert_agree(ours, theirs):
    """The first two moments of two sets of (chain, draw, ...) values agree within Monte Carlo error."""
    centre = theirs.mean(axis=(0, 1))
    for power in (1, 2):
        a, b = (ours - centre) ** power, (theirs - centre) ** power
        gap = a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))
        assert np.abs(gap / np.sqrt(squared_error(a) + squared_error(b))).max() < 4


def interpreted():
    """Skip PyTensor's compilers, which take minutes over many models."""
    return pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")


def sample(model, draws, tune, **options):
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return pm.sample(
        draws, tune=tune, model=model, **{"chains": 2, "cores": 1, "random_seed": 0} | quiet | options
    )
