"""Strict equality of nested values, written apart from the code that stores them."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import xarray as xr


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True, check_freq=False)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True, check_freq=False)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(found, expected, exact=True)
    elif isinstance(expected, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(found, expected)
    elif isinstance(expected, xr.Dataset | xr.DataArray):
        xr.testing.assert_identical(found, expected)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object or np.ma.isMaskedArray(expected):
            assert_same(found.tolist(), expected.tolist())
        else:
            assert found.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.random.Generator | np.random.RandomState):
        assert copy.deepcopy(found).random() == copy.deepcopy(expected).random()
    elif hasattr(expected, "pmf"):
        assert_same(found.pmf(range(9)), expected.pmf(range(9)))
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif type(expected).__module__.startswith("bayesmix."):
        assert not isinstance(expected, str) or found == expected
        assert vars(found).keys() == vars(expected).keys()
        for name, value in vars(found).items():
            assert_same(value, vars(expected)[name])
    else:
        assert repr(found) == repr(expected)
