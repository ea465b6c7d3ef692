import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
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
    (CLEAN.replace(",", " "), "--sep space", {"sep": "space"}, FRAME),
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
        ("a,a\n" + BODY, "share a name"),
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
