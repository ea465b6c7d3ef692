"""The joint-distribution test of Geweke 2004, on independent replicates.

Parameters, labels and rows are drawn from the prior, and a chain that starts there sweeps a few times. A correct
sampler leaves the joint distribution as it was, so each statistic's change has mean zero.
"""

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.core.covariance_types import CONJUGATE_TYPES, parse_type
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs import conditionals
from bayesmix.sampling.gibbs.setup import build_model, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import moves_of, record_draw, run_sweeps
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.gaussian import draw_parameters
from bayesmix.spec.resolver import specify

N_ROWS, MOST = 7, 3
SCALE = [[2.0, 0.6], [0.6, 1.0]]
PRIORS = {
    "conjugate": bm.ConjugatePrior([0.5, -1.0], 0.4, 4.5, SCALE, 1.5),
    "hierarchical": bm.HierarchicalPrior(
        mean=[0.5, -1.0], scale_mean=SCALE, scale_dof=3, dof=4, shrinkage_shape=2, shrinkage_rate=4
    ),
    "independent": bm.IndependentPrior([0.5, -1.0], [[3.0, -1.0], [-1.0, 2.0]], 4.5, SCALE),
    "independent with a learned scale": bm.IndependentPrior([0.5, -1.0], 3.0, 4.5, SCALE, scale_dof=2.5),
}
CASES = [
    (name, code)
    for name in PRIORS
    for code in (("EEE", "VVV") if name.startswith("independent") else CONJUGATE_TYPES)
]
# About 400 z-scores are checked in all; a correct sampler puts one of them past 4.2 once in a hundred seeds.
LIMIT = 4.2


def statistics(X, weights, means, covariances, counts, scale, shrinkage):
    """Of one draw, and blind to the order of its components."""
    used = weights > 0
    weights, means, covariances, counts = weights[used], means[used], covariances[used], counts[used]
    variances = covariances[:, [0, 1], [0, 1]]
    return [
        used.sum(),
        (counts > 0).sum(),
        weights @ weights,
        weights @ counts,
        np.tanh(means[:, 0]).mean(),
        weights @ np.log(np.abs(means[:, 1] - X[0, 1])),
        np.log(variances[:, 0]).mean(),
        counts @ np.log(variances[:, 1]),
        (covariances[:, 1, 0] ** 2 / variances.prod(axis=1)).mean(),
        counts @ np.log(np.abs(means[:, 0] - 0.5) / np.sqrt(variances[:, 0])),
        np.log(scale[1, 1]),
        np.log(scale[0, 0] / variances[:, 0]).mean(),
        np.log(shrinkage),
    ]


def largest_z(
    prior, code, n_replicates, *, unknown, missing=False, n_sweeps=4, sweeper=run_sweeps, moves=None
):
    rng, covariance_type = np.random.default_rng(0), parse_type(code, 2)
    counts = range(1, MOST + 1) if unknown else MOST
    spec = specify(prepare(np.eye(2), given_prior=True), counts, code, prior, n_components_prior="uniform")
    log_counts, model = spec.log_count_prior, build_model(spec, N_ROWS)
    schedule = (
        Schedule(n_sweeps, 0, 0, 0, 0) if model.families.independent else Schedule(n_sweeps, 1, 2, 0, 2)
    )
    schedule = schedule if moves is None else moves._replace(thin=n_sweeps)
    truth = draw_parameters(spec.prior, covariance_type, n_replicates, rng)
    scales = truth.get("scale", np.broadcast_to(spec.prior.scale[0], (n_replicates, 2, 2)))
    shrinkages = truth.get("shrinkage", np.full(n_replicates, spec.prior.shrinkage[0]))
    changes = []
    for means, covariances, scale, shrinkage in zip(
        truth["means"], truth["covariances"], scales, shrinkages, strict=True
    ):
        count = rng.choice(MOST + 1, p=np.exp(log_counts))
        weights = np.pad(rng.dirichlet(spec.prior.concentration[:count]), (0, MOST - count))
        labels = rng.choice(MOST, N_ROWS, p=weights)
        X = (
            means[labels]
            + (np.linalg.cholesky(covariances)[labels] @ rng.normal(size=(N_ROWS, 2, 1)))[..., 0]
        )
        seen = X.copy()
        if missing:
            seen[-4:-2, 0] = seen[-2:, 1] = np.nan
        rows, _ = build_rows(seen, np.zeros(N_ROWS), np.full(N_ROWS, MOST), MOST)
        rows.values[:] = X.T
        state, record = new_state(spec, model, rows, labels), new_record(model, 1)
        state.parameters.means[:], state.parameters.scales[:] = means, scale
        state.parameters.shrinkages[:] = shrinkage
        sweeper(model, rows, state, schedule, n_sweeps, record, rng)
        before = statistics(
            X, weights, means, covariances, np.bincount(labels, minlength=MOST), scale, shrinkage
        )
        after = statistics(
            X,
            *(part[0] for part in (*record[:3], record.counts)),
            record.scales[0, 0],
            record.shrinkages[0, 0],
        )
        changes.append(np.subtract(after, before))
    errors = np.std(changes, axis=0) / np.sqrt(n_replicates)
    return np.abs(np.mean(changes, axis=0) / np.maximum(errors, 1e-9)).max()


@pytest.mark.parametrize(("name", "code"), CASES)
def test_sweeps_keep_the_joint_distribution(name, code):
    assert largest_z(PRIORS[name], code, 1000, unknown=True) < LIMIT


@pytest.mark.parametrize(
    ("name", "code"),
    [("hierarchical", "VVV"), ("hierarchical", "EII"), ("conjugate", "VVI"), ("independent", "EEE")],
)
def test_with_empty_cells_and_a_fixed_count(name, code):
    assert largest_z(PRIORS[name], code, 1000, unknown=False, missing=True) < LIMIT


@pytest.mark.parametrize("code", ["EII", "VVI", "EEE", "VVV"])
def test_moment_jumps_alone(code):
    moves = Schedule(allocates=False, moment_period=1)
    assert largest_z(PRIORS["hierarchical"], code, 1000, unknown=True, n_sweeps=10, moves=moves) < LIMIT


def one_interpreted_sweep(model, rows, state, schedule, n_sweeps, record, rng):
    """Plain Python sees a patched formula, as compiled code would not."""
    for move in moves_of(model, rows, schedule):
        for _ in range(move.repeats):
            move.function(model, rows, state, rng)
    record_draw(model, state, record, 0, rng)


def test_a_planted_error_is_caught(monkeypatch):
    right = conditionals.posterior_dof
    monkeypatch.setattr(conditionals, "posterior_dof", lambda *arguments: right(*arguments) + 1)
    options = {"unknown": False, "n_sweeps": 1, "sweeper": one_interpreted_sweep}
    with np.errstate(all="ignore"):
        assert largest_z(PRIORS["conjugate"], "VVV", 500, **options) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), CASES)
@pytest.mark.parametrize("unknown", [False, True])
def test_at_length(name, code, unknown):
    assert largest_z(PRIORS[name], code, 10_000, unknown=unknown, missing=not unknown, n_sweeps=10) < LIMIT
