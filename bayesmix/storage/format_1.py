"""Format 1, converted to the tree of the later formats. Nothing else knows that format, and it will never change.

Its variable `tree` is the bytes of a JSON list of nodes, the last of which is the fit. In a node, `[7]` stands for
node 7, which always comes earlier. A node is an `array`, an `object` with the fields that its class had then, or
some other value with the `parts` that it is built from.
"""

import base64
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bayesmix.core.arrays import evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import DataWarning, warn
from bayesmix.posterior.diagnostics import diagnose
from bayesmix.posterior.result import Posterior
from bayesmix.storage.arguments import (
    FORMS,
    PRIORS,
    UnstorableError,
    build_prior,
    check_known,
    numpy_dtype,
    to_json,
)
from bayesmix.storage.fields import Place, PriorGroup
from bayesmix.storage.layout.results import DIAGNOSIS, POSTERIOR
from bayesmix.storage.netcdf import Group, read_array

_ARGUMENTS = """chains class_concentration class_prior columns cost covariance_type criterion draws inference max_drift
max_iter mode n_components n_components_prior n_jobs n_particles noise prior progress random_state rounding sampler
screen sharing streaming thin threshold tol tune weights""".split()  # noqa: SIM905
_ATTRIBUTES = """acceptance_ accepted_ bic_ bic_table_ class_prior_ classes_ columns_ converged_ counts_
covariance_type_ covariances_ degenerate_ diagnostics_ drift_ feature_names_in_ icl_ icl_table_ labels_ left_out_
log_evidence_ log_evidence_error_ log_likelihood_ means_ model_table_ monte_carlo_error_ n_components_ n_features_in_
n_iter_ n_parameters_ n_samples_seen_ noise_weight_ notes_ outliers_ prior_ reasons_ rounding_ sampler_ seed_ sharing_
surprise_ uncertainty_ weights_""".split()  # noqa: SIM905
# A stream knew the warnings that it had given by their first small letters.
_TOPICS = {
    "row": "few rows",
    "helargestnumber": "limit on K",
    "nofthedraws": "empty components",
    "clustersits": "ties",
    "iesthesampler": "tied partitions",
    "heparticles": "degeneracy",
}
# The other values have the parts that they have in format 2.
_BUILDERS: dict[str, Callable[..., Any]] = {tag: form.build for tag, form in FORMS.items()} | {
    "scalar": lambda array: array[()],
    "objects": lambda shape, *items: np.fromiter(items, object, len(items)).reshape(shape),
    "int": lambda text: int(text, 16),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "variable": xr.Variable,
    "data_array": lambda variable, coords, name: xr.DataArray(
        variable, coords, name=name, attrs=variable.attrs
    ),
    "dataset": xr.Dataset,
}


@dataclasses.dataclass
class _Object:
    """What an object held, with the name that its class had."""

    class_name: str
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self.fields[name] for name in names}

    def without(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.fields.items() if name not in names}


def convert(file: h5py.File) -> tuple[str, Group]:
    """The name of what the file holds, and its tree."""
    nodes = json.loads(read_array(file, "tree").tobytes())
    saved, tree = _last_value(nodes, file), Group()
    if isinstance(saved, _Object):
        check_known([saved.class_name], _CONVERTERS)
        _CONVERTERS[saved.class_name](saved, tree)
    else:
        _put_prior(saved, tree)
    return nodes[-1]["class"], tree


def _last_value(nodes: list[dict[str, Any]], file: h5py.File) -> Any:
    built: list[Any] = []

    def resolve(item: Any) -> Any:
        return built[item[0]] if isinstance(item, list) else item

    for node in nodes:
        if node["kind"] == "array":
            built.append(_array(node, file))
        elif node["kind"] == "object":
            name, fields = node["class"], {key: resolve(item) for key, item in node["fields"].items()}
            built.append(build_prior(name, fields) if name in PRIORS else _Object(name, fields))
        else:
            check_known([node["kind"]], _BUILDERS)
            built.append(_BUILDERS[node["kind"]](*map(resolve, node["parts"])))
    return built[-1]


def _array(node: dict[str, Any], file: h5py.File) -> np.ndarray:
    data: Any = base64.b64decode(node["base64"]) if "base64" in node else read_array(file, node["variable"])
    array = np.frombuffer(data, numpy_dtype(node["dtype"])).reshape(node["shape"])
    return np.require(array, requirements=[node["order"], "WRITEABLE"])


