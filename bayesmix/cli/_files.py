"""The files of a command: its input table, the rows that it writes, and its saved fit."""

import atexit
import signal
import sys
import warnings
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bayesmix import datasets, storage
from bayesmix.cli._flags import FileFlags, given, parsed
from bayesmix.cli._running import discard
from bayesmix.core.atomic import check_writable, locked, temporary_folder
from bayesmix.core.exceptions import BayesmixWarning, warn
from bayesmix.core.summary import listing
from bayesmix.data.file_writing import check_suffix, write_table
from bayesmix.data.files import read_table

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Input:
    """A table indexed by its file's row numbers, and if they are to be written back, its `cells` as they were.

    `reading` has the flags that say what the cells mean: --na, --weights and --errors. A fit that a command saves
    keeps them as `table_flags_`, for later tables.
    """

    path: Path
    table: pd.DataFrame
    cells: pd.DataFrame | None
    reading: dict[str, Any]

    @classmethod
    def read(
        cls, source: str, flags: FileFlags, keep_cells: bool, words: Collection[Any], **reading: Any
    ) -> Self:
        """`words` names the columns of text that will be used. How the others were read is of no concern."""
        path, na = _locate(source), sorted({*(reading.get("na") or ()), *(flags.na or ())})
        options: dict[str, Any] = replace(flags, na=na).arguments() | {"number_rows": True}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = read_table(path, **options)
        for note in (each.message.args[0] for each in caught if isinstance(each.message, BayesmixWarning)):
            if getattr(note, "topic", "") != "word" or note.values["column"] in words:
                warn(note)
        cells = read_table(path, as_text=True, **options) if keep_cells else None
        return cls(path, table, cells, given(**reading | {"na": na or None}))

    @classmethod
    def later(
        cls, source: str, flags: FileFlags, keep_cells: bool, fit: Any, label: Any = None, **reading: Any
    ) -> Self:
        """A table for a saved fit, read as its first was."""
        reading = getattr(fit, "table_flags_", {}) | given(**reading)
        return cls.read(source, flags, keep_cells, [*fit.categories_, label], **reading)

    def rows_for(self, fit: Any, label: str | None = None) -> pd.DataFrame:
        """The table as a saved fit is to read it: by name, or by position if the file has no header."""
        table = self.table if label is None else self.table.drop(columns=label)
        headless = list(self.table) == [f"x{position}" for position in range(self.table.shape[1])]
        if headless and not {*fit.columns_, *fit.categories_} <= set(table):
            return table.set_axis(range(table.shape[1]), axis=1)
        return table

    def _known(self, name: str, flag: str) -> str:
        if name not in self.table:
            raise ValueError(
                f"{self.path.name} has no column {name!r} for {flag}. Its columns are "
                f"{listing(map(repr, self.table), 30)}."
            )
        return name

    def weights(self) -> dict[str, Any]:
        """As an argument of `fit`, if there are any."""
        name = self.reading.get("weights", "none")
        return {} if name == "none" else {"sample_weight": self._known(name, "--weights (or give none)")}

    def errors(self) -> dict[str, Any]:
        """As an argument of `fit` or `predict`, if there are any."""
        names = parsed("--errors", self.reading.get("errors", "none"), by_name=str)
        for name in names.values() if isinstance(names, dict) else ():
            self._known(name, "--errors (or give none)")
        return given(errors=names)

    def labels(self, name: str) -> pd.Series:
        """A column of classes, with None where a row has no label."""
        column = self.table[self._known(name, "--label")]
        # An empty cell makes floats of whole numbers, and class 1 should not become 1.0.
        known = [
            int(each) if isinstance(each, float) and each.is_integer() else each
            for each in column.dropna().tolist()
        ]
        if any(isinstance(label, str) for label in known):
            known = list(map(str, known))
        labels = pd.Series([None] * len(column), column.index, dtype=object)
        labels[column.notna()] = pd.array(known, dtype=object)
        return labels

    def write(self, results: pd.DataFrame, path: Path) -> None:
        """Write the rows as they were, with `results` beside them."""
        assert self.cells is not None
        results = self._without_clashes(results)
        sep, suffix = self.cells.attrs["sep"], path.suffix.lower()
        if suffix == ".tsv" or (suffix == ".csv" and sep in ("\t", " ")):
            sep = None
        rows = pd.concat([self.cells, results.round(10)], axis=1)
        write_table(rows, path, sep=sep, decimal=self.cells.attrs["decimal"])

    def _without_clashes(self, results: pd.DataFrame) -> pd.DataFrame:
        """Many tables have a column called group, so a clash on that name renames no other."""
        taken = [name for name in results if name in self.table]
        if not taken:
            return results
        renamed, prefix = taken if taken == ["group"] else list(results), "bayesmix_"
        while any(prefix + str(name) in self.table for name in renamed):
            prefix += "new_"
        which = f"one is {prefix}group" if renamed == ["group"] else f"columns begin with {prefix}"
        warn(f"{self.path.name} already has a column {taken[0]!r}, so the added {which}")
        return results.rename(columns={name: prefix + str(name) for name in renamed})

    def show(self, results: pd.DataFrame) -> None:
        """The same on standard output, which may well be sent to a file and opened in a spreadsheet."""
        if sys.stdout is None:
            raise OSError("Standard output is closed. Name a file with --output.")
        with temporary_folder() as folder:
            self.write(results, folder / "rows")
            content = (folder / "rows").read_bytes()
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if source in datasets.names():
        return Path(str(files(datasets) / f"{source}.csv"))
    if path.exists():
        raise ValueError(
            f"{path} is a {'folder' if path.is_dir() else 'pipe or a device'}. Name an ordinary file."
        )
    raise ValueError(
        f"There is no file or data set {source!r}. The data sets are {listing(datasets.names(), 30)}."
    )


