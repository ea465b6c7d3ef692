import numpy as np
import pandas as pd
import pytest

from bayesmix.core.cells import Cells
from bayesmix.data.sample import prepare
from tests.reference import MCLUST, load, two_groups

B, GROUP = two_groups()
FLOORED = np.maximum(B, [-np.inf, -0.7])
INF = np.inf


def read(X, **options):
    return prepare(X, intervals=True, **options)


def bounds(sample, X):
    cells = Cells.of(sample.schema.observe(X))
    return np.column_stack([cells.low[:, -1], cells.high[:, -1]]).tolist()


@pytest.mark.parametrize("name", MCLUST)
def test_the_classic_data_sets_are_exact(name):
    sample = read(load(name)[0])
    assert sample.cells is None and not sample.schema.recordings


@pytest.mark.parametrize("n_rows", [20, 200, 20_000])
@pytest.mark.parametrize("law", ["normal", "exponential", "lognormal"])
def test_a_fine_grid_shows_no_limit(law, n_rows):
    X = getattr(np.random.default_rng(0), law)(size=(n_rows, 10))
    assert not read(X.round(2)).schema.recordings


@pytest.mark.parametrize("decimals", [1, 2, 12])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_pile_at_an_end_is_a_limit_and_no_coarse_grid(sign, decimals):
    sample = read(sign * FLOORED.round(decimals))
    assert sample.schema.recordings["x1"].limits == ((-0.7, None) if sign > 0 else (None, 0.7))
    assert (
        list(sample.schema.recordings) == ["x1"]
        and not sample.schema.rounding
        and len(sample.rows.fitted) == 200
    )
    assert ("floor" if sign > 0 else "ceiling") in sample.notes[0]
    assert ((sample.cells.low <= sample.training) & (sample.training <= sample.cells.high)).all()


def test_new_rows_are_read_as_the_fitted_ones():
    later = [[0, -0.7], [0, float(np.float32(-0.7))], [0, -3], [0, 0.2], [0, np.nan]]
    assert bounds(read(FLOORED), later) == [[-INF, -0.7]] * 3 + [[0.2, 0.2], [-INF, INF]]


def test_a_rating_scale_has_open_ends_and_a_value_past_them_is_only_rounded():
    items = np.clip((B[:, 1] + 4).round(), 1, 5)
    later = [1, 3, 5, 40]
    assert bounds(read(items), later) == [[-INF, 1.5], [2.5, 3.5], [4.5, INF], [39.5, 40.5]]
    assert bounds(read(items, censoring=None), later[:3]) == [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]
    assert bounds(read(items, censoring={0: (None, 5)}), later) == [
        [0.5, 1.5],
        [2.5, 3.5],
        [4.5, INF],
        [4.5, INF],
    ]
    assert read(items, rounding=None).cells is None


@pytest.mark.parametrize(
    ("pair", "step"), [((1, 2), 1), ((-1, 1), 2), ((-2 / 3, 4 / 3), 2), ((2, 20), 1), ((0.2, 2), 0.1)]
)
def test_two_values_are_neighbours_unless_their_digits_show_a_gap(pair, step):
    recording = read(np.take(pair, GROUP)).schema.recordings["x0"]
    assert recording.step == pytest.approx(step) and recording.is_scale == (step == np.ptp(pair))


def test_a_large_pile_inside_a_column_is_an_interval_and_keeps_its_rows():
    sample = read(np.append(B[:, 0], [3.0] * 300))
    assert sample.schema.recordings["x0"].piles == (3.0,) and len(sample.rows.fitted) == 500


@pytest.mark.parametrize("X", [FLOORED, B.round(), np.repeat(B, 3, axis=0), np.where(B > 7, -999, B)])
def test_the_numbers_can_be_fitted_as_they_are(X):
    sample = read(X, screen=False, rounding=None)
    assert sample.cells is None
    np.testing.assert_array_equal(sample.training, X)


def test_an_engine_for_points_is_told_of_no_limit_unless_the_user_states_one():
    sample = prepare(FLOORED)
    assert sample.cells is None and sample.notes[0].topic == "piles"
    assert prepare(FLOORED, censoring={"x1": (-0.7, None)}).cells is not None


@pytest.mark.parametrize(
    ("censoring", "message"),
    [
        ("floor", "must be 'auto', None, or a mapping"),
        ({"z": (0, 1)}, "names 'z'"),
        ({"x1": 0}, "has 0 for column 'x1'"),
        ({"x1": (1, 0)}, "low must be below high"),
        ({"x1": (np.nan, None)}, "low must be below high"),
        ({"x1": (50, None)}, "every value of column 'x1'"),
    ],
)
def test_bad_limits_are_refused(censoring, message):
    with pytest.raises(ValueError, match=message):
        read(B, censoring=censoring)


