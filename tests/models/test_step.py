from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.core.arviz_compat import group_of
from tests.models import oracle

Y = np.array([-1.9, -0.4, 0.35, 2.2, 4.41, 3.1, 5.3])
DOSE = np.array([-1.2, 0.3, -0.5, 1.0, 0.8, -0.9, 1.4])
MEAN, SHRINKAGE, DOF, SCALE, MASS = 1.0, 0.4, 4.0, 2.5, 1.5
ROLES = ["prior mean", "residuals", "weights", "one slope"]


def extended(role):
    """Two components, and one further variable θ ~ N(0, 1.5²) in the given role."""
    blocks = bm.models.Blocks(Y, 2, prior=bm.ConjugatePrior(MEAN, SHRINKAGE, DOF, SCALE, MASS))
    with blocks.model() as model:
        theta, covariances = pm.Normal("theta", 0, 1.5), blocks.covariances()
        means = blocks.means(covariances, theta[None] if role == "prior mean" else None)
        if role in ("residuals", "one slope"):
            means += theta * DOSE[:, None, None] * (np.array([[0], [1]]) if role == "one slope" else 1)
        weights = pt.exp(theta * np.outer(DOSE, [0, 1])) if role == "weights" else blocks.weights()
        blocks.observe(weights, means, covariances)
    return model


def exact_means(role):
    """Of θ, θ², the sum of the means and that of the log variances: over every partition, and a grid of θ."""
    theta, logs, values = np.linspace(-7, 7, 281), [], []
    centre = theta if role == "prior mean" else MEAN
    for labels in map(np.array, product(range(2), repeat=len(Y))):
        slopes = {"residuals": DOSE, "one slope": DOSE * labels}.get(role, 0 * DOSE)
        rows, log, means, log_variances = Y - theta[:, None] * slopes, stats.norm.logpdf(theta, 0, 1.5), 0, 0
        for own in (rows[:, labels == 0], rows[:, labels == 1]):
            n, offsets = own.shape[1], own - np.reshape(centre, (-1, 1))
            scale = SCALE + (offsets**2).sum(axis=1) - offsets.sum(axis=1) ** 2 / (SHRINKAGE + n)
            log += special.gammaln((DOF + n) / 2) - (DOF + n) / 2 * np.log(scale) - np.log(SHRINKAGE + n) / 2
            log += 0 if role == "weights" else special.gammaln(MASS + n)
            means += centre + offsets.sum(axis=1) / (SHRINKAGE + n)
            log_variances += np.log(scale / 2) - special.digamma((DOF + n) / 2)
        if role == "weights":
            log += special.log_expit(np.outer(theta, DOSE * (2 * labels - 1))).sum(axis=1)
        logs.append(log)
        values.append([theta, theta**2, means, log_variances])
    return np.einsum("zg,zsg->s", special.softmax(logs), values)


def summaries(idata):
    posterior = group_of(idata, "posterior")
    theta, means, variances = (posterior[name].values for name in ("theta", "means", "covariances"))
    return np.stack([theta, theta**2, means.sum(axis=(2, 3)), np.log(variances).sum(axis=(2, 3, 4))], axis=2)


def by_step(model, draws):
    step = bm.models.MixtureStep(model=model)
    return oracle.sample(model, draws, 200, step=step)


@pytest.mark.parametrize("role", ROLES)
def test_a_short_run_is_near_the_exact_sum(role):
    model = extended(role)
    steps = [bm.models.MixtureStep(model=model), pm.Metropolis([model["theta"]], model=model)]
    oracle.assert_centred(summaries(oracle.sample(model, 500, 50, step=steps)), exact_means(role))


