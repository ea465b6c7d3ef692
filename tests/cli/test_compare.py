from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli._files import Input
from bayesmix.cli._flags import FileFlags
from bayesmix.estimators.base import result_of

CASES = Path(__file__).parents[1] / "data" / "cases"


def answer(result):
    return result["n_rows"], result["bic"]["value"], result["bayes"]["n_clusters_posterior"]


def test_the_json_is_the_librarys_result(compare, table, short_chains):
    found = compare("table.csv --json -k 1-8").json
    expected = bm.compare(table, range(1, 9), "VVV", draws=60, tune=30, chains=2, thin=1, random_state=0)
    assert answer(found) == answer(expected.to_dict())
    assert found["columns"] == ["a", "b"]
    assert found["bic"]["n_components"] == found["bayes"]["n_clusters"] == 2


@pytest.mark.parametrize("name", bm.datasets.names())
def test_a_data_set_reads_as_it_loads(name):
    read = Input.read(name, FileFlags(), False, []).table.reset_index(drop=True)
    pd.testing.assert_frame_equal(read, bm.datasets.load(name), check_dtype=False)


def test_a_warning_is_one_plain_line_that_cites_the_files_row_and_a_flag(compare, table):
    table.loc[8, "a"] = 1e6
    table.to_csv("table.csv", index=False)
    code, out, err = compare("table.csv")
    (line,) = [line for line in err.splitlines() if "outlier" in line]
    assert line.startswith("Warning: ") and "row 10." in line and "--no-screen" in line
    assert code == 0 and out.startswith("How many groups") and "Warning" not in out and ".py" not in err


def test_the_answer_fills_one_screen_and_what_is_routine_is_no_warning(compare, table):
    table.assign(id=range(len(table))).to_csv("table.csv", index=False)
    _, out, err = compare("table.csv")
    assert len(out.splitlines()) <= 25 and max(map(len, out.splitlines())) <= 100
    assert "Left out kind, id" in out and "kind" not in err
    assert "--details" in out and "result." not in out and "P by BIC" not in out
    assert "P by BIC" in compare("table.csv --details").out


def test_how_na_was_read_is_said_only_of_a_column_that_is_used(run, compare, table):
    table.replace({"far": "EU", "near": "NA"}).to_csv("table.csv", index=False)
    assert "NA was read" not in compare("table.csv").err
    outcome = run(
        "classify table.csv --label kind --inference em -k 1 --covariance-type EEE --folds 0 --json"
    )
    assert outcome.json["classes"] == ["EU", "NA"] and outcome.err.count("NA was read as text") == 1


def test_an_outlier_is_in_no_group(run, compare, table):
    table.loc[8, "a"] = 1e6
    table.to_csv("table.csv", index=False)
    compare("table.csv --output own.csv --save fit.nc")
    run("predict fit.nc table.csv --output new.csv")
    for name in ("own.csv", "new.csv"):
        assert np.flatnonzero(pd.read_csv(name)["group"] == -1).tolist() == [8]


def test_a_table_of_frequencies_is_pointed_out_and_fitted_by_its_weights(run, compare):
    path = str(CASES / "length_frequency.csv")
    assert "--weights freq" in compare("", path).err
    found = run("compare --weights freq --seed 0 --json --save fit.nc", path).json
    assert (found["columns"], found["groups"]["n_groups"]) == (["length"], 3)
    np.testing.assert_allclose(np.sort(bm.load("fit.nc").groups.means[:, 0]), [20, 32, 45], atol=1)


def test_a_column_of_errors_is_used_as_such_in_fitting_and_predicting(run, compare, table):
    table = table.assign(a_error=np.linspace(0.1, 4, len(table)).round(2))
    table.to_csv("table.csv", index=False)
    assert "--errors a=a_error" in compare("table.csv").err
    assert compare("table.csv --errors a=a_error --save fit.nc --json").json["columns"] == ["a", "b"]
    fit = bm.load("fit.nc").bayes
    np.testing.assert_allclose(result_of(fit).kept.errors[:, 0], table["a_error"] ** 2)
    for flag, errors in (("", {"a": table["a_error"]}), ("--errors none", None)):
        found = pd.DataFrame(run(f"predict fit.nc table.csv --json {flag}").json["predictions"])
        np.testing.assert_allclose(
            found.filter(regex="^p_"), fit.predict_proba(table, errors=errors), atol=1e-9
        )


def test_logs_and_directions_are_as_asked(compare, table):
    table.assign(c=np.exp(table["b"][::-1].to_numpy())).to_csv("table.csv", index=False)
    for words, expected in (("c --reduce 2", (["c"], 2)), ("none --reduce none", ([], None))):
        compare(f"table.csv --save fit.nc --log-columns {words}")
        fit = bm.load("fit.nc").bayes
        assert (fit.log_columns_, fit.n_directions_) == expected


def test_column_names_may_hold_commas_and_look_like_markup(compare, table):
    table.set_axis(["[/bold]", "b, cm", "kind"], axis=1).to_csv("table.csv", index=False)
    assert (
        "Columns used: b, cm, [/bold]."
        in compare("table.csv --details --columns", "b, cm", "--columns", "[/bold]").out
    )
    assert "'[/red]'" in compare("table.csv --columns [/red]").error