def check_outputs(inputs: Iterable[Path], **outputs: Path | None) -> None:
    """Fail now, and not after a long fit, if a flag names a file that cannot or must not be written."""
    taken = dict.fromkeys(inputs, "an input")
    for flag, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            if _same_file(path, other):
                raise ValueError(f"--{flag} {path} would overwrite {role}. Choose another name.")
        taken[path] = f"the file of --{flag}"
        check_writable(path)
        if flag == "output":
            check_suffix(path)


def _same_file(first: Path, second: Path) -> bool:
    first, second = first.expanduser().resolve(), second.expanduser().resolve()
    return first.samefile(second) if first.exists() and second.exists() else first == second


def in_turn(path: Path) -> AbstractContextManager[None]:
    """Wait until no other command is changing the fit at `path`, and make others wait."""
    return locked(
        path, lambda: print(f"Waiting for another command that is changing {path}.", file=sys.stderr)
    )


def save(fit: Any, source: Input, path: Path) -> None:
    getattr(fit, "bayes", fit).table_flags_ = source.reading
    with in_turn(path):
        storage.save(fit, path)


def save_and_print(fit: Any, path: Path, result: str) -> None:
    """Once the save has succeeded nothing fails the command, since a rerun would count its rows twice."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
    try:
        storage.save(fit, path)
        for number in _STOP_SIGNALS:
            atexit.register(signal.signal, number, signal.SIG_IGN)  # the interpreter takes a moment to end
        _print_if_possible(result, f"Warning: The rows were added to {path}, but the result was not printed.")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print_if_possible(result: str, otherwise: str) -> None:
    for text, stream in ((result, sys.stdout), (otherwise, sys.stderr)):
        try:
            for number in _STOP_SIGNALS:  # a pipe that nobody reads must not hold the command for ever
                signal.signal(number, signal.default_int_handler)
            print(text, file=stream, flush=True)
            return
        except (OSError, KeyboardInterrupt):
            discard(stream)
