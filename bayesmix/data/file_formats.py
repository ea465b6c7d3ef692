"""Each format of file, opened by its library."""

import io
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.common import get_handle
from scipy.io import arff

from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import listing

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}  # each notices a file cut short


def _read_text(path: Path, encoding: str) -> str:
    """The text, decompressed if the file's name asks for that, with Unix line ends."""
    with get_handle(
        path, "r", encoding=encoding, compression=_COMPRESSION.get(path.suffix.lower())
    ) as opened:
        return io.StringIO(opened.handle.read(), newline=None).read()


def _sheet_rows(path: Path, sheet: str | int | None, *, values: bool) -> list[tuple[Any, ...]]:
    from openpyxl import load_workbook

    with path.open("rb") as stream, closing(load_workbook(stream, read_only=True, data_only=values)) as book:
        names = [each.title for each in book.worksheets]
        if sheet is not None and sheet not in names and sheet not in range(len(names)):
            raise ValueError(f"It has no sheet {sheet!r}. Choose one of {names} with --sheet.")
        if values and sheet is None and len(names) > 1:
            warn(f"Read the first of the sheets {names}. Choose another with --sheet (sheet=).", DataWarning)
        chosen = book[sheet] if isinstance(sheet, str) else book.worksheets[sheet or 0]
        chosen.reset_dimensions()  # some programs record the wrong ones
        return list(chosen.iter_rows())


def _cell_value(cell: Any) -> Any:
    if cell.data_type == "e" and cell.value != "#N/A":
        return "#ERROR"  # a word, so that #DIV/0! does not pass for a missing value
    return int(cell.value) if isinstance(cell.value, float) and cell.value.is_integer() else cell.value


def _read_sheet(path: Path, sheet: str | int | None) -> pd.DataFrame:
    """The cells of one sheet of a workbook."""
    rows = _sheet_rows(path, sheet, values=True)
    blank = [(row, at) for row, cells in enumerate(rows) for at, cell in enumerate(cells) if _is_blank(cell)]
    formulas = _sheet_rows(path, sheet, values=False) if blank else []
    if uncached := [formulas[row][at].coordinate for row, at in blank if formulas[row][at].value]:
        warn(
            f"The formula in cell {listing(uncached)} has no cached value, so it reads as empty. Open the "
            "workbook in a spreadsheet program and save it, which computes its formulas.",
            DataWarning,
        )
    cells = pd.DataFrame([dict(enumerate(map(_cell_value, row))) for row in rows], dtype=object)
    return cells.mask(cells.isna(), "")


def _is_blank(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n"  # a formula that gave empty text has another type


def _read_arff(path: Path) -> pd.DataFrame:
    frame = pd.DataFrame(arff.loadarff(io.StringIO(_read_text(path, "utf-8-sig")))[0])
    for name in frame.select_dtypes(object):
        frame[name] = frame[name].str.decode("ascii").replace("?", None).astype("category")
    return frame


# These formats state their columns' names and types, so nothing in them is guessed.
TYPED_READERS = {
    ".arff": _read_arff,
    ".parquet": pd.read_parquet,
    ".dta": pd.read_stata,
    ".sav": pd.read_spss,
}


def read_file(path: Path, sheet: str | int | None, encoding: str) -> pd.DataFrame | str:
    """A typed table, the cells of a sheet, or else text."""
    path.open("rb").close()  # the system's own errors are clearer than a library's
    suffix = path.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _read_sheet(path, sheet)
        return TYPED_READERS.get(suffix, partial(_read_text, encoding=encoding))(path)
    except ImportError as error:
        raise ImportError(f'Reading {suffix} needs an extra: pip install "bayesmix[formats]"') from error
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding} text ({error}). Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    except (ValueError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has errors of its own
        raise ValueError(f"It is damaged, or unsupported ({error}). Save it as .xlsx or UTF-8 CSV.") from None