def test_the_file_flags_give_the_clean_files_answer(compare, table):
    table.loc[3, "b"] = np.nan
    table.to_csv("table.csv", index=False)
    text = table.assign(kind="é").to_csv(sep="!", decimal=",", header=False, index=False, na_rep="?")
    Path("odd.txt").write_text("1!2\n" + text, encoding="cp1252")
    with pd.ExcelWriter("book.xlsx") as book:
        table.head(3).to_excel(book, sheet_name="other", index=False)
        table.to_excel(book, sheet_name="2024", index=False)
    clean = answer(compare("table.csv --json").json)
    flags = "--sep ! --decimal , --no-header --skip-rows 1 --encoding cp1252 --na ?"
    assert answer(compare(f"odd.txt --json {flags}").json) == clean
    assert answer(compare("book.xlsx --json --sheet 2024").json) == clean


def test_further_checks_add_columns(compare, table):
    rows = compare("table.csv --json -k 1,2 --evidence --loo --sensitivity --components-prior uniform").json[
        "table"
    ]
    assert rows[1]["log_evidence"] > rows[0]["log_evidence"]
    assert rows[1]["elpd_loo"] > rows[0]["elpd_loo"]
    assert rows[1]["wider_prior"] > 0.9


def test_the_output_keeps_every_input_cell_and_column(compare, table):
    ids = [f"{number:03}" for number in range(len(table))]
    table.assign(id=ids, cluster="=mine").to_csv(
        "table.csv", sep=";", decimal=",", index=False, float_format="%.3f"
    )
    assert "bayesmix_" in compare("table.csv --output out.csv --save fit.nc").err
    before, after = Path("table.csv").read_text().splitlines(), Path("out.csv").read_text().splitlines()
    assert all(new.startswith(old.replace("=", "'=") + ";") for old, new in zip(before, after, strict=True))
    written = pd.read_csv("out.csv", sep=";", decimal=",")
    assert written["bayesmix_cluster"].tolist() == bm.load("fit.nc").bayes.labels_.tolist()
    np.testing.assert_allclose(written.filter(like="_p_").sum(axis=1), 1)


def test_the_report_has_a_command_that_repeats_the_run(run, table):
    seed = run("compare table.csv -k 1-2 --draws 20 --tune 10 --json --report out.html").json["seed"]
    assert f"--report out.html --seed {seed}" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent.csv", "no file or data set 'absent.csv'"),
        (".", "is a folder"),
        ("table.csv --output ./table.csv", "overwrite an input"),
        ("table.csv --save link.csv", "overwrite an input"),
        ("table.csv --save x --report x", "overwrite the file of --save"),
        ("table.csv --report absent/out.html", "does not exist"),
        ("table.csv --save .", "it is a folder"),
        ("table.csv --output out.parquet", "End the name in"),
        ("table.csv -k 3-1", "--components '3-1'"),
        ("table.csv -k 1-99999999999", "components"),
        ("table.csv --rounding coarse", "--rounding 'coarse'"),
        ("table.csv --jobs 0", "--jobs"),
        ("table.csv --reduce few", "--reduce 'few'"),
        ("table.csv --censoring a=1", "--censoring 'a=1'"),
        ("table.csv --weights n", "no column 'n' for --weights"),
        ("table.csv --errors a", "--errors 'a'"),
        ("table.csv --errors a=sd", "no column 'sd' for --errors"),
    ],
)
def test_a_mistake_is_refused_before_the_fit(run, table, monkeypatch, words, cause):
    monkeypatch.setattr(
        "bayesmix.analysis.comparison.job.compare", lambda *args, **options: pytest.fail("It fitted.")
    )
    Path("link.csv").symlink_to("table.csv")
    assert cause in run(f"compare {words}").error
    assert sorted(path.name for path in Path().iterdir()) == ["link.csv", "table.csv"]


def test_a_stray_word_is_named_with_its_row(compare, table):
    table.astype(object).replace({"b": {table.loc[5, "b"]: "lost"}}).to_csv("table.csv", index=False)
    assert "Column 'b' has 'lost' in row 7" in compare("table.csv").error


def test_groups_are_written_and_a_known_count_is_saved(run, compare, table):
    found = compare("table.csv --json --output out.csv").json["groups"]
    assert found["n_groups"] == 2 and sum(found["posterior"].values()) == pytest.approx(1)
    assert pd.read_csv("out.csv")["group"].tolist() == pd.read_csv("out.csv")["cluster"].tolist()
    assert compare("table.csv --json --groups 1 --save fit.nc").json["groups"]["n_groups"] == 1
    for flag, count in (("", 1), ("--groups 2", 2)):
        assert (
            len({row["group"] for row in run(f"predict fit.nc table.csv --json {flag}").json["predictions"]})
            == count
        )
    assert "n_groups=7" in compare("table.csv --groups 7").error


def test_an_input_column_called_group_renames_no_other(compare, table):
    table.assign(group="mine").to_csv("table.csv", index=False)
    assert "bayesmix_group" in compare("table.csv --output out.csv").err
    written = pd.read_csv("out.csv")
    assert set(written["group"]) == {"mine"} and {"cluster", "p_0", "bayesmix_group"} <= set(written)
