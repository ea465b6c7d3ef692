from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesmix.data.labels import encode_labels, encode_partition


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["b", None, "a"], ["a", "b"]),
        (["b", np.nan, "a"], ["a", "b"]),
        (pd.Categorical(["b", None, "a"]), ["a", "b"]),
        (pl.Series(["b", None, "a"]), ["a", "b"]),
        (np.array([7, np.nan, -1]), [-1, 7]),
        (pd.Series([7, None, 2], dtype="Int64"), [2, 7]),
        (np.ma.masked_equal([7, 0, 2], 0), [2, 7]),
    ],
)
def test_classes_are_sorted_and_gaps_are_unlabelled(labels, classes):
    found, codes = encode_labels(labels, 3)
    assert found.tolist() == classes and codes.tolist() == [1, -1, 0]


def test_a_partition_comes_from_labels_or_a_fitted_clusterer():
    assert encode_partition(SimpleNamespace(labels_=np.array([5, -1, 5])), 3).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("start", "message"), [([0, 1], "3 rows"), ([0, None, 1], "row 1"), ([0, "a", 1], "mixes")]
)
def test_a_bad_partition_is_explained(start, message):
    with pytest.raises(ValueError, match=message):
        encode_partition(start, 3)
