"""Nothing changes on a guess, later tables are read as the first, and what belongs to a row stays with it."""

import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.columns import error_columns
from bayesmix.data.sample import prepare, prepare_batch
from tests.reference import two_groups

CASES = Path(__file__).parent / "cases"
B, GROUP = two_groups()
FRAME = pd.DataFrame(B, columns=["a", "b"])


def read(X, **options):
    return prepare(X, intervals=True, **options)


def by_em(*model, **options):
    return bm.EMMixture(*(model or (2, "VVI")), random_state=0, **options)


def topics(sample):
    return [note.topic for note in sample.notes]


@pytest.mark.parametrize(
    ("centre", "spread", "others"),
    [
        (40, 5, [97, 98, 99]),
        (40, 1, [97, 98, 99]),
        (40, 5, [99]),
        (8, 2, [97, 98, 99]),
        (5, 1, [99.99]),
        (400, 10, [997, 998, 999]),
        (-40, 3, [-97, -98, -99]),
    ],
)
def test_nines_that_could_be_measurements_stay_with_a_warning(centre, spread, others):
    x = np.append(np.random.default_rng(0).normal(centre, spread, 200).round(), np.resize(others, 100))
    sample = read(x)
    np.testing.assert_array_equal(sample.rows.values[:, 0], x)
    assert len(sample.rows.fitted) == 300 and any(
        note.topic == "codes" and not note.routine for note in sample.notes
    )


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (np.arange(200) % 2, [-9]),
        (np.arange(200) % 5 + 1, [97, 98, 99]),
        (170 + 10 * B[:, 1], [999]),
        (np.exp(10 + B[:, 1]), [-999]),
    ],
)
def test_a_sure_code_is_erased_in_the_first_table_and_in_a_later_one(values, codes):
    coded = np.append(values, codes)
    assert np.isnan(read(coded).rows.values[:, 0]).tolist() == [False] * 200 + [True] * len(codes)
    with pytest.warns(bm.DataWarning, match="read as empty"):
        np.testing.assert_array_equal(read(values).schema.rows(coded).values, read(coded).rows.values)
    assert not np.isnan(read(values, screen=False).schema.rows(coded).values).any()


@pytest.mark.parametrize("law", ["normal", "exponential", "lognormal", "uniform"])
@pytest.mark.parametrize("n_rows", [30, 300, 30_000])
def test_independent_rows_lose_nothing_however_they_are_rounded(law, n_rows):
    X = 10 * getattr(np.random.default_rng(0), law)(size=(n_rows, 3))
    for table in (X, X.round(), X[:, 0].round(), (X / 10).round()):
        rows = read(table).rows
        assert len(rows.fitted) == n_rows and not np.isnan(rows.values).any()


def test_a_class_of_high_scores_is_learned_and_a_new_code_decides_no_class():
    rng, y = np.random.default_rng(0), np.arange(300) % 3 == 0
    X = np.column_stack(
        [np.where(y, rng.integers(97, 100, 300), rng.normal(40, 5, 300).round()), rng.normal(5 * y)]
    )
    with pytest.warns(bm.DataWarning, match="used as they are"):
        fit = bm.MixtureDiscriminant(1, "EEI", inference="em").fit(X, y)
    assert fit.score(X, y) == 1
    with pytest.warns(bm.DataWarning, match="read as empty"):
        assert fit.predict([[-999, 5]]).tolist() == [True]


def test_a_later_batch_loses_its_codes_and_slips_but_not_a_new_group():
    schema = read(B).schema
    batch = prepare_batch(np.vstack([B[:5], [0, -999], [1e6, 0], [np.nan] * 2]), schema)
    assert batch.rows.fitted.tolist() == list(range(6)) and np.isnan(batch.training[5, 1])
    assert topics(batch) == ["codes", "empty rows", "outliers"]
    moved = prepare_batch(B[:5] + 1000, schema)
    assert len(moved.rows.fitted) == 5 and not moved.schema.outliers(B + 1000).any()


