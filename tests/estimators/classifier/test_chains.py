"""The sampler with one block a class, against answers that are known exactly."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import bayesmix as bm
from bayesmix.core import arviz_compat
from tests.reference import load

PRIOR = bm.ConjugatePrior([0.3, -0.2], 0.4, 4.5, [[1.5, 0.3], [0.3, 0.9]], 1.7)
ROWS = np.array([[-2.0, 0.1], [1.4, 1.9], [0.9, -1.2], [2.2, -0.4], [-1.6, 0.6], [1.1, 0.8], [0.2, -2.0]])
CODES = [0, 0, 1, 1, None, None, None]
NEW = np.array([[0.5, 0.4], [-1.0, -1.0]])
COUNT_PRIOR = {1: 0.4, 2: 0.6}


def log_marginal(clusters, columns, dof):
    """Of clusters that share one covariance, in some columns. Rows that lack one of them are skipped."""
    before = PRIOR.scale[np.ix_(columns, columns)]
    after, d, n, total = before.copy(), len(columns), 0, 0.0
    for rows in clusters:
        rows = rows[:, columns][~np.isnan(rows[:, columns]).any(axis=1)] - PRIOR.mean[columns]
        after += rows.T @ rows - np.outer(rows.sum(axis=0), rows.sum(axis=0)) / (len(rows) + PRIOR.shrinkage)
        n, total = n + len(rows), total - d / 2 * np.log1p(len(rows) / PRIOR.shrinkage)
    total += (
        special.multigammaln((dof + n) / 2, d) - special.multigammaln(dof / 2, d) - n * d / 2 * np.log(np.pi)
    )
    return total + (dof * np.linalg.slogdet(before)[1] - (dof + n) * np.linalg.slogdet(after)[1]) / 2


def log_urn(sizes, mass):
    mass = mass + np.zeros(len(sizes))
    each = special.gammaln(sizes + mass) - special.gammaln(mass)
    return each.sum() + special.gammaln(mass.sum()) - special.gammaln(mass.sum() + sizes.sum())


def evidences(X, codes, code, sharing, proportions):
    """p(rows, labels, K₀, K₁), by summing over every allocation."""

    @cache
    def of_group(*members):
        clusters = [X[list(rows)] for rows in members]
        if code == "VVI":
            return sum(log_marginal(clusters, [column], PRIOR.dof - 1) for column in (0, 1))
        return log_marginal(clusters, [0, 1], PRIOR.dof)

    result = np.zeros((2, 2))
    urn = cache(lambda sizes, mass: log_urn(np.array(sizes), np.array(mass)))
    for counts in product(COUNT_PRIOR, repeat=2):
        slots = [range(counts[0]), range(counts[0], sum(counts))]
        groups = [[slot] for slot in range(sum(counts))]
        if code == "EEE":
            groups = slots if sharing == "class" else [range(sum(counts))]
        for z in product(*(range(sum(counts)) if known is None else slots[known] for known in codes)):
            members = [tuple(row for row, at in enumerate(z) if at == slot) for slot in range(sum(counts))]
            sizes = [tuple(len(members[slot]) for slot in own) for own in slots]
            totals = tuple(map(sum, sizes))
            total = urn(totals, (2.0, 0.7)) if proportions is None else np.log(proportions) @ totals
            total += sum(urn(own, PRIOR.concentration) for own in sizes)
            total += sum(of_group(*(members[slot] for slot in group)) for group in groups)
            result[counts[0] - 1, counts[1] - 1] += np.exp(total) * np.prod([COUNT_PRIOR[k] for k in counts])
    return result


@pytest.mark.parametrize(
    ("code", "sharing", "proportions"),
    [("VVV", "all", None), ("EEE", "all", [0.3, 0.7]), ("EEE", "class", None), ("VVI", "all", None)],
)
def test_a_semi_supervised_fit_matches_the_exact_sum(code, sharing, proportions):
    X = ROWS.copy()
    if code == "VVI":
        X[[1, 4], [0, 1]] = np.nan
    fit = bm.MixtureDiscriminant(
        covariance_type=code, prior=PRIOR, sharing=sharing, class_prior=proportions, class_concentration=[2, 0.7],
        n_components_prior=COUNT_PRIOR, draws=5000, thin=3, random_state=0,
    ).fit(X, CODES)  # fmt: skip
    exact = evidences(X, CODES, code, sharing, proportions)
    twos = np.array([exact[1].sum(), exact[:, 1].sum()]) / exact.sum()
    # 20,000 nearly independent draws have a standard error of 0.0035.
    np.testing.assert_allclose(fit.n_components_posterior_[2], twos, atol=0.014)
    joint = [evidences(np.vstack([X, NEW[0]]), [*CODES, c], code, sharing, proportions).sum() for c in (0, 1)]
    by_draw = np.exp(fit._model.some_draws(20_000).log_joint_by_draw(NEW[:1]))[:, 0]
    errors = by_draw.std(axis=0) / np.sqrt(len(by_draw))
    assert (np.abs(by_draw.mean(axis=0) - joint / exact.sum()) < 4.5 * errors).all()
    assert fit.predict_proba(NEW[:1])[0, 0] == pytest.approx(joint[0] / sum(joint), abs=0.04)


def student_classifier(X, y, priors, new, *, pooled):
    parts = []
    for label, prior in priors.items():
        rows = X[y == label] - prior.mean
        weight = len(rows) + prior.shrinkage
        scatter = rows.T @ rows - np.outer(rows.sum(axis=0), rows.sum(axis=0)) / weight
        parts.append((prior, len(rows), weight, prior.mean + rows.sum(axis=0) / weight, scatter))
    joint = []
    for prior, n, weight, mean, scatter in parts:
        dof = prior.dof + (len(X) if pooled else n) - X.shape[1] + 1
        scale = prior.scale + (sum(part[-1] for part in parts) if pooled else scatter)
        joint.append(
            np.log(n + 1) + stats.multivariate_t(mean, scale * (1 + 1 / weight) / dof, dof).logpdf(new)
        )
    return special.softmax(np.column_stack(joint), axis=1)


@pytest.mark.parametrize("code", ["VVV", "EEE"])
def test_one_component_a_class_is_the_student_classifier(code):
    X, y = load("iris")
    X, y = X.to_numpy()[20:], y[20:]
    priors = {
        label: bm.ConjugatePrior(X.mean(axis=0) + at, 0.1 + at, 7 + at * (code == "VVV"), 0.4 * np.eye(4))
        for at, label in enumerate(np.unique(y))
    }
    fit = bm.MixtureDiscriminant(1, code, prior=priors, draws=200, random_state=0).fit(X, y)
    expected = student_classifier(X, y, priors, X + 0.2, pooled=code == "EEE")
    np.testing.assert_allclose(fit.predict_proba(X + 0.2), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("counts", "code", "sharing"), [(1, "VVV", "all"), ({"a": 2}, "EEE", "class")])
def test_nuts_agrees_under_the_hierarchical_prior(counts, code, sharing):
    import pymc as pm

    rng = np.random.default_rng(0)
    X = rng.normal(size=(75, 2)) + np.repeat([[-5, 0], [5, 0], [0, 2.5]], 25, axis=0)
    y = np.where(np.arange(75) % 3 == 0, None, np.repeat(["a", "a", "b"], 25))
    fit = bm.MixtureDiscriminant(counts, code, sharing=sharing, draws=2000, random_state=0).fit(X, y)
    model = bm.models.discriminant(X, y, counts, code, sharing=sharing, prior=fit.prior_)
    nuts = pm.sample(1000, tune=600, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    ours, theirs = (arviz_compat.group_of(idata, "posterior") for idata in (fit.idata_, nuts))
    if counts != 1:
        order = np.argsort(theirs["means"].values[:, :, :2, 0].mean(axis=(0, 1)))
        theirs = theirs.isel(component=[*order, 2])
    for name in ("class_proportions", "means", "covariances", "scale", "shrinkage"):
        both = ours[name].values, theirs[name].values
        variance = sum(each.var(axis=(0, 1)) / arviz_compat.ess(each, "mean") for each in both)
        assert (
            np.abs(both[0].mean(axis=(0, 1)) - both[1].mean(axis=(0, 1))) < 4.5 * np.sqrt(variance)
        ).all(), name
