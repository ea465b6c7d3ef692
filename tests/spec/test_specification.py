import numpy as np
import pytest

from bayesmix import ConjugatePrior
from bayesmix.data.sample import prepare
from bayesmix.spec.resolver import specify
from tests.reference import two_groups

X, GROUP = two_groups(n_rows=20)
SAMPLE = prepare(np.vstack([[np.nan, np.nan], X]))
LEARNED = ConjugatePrior.from_labelled(X, np.array(["ant", "bee"])[GROUP])
LABELS = [None, None, "bee", *[None] * 18]


def test_labels_follow_the_fitted_rows_and_the_priors_classes():
    spec = specify(SAMPLE, "auto", "VVV", LEARNED, labels=LABELS)
    assert spec.classes.tolist() == ["ant", "bee"] and spec.labels.tolist() == [-1, 1, *[-1] * 18]
    assert spec.fixed and spec.most_components == 2


def test_components_are_alike_unless_labels_or_weights_tell_them_apart():
    options = [{}, {"labels": LABELS}, {"weights": [0.2, 0.3, 0.5]}]
    assert [len(set(specify(SAMPLE, 3, "VVV", **given).exchangeable())) for given in options] == [1, 2, 3]


def test_a_spherical_prior_stays_spherical_in_the_engines_units():
    spec = specify(SAMPLE, 2, "VII")
    scale = spec.standardised().prior.scale[0]
    np.testing.assert_allclose(scale, scale[0, 0] * np.eye(2))


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ((2, "VVV"), np.arange(21) % 3, "allows only 2"),
        ((2, "VVV", LEARNED), ["cat"] * 21, "classes are ant, bee"),
        (([1, 2], "VVV", LEARNED), None, "must be fixed"),
        ((2, "EEE", LEARNED), None, "covariance_type='EEE'"),
    ],
)
def test_contradictions_are_explained(arguments, labels, message):
    with pytest.raises(ValueError, match=message):
        specify(SAMPLE, *arguments, labels=labels)
