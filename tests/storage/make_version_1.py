"""Write a small file of every kind of fit, and what each should predict, to the folder version_1.

Only the code of commit 0524d10 writes that format, so run this file by its path with that commit on PYTHONPATH.
Files that are already there stand for users' files, so they are never written again.
"""

import copy
import dataclasses
import json
import runpy
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from sklearn.base import BaseEstimator

import bayesmix as bm
from tests.reference import two_groups

FOLDER = Path(__file__).parent / "version_1"
_values, _group = two_groups(n_rows=40)
ROWS = pd.DataFrame(_values, columns=["length", "width"])
CLASSES = np.array(["small", "large"], dtype=object)[_group]
SOME_CLASSES = np.where(np.arange(40) < 8, CLASSES, None)
NEW_ROWS = pd.DataFrame({"length": [-0.5, 2.5, 3.5, 7.0], "width": [0.3, -1.0, 0.0, 1.5]})
GAPPY = ROWS.mask(np.arange(80).reshape(40, 2) % 13 == 3)
COARSE = ROWS.round()
WITH_OUTLIER = pd.concat([ROWS, pd.DataFrame({"length": [9e3], "width": [0.0]})], ignore_index=True)
UNTIDY = WITH_OUTLIER.assign(site="north", constant=1.0)
DAYS = pd.date_range("2020-10-20", periods=40, tz="Europe/Paris", name="day")
PLOTS = pd.MultiIndex.from_product([["a", "b"], range(20)], names=["plot", None])
COST = pd.DataFrame([[0, 5], [1.5, 0]], ["small", "large"], ["small", "large"])
TINY = {"draws": 12, "tune": 20, "chains": 2, "random_state": 0}
SHORT = {"draws": 40, "tune": 40, "chains": 2, "random_state": 0}

