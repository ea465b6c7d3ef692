import datetime as dt
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

import bayesmix as bm
from bayesmix.core.summary import Summary
from bayesmix.storage import registry
from bayesmix.storage.tree import Encoder, decode
from tests.storage.make_version_1 import make
from tests.storage.sameness import assert_same

LARGE = np.random.default_rng(0).normal(size=(300, 40))
PARIS = pd.DatetimeIndex(pd.date_range("2020-10-25", periods=5, freq="h", tz="Europe/Paris"), freq=None)
FRAME = pd.DataFrame(
    {
        "float": [1.5, np.nan],
        "text": ["=a", None],
        "objects": pd.Series(["a", "b"], dtype=object),
        "nullable": pd.array([1, None]),
        3: pd.Categorical(["x", None], ["y", "x"], ordered=True),
        "when": pd.to_datetime(["2020-01-01", None]),
    }
).set_axis(pd.Index(["r", "r"], name="row"))
DATASET = xr.Dataset(
    {"a": (("step", "feature"), LARGE[:, :2], {"unit": None})},
    {"feature": ["u/v", "é"], "n": ("step", np.arange(300))},
    {"seed": 2**100},
)
VALUES = {
    "numbers": [None, True, 0, -(2**200), 2**53 + 1, 0.1, -0.0, np.nan, np.inf, -np.inf, 1j, Decimal("1.10")],
    "numpy scalars": [np.float32(0.1), np.float64(2), np.int8(3), np.True_, np.str_("a"), np.str_("")],
    "text": ["", "a\0b", "日本\ud800", b"\xff"],
    "summary": Summary("Title", "<b>", FRAME),
    "containers": [(), [[]], range(2, 9, 3), {1}, frozenset({"a"}), {(1, "a"): {2.5: None}, None: 1}],
    "small arrays": [np.array(1.0), np.empty((0, 3)), np.array(["a", "bc"]), np.arange(3, dtype=">i2")],
    "large arrays": [LARGE, LARGE.T, LARGE[::2], LARGE > 0, LARGE.astype("U5"), LARGE.astype("f2")],
    "object arrays": [
        np.array([["a", None], [1, np.nan]], dtype=object),
        pd.Series([(1, 2), (3, 4)]).to_numpy(),
    ],
    "masked": np.ma.masked_less([1.0, 2.0], 1.5),
    "dates": [
        dt.date(2020, 1, 2),
        dt.datetime(2020, 1, 2, 3, tzinfo=ZoneInfo("Asia/Tokyo")),
        dt.timedelta(1, 2),
    ],
    "pandas scalars": [pd.NA, pd.NaT, PARIS[3], pd.Timedelta("1h"), pd.Period("2020Q1"), pd.Interval(0, 1)],
    "indexes": [
        pd.RangeIndex(1, 9, 2, name="k"),
        pd.Index([(1, 2), "a"], tupleize_cols=False),
        pd.MultiIndex.from_product([[1, 2], ["a", None]], names=["k", None]),
        PARIS,
        pd.to_datetime(["2020-01-01", None], utc=True),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.CategoricalIndex(pd.cut([1, 5, 9], 2)),
    ],
    "tables": [
        FRAME,
        FRAME.iloc[:0],
        FRAME[[]],
        FRAME[["text", "text"]],
        FRAME["text"],
        FRAME[3],
        pd.DataFrame(LARGE),
    ],
    "xarray": [DATASET, DATASET["a"]],
    "priors": [
        bm.HierarchicalPrior(),
        bm.HierarchicalPrior.from_data(LARGE[:, :2]),
        bm.IndependentPrior.richardson_green(LARGE[:, :1]),
        bm.ConjugatePrior.from_labelled(LARGE[:, :1], ["a", "b"] * 150).pin(0, 1.0, 2.0),
    ],
    "distributions": [stats.poisson(2, loc=1), stats.rv_discrete(values=([1, 4], [0.3, 0.7]))],
    "nested estimator": bm.EMMixture(range(2, 4)),
}


@pytest.fixture
def through_file(tmp_path):
    def round_trip(value):
        fit = make("decision_directed")
        fit.extra_ = value
        bm.save(fit, tmp_path / "fit.nc")
        return bm.load(tmp_path / "fit.nc").extra_

    return round_trip


@pytest.mark.parametrize("name", VALUES)
def test_values_come_back_as_they_were(through_file, name):
    assert_same(through_file(VALUES[name]), VALUES[name])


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
    encoder = Encoder()
    encoder.encode(value)
    assert_same(decode(encoder.nodes, encoder.arrays.__getitem__), value)


def test_arrays_keep_their_memory_order_and_priors_stay_read_only(through_file):
    large, small, prior = through_file([LARGE.T, np.ones((2, 3), order="F"), VALUES["priors"][1]])
    assert all(array.flags.f_contiguous and array.flags.writeable for array in (large, small))
    assert not prior.mean.flags.writeable


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_generators_go_on_where_they_were(through_file, bits):
    modern, legacy = np.random.Generator(bits(1)), np.random.RandomState(bits(1))
    modern.spawn(2), modern.random(3), legacy.normal()
    modern_again, legacy_again = through_file([modern, legacy])
    assert modern_again.random() == modern.random()
    assert modern_again.spawn(1)[0].random() == modern.spawn(1)[0].random()
    assert legacy_again.normal(size=3).tolist() == legacy.normal(size=3).tolist()


def test_an_object_used_twice_is_stored_once(through_file):
    value = {"a": LARGE, "b": [LARGE]}
    encoder = Encoder()
    encoder.encode(value)
    assert len(encoder.arrays) == 1
    again = through_file(value)
    assert again["a"] is again["b"][0]


class Stranger(NamedTuple):
    x: int


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda: 0, "function"),
        (Stranger(1), "Stranger"),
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


def test_a_class_missing_from_the_registry_is_named(through_file, monkeypatch):
    monkeypatch.delitem(registry.CLASSES, "CovarianceType")
    with pytest.raises(TypeError, match=r"_trainer\.kind: .*CovarianceType, which is missing from CLASSES"):
        through_file(None)


@pytest.mark.parametrize("name", registry.CLASSES)
def test_the_registry_points_at_real_classes(name):
    assert registry.name_of(registry.class_named(name)) == name
