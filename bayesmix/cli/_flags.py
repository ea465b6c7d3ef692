"""The flags that several commands share. None leaves a choice to the library."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_WORDS = {"auto": "auto", "none": None}
_FORMS = {
    "--rounding": "auto, none, a step, or as in age=1,mass=5",
    "--censoring": "auto, none, or low:high as in lead=0.5:,score=1:5",
    "--reduce": "auto, none, or a number",
    "--errors": "none, or as in age=age_error,mass=mass_sd",
    "--class-prior": "uniform, or as in a=0.9,b=0.1",
}


def count(least: int, meaning: str, *names: str) -> Any:
    return Option(*names, min=least, metavar="N", help=meaning)


def formed(flag: str, meaning: str) -> Any:
    """An option whose value `parsed` reads."""
    return Option(flag, metavar="VALUE", help=f"{meaning}: {_FORMS[flag]}.")


Source = Annotated[
    str, Argument(metavar="FILE_OR_DATASET", help="A file of rows, or a name from `bayesmix datasets`.")
]
SavedFit = Annotated[Path, Argument(metavar="FIT", help="A file that --save or bayesmix.save wrote.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write the labelled rows: .csv, .tsv or .xlsx."),
]
Save = Annotated[Path | None, Option(metavar="FIT", help="Save the fit, for later use.")]
Components = Annotated[
    str, Option("--components", "--n-components", "-k", metavar="COUNTS", help="3, 1-6, 2,4,8 or auto.")
]
GroupCount = Annotated[int | None, count(1, "A number of groups that you know.", "--groups", "--n-groups")]
Details = Annotated[bool, Option("--details", help="Print a comparison's tables and diagnostics too.")]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="How many times each row counts.")]
Errors = Annotated[str | None, formed("--errors", "Columns of standard errors")]
Unlabelled = Annotated[
    str | None, Option(metavar="LABEL", help="What else marks a row with no class, such as -1; or none.")
]


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


@dataclass(frozen=True)
class FileFlags:
    sep: Annotated[str | None, Option(metavar="CHAR", help="The separator, or tab or space.")] = None
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, Option(metavar="CHAR", help="The mark that groups digits.")] = None
    header: Annotated[
        bool | None,
        Option("--header/--no-header", show_default=False, help="Whether the first row holds names."),
    ] = None
    skip_rows: Annotated[int, count(0, "Rows to pass over at the top.")] = 0
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252, if not UTF-8.")] = None
    na: Annotated[
        list[str] | None, Option(metavar="TEXT", help="What else marks a missing cell. May be repeated.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `read_table`."""
        return given(**vars(self) | {"na": None}, na_values=self.na)


@dataclass(frozen=True)
class DataFlags:
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="The columns to use. By default, every measurement.")
    ] = None
    categorical: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns of categories, in words or codes, to use too.")
    ] = None
    screen: Annotated[
        bool, Option(help="Set aside ID, constant and collinear columns, gross outliers and copies of rows.")
    ] = True
    rounding: Annotated[str, formed("--rounding", "What values were rounded to")] = "auto"
    censoring: Annotated[str, formed("--censoring", "Floors and ceilings")] = "auto"
    log_columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to fit on a log scale; or auto, or none.")
    ] = None
    reduce: Annotated[str | None, formed("--reduce", "The leading directions to fit in")] = None

    @property
    def words(self) -> list[str]:
        return [name for text in self.categorical or () for name in (text, *split(text))]

    def arguments(self, names: Collection[str]) -> dict[str, Any]:
        """For a fit of a table whose columns have these `names`."""

        def listed(texts: list[str] | None) -> list[str] | None:
            # A name may itself hold a comma.
            parts = ([text] if text in names else split(text) for text in texts or ())
            return [name for each in parts for name in each] or None

        found = {
            "columns": listed(self.columns),
            "categorical": listed(self.categorical),
            "screen": self.screen,
            "rounding": parsed("--rounding", self.rounding, float, by_name=float),
            "censoring": parsed("--censoring", self.censoring, by_name=_ends),
        }
        if logged := listed(self.log_columns):
            is_word = len(logged) == 1 and logged[0] not in names
            found["log_columns"] = _WORDS.get(logged[0].lower(), logged) if is_word else logged
        if self.reduce is not None:
            found["reduce"] = parsed("--reduce", self.reduce, int)
        return found


@dataclass(frozen=True)
class RunFlags:
    draws: Annotated[int | None, count(1, "Draws that each chain keeps.")] = None
    tune: Annotated[int | None, count(0, "Draws that each chain discards first.")] = None
    chains: Annotated[int | None, count(1, "Chains, started apart.")] = None
    thin: Annotated[int | None, count(1, "Sweeps to a draw.")] = None
    max_sweeps: Annotated[int | None, count(1, "The most that a chain may make to settle.")] = None
    seed: Annotated[int | None, count(0, "Makes the result repeatable.")] = None
    jobs: Annotated[int, count(-1, "Cores to use, or -1 for all.", "--jobs", "-j")] = -1
    progress: Annotated[
        bool | None,
        Option("--progress/--no-progress", show_default=False, help="By default, shown in a terminal."),
    ] = None

    def arguments(self) -> dict[str, Any]:
        if self.jobs == 0:
            raise ValueError("--jobs must be 1 or more, or -1 for all cores.")
        return given(**vars(self) | {"seed": None, "jobs": None}, random_state=self.seed, n_jobs=self.jobs)


def split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def component_counts(text: str) -> int | list[int] | str:
    """The value of --components, as `n_components`."""
    from bayesmix.core.limits import check_size

    if text.lower() == "auto":
        return "auto"
    counts: list[int] = []
    for part in split(text) or [""]:
        ends = re.fullmatch(r"(\d+)(?: *- *(\d+))?", part)
        low, high = (int(ends[1]), int(ends[2] or ends[1])) if ends else (0, 0)
        if not 1 <= low <= high:
            raise ValueError(
                f"--components {text!r} must be a count from 1 up, a range such as 1-6, a list, or auto."
            )
        check_size(n_components=high)
        counts += range(low, high + 1)
    return counts[0] if len(counts) == 1 else counts


def unlabelled_mark(text: str | None) -> dict[str, Any]:
    """The value of --unlabelled, as an estimator's argument if it was given."""
    if text is None:
        return {}
    return {
        "unlabelled": int(text) if re.fullmatch(r"-?(0|[1-9]\d*)", text) else None if text == "none" else text
    }


def covariance_types(text: str | None) -> str | list[str] | None:
    return split(text) if text and "," in text else text


def parsed(flag: str, text: str, whole: Any = None, by_name: Any = None) -> Any:
    """A value that is auto, none, what `whole` reads, or as in `a=1,b=2` a list of what `by_name` reads."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        if whole and not (by_name and "=" in text):
            return whole(text)
        pairs = [part.rsplit("=", 1) for part in split(text) or [""]]
        return {name.strip(): by_name(value.strip()) for name, value in pairs}
    except ValueError:
        raise ValueError(f"{flag} {text!r} must be {_FORMS[flag]}.") from None


def _ends(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high
