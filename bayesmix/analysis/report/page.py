"""Filling the template, and writing it."""

import os
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bayesmix.analysis.comparison.text import (
    differences,
    group_counts_as_text,
    models_as_text,
    table_as_text,
    type_key,
)
from bayesmix.analysis.report import pictures, recipe, tables
from bayesmix.core.atomic import atomic_path
from bayesmix.core.summary import count_of, listing
from bayesmix.estimators.base import result_of
from bayesmix.plot.marks import DOUBTFUL
from bayesmix.plot.view import Compared
from bayesmix.posterior.groups.result import clusters_of, diagnosis, is_bayesian

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison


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
    return {
        "result": result,
        "bayes": bayes,
        "groups": groups,
        "from_posterior": is_bayesian(groups),
        "n_clusters": clusters_of(groups).count,
        "group_counts": group_counts_as_text(result),
        "group_diagnosis": diagnosis(bayes.groups()),
        "type_key": type_key(result).splitlines(),
        "em": result.em,
        "parts": clusters_of(groups).schema.component_name,
        "count_of": count_of,
        "differences": differences(result),
        "counts": table_as_text(result),
        "models": models_as_text(result),
        "pictures": pictures.of(result),
        "sizes": tables.sizes(groups),
        "profiles": tables.profiles(groups),
        "categories": tables.categories(groups),
        "overlap": tables.overlap(result),
        "strays": listing(result.index[groups.strays], 15),
        "sure": f"{1 - DOUBTFUL:.0%}",
        "n_uncertain": len(tables.doubtful_rows(groups)),
        "uncertain": tables.uncertain_rows(result),
        "convergence": tables.convergence(result),
        "run": result_of(bayes).posterior.draws.log_likelihood.shape,
        "columns": tables.columns(result),
        "prior": tables.prior(result),
        "count_prior": tables.count_prior(result),
        "code": recipe.code(result),
        "versions": recipe.versions(),
    }