@pytest.mark.slow
@pytest.mark.parametrize(
    "role", [pytest.param(role, marks=[pytest.mark.exact] * (role == "residuals")) for role in ROLES]
)
def test_beside_nuts_it_matches_the_exact_sum(role):
    oracle.assert_centred(summaries(by_step(extended(role), 3000)), exact_means(role))


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES[:2])
def test_it_agrees_with_nuts_alone(role):
    model = extended(role)
    alone = oracle.sample(model, 3000, 500, target_accept=0.9)
    oracle.assert_agree(summaries(by_step(model, 3000)), summaries(alone))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["empty", "inexact", "own covariance", "independent", "categorical"])
def test_it_agrees_with_nuts_on_a_regression_in_two_columns(case):
    rng, second = np.random.default_rng(0), np.arange(40) % 2
    dose = rng.normal(size=40)
    X = pd.DataFrame(rng.normal(size=(40, 2)) + (4 * second + dose)[:, None], columns=["a", "b"])
    X = X.mask(np.eye(40, 2, -8, dtype=bool)).assign(
        kind=np.where(rng.random(40) < 0.2 + 0.6 * second, "u", "v")
    )
    options = {
        "inexact": {"censoring": {"a": (None, 4.5)}, "errors": np.tile([0, 0.5], (40, 1))},
        "independent": {"prior": oracle.independent(2, 2.5)},
        "categorical": {"categorical": ["kind"]},
    }.get(case, {})
    blocks = bm.models.Blocks(X, 2, labels=[0, 1] * 3 + [None] * 34, **options)
    with blocks.model() as model:
        own = case == "own covariance"
        covariances = pm.LogNormal("variance") * np.eye(2) if own else blocks.covariances()
        means = blocks.means(covariances) + dose[:, None, None] * pm.Normal("slopes", dims="feature")
        blocks.observe(blocks.weights(), means, covariances)
    assert len(model.free_RVs) - len(bm.models.MixtureStep(model=model).vars) == 1 + own
    ours, theirs = (
        group_of(each, "posterior") for each in (by_step(model, 1200), oracle.sample(model, 600, 300))
    )
    for variable in model.free_RVs:
        oracle.assert_agree(ours[variable.name].values, theirs[variable.name].values)


@pytest.mark.parametrize("errors", [None, np.full((20, 2), 0.5)], ids=["exact", "with errors"])
def test_a_known_regression_leaves_the_mixture_of_its_residuals(errors):
    residuals, trend = oracle.rows(20), np.outer(np.arange(20), [1, -2])
    residuals[[4, 7], [0, 1]], labels, prior = np.nan, [0, 1] * 2 + [None] * 16, oracle.hierarchical(2)
    fit = bm.BayesMixture(2, "VVV", prior=prior, random_state=0).fit(residuals, labels=labels, errors=errors)
    blocks = bm.models.Blocks(residuals + trend, 2, prior=prior, labels=labels, errors=errors)
    with blocks.model() as model:
        covariances = blocks.covariances()
        blocks.observe(blocks.weights(), blocks.means(covariances) + trend[:, None], covariances)
    ours = by_step(model, 300)["posterior"]
    for name in ("weights", "means", "scale"):
        oracle.assert_agree(ours[name].values, fit.idata_["posterior"][name].values)


def test_latent_classes_match_the_exact_sum():
    table = pd.DataFrame({"p": list("aaabbc"), "q": ["x", "x", None, "y", "y", "y"], "r": list("uuuvvu")})
    model = bm.models.mixture(table, 2, weights=[0.4, 0.6], categorical=list(table))
    cells, logs, shares = [pd.get_dummies(table[name]).to_numpy(float) for name in table], [], []
    for labels in map(np.array, product(range(2), repeat=6)):
        counts = [np.eye(2)[labels].T @ each + 1 for each in cells]
        log = sum(special.gammaln(each).sum() - special.gammaln(each.sum(axis=1)).sum() for each in counts)
        logs.append(log + np.log([0.4, 0.6])[labels].sum())
        shares.append(np.prod([each[:, 0] / each.sum(axis=1) for each in counts], axis=0))
    idata = by_step(model, 500)
    drawn = idata["posterior"]["category_probabilities"].sel(category=["p=a", "q=x", "r=u"]).prod("category")
    oracle.assert_centred(drawn.values, special.softmax(logs) @ shares)
    assert bm.models.membership(idata).shape == (6, 2) and len(bm.models.groups(idata).labels) == 6


