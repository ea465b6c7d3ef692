"""The jump between covariance structures, against exact sums and the joint distribution."""

import numpy as np
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.data.sample import prepare
from bayesmix.sampling.gibbs.setup import build_models, build_rows, new_record, new_state
from bayesmix.sampling.gibbs.sweep import run_sweeps
from bayesmix.sampling.schedule import Schedule
from bayesmix.spec.gaussian import draw_parameters
from bayesmix.spec.resolver import specify
from tests.reference import EXACT

LABELS = np.array([0, 0, 0, 1, 1, 1, 1, 2])
SOME_ROWS = np.random.default_rng(0).normal(size=(30, 3)) @ [[1, 0.5, 0], [0, 2, 0], [0, 0, 0.5]]


@pytest.mark.parametrize("case", EXACT, ids=["d = 1", "d = 2"])
def test_type_and_count_together_match_the_exact_sum(case):
    prior = bm.ConjugatePrior(**case["prior"])
    fit = bm.BayesMixture(range(1, 5), "auto", prior=prior, n_components_prior="uniform", random_state=0)
    with pytest.warns(bm.DataWarning, match="largest number of components"):
        types = fit.fit(case["X"]).covariance_type_posterior_
    exact = special.softmax([case["answers"][code.ljust(3, code[0])]["log_evidence"] for code in types.index])
    drawn = fit.idata_.sample_stats["covariance_type"].values, fit.idata_.posterior["n_components"].values - 1
    joint = np.zeros_like(exact)
    np.add.at(joint, drawn, 1 / drawn[0].size)
    # 4,000 nearly independent draws have a standard error of at most 0.007 in a cell.
    np.testing.assert_allclose(joint, exact, atol=0.02)
    np.testing.assert_allclose(types, exact.sum(axis=1), atol=0.02)
    assert fit.covariance_type_ == types.idxmax()
    predictive = [case["answers"][code.ljust(3, code[0])]["log_predictive"] for code in types.index]
    expected = special.logsumexp(predictive, b=exact)
    assert fit.score_samples(np.array([case["new_row"]]))[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("types", "prior"),
    [
        (None, None),
        ("auto", bm.HierarchicalPrior(scale_dof=4, dof=6)),
        ("auto", bm.IndependentPrior(np.zeros(3), 4.0, 6, [1, 2, 3], scale_dof=5)),
    ],
    ids=["default", "six types", "independent"],
)
def test_the_jump_alone_keeps_the_joint_distribution(types, prior):
    """From a draw of structure, scale and rows, a valid jump leads to another such draw (Geweke 2004)."""
    spec = specify(prepare(SOME_ROWS), 3, types, prior, inference="averaging")
    (model, *others), rng = build_models(spec, len(LABELS)), np.random.default_rng(0)
    schedule, changes, n_accepted = Schedule(thin=4, allocates=False), [], 0

    def statistics(structure, scale, covariances):
        at = np.arange(len(spec.structures)) == structure
        return [*at, *(at * np.log(scale[2, 2])), *(at * np.log(covariances[2, 1, 1]))]

    for structure, own in enumerate(spec.alternatives):
        truth = draw_parameters(
            own.prior, own.covariance_type, round(2400 * spec.structures[structure][2]), rng
        )
        for at, (means, covariances) in enumerate(zip(truth["means"], truth["covariances"], strict=True)):
            noise = np.linalg.cholesky(covariances)[LABELS] @ rng.normal(size=(len(LABELS), 3, 1))
            rows, _ = build_rows(means[LABELS] + noise[..., 0], 0 * LABELS, 0 * LABELS + 3, 3)
            state, record = new_state(spec, model, rows, LABELS), new_record(model, 1)
            state.structure[0], state.parameters.means[:] = structure, means
            state.parameters.scales[:] = truth["scale"][at]
            state.parameters.shrinkages[:] = truth["shrinkage"][at] if "shrinkage" in truth else 1.0
            run_sweeps(model, rows, state, schedule, 4, record, rng, tuple(others))
            after = statistics(record.structures[0], record.scales[0, 0], record.covariances[0])
            changes.append(np.subtract(after, statistics(structure, truth["scale"][at], covariances)))
            n_accepted += record.structures[0] != structure
    assert n_accepted > 0.1 * len(changes)
    errors = np.std(changes, axis=0) / np.sqrt(len(changes))
    assert (np.abs(np.mean(changes, axis=0)) < 4 * errors).all()
