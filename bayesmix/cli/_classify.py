"""`bayesmix classify`."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from bayesmix.cli import _flags as flags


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
    as_json: flags.AsJson = False,
    output: flags.Output = None,
    save: flags.Save = None,
    folds: Annotated[int, Option(min=0, metavar="N", help="Folds of cross-validation, or 0 for none.")] = 5,
    inference: Annotated[
        Literal["bayes", "em"], Option(help="em is faster, and more overconfident.")
    ] = "bayes",
    components: flags.Components = "auto",
    covariance_type: Annotated[
        str, Option(metavar="TYPES", help="Such as EEE,VVV or diag. With -k 1, EEE is LDA and VVV is QDA.")
    ] = "auto",
    class_prior: Annotated[
        str | None, Option(metavar="SHARES", help="Known class proportions: uniform, or such as a=0.9,b=0.1.")
    ] = None,
    max_iter: Annotated[int | None, Option(min=1, metavar="N", help="The most steps of EM.")] = None,
    run: flags.RunFlags,
    file: flags.FileFlags,
) -> None:
    """Learn known classes, and classify new rows.

    The scores are cross-validated. --output writes the rows of --predict, or without it those of TRAIN. By
    default 4 chains each keep up to 500 draws, after discarding 200.
    """
    from bayesmix.cli import _results as results
    from bayesmix.cli import _saving as saving
    from bayesmix.cli._tables import Input, check_outputs
    from bayesmix.estimators.classifier.estimator import MixtureDiscriminant
    from bayesmix.estimators.classifier.validation import cross_validate

    if folds == 1:
        raise ValueError("--folds must be 2 or more, or 0 for no cross-validation.")
    known = Input.read(train, file, keep_cells=output is not None and predict is None)
    asked = known if predict is None else Input.read(predict, file, keep_cells=True)
    check_outputs([known.path, asked.path], output=output, save=save)
    y, X = known.labels(label), known.table.drop(columns=label)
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
    ).fit(X, y)
    if save:
        saving.save(fit, save)
    # Before the folds, which take several times as long as the fit, so that a wrong file is refused early.
    seen = asked.path == known.path  # the fit has then warned of its empty rows
    predicted = (
        None if predict is None else (results.predictions if seen else results.new_predictions)(fit, asked)
    )
    if output:
        asked.write(results.predictions(fit, known) if predicted is None else predicted, output)
    options: dict[str, Any] = {"random_state": fit.seed_, "n_jobs": run.jobs, "progress": run.progress}
    scores = cross_validate(fit, X, y, folds=folds, **options) if folds else None

    if as_json:
        rows = {} if predicted is None else {"predictions": results.records(predicted)}
        print(results.as_json(_as_dict(fit, label, scores, folds) | rows))
        return
    print(_summary(results.summary_of(fit), scores, folds))
    if predicted is not None:
        print(f"\nPredictions for {asked.path.name}:")
        results.show_predictions(predicted, asked, written=output is not None)


def _class_prior(text: str | None, classes: Any) -> Any:
    if text is None or text == "uniform":
        return text
    shares = flags.named_numbers(text, "--class-prior", "uniform, or each class's share such as a=0.9,b=0.1")
    by_name = {str(label): label for label in classes}
    return {by_name.get(name, name): share for name, share in shares.items()}


def _summary(summary: Any, scores: Any, folds: int) -> str:
    from bayesmix.core.summary import Summary

    if scores is None:
        return summary
    heading = f"Cross-validated in {folds} folds, which is what to expect on new rows:"
    return Summary(summary.title_text, *summary.blocks, heading, *scores.blocks())


def _as_dict(fit: Any, label: str, scores: Any, folds: int) -> dict[str, Any]:
    names = list(map(str, fit.classes_.tolist()))
    types = fit.covariance_type_
    return {
        "n_rows": len(fit.labels_),
        "label": label,
        "classes": fit.classes_.tolist(),
        "columns": fit.columns_,
        "left_out": fit.left_out_,
        "seed": fit.seed_,
        "inference": fit.inference,
        "covariance_type": types if isinstance(types, str) else dict(zip(names, types, strict=True)),
        "n_components": dict(zip(names, fit.n_components_.tolist(), strict=True)),
        "converged": fit.converged_,
        "cross_validation": scores
        and {
            "folds": folds,
            "n_rows": scores.n_rows,
            "error": scores.error,
            "log_loss": scores.log_loss,
            "brier": scores.brier,
            "confusion": scores.confusion.to_numpy().tolist(),
        },
        "warnings": fit.notes_,
    }