@pytest.mark.parametrize(
    "model",
    [
        bm.DecisionDirected(2, random_state=0),
        pytest.param(bm.RecursiveMixture(2, random_state=0), marks=pytest.mark.slow),
    ],
)
def test_a_code_in_a_second_batch_moves_no_mean(model):
    before = model.fit(B[:100]).means_
    with pytest.warns(bm.DataWarning, match="read as empty"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(missing|empty) cell")
        model.partial_fit(np.vstack([B[100:], [[0, -999], [-999, 0]]]))
    assert model.means_ == pytest.approx(before, abs=0.5) and "codes" in [note.topic for note in model.notes_]


@pytest.mark.parametrize("container", [np.asarray, lambda X: da.from_array(X, chunks=(70, 2))])
def test_an_outlier_is_in_no_group_wherever_it_is_met(container):
    X = np.vstack([B, [1e4, 0]])
    with pytest.warns(bm.DataWarning, match="1 outlier"):
        groups = by_em().fit(container(X)).groups()
    assert groups.labels[-1] == -1 and groups.predict([[0, -5e3]]).tolist() == [-1]
    np.testing.assert_array_equal(groups.predict(X), groups.labels)


@pytest.mark.parametrize("seed", range(12))
def test_a_table_of_frequencies_is_read_as_its_expanded_rows(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(2, 1, 600), rng.normal(0, 2, 600).clip(-1)])[:, : 1 + seed % 2].round()
    X[: rng.choice([0, 2, 240])] = rng.choice([5000, -999])
    table, counts = np.unique(X, axis=0, return_counts=True)
    counts[rng.random(len(counts)) < 0.1] = 0
    weighted, expanded = (
        read(*given, log_columns="auto", **by_row)
        for given, by_row in (([table], {"sample_weight": counts}), ([table.repeat(counts, axis=0)], {}))
    )
    for name in ("recordings", "logged", "fences", "ranges"):
        assert getattr(weighted.schema, name) == getattr(expanded.schema, name)
    np.testing.assert_array_equal(weighted.training, expanded.training)
    assert (
        len(weighted.rows.values) == len(table) and weighted.rows.counts.sum() == expanded.rows.counts.sum()
    )


@pytest.mark.parametrize("scale", [1, 0.013, 1_000_003])
def test_few_rows_with_many_cases_are_no_outliers(scale):
    x = np.append(np.arange(30.0), [5000, 5001, 5002])
    counts = np.append(np.full(30, 20), [100, 200, 101]) * scale
    sample = read(x, sample_weight=counts, takes_weights=True, fixed_count=True)
    assert sample.rows.counts == pytest.approx(counts)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (0.5, "whole number of times. EMMixture takes any"),
        (1e9, "at most 1,000,000 rows"),
        (-GROUP, "in row 1"),
        (0, "zero for every row"),
        ("w", "no column 'w'"),
        (pd.Series(1, FRAME.index + 5), "cannot be matched"),
    ],
)
@pytest.mark.parametrize("method", [bm.BayesMixture().fit, bm.compare, bm.likelihood_ratio_test])
def test_weights_that_a_method_cannot_take_are_refused_at_once(method, weights, message):
    with pytest.raises(ValueError, match=message):
        method(FRAME, sample_weight=weights)


def test_row_numbers_are_left_out_of_a_weighted_table_too():
    assert read(FRAME.assign(obs=np.arange(1, 201)), sample_weight=1 + GROUP).schema.columns == ("a", "b")


def test_a_few_popular_items_among_many_rare_ones_are_copies():
    rows = read(B.repeat(np.where(np.arange(200) < 30, 50, 1), axis=0)).rows
    assert (len(rows.fitted), rows.counts.sum()) == (200, 1670)


def test_the_ratio_test_of_weighted_rows_is_that_of_the_repeated_rows():
    counts, options = np.arange(200) % 3, {"n_replicates": 19, "random_state": 0}
    found = bm.likelihood_ratio_test(B, 1, "EII", sample_weight=counts, **options)
    wanted = bm.likelihood_ratio_test(B.repeat(counts, axis=0), 1, "EII", **options)
    np.testing.assert_array_equal(found.replicates[1], wanted.replicates[1])
    pd.testing.assert_frame_equal(found.table, wanted.table)


def test_weights_and_errors_follow_the_index_and_are_copied():
    weights, errors = pd.Series(0.5 + GROUP), pd.Series(np.linspace(0, 1, 200))
    some = FRAME.sample(150, random_state=0)
    for given in ({"b": errors}, errors.to_frame("b")):
        rows = read(some, sample_weight=weights, errors=given, takes_weights=True).rows
        np.testing.assert_array_equal(rows.weights, weights[some.index])
        np.testing.assert_array_equal(rows.errors[:, 1], errors[some.index] ** 2)
    mine = weights.to_numpy(copy=True)
    assert not np.shares_memory(read(FRAME, sample_weight=mine, takes_weights=True).rows.weights, mine)


def test_an_array_that_could_be_in_either_order_is_refused():
    fit = by_em(columns=["b", "a"]).fit(FRAME)
    for call in (lambda: fit.predict(fit.means_), lambda: fit.predict(FRAME, errors=[0.1, 2])):
        with pytest.raises(ValueError, match="could be in the order"):
            call()
    assert fit.predict(pd.DataFrame(fit.means_, columns=fit.columns_)).tolist() == [0, 1]
    wider = by_em(columns=["b", "a"]).fit(FRAME.assign(c=1.0))
    assert wider.predict(wider.means_).tolist() == [0, 1]


