import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import bayesmix as bm
from bayesmix.core.exceptions import Note
from bayesmix.core.summary import Summary
from bayesmix.storage.arguments import from_json, to_json
from tests.storage.make_version_1 import FOLDER
from tests.storage.sameness import assert_same
from tests.storage.values import VALUES


@pytest.fixture
def through_file(tmp_path):
    def round_trip(value):
        fit = bm.load(FOLDER / "decision_directed.nc")
        fit.extra_ = value
        bm.save(fit, tmp_path / "fit.nc")
        return bm.load(tmp_path / "fit.nc").extra_

    return round_trip


def test_values_come_back_as_they_were(through_file):
    assert_same(through_file(VALUES), VALUES)


def test_a_summary_comes_back(through_file):
    summary = Summary("Title", "<b>", VALUES["tables"][0])
    assert_same(through_file(summary), summary)


def test_a_note_keeps_its_topic_and_values(through_file):
    note = Note("outliers", "Two rows are far out.", rows=np.array([3, 7]), routine=True)
    assert_same(through_file([note]), [note])


def test_a_long_index_comes_back(through_file):
    index = pd.Index([f"row {number}" for number in range(20_000)])
    assert_same(through_file(index), index)


PLAIN = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | arrays.arrays(arrays.scalar_dtypes(), (2, 1)),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(PLAIN, max_size=3))
def test_any_plain_tree_comes_back(value):
    assert_same(from_json(json.loads(json.dumps(to_json(value), allow_nan=False))), value)


def test_priors_stay_read_only(through_file):
    assert not through_file(VALUES["priors"][1]).mean.flags.writeable


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_generators_go_on_where_they_were(through_file, bits):
    modern, legacy = np.random.Generator(bits(1)), np.random.RandomState(bits(1))
    modern.spawn(2), modern.random(3), legacy.normal()
    modern_again, legacy_again = through_file([modern, legacy])
    assert modern_again.random() == modern.random()
    assert modern_again.spawn(1)[0].random() == modern.spawn(1)[0].random()
    assert legacy_again.normal(size=3).tolist() == legacy.normal(size=3).tolist()


class Stranger(NamedTuple):
    x: int


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda: 0, "function"),
        (Stranger(1), "Stranger"),
        (type("MyPrior", (bm.HierarchicalPrior,), {})(), "MyPrior"),
        (np.zeros(2, "i4,f4"), "dtype"),
        (stats.rv_discrete(name="poisson"), "SciPy's own"),
    ],
)
def test_what_cannot_be_stored_is_named(through_file, value, message):
    with pytest.raises(TypeError, match=f"DecisionDirected.extra_: .*{message}"):
        through_file([value])


def test_a_cycle_is_refused(through_file):
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match="contains itself"):
        through_file(loop)