FITS = {
    "em": lambda: bm.EMMixture(range(1, 4), ["EII", "VVV"], random_state=0).fit(ROWS),
    "em_with_prior": lambda: bm.EMMixture(
        2, "VVV", prior=bm.ConjugatePrior.from_data(ROWS), random_state=0
    ).fit(ROWS, labels=SOME_CLASSES),
    "em_with_noise": lambda: bm.EMMixture(2, "EII", noise=True, random_state=0).fit(ROWS),
    "bayes": lambda: bm.BayesMixture(n_components_prior=stats.poisson(1, loc=1), **SHORT).fit(ROWS),
    "bayes_with_labels": lambda: bm.BayesMixture(2, "EII", **SHORT).fit(ROWS, labels=SOME_CLASSES),
    "bayes_by_jumps": lambda: bm.BayesMixture(
        range(1, 5), prior=bm.IndependentPrior.richardson_green(ROWS[["length"]]), sampler="rjmcmc", **SHORT
    ).fit(ROWS[["length"]]),
    "comparison": lambda: bm.compare(ROWS, range(1, 4), **SHORT),
    "discriminant": lambda: bm.MixtureDiscriminant(range(1, 3), "VVV", **SHORT).fit(ROWS, CLASSES),
    "discriminant_by_em": lambda: bm.MixtureDiscriminant(
        1, ["EII", "VVV"], inference="em", random_state=0
    ).fit(ROWS, pd.Categorical(SOME_CLASSES)),
    "recursive": lambda: bm.RecursiveMixture(range(1, 4), n_particles=80, random_state=0).fit(ROWS),
    "recursive_streaming": lambda: bm.RecursiveMixture(
        2, "EII", n_particles=80, streaming=True, random_state=0
    ).fit(ROWS, labels=SOME_CLASSES),
    "decision_directed": lambda: bm.DecisionDirected(threshold=0.9, random_state=0).fit(
        ROWS, labels=SOME_CLASSES
    ),
    "em_untidy": lambda: bm.EMMixture([1, 2, 30], ("EEE", "full"), criterion="icl", random_state=0).fit(
        UNTIDY
    ),
    "em_missing_cells": lambda: bm.EMMixture(
        np.arange(1, 3), "VVI", prior="auto", random_state=np.random.default_rng(1)
    ).fit(GAPPY, sample_weight=np.arange(40) % 3 + 0.5),
    "em_rounded": lambda: bm.EMMixture(
        2,
        "EEE",
        rounding={"length": 1.0, "width": 1},
        weights=[0.4, 0.6],
        random_state=np.random.RandomState(1),
    ).fit(COARSE),
    "em_one_feature": lambda: bm.EMMixture({1, 2}, columns=["length"], random_state=2**80).fit(ROWS),
    "em_selected": lambda: (
        bm.EMMixture(range(1, 4), ["EII", "VVV"], random_state=0)
        .fit(ROWS.to_numpy())
        .select(3, criterion="icl")
    ),
    "em_with_ties": lambda: bm.EMMixture([1, 2], "EII", random_state=0).fit(
        WITH_OUTLIER.iloc[[*range(41), *[3] * 30]]
    ),
    "em_on_dask": lambda: bm.EMMixture([1, 2], "EII", random_state=0).fit(_on_dask()),
    "bayes_missing_cells": lambda: bm.BayesMixture(2, "VVI", **TINY).fit(GAPPY),
    "bayes_rounded": lambda: bm.BayesMixture(
        n_components_prior={1: 0.2, 2: 0.5, 3: 0.3}, covariance_type="EEE", rounding=1.0, **TINY
    ).fit(COARSE),
    "bayes_untidy": lambda: bm.BayesMixture(
        range(1, 4),
        prior=bm.HierarchicalPrior(shrinkage_rate=5),
        n_components_prior=stats.rv_discrete(values=([1, 2, 3], [0.2, 0.3, 0.5])),
        **TINY,
    ).fit(UNTIDY),
    "bayes_one_feature": lambda: bm.BayesMixture(2, weights=np.array([0.4, 0.6]), **TINY).fit(
        ROWS["length"].to_numpy()
    ),
    "bayes_pinned": lambda: bm.BayesMixture(
        2, prior=bm.ConjugatePrior.from_labelled(ROWS, CLASSES).pin(1, [0.0, 0.0], np.eye(2)), **TINY
    ).fit(ROWS, labels=SOME_CLASSES),
    "bayes_on_dask": lambda: bm.BayesMixture(2, "EEI", **TINY).fit(_on_dask()),
    "bayes_by_nuts": lambda: bm.BayesMixture(2, sampler="nuts", **TINY | {"chains": 1}).fit(ROWS[["length"]]),
    "comparison_with_checks": lambda: bm.compare(
        ROWS.set_axis(DAYS), [1, 2], ["EII", "VVV"], evidence=True, loo=True, sensitivity=True, **SHORT
    ),
    "comparison_untidy": lambda: bm.compare(
        GAPPY.assign(site="north").set_axis(PLOTS), range(1, 3), n_components_prior="uniform", **TINY
    ),
    "discriminant_by_class": lambda: bm.MixtureDiscriminant(
        {"small": [1, 2], "large": 1},
        "VVI",
        prior={"small": bm.HierarchicalPrior(), "large": bm.HierarchicalPrior(shrinkage_rate=5)},
        class_prior={"small": 0.3, "large": 0.7},
        cost=COST,
        **TINY,
    ).fit(GAPPY, np.where(np.arange(40) < 30, CLASSES, None)),
    "discriminant_of_numbers": lambda: bm.MixtureDiscriminant(
        1, ["EII", "EEE"], prior=bm.ConjugatePrior.from_data(ROWS), cost=[[0, 1], [2, 0]], **TINY
    ).fit(ROWS.to_numpy(), (10 * _group + 5).astype(np.int16)),
    "discriminant_at_mode": lambda: bm.MixtureDiscriminant(
        [1, 2], ["EII", "VVI"], inference="em", prior="auto", sharing="class", random_state=0
    ).fit(ROWS * np.where(_group[:, None], [1, 9], 1), _group == 1),
    "recursive_untidy": lambda: (
        bm.RecursiveMixture(2, "VVI", n_particles=40, rounding=1.0, random_state=0)
        .fit(UNTIDY.round())
        .partial_fit(GAPPY[:8].round().assign(site="north", constant=1.0), labels=CLASSES[:8])
    ),
    "recursive_one_feature": lambda: bm.RecursiveMixture(
        2,
        prior=bm.IndependentPrior.richardson_green(ROWS[["length"]]),
        weights=(0.4, 0.6),
        n_particles=40,
        random_state=0,
    ).fit(ROWS[["length"]]),
    "recursive_streaming_count": lambda: (
        bm.RecursiveMixture(
            range(1, 4),
            "EEE",
            prior=bm.ConjugatePrior.from_data(ROWS),
            n_particles=80,
            streaming=True,
            random_state=0,
        )
        .partial_fit(ROWS[:1])
        .partial_fit(ROWS[1:])
    ),
    "decision_directed_online": lambda: (
        bm.DecisionDirected(
            prior=bm.ConjugatePrior.from_labelled(ROWS, CLASSES),
            mode="online",
            weights=[0.5, 0.5],
            max_drift=np.inf,
        )
        .fit(GAPPY)
        .partial_fit(WITH_OUTLIER[35:])
    ),
}
# What can be saved, but predicts nothing.
OTHERS = {
    "evidence": lambda: bm.log_evidence(ROWS[:8], range(1, 3), random_state=0),
    "bayes_factor": lambda: bm.bayes_factor(*(bm.log_evidence(ROWS[:8], k, random_state=0) for k in (1, 2))),
    "conjugate_prior": lambda: bm.ConjugatePrior.from_labelled(ROWS, CLASSES).pin(0, [1.0, 2.0]),
    "hierarchical_prior": lambda: bm.HierarchicalPrior.from_data(ROWS),
    "hierarchical_prior_unset": bm.HierarchicalPrior,
    "independent_prior": lambda: bm.IndependentPrior.richardson_green(ROWS[["length"]]),
}


