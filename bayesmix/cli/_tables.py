"""A command's input table, and the files that it writes."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import pandas as pd

from bayesmix import datasets
from bayesmix.cli._flags import FileFlags
from bayesmix.core.atomic import atomic_path, temporary_folder
from bayesmix.core.exceptions import warn
from bayesmix.core.summary import listing
from bayesmix.data.files import read_table, write_table


@dataclass(frozen=True)
class Input:
    """A table indexed by its file's row numbers, and if they are to be written back, its `cells` as they were."""

    path: Path
    table: pd.DataFrame
    cells: pd.DataFrame | None

    @classmethod
    def read(cls, source: str, flags: FileFlags, *, keep_cells: bool) -> Self:
        path = _locate(source)
        table = read_table(path, number_rows=True, **flags.arguments())
        cells = read_table(path, number_rows=True, as_text=True, **flags.arguments()) if keep_cells else None
        return cls(path, table, cells)

    def rows_for(self, fit: Any, label: str | None = None) -> pd.DataFrame:
        """The table as a saved fit is to read it: by name, or by position if the file has no header."""
        table = self.table if label is None else self.table.drop(columns=label)
        headless = list(self.table) == [f"x{position}" for position in range(self.table.shape[1])]
        if headless and not {*fit.columns_, *fit.categories_} <= set(table):
            return table.set_axis(range(table.shape[1]), axis=1)
        return table

    def labels(self, name: str) -> pd.Series:
        """A column of classes, with None where a row has no label."""
        if name not in self.table:
            raise ValueError(
                f"{self.path.name} has no column {name!r} for --label. Its columns are "
                f"{listing(map(repr, self.table), 30)}."
            )
        # An empty cell makes floats of whole numbers, and class 1 should not become 1.0.
        known = [
            int(label) if isinstance(label, float) and label.is_integer() else label
            for label in self.table[name].dropna().tolist()
        ]
        if any(isinstance(label, str) for label in known):
            known = list(map(str, known))
        labels = pd.Series([None] * len(self.table), self.table.index, dtype=object)
        labels[self.table[name].notna()] = pd.array(known, dtype=object)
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


class _Rehearsed(Exception):
    """Leaves an atomic write before it replaces anything."""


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
        with suppress(_Rehearsed), atomic_path(path) as temporary:
            if flag == "output":
                write_table(pd.DataFrame({"cluster": [0]}), temporary)
            raise _Rehearsed


def _same_file(first: Path, second: Path) -> bool:
    first, second = first.expanduser().resolve(), second.expanduser().resolve()
    return first.samefile(second) if first.exists() and second.exists() else first == second
