"""`bayesmix update`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bayesmix.cli import _flags as flags


def update(
    fit_file: flags.SavedFit,
    source: flags.Source,
    *,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="A column with the known class of some new rows.")
    ] = None,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    save: Annotated[Path | None, Option(metavar="FIT", help="Save here, and leave FIT as it is.")] = None,
    run: flags.RunFlags,
    file: flags.FileFlags,
) -> None:
    """Learn from more rows, and replace the saved fit.

    A recursive or decision-directed fit continues. A comparison or a Bayesian mixture is sampled again on its
    own rows and the new ones, with its prior and settings. If anything fails, FIT stays as it was.
    """
    from bayesmix import storage
    from bayesmix.cli import _results as results
    from bayesmix.cli import _updating as updating
    from bayesmix.cli._tables import Input, check_outputs

    fit = results.load_fit(fit_file)
    rows = Input.read(source, file, keep_cells=output is not None)
    check_outputs([fit_file, rows.path], output=output)
    check_outputs([rows.path], output=output, save=save or fit_file)
    labels = None if label is None else rows.labels(label)
    fit = updating.updated(fit, rows.rows_for(results.estimator_of(fit), label), labels, run)
    summary = results.summary_of(fit)
    if output:
        rows.write(results.predictions(fit, rows), output)
    # The save comes last, so that a command which failed can be run again without counting its rows twice.
    storage.save(fit, save or fit_file)
    if as_json:
        results.show_json({"n_rows_added": len(rows.table), **updating.as_dict(fit)})
    else:
        print(summary)