def _on_dask():
    import dask.array as da

    return da.from_array(ROWS.to_numpy(), chunks=(20, 2))


def make(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.BayesmixWarning)
        return (FITS | OTHERS)[name]()


def answers(fit):
    """What a fit says about `NEW_ROWS`, as lists."""
    if hasattr(fit, "bayes"):
        return {
            f"{part} {key}": value
            for part in ("em", "bayes")
            for key, value in answers(getattr(fit, part)).items()
        }
    methods = [name for name in ("predict", "predict_proba", "score_samples") if hasattr(fit, name)]
    return {name: getattr(fit, name)(rows_for(fit)).tolist() for name in methods}


def rows_for(fit, rows=NEW_ROWS):
    if hasattr(fit, "feature_names_in_"):
        return rows[fit.columns_]
    return rows.to_numpy()[:, : fit.n_features_in_]


def plain(value):
    """Any argument or attribute as JSON's values. It names no class that is private."""
    if isinstance(value, pd.DataFrame):
        return {
            "index": plain(value.index),
            "columns": {str(k): plain(v.to_numpy()) for k, v in value.items()},
        }
    if isinstance(value, pd.Series):
        return {"index": plain(value.index), "values": plain(value.to_numpy())}
    if isinstance(value, pd.Index):
        return {"names": list(value.names), "labels": [str(label) for label in value]}
    if isinstance(value, xr.Dataset):
        return {name: plain(each.to_numpy()) for name, each in value.variables.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [plain(each) for each in value]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return copy.deepcopy(value).random()
    if hasattr(value, "pmf"):
        return plain(value.pmf(range(5)))
    if isinstance(value, BaseEstimator):
        return estimator_state(value)
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def estimator_state(fit):
    names = [name for name in dir(fit) if name.endswith("_") and name[0] != "_" and hasattr(fit, name)]
    state = fit.get_params(deep=False) | {name: getattr(fit, name) for name in names}
    if "idata_" in state:
        state["idata_"] = {name: each.mean(("chain", "draw")) for name, each in fit.idata_.posterior.items()}
        state["idata_"] = {name: each.to_numpy() for name, each in state["idata_"].items()}
    return plain(state)


def continued(fit):
    fit.partial_fit(rows_for(fit, ROWS[:10] + 0.1))
    names = ("n_samples_seen_", "log_evidence_", "log_evidence_error_", "surprise_", "means_", "weights_")
    return {name: plain(getattr(fit, name)) for name in names if hasattr(fit, name)} | answers(fit)


def drawn(fit):
    """What a recursive fit works out from fresh draws."""
    names = (
        "weights_",
        "means_",
        "covariances_",
        "uncertainty_",
        "n_components_posterior_",
        "n_clusters_posterior_",
    )
    return {name: np.asarray(getattr(fit, name)) for name in names} | answers(fit)


def monte_carlo_errors(path):
    """The standard deviation of each figure over 40 seeds, as a recursive fit is read and as it is continued."""
    errors = {}
    for reading in (drawn, continued):
        runs = []
        for seed in range(40):
            fit = bm.load(path)
            fit._stream = dataclasses.replace(fit._stream, seed=seed)
            runs.append(reading(fit))
        errors[reading.__name__] = {key: np.std([run[key] for run in runs], axis=0) for key in runs[0]}
    return plain(errors)


def write_once(path, values):
    if not path.exists():
        path.write_text(json.dumps(values(), separators=(",", ":")) + "\n")


def write_added(name, **attributes):
    """A fit to which the user has added attributes."""
    path = FOLDER / "added" / f"{name}.nc"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        fit = make("decision_directed")
        vars(fit).update(attributes)
        bm.save(fit, path)


def main():
    write_added("values", extra_=runpy.run_path(str(FOLDER.parent / "values.py"))["VALUES"])
    write_added("estimator", rival_=bm.EMMixture(2), note="kept")
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    for name in FITS | OTHERS:
        path = FOLDER / f"{name}.nc"
        if not path.exists():
            bm.save(make(name), path)
            print(f"{path.name}: {path.stat().st_size:,} bytes", flush=True)
        fit = bm.load(path)
        write_once(path.with_suffix(".state.json"), partial(plain, fit))
        if name in FITS:
            write_once(path.with_suffix(".json"), partial(answers, fit))
        if hasattr(fit, "partial_fit"):
            write_once(path.with_suffix(".continued.json"), partial(continued, fit))
        if isinstance(fit, bm.RecursiveMixture):
            write_once(path.with_suffix(".errors.json"), partial(monte_carlo_errors, path))


if __name__ == "__main__":
    main()