def _put(group: Group, **items: Any) -> None:
    """Arrays become variables, and all else but None becomes attributes."""
    for name, item in items.items():
        if isinstance(item, np.ndarray):
            group.arrays[name] = item
        elif item is not None:
            group.values[name] = to_json(list(item) if isinstance(item, tuple) else item)


def _put_prior(prior: Any, group: Group) -> None:
    if prior is not None:
        PriorGroup().write(prior, Place(group, group), "fitted_prior")


def _put_rows(tree: Group, values: np.ndarray, known: np.ndarray, fitted: np.ndarray) -> None:
    _put(tree.at("rows"), X=values, labels=known, fitted=fitted)


def _estimator(fit: _Object, tree: Group) -> None:
    """What all estimators have."""
    _put(tree, arguments={name: value for name, value in fit.fields.items() if name in _ARGUMENTS})
    for name, value in fit.without(*_ARGUMENTS, *_ATTRIBUTES).items():
        if not name.startswith("_"):
            _added_attribute(name, value, tree)
    _put(tree.at("schema"), **fit["_schema"].fields, outliers=fit["outliers_"], rounding=fit["rounding_"])
    _put(tree.at("fit"), notes=fit["notes_"], seed=fit["seed_"])
    tree.at("fit").values["classes"] = to_json(fit["classes_"])
    _put_prior(fit.fields.get("prior_"), tree)


def _added_attribute(name: str, value: Any, tree: Group) -> None:
    try:
        tree.values.setdefault("attributes", {})[name] = to_json(value)
    except UnstorableError:
        warn(
            f"The attribute {name}, which was added to this fit, is not plain data and is left out.",
            DataWarning,
        )


def _model_key(text: str) -> tuple[int, str]:
    code, count = text.split(",")
    return int(count), code


def _em_mixture(fit: _Object, tree: Group) -> None:
    _estimator(fit, tree)
    _put(
        tree.at("fit"),
        n_components=fit["n_components_"],
        covariance_type=fit["covariance_type_"],
        criterion=fit["_criterion"],
        data_notes=fit["_data_notes"],
        labels=fit["labels_"],
        uncertainty=fit["uncertainty_"],
    )
    _model_table(fit["_table"], tree.at("models"))
    if (rows := fit["_rows"]) is not None:
        known = np.full(len(rows), -1) if fit["_known"] is None else fit["_known"]
        _put_rows(tree, rows, known, _fitted_by_em(fit))


