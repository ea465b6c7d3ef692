"""Each format of file, opened by its library."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.core.summary import listing
from bayesmix.data.file_cells import SAMPLE_ROWS

_COMPRESSED = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_FAR_MORE = 3  # a sheet with this many times the first one's cells or numbers is plainly the main one
_ARFF_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_JAVA_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}


class TypedFile(NamedTuple):
    """A file that states its columns' names and types.

    `codes` is empty where the file declares a cell missing, and `cells` has the code that stands there. `labels`
    gives, by column, the words for some codes.
    """

    codes: pd.DataFrame
    cells: pd.DataFrame
    labels: dict[str, dict[Any, str]]


def _unpacked(path: Path) -> tuple[bytes, str]:
    """The contents of a file or of the one file in an archive, and the suffix that gives their format."""
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED:
        with _COMPRESSED[suffix].open(path) as stream:
            return stream.read(), Path(path.stem).suffix.lower()
    if suffix != ".zip":
        return path.read_bytes(), suffix
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own, most of them in a folder __MACOSX.
        names = [name for name in archive.namelist() if not re.search(r"__MACOSX/|(^|/)\.[^./]|/$", name)]
        if len(names) != 1:
            raise ValueError(f"It must hold one file, but it has {names}. Unpack the one with the table.")
        return archive.read(names[0]), Path(names[0]).suffix.lower()


def _text(content: bytes, encoding: str) -> str:
    """With Unix line ends, and no byte-order mark."""
    return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")


def _workbook(content: bytes, *, values: bool) -> Any:
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(content), read_only=True, data_only=values)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record the wrong ones
    return closing(book)


def _size(rows: list[tuple[Any, ...]]) -> tuple[int, int]:
    """How many cells are filled, and how many hold numbers."""
    kinds = [cell.data_type for row in rows for cell in row if cell.value is not None]
    return len(kinds), kinds.count("n")


def _check_first_sheet(rows: list[tuple[Any, ...]], sheets: list[Any]) -> None:
    """The first sheet is often a cover or a list of the variables. One with the same header is a table like the rest."""
    (n_cells, n_numbers), filled = _size(rows), [sheets[0].title]
    for sheet in sheets[1:]:
        others = list(islice(sheet.iter_rows(), _FAR_MORE * len(rows) + SAMPLE_ROWS))
        cells, numbers = _size(others)
        larger = cells / _FAR_MORE > n_cells or numbers > max(_FAR_MORE * n_numbers, n_cells / 2)
        if larger and not (n_cells and [*map(_cell_value, rows[0])] == [*map(_cell_value, others[0])] != []):
            raise ValueError(
                f"Its sheet {sheet.title!r} holds far more data than the first, {sheets[0].title!r}. Choose one "
                f"of {[each.title for each in sheets]} with --sheet."
            )
        filled += [sheet.title] * bool(cells)
    if len(filled) > 1:
        warn(f"Read the first of the sheets {filled}. Choose another with --sheet.", DataWarning)


def _cell_value(cell: Any) -> Any:
    if cell.data_type == "e" and cell.value != "#N/A":
        return "#ERROR"  # a word, so that #DIV/0! does not pass for a missing value
    # Some programs save 3 as 3.0. Python writes a larger whole number with an exponent, and that stays.
    return int(cell.value) if isinstance(cell.value, float) and repr(cell.value)[-2:] == ".0" else cell.value


def _is_blank(cell: Any) -> bool:
    return cell.value is None and cell.data_type == "n"  # a formula that gave empty text has another type


def _read_sheet(content: bytes, sheet: str | int | None) -> pd.DataFrame:
    """The cells of one sheet of a workbook: by default, the first that is not hidden."""
    with _workbook(content, values=True) as book:
        names = [each.title for each in book.worksheets]
        shown = [each for each in book.worksheets if each.sheet_state == "visible"]
        if sheet is not None and sheet not in names and sheet not in range(len(names)):
            raise ValueError(f"It has no sheet {sheet!r}. Choose one of {names} with --sheet.")
        name = shown[0].title if sheet is None else sheet if isinstance(sheet, str) else names[sheet]
        rows = list(book[name].iter_rows())
        if sheet is None and len(shown) > 1:
            _check_first_sheet(rows, shown)
    if blank := [(i, j) for i, row in enumerate(rows) for j, cell in enumerate(row) if _is_blank(cell)]:
        with _workbook(content, values=False) as book:
            formulas = list(book[name].iter_rows())
        if uncached := [formulas[row][at].coordinate for row, at in blank if formulas[row][at].value]:
            warn(
                f"The formula in cell {listing(uncached)} has no cached value, so it reads as empty. Open the "
                "workbook in a spreadsheet program and save it, which computes its formulas.",
                DataWarning,
            )
    cells = pd.DataFrame(
        [dict(enumerate(map(_cell_value, row))) for row in rows], range(1, len(rows) + 1), dtype=object
    )
    return cells.mask(cells.isna(), "")


def _plain_arff(text: str) -> tuple[str, list[str | None]]:
    """ARFF without what liac-arff lacks (tabs, dates, comments after data), and each attribute's date format."""
    formats: list[str | None] = []

    def attribute(match: re.Match[str]) -> str:
        date = re.fullmatch(r"(?i)date\b\s*(.*)", match[2])
        formats.append(date and (re.sub("['\"]", "", date[1]) or "ISO8601"))
        # In ARFF an integer is any number, but the library would cut off its fraction.
        kind = "string" if date else re.sub(r"(?i)^integer.*", "real", match[2])
        return f"@attribute {match[1]} " + re.sub(rf"({_ARFF_QUOTED})|\s+(?=[,}}])", r"\1", kind)

    text = re.sub(rf"({_ARFF_QUOTED})|%.*", r"\1", text)
    text = re.sub(r"(?im)^[ \t]*@relation\b.*", "@relation table", text)
    text = re.sub(rf"(?im)^[ \t]*@attribute\s+({_ARFF_QUOTED}|[^\s{{]+)\s*(.*\S)", attribute, text)
    between_cells = rf"({_ARFF_QUOTED}|\{{.*)|(?<=[^\s,]) *\t[ \t]*(?=[^\s,])"
    return re.sub(between_cells, lambda match: match[1] or ",", text), formats


