import re
import sys
import zipfile
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import bayesmix as bm
from bayesmix.data.sample import measurements, prepare
from bayesmix.data.table import as_table

pytestmark = pytest.mark.filterwarnings("error")

FRAME = bm.datasets.load("faithful")[:20]
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ONE_COLUMN = "\n".join(line.split(";")[0] for line in EUROPEAN.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return bm.read_table(path, **options)

    return read


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + ",\n  \n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Old Faithful\n" + CLEAN,
    "padded title": "Old Faithful;\n;\n" + EUROPEAN,
    "title with commas": "Old Faithful, Wyoming, 1985\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "single spaces": CLEAN.replace(",", " "),
    "aligned by spaces": FRAME.to_string(index=False),
    "spaces and tabs": CLEAN.replace(",", " \t ", 5).replace(",", "  "),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "tabs and a few spaces": CLEAN.replace(",", "  ", 3).replace(",", "\t"),
    "doubled tabs": CLEAN.replace(",", "\t\t", 4).replace(",", "\t"),
    "doubled tabs under the header": HEADER.replace(",", "\t") + "\n" + BODY.replace(",", "\t\t"),
    "comments": "# Old Faithful, Wyoming\n#\n# rows,20\n# from; a; log\n" + CLEAN,
    "commented header": "# Old Faithful\n# " + CLEAN,
    "commented header and units": f"#{HEADER}\n# (min) (min)\n{BODY}".replace(",", " "),
}


@pytest.mark.parametrize("content", SAME.values(), ids=list(SAME))
def test_variants_give_the_clean_table(read, content):
    pd.testing.assert_frame_equal(read(content), FRAME)


def test_no_header_and_a_single_column(read):
    pd.testing.assert_frame_equal(read(BODY), FRAME.set_axis(["x0", "x1"], axis=1))
    for content in (ONE_COLUMN, ONE_COLUMN.replace(",", "."), "Title\n\n" + ONE_COLUMN):
        pd.testing.assert_frame_equal(read(content), FRAME[["eruptions"]])
    assert read("x,y\n1,2\n3,4\n").to_numpy().tolist() == [[1, 2], [3, 4]]


SETTLED = [
    ("12 345\n13 456\n", "--sep space", {"sep": "space"}, [[12, 345], [13, 456]]),
    ("12 345\n13 456\n", "--thousands space", {"thousands": "space"}, [[12345], [13456]]),
    (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}, FRAME),
    (("Geysir Ä\n" + CLEAN).encode("cp1252"), "--encoding", {"encoding": "cp1252"}, FRAME),
    ("group,group\n" + CLEAN, "--skip-rows 1", {"skip_rows": 1}, FRAME),
    ("rows,20\n\n" + CLEAN, "--skip-rows 2", {"skip_rows": 2}, FRAME),
    ("Old Faithful\n" + BODY, "--skip-rows 1", {"skip_rows": 1}, FRAME),
    ("0,1\n" + BODY, "--header", {"header": True}, FRAME),
    ("1990,2000\n" + BODY, "--header", {"header": True}, FRAME),
    (
        "?,5\n1.5,2\n2.5,1\n",
        "--no-header",
        {"header": False, "na_values": "?"},
        [[np.nan, 5], [1.5, 2], [2.5, 1]],
    ),
    ("1,5\n2,25\n", "--decimal ,", {"decimal": ","}, [[1.5], [2.25]]),
    ("1,5\n2,25\n", "--sep ,", {"sep": ","}, [[1, 5], [2, 25]]),
    ("a;b\n1,234;7\n950;8\n", "--thousands ,", {"thousands": ","}, [[1234, 7], [950, 8]]),
    ("a;b\n1.234;7\n950;8\n", "--decimal .", {"decimal": "."}, [[1.234, 7], [950, 8]]),
    ("a;b\n1.234;7,5\n950;8\n", "--thousands .", {"thousands": "."}, [[1234, 7.5], [950, 8]]),
    ('a,b\n"1,234.5",7\n950,8\n', "--thousands", {"thousands": ","}, [[1234.5, 7], [950, 8]]),
    ("a;b\n1\xa0234,5;7\n950;8\n", "--thousands", {"thousands": "space"}, [[1234.5, 7], [950, 8]]),
    (
        "a,b\n1.5,7\nlost,8\n2,-9.0\n",
        "'lost'.*--na",
        {"na_values": ["lost", -9]},
        [[1.5, 7], [np.nan, 8], [2, np.nan]],
    ),
    ("a;b\n1,5;7\nlost;8\n2,5;9\n", "'lost'.*--na", {"na_values": "lost"}, [[1.5, 7], [np.nan, 8], [2.5, 9]]),
]


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"), SETTLED, ids=[case[1] for case in SETTLED]
)
def test_a_doubt_names_the_flag_that_settles_it(read, content, flag, options, expected):
    with pytest.raises(ValueError, match=flag):
        as_table(read(content))
    np.testing.assert_array_equal(as_table(read(content, **options)).values, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        (HEADER, "no rows of data"),
        (CLEAN + "3.5\n", r"row 22 \('3.5'\) has 1"),
        (CLEAN + "3,5,70\n", "row 22 .* has 3"),
        (CLEAN + BODY * 10 + "3,5,70\n", "line 222"),
        (CLEAN + '"3.5,70\n', "quotes"),
        (CLEAN + CLEAN, "only words in row 22"),
        (HEADER + "\nmin,min\n" + BODY, "units"),
    ],
)
def test_a_broken_table_is_refused_with_its_row(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    "options", [{"sep": ",,"}, {"decimal": ";"}, {"decimal": ",", "thousands": ","}, {"skip_rows": -1}]
)
def test_bad_options_are_refused(read, options):
    with pytest.raises(ValueError, match="must be"):
        read(CLEAN, **options)