def _fitted_by_em(fit: _Object) -> np.ndarray:
    """The file does not list these rows, but its notes say which outliers and ties were set aside."""
    rows, notes = fit["_rows"], "\n".join(fit["_data_notes"])
    used = ~np.isnan(rows).all(axis=1)
    if "Set aside from the fit" in notes:
        used[fit["outliers_"]] = False
    tie_sizes = [int(size.replace(",", "")) for size in re.findall(r"Ties: ([\d,]+) identical rows", notes)]
    if tie_sizes:
        _, firsts, inverse, sizes = np.unique(
            rows, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        used &= ~np.isin(sizes, tie_sizes)[inverse] | (firsts[inverse] == np.arange(len(rows)))
    return np.flatnonzero(used)


def _model_table(table: _Object, group: Group) -> None:
    models, estimates = list(map(_model_key, table["estimates"])), list(table["estimates"].values())
    _put(
        group,
        **table.only("noise_box", "at_mode", "n_rows", "n_features", "total_weight"),
        candidate_counts=table["counts"],
        candidate_types=table["codes"],
        reasons={_model_key(key): reason for key, reason in table["reasons"].items()},
        n_components=np.array([count for count, _ in models]),
        covariance_type=[code for _, code in models],
    )
    for name in estimates[0].fields:
        group.arrays[name] = np.concatenate([np.atleast_1d(estimate[name]) for estimate in estimates])


def _bayes_mixture(fit: _Object, tree: Group) -> None:
    _estimator(fit, tree)
    _put(
        tree.at("fit"),
        covariance_type=fit["covariance_type_"],
        sampler=fit["sampler_"],
        labels=fit["labels_"],
        uncertainty=fit["uncertainty_"],
    )
    _posterior(fit["_posterior"], tree)
    _diagnosis(fit["diagnostics_"], tree)
    if fit["_kept"] is not None:
        _put_rows(tree, **fit["_kept"].fields)


def _put_clusters(tree: Group, shape: tuple[int, ...], **parameters: np.ndarray) -> None:
    _put(tree.at("posterior"), **{name: a.reshape(*shape, *a.shape[1:]) for name, a in parameters.items()})


def _posterior(posterior: _Object, tree: Group) -> None:
    draws, clusters = posterior["draws"], posterior["clusters"]
    n_draws, n_clusters = clusters["weights"].shape
    # Slots were kept only for the draws with the most probable number of clusters.
    slots = np.full((n_draws, n_clusters), -1)
    fixed = np.isfinite(posterior["log_count_prior"]).sum() == 1
    slots[fixed | ((draws["counts"] > 0).sum(axis=-1).ravel() == n_clusters)] = posterior["slots"]
    _put(tree.at("draws"), **draws.without("hyperparameters", "sample_stats"))
    _put(tree.at("draws/hyperparameters"), **draws["hyperparameters"])
    _put(tree.at("draws/sample_stats"), **draws["sample_stats"])
    _put_clusters(
        tree,
        draws["log_likelihood"].shape,
        **clusters.only("weights", "means"),
        covariances=clusters["scales"],
    )
    _put(
        tree.at("relabelling"),
        log_count_priors=[posterior["log_count_prior"]],
        exchangeable=posterior["kinds"],
        anchors=posterior["anchors"],
        cluster_classes=np.zeros(n_clusters, int),
        slots=slots,
    )
    _put(tree.at("posterior_mean"), **posterior["estimate"].fields)
    _put(tree.at("predictive"), **posterior["predictive"].fields, clusters=posterior["owners"])


def _diagnosis(diagnosis: _Object, tree: Group) -> None:
    _put(tree.at("diagnosis"), **diagnosis.fields)


def _discriminant(fit: _Object, tree: Group) -> None:
    _estimator(fit, tree)
    classes, types = fit["classes_"].tolist(), fit["covariance_type_"]
    labels = pd.Index(classes, dtype=object, tupleize_cols=False).get_indexer(
        pd.Index(fit["labels_"].tolist(), dtype=object, tupleize_cols=False)
    )
    _put(tree.at("fit"), labels=labels)
    _put_rows(tree, fit["_rows"], fit["_codes"], fit["_fitted"])
    model = tree.at("estimated_classes" if fit["_posterior"] is None else "sampled_classes")
    _put(
        model,
        covariance_types=[types] * len(classes) if isinstance(types, str) else types.tolist(),
        sharing=fit["sharing_"],
        table=fit["model_table_"],
    )
    if fit["_posterior"] is None:
        figures = ("log_likelihood", "n_parameters", "bic", "n_iter", "converged")
        _put(model, **{name: fit[f"{name}_"] for name in figures})
        _put(tree.at("predictive"), class_of=fit["_predictive"]["class_of"])
    else:
        _put(model, families=fit["_posterior"]["families"], monte_carlo_error=fit["monte_carlo_error_"])
        _class_posterior(fit, tree)
    _put(tree.at("predictive"), **fit["_predictive"]["mixtures"].fields)


def _class_posterior(fit: _Object, tree: Group) -> None:
    """A classifier's draws were saved with no relabelling or diagnosis, so both are worked out here."""
    old, classes, place = fit["_posterior"], fit["classes_"].tolist(), Place(tree, tree)
    draws = Draws(**old["draws"].fields)
    members = [old["rows"]["X"][old["homes"] == code] for code in range(len(classes))]
    posterior = Posterior.of(draws, old["log_count_priors"], np.concatenate(old["kinds"]), members, n_rows=1)
    diagnosis = diagnose(posterior, fit["columns_"], classes)
    _put(tree.at("fit"), notes=[*fit["notes_"], *diagnosis.problems])
    doubts = [] if fit["converged_"] else fit["notes_"][-1:]
    diagnosis = dataclasses.replace(diagnosis, problems=(*doubts, *diagnosis.problems))
    DIAGNOSIS.write(diagnosis, place, "diagnosis")

    kept = evenly_spaced(len(posterior.owners), len(fit["_predictive"]["mixtures"]["weights"]))
    POSTERIOR.write(dataclasses.replace(posterior, owners=posterior.owners[kept]), place, "relabelling")
    clusters = posterior.clusters
    shape = draws.log_likelihood.shape
    _put_clusters(tree, shape, weights=clusters.weights, means=clusters.means, covariances=clusters.scales)


def _put_model(fit: _Object, tree: Group, classes: np.ndarray, **arrays: np.ndarray | None) -> None:
    model = tree.at("stream/model")
    _put(model, X=np.zeros((0, len(fit["columns_"]))), fitted=np.arange(0), **arrays)
    _put(model, covariance_type=fit["covariance_type_"])
    model.values["classes"] = to_json(classes)
    _put(tree.at("stream"), version=1)


def _recursive_mixture(fit: _Object, tree: Group) -> None:
    _estimator(fit, tree)
    stream, target = fit["_stream"], fit["_stream"]["target"]
    named = getattr(fit["prior_"], "classes", None)
    classes = np.array(named) if named else np.arange(0)
    _put_model(fit, tree, classes, **target.only("log_count_prior", "weights"), **target["scaling"].fields)
    _put(tree.at("stream"), **stream.without("target", "islands", "classes"), labels=stream["classes"])
    for number, island in enumerate(stream["islands"]):
        _put(tree.at(f"stream/island_{number}"), **island.without("particles"), **island["particles"].fields)
    if fit["_reference"] is not None:
        _put(tree.at("stream/reference"), **fit["_reference"].fields)
    if fit["_kept"] is not None:
        _put_rows(tree, **fit["_kept"].fields)
    _put(tree.at("history"), **fit["_history"]["series"])
    latest_labels, latest_uncertainty = fit["_latest"] or (None, None)
    _put(
        tree.at("fit"),
        surprise=fit["surprise_"],
        data_notes=fit["_first_notes"],
        latest_labels=latest_labels,
        latest_uncertainty=latest_uncertainty,
        degenerate=fit["degenerate_"],
        warned=[
            topic for note in fit["_warned"] for start, topic in _TOPICS.items() if note.startswith(start)
        ],
    )


def _decision_directed(fit: _Object, tree: Group) -> None:
    _estimator(fit, tree)
    log_count_prior = np.append(np.full(fit["n_components_"], -np.inf), 0.0)
    _put_model(
        fit, tree, fit["classes_"], log_count_prior=log_count_prior, weights=fit["_trainer"]["weights"]
    )
    ledger = fit["_ledger"]
    _put(
        tree.at("stream"),
        **ledger.only("n_decided", "won"),
        expected_errors=ledger["doubt"],
        expected_since_win=ledger["owed"],
    )
    for name, tally in (("statistics", fit["_tally"]), ("baseline", fit["_anchor"])):
        _put(tree.at(f"stream/{name}"), **tally.only("counts", "scatters"), means=tally["centres"])
    _put(tree.at("history"), **fit["_history"].fields)
    _put(
        tree.at("fit"),
        **{name: fit[f"{name}_"] for name in ("labels", "accepted", "n_iter", "converged")},
        n_rows=fit["n_samples_seen_"],
        data_notes=fit["_data_notes"],
        alarms=fit["_alarms"],
    )


def _comparison(comparison: _Object, tree: Group) -> None:
    _bayes_mixture(comparison["bayes"], tree)
    _em_mixture(comparison["em"], tree.at("em"))
    _put(tree.at("comparison"), **comparison.without("bayes", "em"))


def _evidence(evidence: _Object, tree: Group, path: str = "evidence") -> None:
    _put(tree.at(path), **evidence.without("prior"))
    _put_prior(evidence["prior"], tree.at(path))


def _bayes_factor(factor: _Object, tree: Group) -> None:
    for name, evidence in factor.fields.items():
        _evidence(evidence, tree, name)


_CONVERTERS: dict[str, Callable[[_Object, Group], None]] = {
    "BayesFactor": _bayes_factor,
    "BayesMixture": _bayes_mixture,
    "Comparison": _comparison,
    "DecisionDirected": _decision_directed,
    "Diagnosis": _diagnosis,
    "EMMixture": _em_mixture,
    "Evidence": _evidence,
    "MixtureDiscriminant": _discriminant,
    "RecursiveMixture": _recursive_mixture,
}