def test_it_leaves_a_poor_mode():
    rows = np.concatenate([centre + np.linspace(-1, 1, 40) for centre in (0, 30, 40)])
    start = np.repeat([0, 1, 2, 2, 2, 2], 20)
    idata = bm.models.relabel(by_step(bm.models.mixture(rows, 3, start=start), 50))
    np.testing.assert_allclose(
        np.sort(idata["posterior"]["means"].values[..., 0]).mean(axis=(0, 1)), [0, 30, 40], atol=0.3
    )


def test_it_follows_the_rows_that_the_model_holds():
    model = bm.models.mixture(Y, 1, prior=bm.ConjugatePrior(0, 1, 3, 1))
    step = bm.models.MixtureStep(model=model)
    pm.set_data({"X": Y[:3] + 20}, model=model)
    oracle.assert_centred(
        oracle.sample(model, 200, 0, step=step)["posterior"]["means"].values, (Y[:3] + 20).sum() / 4
    )


def test_it_takes_only_what_keeps_its_conditional():
    blocks = bm.models.Blocks(oracle.rows(), 2)

    def taken(change=lambda *parameters: parameters, also=lambda *parameters: None):
        with blocks.model():
            weights, covariances = blocks.weights(), blocks.covariances()
            parameters = weights, blocks.means(covariances), covariances
            blocks.observe(*change(*parameters))
            also(*parameters)
            return {each.name.split("_")[0] for each in bm.models.MixtureStep().vars}

    assert taken() == {"weights", "means", "covariances", "scale", "shrinkage"}
    assert taken(lambda w, m, c: (w**2, m - 1, c)) == {"means", "covariances", "scale", "shrinkage"}
    assert taken(lambda w, m, c: (w, 1 - m, c)) == taken(lambda w, m, c: (w, m, 2 * c)) == {"weights"}
    assert taken(also=lambda w, m, c: pm.Normal("outcome", m.sum(), observed=1.0)) == {"weights"}
    assert taken(also=lambda w, m, c: pm.Potential("penalty", -c.sum())) == {"weights", "means", "shrinkage"}
    with pytest.raises(ValueError, match="can draw none"):
        taken(lambda w, m, c: (w[::-1], 2 * m, c))
    with pytest.raises(ValueError, match="Sample this one by NUTS"):
        bm.models.MixtureStep(model=bm.models.unknown_components(Y, [1, 2]))


def test_the_seed_sets_the_draws_in_any_number_of_processes():
    model = bm.models.mixture(Y, 2)
    step = bm.models.MixtureStep(model=model)
    one, again, two = (
        oracle.sample(model, 5, 5, step=step, cores=cores)["posterior"]["means"] for cores in (1, 1, 2)
    )
    assert one.equals(again) and one.equals(two) and not np.array_equal(*one.values)


def test_a_row_may_be_allowed_several_components():
    allowed = np.array([[1, 0, 0], [0, 1, 1], [0, 1, 1], [1, 1, 0], [1, 1, 1], [0, 0.2, 1], [1, 0, 1]])
    prior = bm.ConjugatePrior(MEAN, SHRINKAGE, DOF, SCALE, MASS)
    model = bm.models.mixture(Y, 3, prior=prior, labels=[0] + [None] * 6)
    pm.set_data({"X_allowed": allowed}, model=model)
    members = np.eye(3)[np.array(list(product(range(3), repeat=len(Y))))]
    n, sums, squares = (members.mT @ (Y - MEAN) ** power for power in range(3))
    scales = SCALE + squares - sums**2 / (SHRINKAGE + n)
    logs = special.gammaln((DOF + n) / 2) - (DOF + n) / 2 * np.log(scales) - np.log(SHRINKAGE + n) / 2
    odds = np.exp((logs + special.gammaln(MASS + n)).sum(axis=1)) * (members * allowed).sum(axis=2).prod(
        axis=1
    )
    expected = odds @ (MASS + n) / (3 * MASS + len(Y)) / odds.sum()
    oracle.assert_centred(by_step(model, 400)["posterior"]["weights"].values, expected)