@pytest.mark.parametrize("log_columns", [None, ["spend", "visits"]])
def test_sampled_rows_are_as_they_would_be_recorded(log_columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "spend": rng.normal(50, 100, 400).clip(0),
            "member": rng.integers(2, size=400),
            "visits": rng.poisson(4, 400),
            "age": rng.normal(45, 9, 400).round(),
            "length": rng.normal(20, 2, 400).round() + 0.5,
        }
    )
    drawn = by_em(1, "VVI", log_columns=log_columns).fit(table).sample(2000)[0]
    assert (drawn >= 0).all(axis=None) and set(drawn["member"]) == {0, 1}
    assert (drawn[["visits", "age", "length"]] % 1 == [0, 0, 0.5]).all(axis=None)
    # On the log scale one Gaussian fits this column only roughly.
    slack = 0.15 if log_columns else 0.05
    assert (drawn["spend"] == 0).mean() == pytest.approx((table["spend"] == 0).mean(), abs=slack)


@pytest.mark.parametrize(
    "name", ["age_error", "Age SD", "ageErr", "e_age", "age.se", "sigma_age", "age (1 sigma)"]
)
def test_a_column_that_is_named_as_an_error_is_known(name):
    sizes = np.ones(3)
    assert error_columns({"age": sizes, name: sizes}) == {name: "age"}
    assert not error_columns({"age": sizes, name: -sizes}) and not error_columns(
        {"mean age": sizes, name: sizes}
    )


def test_an_error_column_is_left_out_and_the_advice_works():
    table = bm.read_table(CASES / "value_and_error.csv")
    with pytest.warns(bm.DataWarning, match="errors={'age': 'age_error'}"):
        assert by_em(range(1, 4), "VVV").fit(table).columns_ == ["age"]
    fit = by_em(range(1, 4), "VVV").fit(table, errors={"age": "age_error"})
    assert (fit.columns_, fit.n_components_) == (["age"], 1)


def test_the_parts_of_a_date_are_left_out_unless_they_are_chosen():
    table = bm.read_table(CASES / "month_and_day.csv")
    fit = by_em(range(1, 5), "VVV").fit(table)
    assert (fit.columns_, fit.groups().n_groups) == (["length"], 2)
    assert read(table.add_prefix("visit_")).schema.columns == ("visit_length",)
    chosen = ["month", "day", "length"]
    # Six dates, with two sizes in each, are more than four components can settle on.
    with pytest.warns(bm.ConvergenceWarning, match="the largest tried|did not converge"):
        fit = bm.EMMixture(range(1, 5), columns=chosen, random_state=0).fit(table)
    assert fit.columns_ == chosen and np.isfinite(fit.groups().means).all()


def test_a_month_or_a_day_that_may_be_a_measurement_stays():
    table = bm.read_table(CASES / "month_and_day.csv").drop(columns="year")
    alone = read(table.drop(columns="day"))
    assert alone.schema.columns == ("month", "length") and "suspect column" in topics(alone)
    for other in (table.add_prefix("drinks_"), table.eval("month = month + 12")):
        assert read(other).schema.columns == tuple(other)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_histogram_is_named_and_the_advice_works(shift):
    table = bm.read_table(CASES / "length_frequency.csv").eval(f"length = length + {shift}")
    assert (
        read(table).notes[-1].values
        == read(table.rename(columns={"length": "cm"})).notes[-1].values
        == {"column": "freq"}
    )
    for weights in ("freq", table["freq"].to_numpy()):
        fit = by_em(range(1, 5), "VVV").fit(table, sample_weight=weights)
        assert fit.means_.ravel() - shift == pytest.approx([20, 32, 45], abs=0.5)


def test_a_count_that_is_a_measurement_is_no_histogram():
    assert "histogram" not in topics(read(FRAME.assign(count=np.arange(200) % 17)))
    assert "histogram" not in topics(
        read(pd.DataFrame({"age": B[:, 0].round(), "count": np.arange(200) % 17}))
    )


def test_categories_that_differ_only_in_spelling_are_pointed_out():
    words = pd.DataFrame({"species": ["Gentoo", "GENTOO.", "Adelie"] * 9, "genes": ["AA", "Aa", "aa"] * 9})
    (note,) = read(words, categorical=list(words)).notes
    assert (note.topic, note.values) == ("spellings", {"column": "species"})