def test_totals_are_left_out_with_a_warning(read):
    with pytest.warns(bm.DataWarning, match="row 22"):
        pd.testing.assert_frame_equal(read(CLEAN + "{},{}\n".format(*FRAME.sum())), FRAME)
    with pytest.warns(bm.DataWarning, match="Mean"):
        assert len(read(FRAME.to_csv() + "Mean,3.1,70\n")) == len(FRAME)


def test_numbers_are_exact_and_ids_stay_text(read):
    values = np.random.default_rng(0).normal(size=50)
    frame = pd.DataFrame(
        {"id": [f"{row:03}" for row in range(50)], "x": values, "card": "1234567890123456789"}
    )
    pd.testing.assert_frame_equal(read(frame.to_csv(index=False)), frame)


@pytest.mark.parametrize("decimal", [".", ","])
def test_what_lies_outside_the_sampled_rows_is_read_as_any_other(read, decimal):
    values = np.random.default_rng(0).normal(size=(6000, 3))
    frame = pd.DataFrame(values, columns=[*"abc"], dtype=object).assign(id="1", note="two\nlines")
    frame = frame.map(lambda cell: str(cell).replace(".", decimal))
    frame.loc[4001, [*"abc", "id"]] = " NA", "lost", "", "007"
    text = frame.assign(last=np.where(frame.index == 4001, "x", "")).to_csv(sep=";", index=False)
    found = read("\n" + text.replace(";last", ";"), number_rows=True)
    assert found.loc[4004].fillna("").tolist() == ["", "lost", "", "007", "two\nlines", "x"]
    np.testing.assert_array_equal(found.drop(4004)[[*"abc"]].astype(float), np.delete(values, 4001, axis=0))
    with pytest.raises(ValueError, match=r"row 4003 .* has 5"):
        read(text.replace(";x\n", "\n"))


def test_a_true_minus_sign_and_both_spellings_of_an_accent(read):
    found = read("x,kind\n−1.5,Ade\u0301lie\n2.5,Ad\xe9lie\n")
    assert found.to_dict("list") == {"x": [-1.5, 2.5], "kind": ["Ad\xe9lie"] * 2}
    assert read("x;y\n−1,5;−2\n3;4\n").to_numpy().tolist() == [[-1.5, -2], [3, 4]]


def test_two_columns_of_notes_do_not_stop_the_read():
    assert prepare(CASES / "two_notes_columns.csv").schema.columns == ("Rb", "Sr")


