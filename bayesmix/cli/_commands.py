"""The commands. Each imports what it computes with only when it runs, so that help is instant."""

import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from bayesmix.cli import _flags as flags


def compare(
    source: flags.Source,
    *,
    data: flags.DataFlags,
    weights: flags.Weights = None,
    errors: flags.Errors = None,
    details: flags.Details = False,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    save: flags.Save = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a report: one HTML page.")] = None,
    groups: flags.GroupCount = None,
    components: flags.Components = "auto",
    covariance_type: Annotated[
        str | None,
        Option(metavar="TYPES", help="For both methods: such as EEE,VVV or diag, or auto for all."),
    ] = None,
    components_prior: Annotated[
        Literal["poisson", "geometric", "uniform"] | None, Option(help="The prior on their number.")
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
    """Ask how many groups a table holds, by BIC and by full Bayes."""
    from bayesmix.analysis.comparison import job
    from bayesmix.cli import _files as files
    from bayesmix.cli import _results as results

    rows = files.Input.read(source, file, bool(output), data.words, weights=weights, errors=errors)
    files.check_outputs([rows.path], output=output, save=save, report=report)
    result = job.compare(
        rows.table,
        flags.component_counts(components),
        flags.covariance_types(covariance_type),
        n_groups=groups,
        n_components_prior=components_prior,
        evidence=evidence,
        loo=loo,
        sensitivity=sensitivity,
        sampler=sampler,
        **data.arguments(rows.table.columns) | rows.weights() | rows.errors() | run.arguments(),
    )
    # The answer comes first, so that a write which fails does not lose it. Nor is the fit lost if printing fails.
    try:
        shown = results.as_json(result.to_dict()) if as_json else results.summary_of(result, details)
        print(shown, flush=True)
    finally:
        if save:
            files.save(result, rows, save)
    if output:
        rows.write(results.predictions(result, rows, own_rows=True), output)
    if report:
        from bayesmix.analysis.report import write_report

        seed = ["--seed", str(result.bayes.seed_)] if run.seed is None else []
        write_report(result, report, command=shlex.join(["bayesmix", *sys.argv[1:], *seed]))


def predict(
    fit_file: flags.SavedFit,
    source: flags.Source,
    *,
    errors: flags.Errors = None,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    groups: flags.GroupCount = None,
    file: flags.FileFlags,
) -> None:
    """Give each row its cluster and group, or its class, from a saved fit.

    The rows are printed as CSV, unless --output or --json is given.
    """
    from bayesmix.cli import _files as files
    from bayesmix.cli import _results as results

    fit = results.load_fit(fit_file)
    estimator = results.estimator_of(fit)
    rows = files.Input.later(source, file, bool(output) or not as_json, estimator, errors=errors)
    files.check_outputs([fit_file, rows.path], output=output)
    predicted = results.new_predictions(fit, rows, groups)
    results.warn_if_unsettled(estimator)
    if output:
        rows.write(predicted, output)
    if as_json:
        found = {"n_rows": len(predicted), "columns": estimator.columns_}
        print(results.as_json(found | {"predictions": results.records(predicted)}))
    else:
        results.show_predictions(predicted, rows, written=output is not None)


def update(
    fit_file: flags.SavedFit,
    source: flags.Source,
    *,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="A column with the known class of some new rows.")
    ] = None,
    unlabelled: flags.Unlabelled = None,
    weights: flags.Weights = None,
    errors: flags.Errors = None,
    details: flags.Details = False,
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
    from bayesmix.cli import _files as files
    from bayesmix.cli import _results as results
    from bayesmix.cli._updating import updated

    fit_file.expanduser().stat()  # a mistyped name should not leave a lock file
    files.check_outputs([], save=(target := save or fit_file))
    with files.in_turn(target):
        fit = results.load_fit(fit_file)
        estimator = results.estimator_of(fit).set_params(**flags.unlabelled_mark(unlabelled))
        rows = files.Input.later(source, file, bool(output), estimator, label, weights=weights, errors=errors)
        files.check_outputs([fit_file, rows.path], output=output)
        files.check_outputs([rows.path], output=output, save=target)
        fit = updated(fit, rows, label, run, replacing=save is None)
        result: str = results.summary_of(fit, details)
        if as_json:
            result = results.as_json({"n_rows_added": len(rows.table), **results.mixture_as_dict(fit)})
        if output:
            rows.write(results.predictions(fit, rows), output)
        # The save comes last, so that a command which failed can be run again without counting its rows twice.
        files.save_and_print(fit, target, result)


def classify(
    train: Annotated[
        str, Argument(metavar="TRAIN", help="A file or data set whose rows have known classes.")
    ],
    *,
    label: Annotated[
        str,
        Option(metavar="COLUMN", help="The column of classes. Rows where it is empty inform the fit too."),
    ],
    unlabelled: flags.Unlabelled = None,
    predict: Annotated[str | None, Option(metavar="FILE", help="Rows to classify.")] = None,
    data: flags.DataFlags,
    weights: flags.Weights = None,
    errors: flags.Errors = None,
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    save: flags.Save = None,
    folds: Annotated[int, flags.count(0, "Folds of cross-validation, or 0 for none.")] = 5,
    inference: Annotated[
        Literal["bayes", "em"], Option(help="em is faster, and more overconfident.")
    ] = "bayes",
    components: flags.Components = "auto",
    covariance_type: Annotated[
        str, Option(metavar="TYPES", help="Such as EEE,VVV or diag. With -k 1, EEE is LDA and VVV is QDA.")
    ] = "auto",
    class_prior: Annotated[str | None, flags.formed("--class-prior", "Known class proportions")] = None,
    max_iter: Annotated[int | None, flags.count(1, "The most steps of EM.")] = None,
    run: flags.RunFlags,
    file: flags.FileFlags,
) -> None:
    """Learn known classes, and classify new rows.

    The scores are cross-validated. --output writes the rows of --predict, or without it those of TRAIN.
    """
    from bayesmix.cli import _files as files
    from bayesmix.cli import _results as results
    from bayesmix.estimators.classifier.estimator import MixtureDiscriminant
    from bayesmix.estimators.classifier.scores import cross_validate

    if folds == 1:
        raise ValueError("--folds must be 2 or more, or 0 for no cross-validation.")
    words = [*data.words, label]
    known = files.Input.read(train, file, bool(output) and not predict, words, weights=weights, errors=errors)
    asked = known if predict is None else files.Input.read(predict, file, True, data.words, errors=errors)
    files.check_outputs([known.path, asked.path], output=output, save=save)
    y, X, about_rows = known.labels(label), known.table.drop(columns=label), known.weights() | known.errors()
    arguments = data.arguments(known.table.columns) | run.arguments() | flags.given(max_iter=max_iter)
    for flag in ("columns", "categorical"):
        if label in (arguments[flag] or ()):
            raise ValueError(f"{label!r} holds the classes, so it cannot be among --{flag}.")

    fit = MixtureDiscriminant(
        flags.component_counts(components),
        flags.covariance_types(covariance_type),
        inference=inference,
        class_prior=_class_prior(class_prior, y.dropna().unique()),
        **flags.unlabelled_mark(unlabelled),
        **arguments,
    ).fit(X, y, **about_rows)
    if save:
        files.save(fit, known, save)
    # Before the folds, which take several times as long as the fit, so that a wrong file is refused early.
    predicted = None if predict is None else results.new_predictions(fit, asked)
    if output:
        asked.write(results.predictions(fit, known) if predicted is None else predicted, output)
    options: dict[str, Any] = {"random_state": fit.seed_, "n_jobs": run.jobs, "progress": run.progress}
    scores = cross_validate(fit, X, y, folds=folds, **options, **about_rows) if folds else None

    if as_json:
        rows = {} if predicted is None else {"predictions": results.records(predicted)}
        print(results.as_json(results.classifier_as_dict(fit, label, scores, folds) | rows))
        return
    heading = f"Cross-validated in {folds} folds, which is what to expect on new rows:"
    print(results.summary_of(fit, further=[heading, *scores.blocks()] if scores else []))
    if predicted is not None:
        print(f"\nPredictions for {asked.path.name}:")
        results.show_predictions(predicted, asked, written=output is not None)


def _class_prior(text: str | None, classes: Any) -> Any:
    if text is None or text == "uniform":
        return text
    shares = flags.parsed("--class-prior", text, by_name=float)
    by_name = {str(label): label for label in classes}
    return {by_name.get(name, name): shares[name] for name in shares} if isinstance(shares, dict) else None


def datasets() -> None:
    """List the data sets that can be named in place of a file."""
    from bayesmix.datasets import credit, names

    for name in names():
        print(textwrap.fill(credit(name), 100, initial_indent=f"{name:10}", subsequent_indent=" " * 10))
