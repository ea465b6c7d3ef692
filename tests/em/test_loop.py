"""Properties of EM under every type, on seeded random data."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.core.covariance_types import ALL_TYPES
from bayesmix.em.batch import take
from bayesmix.em.cases import Cases
from bayesmix.em.loop import Stopping, climb
from bayesmix.em.maximisation import Objective
from bayesmix.em.multistart import starts_from
from bayesmix.em.training import Training


def random_starts(seed, *, prior=False, gaps=False, noise=False):
    rng = np.random.default_rng(seed)
    d, group = 2 + seed % 3, np.arange(240) % 3
    X = np.einsum("nij,nj->ni", rng.normal(size=(3, d, d))[group], rng.normal(size=(240, d)))
    X += rng.normal(size=(3, d))[group] + 0.5 * rng.normal(size=X.shape)
    objective = Objective.under(bm.ConjugatePrior.from_data(X, 3) if prior else None, 3, d)
    X[:, 1:][gaps & (rng.random((240, d - 1)) < 0.2)] = np.nan
    cases = Cases(X, rng.uniform(0.5, 2, 240), start=rng.dirichlet(np.ones(3), 240))
    training = Training.of(cases, lambda count: objective, noise=noise)
    return training.target(3), starts_from(training.target(3), training.start, np.arange(14))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"prior": True}, {"gaps": True}, {"noise": True, "gaps": True}])
def test_the_objective_never_falls(seed, options):
    target, starts = random_starts(seed, **options)
    accelerated = [climb(target, starts, Stopping(0, 3, steps)) for steps in (1, 3, 4, 7, 36, 37, 40, 43)]
    plain = accelerated[:1]
    for _ in range(15):
        plain.append(climb(target, plain[-1], Stopping(0, 3, 100, max_steps=1)))
    for path in (accelerated, plain):
        heights = np.array([fits.objective for fits in path])[:, path[-1].sound]
        assert heights.shape[1] > 10 and np.diff(heights, axis=0).min() > -1e-8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("prior", [False, True])
def test_each_type_keeps_its_constraints_and_no_others(seed, prior):
    fits = climb(*random_starts(seed, prior=prior), Stopping(1e-6, 3, 60))
    for code, matrices in zip(ALL_TYPES, fits.parameters.covariances, strict=True):
        d = matrices.shape[-1]
        volumes = np.linalg.det(matrices) ** (1 / d)
        diagonal = np.allclose(matrices * np.eye(d), matrices)
        spreads = matrices.diagonal(axis1=1, axis2=2) if diagonal else np.linalg.eigvalsh(matrices)
        shapes = spreads / volumes[:, None]
        commute = np.allclose(matrices @ matrices[0], matrices[0] @ matrices)
        found = (
            "E" if np.allclose(volumes, volumes[0]) else "V",
            "I" if np.allclose(shapes, 1) else "E" if np.allclose(shapes, shapes[0]) else "V",
            "I" if diagonal else "E" if commute else "V",
        )
        assert "".join(found) == code


@pytest.mark.parametrize(("n_features", "distance"), [(2, 10), (2, 1e7), (30, 10), (70, 10)])
def test_both_forms_of_the_e_step_keep_their_digits(n_features, distance):
    group = np.arange(3000) % 2
    X = np.random.default_rng(0).normal(size=(3000, n_features))
    X[:, 0] += distance * group
    fit = bm.EMMixture(2, "VVV").fit(X, start=group)
    np.testing.assert_allclose(fit.covariances_[1], np.cov(X[group == 1].T, bias=True), atol=1e-7)
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum(), rel=1e-9)


def mixed_table(seed):
    """Two groups, in columns that are exact, rounded, censored, partly empty and categorical."""
    rng, group = np.random.default_rng(seed), np.arange(150) % 2
    X = pd.DataFrame(rng.normal(size=(150, 3)) + 4 * group[:, None], columns=["exact", "rounded", "floored"])
    X["rounded"], X["floored"] = X["rounded"].round(), X["floored"].clip(-0.5)
    X["kind"] = rng.binomial(2, 0.3 + 0.4 * group)
    return X.mask((rng.random(X.shape) < 0.1) & [True, False, False, True]), group


def fit_mixed(X, factor=1.0, offset=0.0, **given):
    X = X.assign(**{name: X[name] * factor + offset for name in X.columns[:3]})
    reading = {"rounding": {"rounded": factor}, "censoring": {"floored": (offset - factor / 2, None)}}
    model = bm.EMMixture(2, ["VVI", "EEE"], categorical="kind", tol=1e-12, screen=False, **reading)
    return model.fit(X, **given)


@pytest.mark.parametrize("seed", range(2))
def test_on_every_kind_of_cell_a_weight_is_a_repeated_row(seed):
    (X, group), counts = mixed_table(seed), np.random.default_rng(seed).integers(1, 4, 150)
    repeated = fit_mixed(X.loc[X.index.repeat(counts)], start=group.repeat(counts))
    # Halved, so that they reach the engine as weights.
    weighted = fit_mixed(X, start=group, sample_weight=counts / 2)
    np.testing.assert_allclose(weighted.select(2, "EEE").means_, repeated.select(2, "EEE").means_, atol=1e-5)
    assert 2 * weighted.select(2, "VVI").log_likelihood_ == pytest.approx(
        repeated.select(2, "VVI").log_likelihood_
    )


@pytest.mark.parametrize(("factor", "offset"), [(2.0**-20, 0), (1000, 1e7)])
def test_on_every_kind_of_cell_units_change_only_the_jacobian(factor, offset):
    X, group = mixed_table(0)
    plain, scaled = fit_mixed(X, start=group), fit_mixed(X, factor, offset, start=group)
    n_points = X["exact"].count() + (X["floored"] > -0.5).sum()
    np.testing.assert_allclose(scaled.bic_table_, plain.bic_table_ - 2 * n_points * np.log(factor), atol=1e-5)
    np.testing.assert_allclose((scaled.means_ - offset) / factor, plain.means_, atol=1e-5)
    assert plain.log_likelihood_ == pytest.approx(plain.score_samples(X).sum())


@pytest.mark.parametrize("code", ["VVI", "VVV"])
def test_the_likelihood_of_intervals_never_falls(code):
    X, _ = mixed_table(1)
    reading = {"columns": ["exact", "rounded"], "rounding": {"rounded": 1}, "censoring": None, "tol": 0}
    with pytest.warns(bm.ConvergenceWarning, match="Raise max_iter"):
        path = [
            bm.EMMixture(2, code, max_iter=steps, **reading)
            .fit(X, start=np.arange(150) % 4 == 1)
            .log_likelihood_
            for steps in (1, 2, 3, 4, 7, 10)
        ]
    assert (np.diff(path) >= 0).all() and path[-1] > path[0] + 10


@pytest.mark.parametrize("options", [{}, {"gaps": True, "noise": True}])
def test_a_fit_does_not_depend_on_the_others_in_its_batch(options):
    target, starts = random_starts(0, **options)
    together = climb(target, starts, Stopping(1e-6, 1, 12))
    for at in (0, 7, 13):
        alone = climb(target, take(starts, [at]), Stopping(1e-6, 1, 12))
        assert alone.objective[0] == pytest.approx(together.objective[at], rel=1e-9)
