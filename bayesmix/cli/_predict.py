"""`bayesmix predict`."""

from bayesmix.cli import _flags as flags


def predict(
    fit_file: flags.SavedFit,
    source: flags.Source,
    *,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    groups: flags.GroupCount = None,
    file: flags.FileFlags,
) -> None:
    """Give each row its cluster and group, or its class, from a saved fit.

    The rows are printed as CSV, unless --output or --json is given.
    """
    from bayesmix.cli import _results as results
    from bayesmix.cli._tables import Input, check_outputs

    fit = results.load_fit(fit_file)
    rows = Input.read(source, file, keep_cells=output is not None or not as_json)
    check_outputs([fit_file, rows.path], output=output)
    predicted = results.new_predictions(fit, rows, groups)
    results.warn_if_unsettled(fit)
    if output:
        rows.write(predicted, output)
    if as_json:
        columns = results.estimator_of(fit).columns_
        found = {"n_rows": len(predicted), "columns": columns, "predictions": results.records(predicted)}
        print(results.as_json(found))
    else:
        results.show_predictions(predicted, rows, written=output is not None)
