"""Each move on the partition, against a sum over every labelling of six rows."""

from itertools import product

import numpy as np
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.core.arviz_compat import ess
from bayesmix.core.covariance_types import CONJUGATE_TYPES, DIAGONAL, FULL
from bayesmix.core.run import Run
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.sampler import sample_gibbs
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.gaussian import after_partition
from bayesmix.spec.resolver import specify

X = np.array([[0.0, 0.3], [0.5, -0.4], [2.1, 1.9], [2.6, 1.2], [-1.5, 2.4], [1.0, 0.9]])
SAME = bm.ConjugatePrior([1.0, 1.0], 0.3, 4.0, [[1.5, 0.3], [0.3, 1.2]], 2.0)
DIFFERENT = bm.ConjugatePrior(
    [[0.0, 0.0], [2.0, 1.0], [0.0, 2.0]], [0.3, 0.5, 0.2], 4.0, SAME.scale, [1.0, 2.0, 0.7]
)
NO_LABELS, SOME_LABELS = np.full(6, -1), np.array([0, -1, -1, 1, -1, -1])
JUMPS, SCAN, ALLOCATION = (
    Schedule(5, 1, 4, 0, 0, False),
    Schedule(3, 0, 0, 0, 1, False),
    Schedule(10, 0, 0, 0, 0),
)
WITH_SWAPS = Schedule(5, 1, 3, 2, 0, False)
MOMENTS = Schedule(3, allocates=False, moment_period=1)


def log_normaliser(prior, kind):
    d, total = 2, -np.log(prior.shrinkage).sum()
    for dof, scale in zip(prior.dof[: 1 if kind.shared else None], prior.scale, strict=False):
        if kind.form == FULL:
            total += special.multigammaln(dof / 2, d) - dof / 2 * np.linalg.slogdet(scale)[1]
        else:
            variances = np.diag(scale) if kind.form == DIAGONAL else scale[0, :1]
            total += (special.gammaln((dof - 1) / 2) - (dof - 1) / 2 * np.log(variances)).sum()
    return total


def features(counts, n_components, identified):
    """Of (..., 3) counts: their sorted values, K, and the counts of the slots that can be told apart."""
    parts = [np.sort(counts, axis=-1), (counts == 0).sum(axis=-1, keepdims=True), counts[..., :identified]]
    return np.concatenate([*parts, np.asarray(n_components)[..., None]], axis=-1)


def exact_means(spec, prior, identified):
    logs, values = [], []
    for count in np.flatnonzero(np.isfinite(spec.log_count_prior)):
        before = prior.parameters(count, 2).for_type(spec.covariance_type)
        for labels in map(np.array, product(range(count), repeat=len(X))):
            if ((spec.labels >= 0) & (labels != spec.labels)).any():
                continue
            after, sizes = (
                after_partition(before, spec.covariance_type, X, labels),
                np.bincount(labels, minlength=3),
            )
            if spec.weights is None:
                log_prior = special.gammaln(after.concentration).sum() - special.gammaln(
                    after.concentration.sum()
                )
                log_prior -= special.gammaln(before.concentration).sum() - special.gammaln(
                    before.concentration.sum()
                )
            else:
                log_prior = sizes @ np.log(spec.weights)
            marginal = log_normaliser(after, spec.covariance_type) - log_normaliser(
                before, spec.covariance_type
            )
            logs.append(spec.log_count_prior[count] + log_prior + marginal)
            values.append(features(sizes, count, identified))
    return special.softmax(logs) @ np.array(values)


def check(schedule, code="VVV", prior=SAME, counts=3, labels=NO_LABELS, weights=None, identified=0):
    sample = prepare(X, given_prior=True)
    spec = specify(sample, counts, code, prior, n_components_prior="uniform", weights=weights)
    spec = spec.with_rows(X, labels)
    draws = sample_gibbs(spec, Run(draws=4000, tune=50, chains=2), schedule=schedule)
    sizes = np.pad(draws.counts, ((0, 0), (0, 0), (0, 3 - draws.counts.shape[2])))
    sampled = features(sizes, draws.n_components, identified).astype(float)
    errors = np.nan_to_num(sampled.std(axis=(0, 1)) / np.sqrt(ess(sampled, "mean")))
    assert errors.max() < 0.04
    assert (
        np.abs(sampled.mean(axis=(0, 1)) - exact_means(spec, prior, identified)) <= 4 * errors + 1e-9
    ).all()
    return draws


@pytest.mark.parametrize("code", CONJUGATE_TYPES)
@pytest.mark.parametrize("counts", [3, range(1, 4)], ids=["fixed", "unknown"])
def test_jumps_alone(code, counts):
    draws = check(JUMPS, code, counts=counts)
    assert {"split", "merge", "reshuffle"} <= {move for move, rate in draws.acceptance.items() if rate > 0.02}
    assert counts != 3 or draws.acceptance["relocate"] > 0.02


@pytest.mark.parametrize("code", CONJUGATE_TYPES)
def test_moment_jumps_alone(code):
    rates = check(MOMENTS, code, counts=range(1, 4)).acceptance
    assert rates.keys() == {"moment split", "moment merge"} and min(rates.values()) > 0.01


@pytest.mark.parametrize("schedule", [MOMENTS, JUMPS], ids=["moments", "jumps"])
def test_they_leave_labelled_rows_where_they_are(schedule):
    labels = np.array([0, -1, -1, -1, 0, -1])
    check(schedule._replace(thin=10), counts=range(1, 4), labels=labels, identified=1)


@pytest.mark.parametrize("code", ["EII", "VVI", "EEE", "VVV"])
@pytest.mark.parametrize("schedule", [SCAN, ALLOCATION], ids=["scan", "allocation"])
def test_gibbs_updates_alone(code, schedule):
    check(schedule, code, counts=range(1, 4))


@pytest.mark.parametrize("schedule", [WITH_SWAPS, SCAN, ALLOCATION], ids=["jumps", "scan", "allocation"])
class TestComponentsThatCanBeToldApart:
    def test_by_their_priors(self, schedule):
        check(schedule, "EEE", DIFFERENT, identified=3)

    def test_by_known_weights(self, schedule):
        check(schedule, weights=np.array([0.6, 0.3, 0.1]), identified=3)

    @pytest.mark.parametrize("counts", [3, range(1, 4)], ids=["fixed", "unknown"])
    def test_by_labels(self, schedule, counts):
        check(schedule, counts=counts, labels=SOME_LABELS, identified=2)


def test_a_prior_on_k_with_a_gap():
    check(JUMPS, counts=[1, 3])
