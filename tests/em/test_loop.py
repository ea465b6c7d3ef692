"""Properties of EM under every type, on seeded random data."""

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.covariance_types import ALL_TYPES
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
