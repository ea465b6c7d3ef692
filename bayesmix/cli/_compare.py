"""`bayesmix compare`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from bayesmix.cli import _flags as flags


def compare(
    source: flags.Source,
    *,
    data: flags.DataFlags,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    save: flags.Save = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a report: one HTML page.")] = None,
    groups: flags.GroupCount = None,
    components: flags.Components = "auto",
    covariance_type: Annotated[
        str | None,
        Option(
            metavar="TYPES",
            help="Such as EEE,VVV or diag, or auto for all. By default BIC tries all and the posterior averages over four.",
        ),
    ] = None,
    components_prior: Annotated[
        Literal["poisson", "geometric", "uniform"] | None,
        Option(
            help="The prior on the number of components. By default poisson, or with a type or sampler, geometric."
        ),
    ] = None,
    evidence: Annotated[bool, Option("--evidence", help="Add the log evidence of each count.")] = False,
    loo: Annotated[bool, Option("--loo", help="Add the leave-one-out score of each count.")] = False,
    sensitivity: Annotated[
        bool, Option("--sensitivity", help="Add the posterior under a wider and a narrower prior.")
    ] = False,
    sampler: Annotated[
        Literal["auto", "gibbs", "rjmcmc", "nuts"],
        Option(help="rjmcmc takes one column, and nuts one count."),
    ] = "auto",
    run: flags.RunFlags,
    file: flags.FileFlags,
) -> None:
    """Ask how many groups a table holds, by BIC and by full Bayes.

    By default 4 chains each keep 1000 draws, after discarding 500.
    """
    from bayesmix.cli._tables import Input, check_outputs

    rows = Input.read(source, file, keep_cells=output is not None)
    check_outputs([rows.path], output=output, save=save, report=report)
    counts, arguments = (
        flags.component_counts(components),
        data.arguments(rows.table.columns) | run.arguments(),
    )

    from bayesmix.analysis.comparison import job
    from bayesmix.cli import _results as results
    from bayesmix.cli import _saving as saving

    result = job.compare(
        rows.table,
        counts,
        flags.covariance_types(covariance_type),
        n_groups=groups,
        n_components_prior=components_prior,
        evidence=evidence,
        loo=loo,
        sensitivity=sensitivity,
        sampler=sampler,
        **arguments,
    )
    # The answer comes first, so that a write which fails does not lose it. Nor is the fit lost if printing fails.
    try:
        print(results.as_json(result.to_dict()) if as_json else results.summary_of(result), flush=True)
    finally:
        if save:
            saving.save(result, save)
    if output:
        rows.write(results.predictions(result, rows, own_rows=True), output)
    if report:
        from bayesmix.analysis.report import write_report

        seed = ["--seed", str(result.bayes.seed_)] if run.seed is None else []
        write_report(result, report, command=shlex.join(["bayesmix", *sys.argv[1:], *seed]))
