import copy
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import bayesmix as bm
from bayesmix import ConjugatePrior, HierarchicalPrior, IndependentPrior
from bayesmix.data.sample import prepare

PRIORS = [
    ConjugatePrior([1, 2], 0.5, 4, [[2, 0.5], [0.5, 1]]),
    ConjugatePrior([-1, 1], [1, 2], 3, [[1]], classes=("a", "b")),
    IndependentPrior([1, 2], 100, 4, [1, 2], scale_dof=3),
    HierarchicalPrior(mean=[1, 2], scale_mean=3, shrinkage_rate=10),
    HierarchicalPrior(scale_mean=np.eye(2)),
]


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_priors_and_their_copies_are_immutable_and_equal(prior):
    for other in (prior, copy.deepcopy(prior), pickle.loads(pickle.dumps(prior, 4))):
        assert other == prior and hash(other) == hash(prior)
        assert not any(
            value.flags.writeable for value in vars(other).values() if isinstance(value, np.ndarray)
        )
        with pytest.raises(FrozenInstanceError):
            other.dof = 9
    assert PRIORS.count(prior) == 1


def test_a_prior_does_not_share_the_users_array():
    scale = np.eye(2)
    conjugate, hierarchical = ConjugatePrior(0, 1, 4, scale), HierarchicalPrior(scale_mean=scale)
    scale[0, 0] = 9
    assert conjugate.scale[0, 0] == hierarchical.scale_mean[0, 0] == 1


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_printing_gives_the_call_that_makes_the_prior(prior):
    assert eval(repr(prior)) == prior


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mean": [0, np.nan]}, "mean must be a finite"),
        ({"mean": "centre"}, "mean must be numbers"),
        ({"shrinkage": 0}, "shrinkage must be a number above 0"),
        ({"dof": 1}, "dof must be a number above 1"),
        ({"scale": [[1, 2], [2, 1]]}, "positive definite"),
        ({"scale": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"scale": np.eye(3)}, "2 features"),
        ({"concentration": np.inf}, "concentration"),
        ({"dof": [3, 4], "shrinkage": [1, 2, 3]}, "different numbers of components"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ConjugatePrior(**{"mean": [0, 0], "shrinkage": 1, "dof": 4, "scale": 1} | arguments)


def test_a_prior_must_suit_the_model():
    with pytest.raises(ValueError, match="for 2 features"):
        PRIORS[0].parameters(2, 3)
    with pytest.raises(ValueError, match="must be 2, not 3"):
        PRIORS[1].parameters(3, 1)
    with pytest.raises(ValueError, match="covers EEE and VVV"):
        PRIORS[2].sample(2, "VVI")
    with pytest.raises(ValueError, match="from_data"):
        HierarchicalPrior().sample(2)


@pytest.mark.parametrize(
    "make",
    [
        ConjugatePrior.from_data,
        HierarchicalPrior.from_data,
        IndependentPrior.richardson_green,
        lambda frame: ConjugatePrior.from_labelled(frame, frame.species),
    ],
)
def test_a_prior_from_a_table_is_for_the_columns_that_a_fit_uses(make):
    penguins = bm.datasets.load("penguins").dropna()
    assert make(penguins).n_features == len(prepare(penguins, given_prior=True).schema.columns) == 4