def test_rows_can_be_numbered_as_in_the_file(read):
    with pytest.raises(ValueError, match="'oops' in row 24"):
        as_table(read("Title\n\n" + CLEAN + "oops,70\n", number_rows=True))


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, sheet_name="first", index=False, startrow=2, startcol=1)
        book.sheets["first"]["A1"] = "A title"
        FRAME.astype(object).replace(79, "#DIV/0!").to_excel(book, sheet_name="second", index=False)
    with pytest.warns(bm.DataWarning, match="--sheet"):
        pd.testing.assert_frame_equal(bm.read_table(path), FRAME)
    with pytest.raises(ValueError, match="'waiting' has '#ERROR'"):
        as_table(bm.read_table(path, sheet="second"))
    with pytest.raises(ValueError, match=r"no sheet 'third'.*second"):
        bm.read_table(path, sheet="third")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        bm.read_table(path)


CASES = Path(__file__).parent / "cases"  # made-up rows


@pytest.mark.parametrize("name", ["doubled_tabs.txt", "hash_header.txt", "r_write_table.txt", "small.arff"])
def test_files_from_other_programs(name):
    table = measurements(bm.read_table(CASES / name))
    assert table.columns == (("x0", "x1") if "tabs" in name else ("length", "mass"))
    np.testing.assert_array_equal(table.values, np.loadtxt(CASES / "doubled_tabs.txt"))


@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("index", [range(1, 21), range(5, 205, 10), [f"car {row}" for row in range(20)]])
def test_a_header_one_name_short_stands_over_row_names(read, sep, index):
    frame = FRAME.assign(site="a b")[["site", *FRAME]].set_axis(index)
    found = read(frame.to_csv(sep=sep, index_label=False))
    pd.testing.assert_frame_equal(found, frame.reset_index(names="Unnamed: 0"))


def test_unquoted_decimal_commas_do_not_pass_for_row_names(read):
    with pytest.raises(ValueError, match="has 2"):
        read("income,age\n41234,56,30\n20111,10,41\n35000,25,52\n")


@pytest.mark.parametrize("sep", [" ", "\t", ","])
@pytest.mark.parametrize("columns", [["eruptions", "waiting"], ["eruptions"]])
def test_what_numpy_saves(tmp_path, sep, columns):
    for header, names in ((sep.join(columns), columns), ("seed: 1", ["x0", "x1"][: len(columns)])):
        np.savetxt(
            tmp_path / "a.txt", FRAME[columns], delimiter=sep, header="From the log book, 1985\n" + header
        )
        expected = FRAME[columns].astype(float).set_axis(names, axis=1)
        pd.testing.assert_frame_equal(bm.read_table(tmp_path / "a.txt"), expected)


def test_a_hash_that_is_part_of_a_cell_stays(read):
    for name in ("#", "#id", "# of eggs"):
        assert list(read(f"{name},b\n{BODY}")) == [name, "b"]
    assert len(read("#N/A,70\n" + BODY)) == 21


@pytest.mark.parametrize("note", ["a;b\nc;d", "one; two; three\n\nfour; five; six", 'say "a|b";\nc\td'])
@pytest.mark.parametrize("header", [True, False])
def test_quoted_cells_may_hold_line_breaks_and_other_separators(read, note, header):
    frame = FRAME.assign(note=note)
    assert read(frame.to_csv(index=False, header=header)).to_numpy().tolist() == frame.to_numpy().tolist()


def test_an_empty_cell_between_tabs_is_missing(read):
    np.testing.assert_array_equal(read("a\tb\tc\n1.5\t\t3\n4\t5\t6\n"), [[1.5, np.nan, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("content", "suggested"),
    [
        ("Old Faithful log book\n" + CLEAN.replace(",", " "), True),
        ("rows,20\nsite,1\n\n" + CLEAN, True),
        (HEADER + "\nmin,min\n" + BODY, False),
        ("Old Faithful\n" + BODY + "3.5\n", False),
        (CLEAN + "3.5\n", False),
    ],
)
def test_skipping_rows_is_suggested_only_if_it_reads_the_file(read, content, suggested):
    with pytest.raises(ValueError) as refused:
        read(content)
    assert ("--skip-rows" in str(refused.value)) == suggested
    for count in re.findall(r"--skip-rows (\d+)", str(refused.value)):
        pd.testing.assert_frame_equal(read(content, skip_rows=int(count)), FRAME)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(tmp_path, suffix):
    path = tmp_path / f"table.csv.{suffix}"
    FRAME.to_csv(path, index=False, sep=";", decimal=",")
    pd.testing.assert_frame_equal(bm.read_table(path), FRAME)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match="damaged"):
        bm.read_table(path)


TYPED = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "sav": lambda frame, path: pyreadstat.write_sav(
        frame.assign(site=frame.site.cat.codes), path, variable_value_labels={"site": {0: "1", 1: "2"}}
    ),
}


