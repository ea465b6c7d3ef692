"""Values of every sort that can reach a fit as an argument, a label or an added attribute."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bayesmix as bm

LARGE = np.arange(1200.0).reshape(300, 4) % 97 / 7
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
        bm.HierarchicalPrior(shrinkage_shape=1.0, concentration=4.0),
        bm.HierarchicalPrior(
            mean=[0, 1], scale_mean=np.eye(2), scale_dof=4, dof=4, shrinkage_rate=9, concentration=3
        ),
        bm.IndependentPrior(0, 9, 4, 1, scale_dof=0.4),
        bm.ConjugatePrior([[0], [1]], [np.inf, 1], 3, 1, classes=("a", "b")),
    ],
    "distributions": [stats.poisson(2, loc=1), stats.rv_discrete(values=([1, 4], [0.3, 0.7]))],
}
