import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix import read_table, write_table

pytestmark = pytest.mark.filterwarnings("error")

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "+441234567890"]


def sheet_of(path):
    return list(openpyxl.load_workbook(path).active.iter_rows())


@pytest.mark.parametrize(
    "content", ['id,x,note\n007,1.50,NA\n010,-2e3,"a, b"\n', "id;x;note\n007;1,50;NA\n010;-2,5;a.b\n"]
)
def test_rows_are_written_as_they_were_with_new_columns(tmp_path, content):
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text(content)
    rows = read_table(source, as_text=True)
    write_table(rows.assign(cluster=[0, 1], p=[0.25, np.nan]), target, **rows.attrs)
    sep, decimal = rows.attrs["sep"], rows.attrs["decimal"]
    added = [["cluster", "p"], ["0", f"0{decimal}25"], ["1", ""]]
    expected = [sep.join([line, *more]) for line, more in zip(content.splitlines(), added, strict=True)]
    assert target.read_text().splitlines() == expected


def test_a_workbook_keeps_ids_numbers_and_dates(tmp_path):
    day = datetime.datetime(2024, 1, 31)
    write_table(
        pd.DataFrame({"id": ["007", "010"], "x": ["1.50", "-2"], "day": [day, None]}), tmp_path / "a.xlsx"
    )
    write_table(read_table(tmp_path / "a.xlsx", as_text=True), tmp_path / "b.xlsx")
    values = [[cell.value for cell in row] for row in sheet_of(tmp_path / "b.xlsx")]
    assert values == [["id", "x", "day"], ["007", 1.5, day], ["010", -2, None]]


def test_formulas_stay_text(tmp_path):
    frame = pd.DataFrame({"=name": FORMULAS, "x": -1.5})
    write_table(frame, tmp_path / "out.tsv")
    written = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    assert written["'=name"].tolist() == ["'" + text for text in FORMULAS] and (written.x == -1.5).all()
    write_table(frame, tmp_path / "out.xlsx")
    cells = [(row[0].value, row[0].data_type) for row in sheet_of(tmp_path / "out.xlsx")]
    assert cells == [(text, "s") for text in ["=name", *FORMULAS]]


@pytest.mark.parametrize(
    ("name", "message"), [("out.xlsx", "row 2 of column 'a'"), ("out.xls", "End the name")]
)
def test_a_refused_write_leaves_the_old_file(tmp_path, name, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        write_table(pd.DataFrame({"a": ["bell\a"]}), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1.10", "1.1", "2"], ".", None),
        (["007", "120", "3"], ".", None),
        (["1.2", "1.2.3", "4"], ".", None),
        (["1234567890123456", "1", "2"], ".", None),
        (["-1.397e-06", "+.5", " 3E+05"], ".", [-1.397e-06, 0.5, 3e5]),
        (["-1,397e-06", "NA", "0"], ",", [-1.397e-06, "NA", 0]),
    ],
)
def test_a_workbook_gets_numbers_or_text_by_column(tmp_path, cells, decimal, expected):
    bm.write_table(pd.DataFrame({"a": cells}), tmp_path / "a.xlsx", decimal=decimal)
    assert [row[0].value for row in sheet_of(tmp_path / "a.xlsx")[1:]] == (expected or cells)
