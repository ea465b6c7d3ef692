from itertools import count

import numpy as np
import pytest

from bayesmix.core.arguments import candidate_counts, known_weights
from bayesmix.core.limits import check_size, check_stored


@pytest.mark.parametrize(
    ("given", "expected"),
    [("AUTO", [1, 2]), (np.int64(3), [3]), ([4, 2, 4], [2, 4]), (np.arange(1, 3), [1, 2])],
)
def test_candidate_counts(given, expected):
    assert candidate_counts(given, [1, 2]) == expected


@pytest.mark.parametrize("given", [0, 2.5, True, "3", [], None, 201, count(1), range(1, 10**12)])
def test_bad_counts_are_refused_at_once(given):
    with pytest.raises(ValueError, match="n_components"):
        candidate_counts(given, [1])


@pytest.mark.parametrize(
    ("weights", "n_components"), [([0.5, 0.6], 2), ([1, 0], 2), ([np.nan, 1], 2), ([0.5, 0.5], 3)]
)
def test_known_weights_must_be_a_distribution_over_the_components(weights, n_components):
    with pytest.raises(ValueError, match="weights"):
        known_weights(weights, n_components)


def test_limits_give_their_reason():
    with pytest.raises(ValueError, match="501 features are past the limit of 500"):
        check_size(n_features=501)
    with pytest.raises(ValueError, match=r"Draws would take 8\.0 GiB.*Thin them"):
        check_stored(2**30, "Draws", "Thin them.")