def test_rows_with_several_intervals_match_the_exact_posterior():
    """Two nearly equal columns that are both at a floor, where Gibbs passes over a row's cells barely move."""
    correlation, dose = 0.999, np.linspace(-1, 1, 12)
    covariance = np.array([[1, correlation], [correlation, 1]])
    X = np.maximum(np.outer([-1, 0.3, -1, -1, -1, 0.9, -1, -1, -1, 0.2, -1, 1.4], [1, 1]), 0)
    blocks = bm.models.Blocks(
        X,
        1,
        prior=bm.ConjugatePrior([0, 0], 1.0, np.inf, covariance),
        censoring={"x0": (0, None), "x1": (0, None)},
    )
    with blocks.model() as model:
        covariances = blocks.covariances()
        means = blocks.means(covariances) + dose[:, None, None] * pm.Normal("slope")
        blocks.observe(blocks.weights(), means, covariances)
    # The slope is held at each of two values in turn, as if by a step method that moves far.
    step, point, drawn = bm.models.MixtureStep(model=model, rng=0), model.initial_point(), []
    mean = model.compile_fn(
        model.replace_rvs_by_values([model["means"]])[0], inputs=model.value_vars, on_unused_input="ignore"
    )
    for _ in range(1000):
        step.step(point | {"slope": np.array(-3.0)})
        point = step.step(point | {"slope": np.array(1.0)})[0]
        drawn.append(mean(point).mean())
    level, gap = np.meshgrid(np.linspace(-2.5, 1.5, 81), np.linspace(-0.03, 0.03, 7), indexing="ij")
    centres = np.stack([level + gap, level - gap], axis=-1)
    law = stats.multivariate_normal(cov=covariance, seed=0)
    logs = law.logpdf(centres) + sum(
        law.logpdf(row - centres - shift) if row.any() else law.logcdf(-centres - shift)
        for row, shift in zip(X, dose, strict=True)
    )
    oracle.assert_centred(np.array([drawn]), (special.softmax(logs) * level).sum())


@pytest.mark.parametrize("role", [None, "residuals"])
def test_restoring_the_sampling_state_replays_the_steps(role):
    table = np.round(oracle.rows())
    model = (
        extended(role)
        if role
        else bm.models.mixture(table, 2, prior=oracle.hierarchical(2), rounding=1, censoring=None)
    )

    def walk(step, point, n_steps):
        for _ in range(n_steps):
            point = step.step(point)[0]
        return point

    step = bm.models.MixtureStep(model=model, rng=0)
    point = walk(step, model.initial_point(), 3)
    state, expected = step.sampling_state, walk(step, point, 60)
    for other in (step, bm.models.MixtureStep(model=model, rng=1)):
        other.sampling_state = state
        np.testing.assert_equal(walk(other, point, 60), expected)


def test_it_reads_rows_that_are_set_between_steps():
    model = bm.models.mixture(Y, 1, prior=bm.ConjugatePrior(0, 1e-3, np.inf, 1))
    step = bm.models.MixtureStep(model=model, rng=0)
    point = step.step(model.initial_point())[0]
    pm.set_data({"X": Y + 100}, model=model)
    mean = model.compile_fn(model.replace_rvs_by_values([model["means"]])[0], inputs=model.value_vars)
    assert mean(step.step(point)[0]).item() == pytest.approx(Y.mean() + 100, abs=2)
