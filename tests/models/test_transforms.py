import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from bayesmix.core.covariance_types import DIAGONAL, FULL, SPHERICAL
from bayesmix.models.symbolic import transforms
from bayesmix.models.symbolic.distributions import Unknowns
from tests.models.oracle import scale_matrix

CENTRES = np.array([scale_matrix(3) * factor for factor in (1.0, 2.0, 5.0, 5.0)])
ROWS = np.array([4.0, 9.0, 20.0, 20.0])
PINNED = np.array([False, True, False, False])
ENTRIES = {FULL: np.tril_indices(3), DIAGONAL: np.diag_indices(3), SPHERICAL: ([0], [0])}


def check(transform, shape, unknown, *inputs):
    """Forward undoes backward, and the Jacobian is that of finite differences in the `unknown` entries."""
    raw = pt.tensor(shape=shape)
    natural = transform.backward(raw, *inputs)
    outputs = [natural, transform.forward(natural, *inputs), transform.log_jac_det(raw, *inputs)]
    function = pytensor.function([raw], outputs, on_unused_input="ignore")
    point = np.random.default_rng(0).normal(size=shape)
    steps = 1e-6 * np.eye(point.size).reshape(-1, *shape)
    jacobian = [
        unknown(function(point + step)[0] - function(point - step)[0]).ravel() / 2e-6 for step in steps
    ]
    _, recovered, log_jacobian = function(point)
    np.testing.assert_allclose(recovered, point, atol=1e-9)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)


@pytest.mark.parametrize("form", ENTRIES)
def test_covariances(form):
    layout, (rows, columns) = Unknowns.of(CENTRES, PINNED, np.array([0, 1, 2, 2])), ENTRIES[form]
    transform = transforms.covariance_transform(CENTRES, ROWS, layout, form, inverse=True)
    check(transform, (2, len(rows)), lambda stack: stack[[0, 2]][:, rows, columns])


@pytest.mark.parametrize("form", ENTRIES)
def test_scale(form):
    check(
        transforms.covariance_transform(
            CENTRES[:1],
            np.array([7.0]),
            Unknowns(np.arange(1), np.zeros(0), np.array(0)),
            form,
            inverse=False,
        ),
        (1, len(ENTRIES[form][0])),
        lambda matrix: matrix[ENTRIES[form]],
    )


@pytest.mark.parametrize("form", [FULL, DIAGONAL])
def test_means(form):
    centres = np.arange(12.0).reshape(4, 3)
    transform = transforms.Means(centres, ROWS, Unknowns.of(centres, PINNED), form)
    check(transform, (3, 3), lambda means: means[~PINNED], pt.as_tensor(CENTRES))


def test_log_ratios():
    masses = np.arange(1.0, 13).reshape(2, 6)
    check(transforms.LogRatios(masses, (3, 1, 2)), (2, 3), lambda stack: stack[:, [0, 1, 4]])
    check(transforms.LogRatios(masses[0], (6,)), (1, 5), lambda weights: weights[:5])
