"""A comparison as one web page that needs no other file: its pictures, its template, and writing it."""

import os
from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rcParams, style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bayesmix import plot
from bayesmix.analysis.comparison import text
from bayesmix.analysis.report import recipe, tables
from bayesmix.core.atomic import atomic_path
from bayesmix.core.summary import count_of, listing
from bayesmix.estimators.base import result_of
from bayesmix.plot.view import Compared
from bayesmix.posterior.groups.result import clusters_of, is_bayesian

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

_DPI = 144  # one and a half pixels for each of the page's


def write_report(
    comparison: "Comparison", path: str | os.PathLike[str], *, command: str | None = None
) -> None:
    """Write the report. If that fails or is interrupted, whatever was at `path` is untouched.

    Parameters
    ----------
    comparison : what `compare` returned, or `load` read
    path : the HTML file
    command : str, optional
        The command line that made the comparison, to show beside the code that repeats it.
    """
    if not isinstance(comparison, Compared):
        raise TypeError(f"A report needs what bm.compare returns, not {type(comparison).__name__}.")
    pages = Environment(
        loader=PackageLoader("bayesmix.analysis.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The path is checked first, so that a mistake in it costs no drawing.
    with atomic_path(path) as temporary:
        page = pages.get_template("report.html").render(_contents(comparison), command=command)
        # A file name in `command` may hold bytes that are not UTF-8.
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _contents(result: "Comparison") -> dict[str, Any]:
    bayes, groups = result.bayes, result.groups
    # A doubt about the chains' length is listed by its finding, since all of them share one remedy.
    mixing = [note for note in result.notes if note.topic == "mixing"]
    routine = [note for note in result.notes if note.routine]
    return {
        "result": result,
        "groups": groups,
        "schema": result_of(bayes).schema,
        "from_posterior": is_bayesian(groups),
        "n_clusters": clusters_of(groups).count,
        "run": result_of(bayes).posterior.draws.log_likelihood.shape,
        "warnings": [note for note in result.notes if note not in mixing + routine],
        "mixing": [note.values for note in mixing],
        "routine": routine,
        "text": text,
        "tables": tables,
        "recipe": recipe,
        "count_of": count_of,
        "listing": listing,
        "picture": lambda name: _picture(name, result),
    }


def _picture(name: str, result: "Comparison") -> dict[str, Any]:
    """One of `bm.plot` as the attributes of an image."""
    # The user's style is set aside and then put back, all but the font, which their column names may need.
    fonts = {"font.family": rcParams["font.family"], "font.sans-serif": rcParams["font.sans-serif"]}
    with style.context(["default", fonts]):
        figure, file = Figure((0, 0), _DPI, layout="tight"), BytesIO()
        getattr(plot, name)(result.groups if name == "profiles" else result, ax=figure)
        # `savefig` would draw it twice, and a constrained layout measure it twice.
        FigureCanvasAgg(figure).print_png(file, metadata={"Software": None})
    width, height = (figure.get_size_inches() * 96).round().astype(int)
    return {
        "src": f"data:image/png;base64,{b64encode(file.getvalue()).decode()}",
        "width": width,
        "height": height,
    }
