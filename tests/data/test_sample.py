import numpy as np
import pandas as pd
import pytest

from bayesmix.data.sample import prepare
from tests.reference import MCLUST, load, two_groups

B, _ = two_groups()
FRAME = pd.DataFrame(B, columns=["a", "b"])


@pytest.mark.parametrize("X", [B, B * [1e-6, 1e9], B.astype(np.float32) + 1e4, B.round(1), B[:, 0], B[:2]])
def test_clean_data_pass_untouched_and_in_silence(X):
    sample = prepare(X)
    assert not sample.notes and prepare(sample) is sample
    np.testing.assert_array_equal(sample.training, X.reshape(len(X), -1))


@pytest.mark.parametrize("name", MCLUST)
def test_the_classic_data_sets_are_fitted_as_published(name):
    frame, _ = load(name)
    np.testing.assert_array_equal(prepare(frame).training, frame)


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("c", 0.1, "constant"),
        ("c", np.nan, "empty"),
        ("c", 2 * B[:, 0] - B[:, 1] + 3, "collinear with a, b"),
        ("c", (1.8 * B[:, 0] + 32).astype(np.float32), "collinear with a"),
        ("c", np.arange(200), "numbers the rows"),
        ("Unnamed: 0", np.random.default_rng(0).permutation(200), "numbers the rows"),
        ("patientID", np.arange(200) * 37 % 1009, "an ID"),
        ("Year", 2000 + np.arange(200) % 3, "years"),
        ("label", np.arange(200) % 2, "known class"),
    ],
)
def test_a_column_that_is_no_measurement_is_named_and_set_aside(name, column, reason):
    frame = FRAME.assign(**{name: column})
    sample = prepare(frame)
    assert reason in sample.schema.left_out[name] and name in sample.notes[0]
    for later in (frame, frame.to_numpy(), frame.iloc[:, ::-1], FRAME, B):
        np.testing.assert_array_equal(sample.schema.read(later).values, B)


def test_a_suspect_column_stays_if_it_is_asked_for_or_has_no_name():
    frame = FRAME.assign(id=np.arange(200))
    assert prepare(frame, columns=["a", "id"]).schema.columns == ("a", "id")
    assert len(prepare(frame, screen=False).schema.columns) == 3
    assert "x2 looks like row numbers" in prepare(frame.to_numpy()).notes[0]


def test_later_tables_must_have_the_columns():
    schema = prepare(FRAME).schema
    with pytest.raises(ValueError, match="no column 'b'"):
        schema.read(FRAME.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match="expecting 2 features"):
        schema.read(B[0])


def test_more_columns_than_rows_are_not_called_collinear():
    assert not prepare(np.random.default_rng(0).normal(size=(10, 30))).schema.left_out


def test_a_gross_outlier_is_flagged_and_hides_no_column():
    X = np.vstack([B, [1e9, 1e9]])
    sample = prepare(X)
    assert (
        sample.outliers.tolist() == [200] and "row 200" in sample.notes[0] and len(sample.rows.values) == 201
    )
    np.testing.assert_array_equal(sample.training, B)
    assert len(prepare(X, screen=False).training) == len(prepare(X, given_prior=True).training) == 201


def test_a_small_far_group_is_no_outlier():
    assert not prepare(np.vstack([B, B[:8] + 500])).notes


def test_heavy_ties_count_once():
    sample = prepare(np.vstack([B, np.tile([3.0, 0.5], (30, 1))]))
    assert sample.rows.fitted.tolist() == list(range(201)) and "30 identical rows (3, 0.5)" in sample.notes[0]


def test_a_code_for_missing_values_is_pointed_out():
    assert (
        "column b has the value -9 in 30 rows"
        in prepare(FRAME.assign(b=np.where(FRAME.index < 30, -9, B[:, 1]))).notes[0]
    )


def test_empty_cells_stay_and_empty_rows_do_not():
    X = np.where(np.arange(200)[:, None] % 2 == [0, 1], np.nan, B)
    X[5] = np.nan
    sample = prepare(X)
    np.testing.assert_array_equal(sample.training, np.delete(X, 5, axis=0))
    assert "row 5" in sample.notes[0]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (B[:1], "1 row"),
        (B * np.nan, "0 rows"),
        (np.ones((9, 2)), "constant"),
        (np.zeros((3, 501)), "limit of 500"),
    ],
)
def test_too_little_or_too_much_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        prepare(X)