@pytest.mark.parametrize("code", [-999, -99, -9, 99, 999, 9998, -999.99, -9999.9, 99999999])
@pytest.mark.parametrize("n_cells", [1, 8, 60])
def test_a_likely_code_is_named_and_read_as_empty(code, n_cells):
    X = B.copy()
    X[:n_cells, 1] = code
    sample = read(X)
    assert len(sample.notes) == 1 and f"code for missing: column x1 has the value {code}" in sample.notes[0]
    assert np.isnan(sample.training[:, 1]).sum() == n_cells and len(sample.rows.fitted) == 200
    assert bounds(sample, X[:1]) == [[-INF, INF]]


def test_nines_among_the_measurements_are_no_code():
    assert not read(np.append(np.random.default_rng(0).uniform(60, 98, 200).round(1), 99)).notes


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("copies", [2, 5, 40, np.resize([2, 3], 60)])
def test_duplicated_rows_count_once(copies, decimals):
    rows = np.unique(B.round(decimals), axis=0)[::3][:60]
    sample = read(np.repeat(rows, copies, axis=0))
    np.testing.assert_array_equal(sample.training, rows)
    assert "Repeated rows" in sample.notes[0]


@pytest.mark.parametrize("n_columns", [1, 2])
def test_rows_that_are_equal_by_chance_all_count(n_columns):
    X = np.random.default_rng(0).poisson(30, size=(20_000, n_columns))
    assert len(read(X).rows.fitted) == len(read(np.log(X)).rows.fitted) == len(X)


@pytest.mark.parametrize("n_columns", [1, 2, 10])
def test_a_wide_group_is_not_screened_away_but_a_slip_beyond_it_is(n_columns):
    X = np.random.default_rng(0).normal(size=(500, n_columns)) * np.repeat([1, 30], [460, 40])[:, None]
    assert not len(read(X).outliers)
    assert read(np.vstack([X, np.full(n_columns, 1e6)])).outliers.tolist() == [500]


@pytest.mark.parametrize("n_columns", [1, 40])
def test_a_small_group_that_straddles_the_line_for_outliers_stays(n_columns):
    X = np.random.default_rng(0).normal(size=(2000, n_columns))
    X[:6, 0] = [18.5, 19, 19.5, 21.5, 22, 22.5]
    assert not len(read(X).outliers)
    assert read(X[3:]).outliers.tolist() == [0, 1, 2]


FRAME = pd.DataFrame({"name": "a", "u": B[:, 0], "v": B[:, 1]})
SIZES = np.tile([0.5, 0.0], (200, 1))


@pytest.mark.parametrize(
    "errors",
    [
        SIZES,
        [0.5, 0],
        np.tile([9, 0.5, 0], (200, 1)),
        {"u": 0.5},
        pd.Series({"v": 0, "u": 0.5}),
        pd.DataFrame({"v": SIZES[:, 1], "u": SIZES[:, 0]}),
        pd.DataFrame(SIZES, columns=["u_error", "v_error"]),
        np.tile(np.diag([0.25, 0]), (200, 1, 1)),
    ],
)
def test_errors_may_be_given_in_any_of_their_forms(errors):
    covariances = prepare(FRAME, errors=errors).cells.error_covariances
    np.testing.assert_array_equal(covariances, np.tile(np.diag([0.25, 0]), (200, 1, 1)))


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        (SIZES[1:], r"shape \(199, 2\), but X has 200 rows"),
        (np.where(np.arange(200)[:, None] == 7, [1, np.nan], 1), "nan in row 7, column 'v'"),
        (-SIZES, "-0.5 in row 0, column 'u'"),
        ({"w": 1}, "names 'w'"),
        ("large", "must hold numbers"),
        (np.tile([[1, 2], [2, 1]], (200, 1, 1)), "row 0 is no covariance"),
        (np.tile([[1, 0.5], [0, 1]], (200, 1, 1)), "row 0 is no covariance"),
    ],
)
def test_bad_errors_are_refused(errors, message):
    with pytest.raises(ValueError, match=message):
        prepare(FRAME, errors=errors)


def test_an_empty_cell_needs_no_error():
    holed = np.where(np.arange(200)[:, None] == [3, -1], np.nan, B)
    assert prepare(holed, errors=0 * holed + 1).rows.errors[3].tolist() == [0, 1]