@pytest.mark.parametrize("suffix", TYPED)
def test_typed_formats_keep_numbers_and_categories(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    TYPED[suffix](FRAME.assign(site=pd.Categorical(["1", "2"] * 10)), path)
    table = as_table(bm.read_table(path, na_values="79", number_rows=True))
    np.testing.assert_array_equal(table.values, FRAME.replace(79, np.nan))
    assert table.left_out == {"site": "it is categorical"} and table.index[0] == 1
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="Cannot read"):
        bm.read_table(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "table.sav").touch()
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"bayesmix\[formats\]"):
        bm.read_table(tmp_path / "table.sav")


def test_arff_marks_missing_cells_with_a_question_mark(tmp_path):
    (tmp_path / "a.arff").write_text(
        "@relation r\n@attribute x real\n@attribute c {a,b}\n@data\n?,a\n1.5,?\n"
    )
    assert bm.read_table(tmp_path / "a.arff").isna().to_numpy().tolist() == [[True, False], [False, True]]


def workbook_with(cell, path):
    FRAME.to_excel(path, index=False)
    book = openpyxl.load_workbook(path)
    book.active["A3"] = cell
    book.save(path)
    return path


def test_not_available_in_a_workbook_is_missing(tmp_path):
    path = workbook_with("#N/A", tmp_path / "a.xlsx")
    assert openpyxl.load_workbook(path).active["A3"].data_type == "e"
    pd.testing.assert_frame_equal(bm.read_table(path), FRAME.assign(eruptions=FRAME.eruptions.drop(1)))


@pytest.mark.parametrize(
    ("cached", "value"), [("><f>1+1</f><v>2</v>", 2), (' t="str"><f>""</f><v></v>', np.nan)]
)
def test_a_formula_needs_its_cached_value(tmp_path, cached, value):
    path = workbook_with("=1+1", tmp_path / "a.xlsx")
    with pytest.warns(bm.DataWarning, match="formula in cell A3 has no cached value"):
        assert np.isnan(bm.read_table(path).eruptions[1])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(r'(?<=<c r="A3").*?(?=</c>)', cached, old.read(name).decode()))
    np.testing.assert_equal(bm.read_table(tmp_path / "b.xlsx").eruptions[1], value)