def _read_arff(content: bytes, encoding: str) -> TypedFile:
    import arff

    text, date_formats = _plain_arff(_text(content, encoding))
    try:
        found = arff.load(io.StringIO(text))
    except arff.ArffException as error:
        raise ValueError(f"It is not valid ARFF: {error}") from None
    frame = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
    for (name, kind), pattern in zip(found["attributes"], date_formats, strict=True):
        if kind != "STRING":
            frame[name] = frame[name].astype("category" if isinstance(kind, list) else float)
        elif pattern:
            pattern = re.sub("y+|M+|d+|H+|m+|s+", lambda field: _JAVA_DATE_FIELDS.get(field[0], "?"), pattern)
            with suppress(ValueError):  # dates in any other form stay text
                frame[name] = pd.to_datetime(frame[name], format=pattern)
    return TypedFile(frame, frame, {})


def _read_parquet(content: bytes, encoding: str) -> TypedFile:
    from pyarrow.parquet import ParquetFile

    # Whole numbers beside a null would otherwise be floats, which lose the last digits of a long ID.
    frame = ParquetFile(io.BytesIO(content)).read().to_pandas(integer_object_nulls=True)
    for position, name in reversed(list(enumerate(frame.index.names))):
        level = frame.index.get_level_values(position)
        is_column = level.equals(pd.Index(frame.get(name, [])))
        if (name is not None or level.dtype.kind not in "iu") and not is_column:
            name = f"Unnamed: {position}" if name is None else name
            frame.insert(0, name, level.array, allow_duplicates=True)
    return TypedFile(frame, frame, {})


def _read_stata(content: bytes, encoding: str) -> TypedFile:
    with pd.read_stata(io.BytesIO(content), convert_categoricals=False, iterator=True) as reader:
        frame, sets = reader.read(), reader.value_labels()
        # Variables share sets of labels, and pandas has no public name for which has which.
        labels = {name: sets.get(used, {}) for name, used in zip(frame, reader._lbllist, strict=True)}
    return TypedFile(frame.replace("", None), frame, labels)


def _read_spss(content: bytes, encoding: str) -> TypedFile:
    from pyreadstat import read_sav

    stated = None if encoding == "utf-8-sig" else encoding  # by default, the one that the file declares
    cells, about = read_sav(io.BytesIO(content), user_missing=True, encoding=stated)
    codes = read_sav(io.BytesIO(content), encoding=stated)[0] if about.missing_ranges else cells
    return TypedFile(codes.replace("", None), cells, about.variable_value_labels)


_TYPED_READERS = {
    ".arff": _read_arff,
    ".parquet": _read_parquet,
    ".dta": _read_stata,
    ".sav": _read_spss,
    ".zsav": _read_spss,
}


def read_file(path: Path, sheet: str | int | None, encoding: str) -> TypedFile | pd.DataFrame | str:
    """A typed table, the cells of a sheet, or else text."""
    path.open("rb").close()  # the system's own errors are clearer than a library's
    try:
        content, suffix = _unpacked(path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _read_sheet(content, sheet)
        return _TYPED_READERS.get(suffix, _text)(content, encoding)
    except ImportError as error:
        raise ImportError(f'Reading {path.name} needs an extra: pip install "bayesmix[formats]"') from error
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding} text ({error}). If it is text, name its encoding with --encoding, such as cp1252 "
            f"or utf-16. Other files must end in .xlsx, {', '.join(_TYPED_READERS)}."
        ) from None
    except (ValueError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has errors of its own
        raise ValueError(f"It is damaged, or unsupported ({error}). Save it as .xlsx or UTF-8 CSV.") from None
