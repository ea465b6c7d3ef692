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
    unlabelled: flags.Unlabelled = None,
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
    from bayesmix.cli import _results as results
    from bayesmix.cli import _saving as saving
    from bayesmix.cli import _updating as updating
    from bayesmix.cli._tables import Input, check_outputs

    fit_file.expanduser().stat()  # a mistyped name should not leave a lock file
    rows, target = Input.read(source, file, keep_cells=output is not None), save or fit_file
    check_outputs([fit_file, rows.path], output=output)
    check_outputs([rows.path], output=output, save=target)
    labels = None if label is None else rows.labels(label)
    with saving.in_turn(target):
        fit = results.load_fit(fit_file)
        results.estimator_of(fit).set_params(**flags.unlabelled_mark(unlabelled))
        fit = updating.updated(fit, rows.rows_for(results.estimator_of(fit), label), labels, run)
        result: str = results.summary_of(fit)
        if as_json:
            result = results.as_json({"n_rows_added": len(rows.table), **updating.as_dict(fit)})
        if output:
            rows.write(results.predictions(fit, rows), output)
        # The save comes last, so that a command which failed can be run again without counting its rows twice.
        saving.save_and_print(fit, target, result)