def test_dashes_and_spaces_in_cells_do_not_hide_the_commas(read):
    assert read("2024-01-05,3\n2024-01-06,7\n").x1.tolist() == [3, 7]
    assert read("a,b\n1 234,5\n2 345,7\n", thousands="space").to_numpy().tolist() == [[1234, 5], [2345, 7]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_a_name(read, encoding):
    pd.testing.assert_frame_equal(read(("\ufeff" + CLEAN).encode(encoding), encoding=encoding), FRAME)


def test_an_archive_may_hold_what_macos_adds_and_any_format(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("data/", "data/.DS_Store", "__MACOSX/data/._a.parquet"):
            archive.writestr(name, "")
        archive.writestr("data/a.parquet", FRAME.to_parquet())
    pd.testing.assert_frame_equal(bm.read_table(tmp_path / "a.zip"), FRAME)


def test_repeated_names_are_numbered_and_written_back(read):
    content = "Notes,a,Notes,Notes.1\n,1.5,seen,x\nlost,2.5,seen,y\n"
    assert list(read(content)) == ["Notes", "a", "Notes.2", "Notes.1"]
    assert read(content, as_text=True).to_csv(index=False, lineterminator="\n") == content
    with pytest.warns(bm.DataWarning, match="share a name.*'a.1'"):
        np.testing.assert_array_equal(read("a,a\n" + BODY), FRAME)


@pytest.mark.parametrize(
    ("cells", "number", "options", "expected", "said"),
    [
        ("EU NA APAC", "2", {}, ["EU", "NA", "APAC"], "as text.*--na NA"),
        ("EU NA APAC", "NA", {}, ["EU", "NA", "APAC"], "as text"),
        ("wild null het", "2", {}, ["wild", "null", "het"], "as text"),
        ("EU NA APAC", "2", {"na_values": "NA"}, ["EU", None, "APAC"], None),
        ("Asia NA ", "NA", {}, ["Asia", "NA", None], None),
        ("male NA female", "NA", {}, ["male", None, "female"], "as missing.*quotes"),
        ('male "NA" female', "NA", {}, ["male", "NA", "female"], None),
        ('"EU" NA "APAC"', "2", {}, ["EU", None, "APAC"], None),
        ('"EU" "NA" NA', "NA", {}, ["EU", "NA", None], None),
        ('"male" "NA" "female"', '"NA"', {}, ["male", None, "female"], "as missing"),
        ("TRUE NA FALSE", "2", {}, ["TRUE", None, "FALSE"], None),
        ("007 NA 008", "2", {}, ["007", None, "008"], None),
    ],
)
def test_na_among_words_is_text_unless_the_file_shows_otherwise(read, cells, number, options, expected, said):
    content = "x,kind\n1.5,{}\n{number},{}\n3.5,{}\n".format(*cells.split(" "), number=number)
    with pytest.warns(bm.DataWarning, match=said) if said else nullcontext():
        frame, as_text = read(content, **options), read(content, as_text=True, **options)
    assert [None if pd.isna(cell) else cell for cell in frame.kind] == expected and frame.x.dtype == float
    assert as_text.kind.tolist() == cells.replace('"', "").split(" ")


SURVEY = pd.DataFrame({"age": [34, -99, 51, 28], "rating": [1, 3, 5, 2], "party": [1, 2, 3, 9]})
LABELS = {
    "age": {-99: "Refused"},
    "rating": {1: "never", 5: "always"},
    "party": {1: "left", 2: "other", 3: "other"},
}


@pytest.mark.parametrize("suffix", ["sav", "zsav", "dta"])
def test_only_a_column_that_is_labelled_in_full_holds_categories(tmp_path, suffix):
    path = tmp_path / f"survey.{suffix}"
    if suffix == "dta":
        pyreadstat.write_dta(SURVEY, path, variable_value_labels=LABELS)
    else:
        pyreadstat.write_sav(SURVEY, path, variable_value_labels=LABELS, compress=suffix == "zsav")
    np.testing.assert_array_equal(as_table(bm.read_table(path)).values, SURVEY)
    for marks in (["-99", 9], ["Refused", "9"]):
        frame = bm.read_table(path, na_values=marks)
        np.testing.assert_array_equal(as_table(frame).values, SURVEY[["age", "rating"]].replace(-99, np.nan))
        assert frame.party.cat.categories.tolist() == ["left", "other (2)", "other (3)"]
        assert frame.party.cat.codes.tolist() == [0, 1, 2, -1]


def test_declared_missing_values_are_missing_and_are_written_back(tmp_path):
    declared = {"age": [{"lo": -100, "hi": -1}], "party": [9]}
    pyreadstat.write_sav(SURVEY, tmp_path / "a.sav", variable_value_labels=LABELS, missing_ranges=declared)
    frame = bm.read_table(tmp_path / "a.sav")
    assert np.argwhere(frame.isna()).tolist() == [[1, 0], [3, 2]] and frame.party.dtype == "category"
    bm.write_table(bm.read_table(tmp_path / "a.sav", as_text=True), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1:3] == ["34,1,left", "-99,3,other (2)"]
    lettered = pd.DataFrame({"age": [34.0, "a", 51.0], "sex": [1, 2, "a"]})
    labels = {"age": {"a": "Refused"}, "sex": {1: "f", 2: "m", "a": "Refused"}}
    pyreadstat.write_dta(
        lettered,
        tmp_path / "a.dta",
        variable_value_labels=labels,
        missing_user_values={"age": ["a"], "sex": ["a"]},
    )
    frame = bm.read_table(tmp_path / "a.dta")
    np.testing.assert_array_equal(frame.age, [34, np.nan, 51])
    assert frame.sex.cat.codes.tolist() == [0, 1, -1]


def test_a_code_is_matched_at_the_precision_of_its_column(tmp_path, read):
    columns = {
        "single": pa.array([38.8, -99.9, None], pa.float32()),
        "decimal": [Decimal("38.80"), Decimal("-99.90"), None],
        "id": [1234567890123456789, -9, 1234567890123456788],
        "count": [3, None, -9],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    frame = bm.read_table(tmp_path / "a.parquet", na_values=["-99.9", "-9"])
    assert frame.count().tolist() == [1, 1, 2, 1] and frame.id.dropna().tolist() == columns["id"][::2]
    assert read("a;b\n1,5;2\n-99,90;3\n", na_values="-99,9").a.count() == 1


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_written_rows_equal_those_read(tmp_path, name):
    columns = {
        "id": [1234567890123456789, 1234567890123456788, None],
        "single": pa.array([38.8, 0.1, None], pa.float32()),
        "double": [np.inf, -np.inf, 0.1 + 0.2],
        "large": [1.5e20, 1e300, 2.0],
        "when": pd.to_datetime(["2024-01-31 12:00"] * 3, utc=True),
        "blob": [b"\xff", b"a", None],
        "record": [{"u": 1}, {"u": 2}, None],
        "list": [[1, 2], [3], None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert bm.read_table(tmp_path / "a.parquet", na_values="?").id[1] == columns["id"][1]
    bm.write_table(bm.read_table(tmp_path / "a.parquet", as_text=True), tmp_path / name)
    again = bm.read_table(tmp_path / name)
    assert again.id[:2].tolist() == ["1234567890123456789", "1234567890123456788"]
    np.testing.assert_array_equal(
        again.iloc[:, 1:4].T, [[38.8, 0.1, np.nan], columns["double"], columns["large"]]
    )
    assert again.iloc[0, 4:].tolist() == ["2024-01-31 12:00:00+00:00", "b'\\xff'", "{'u': 1}", "[1, 2]"]


def test_a_parquet_index_is_a_column_once(tmp_path):
    path, frame = tmp_path / "a.parquet", FRAME.assign(month=pd.period_range("2020-01", periods=20, freq="M"))
    for indexed, names in (
        (frame.set_index("waiting", drop=False), [*frame]),
        (frame.set_index("month"), ["month", *FRAME]),
        (
            frame.set_axis(pd.Index([*"abcde" * 4], name="waiting")),
            ["waiting", "eruptions", "waiting.1", "month"],
        ),
        (frame.set_axis([*"abcde" * 4]), ["Unnamed: 0", *frame]),
        (frame[frame.waiting > 60], [*frame]),
    ):
        indexed.to_parquet(path)
        with pytest.warns(bm.DataWarning) if "waiting.1" in names else nullcontext():
            found = bm.read_table(path)
        assert list(found) == names and found.month[0] == frame.month[0]


def test_a_first_sheet_that_describes_the_data_is_not_taken_for_them(tmp_path):
    with pytest.raises(ValueError, match=r"'data' holds far more.*--sheet"):
        bm.read_table(CASES / "dictionary_first.xlsx")
    assert bm.read_table(CASES / "dictionary_first.xlsx", sheet="data").shape == (150, 6)
    with pd.ExcelWriter(tmp_path / "years.xlsx") as book:
        for name, rows in {
            "hidden": FRAME.T,
            "2023": FRAME[:3],
            "2024": FRAME,
            "empty": pd.DataFrame(),
        }.items():
            rows.to_excel(book, sheet_name=name, index=False)
        book.sheets["hidden"].sheet_state = "hidden"
    with pytest.warns(bm.DataWarning, match=r"\['2023', '2024'\]"):
        assert len(bm.read_table(tmp_path / "years.xlsx")) == 3


ARFF = """% The author's comment
@RELATION\t'two towns'
@attribute\t"wing length"\tinteger
@attribute 'home town' { Zürich, 'New York' , '50%' } % where
@attribute note string
@attribute seen date "yyyyMMdd"
@data
1.5,Zürich,plain,20240131
2,'New York','it\\'s, far',? % a comment
3\t'50%'\t"NA"\t20240201
{0 4, 2 sparse, 3 ?}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_arff_follows_the_specification(tmp_path, encoding):
    (tmp_path / "a.arff").write_text(ARFF, encoding)
    frame = bm.read_table(tmp_path / "a.arff", encoding=encoding)
    assert frame.drop(columns="seen").to_dict("list") == {
        "wing length": [1.5, 2, 3, 4],
        "home town": ["Zürich", "New York", "50%", "Zürich"],
        "note": ["plain", "it's, far", "NA", "sparse"],
    }
    assert frame.seen[0] == pd.Timestamp("2024-01-31") and as_table(frame).columns == ("wing length",)
    (tmp_path / "a.arff").write_text(ARFF + "5,Bern,x,?\n", encoding)
    with pytest.raises(ValueError, match=r"Bern.*line 12"):
        bm.read_table(tmp_path / "a.arff", encoding=encoding)
