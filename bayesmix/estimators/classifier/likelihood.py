"""Discriminant models by EM, and the choice among them by BIC.

With `sharing="all"` one type spans the components of all classes: EDDA (Bensmail & Celeux 1996) if each has one,
and MDA (Hastie & Tibshirani 1996) if it has more. With `sharing="class"` each class has its own type and number
of components (Fraley & Raftery 2002). Rows with no label enter as in Dean, Murphy & Downey (2006).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType, parse_types
from bayesmix.core.summary import listing
from bayesmix.em.batch import type_index
from bayesmix.em.cases import Cases
from bayesmix.em.fitting import SAME_SCORE, Estimate, Results, fit_cases
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options, is_wide
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Specification

_MOST_REWEIGHTINGS = 100  # a bound; a few are the rule
_LEADERS = 5  # as many as a summary shows
_OUT_OF_REACH = 20.0  # a gap in BIC that the full tolerance is not expected to close
_ROUGH_TOL, _ROUGH_STEPS = 1e-5, 25  # enough to rank the candidates
_ROUGH_INEXACT_STEPS = 10  # a step on intervals or errors costs up to a hundred on points
_CLASS_TOL, _CLASS_STEPS = 1e-6, 200  # a class's own mixture is only a start


@dataclass(frozen=True)
class Model:
    """One fit, with each class's number of components and type."""

    sharing: str
    counts: list[int]
    codes: list[str]
    estimate: Estimate

    @property
    def classifier(self) -> ClassMixtures:
        return ClassMixtures(self.estimate.mixtures(), np.repeat(np.arange(len(self.counts)), self.counts))


@dataclass(frozen=True)
class Search:
    """A classifier's specification, the class that each row starts in, and how EM runs."""

    spec: Specification
    homes: Ints
    options: Options

    def _objective(self, code: int, count: int) -> Objective:
        return Objective.under(self.spec.stated_priors[code], count, self.spec.n_features)

    def _joint_prior(self, counts: list[int]) -> PriorParameters | None:
        priors = [prior for code, count in enumerate(counts) if (prior := self._objective(code, count).prior)]
        return reduce(PriorParameters.followed_by, priors) if priors else None

    def within(self, code: int, counts: list[int], types: Sequence[CovarianceType]) -> Results:
        """Mixtures for one class alone."""
        own = self.spec.take(self.homes == code)
        own = own.without_rounding() if is_wide(*self.spec.X.shape) else own
        objectives = {count: self._objective(code, count) for count in counts}
        options = Options(_CLASS_TOL, _CLASS_STEPS, self.options.seed, thorough=False)
        return fit_cases(
            Cases(own.X, np.ones(len(own.X)), cells=own.cells, categories=own.categories),
            objectives,
            types,
            options,
        )

    def start(self, parts: list[Estimate | None]) -> Floats:
        """Responsibilities from each class's own mixture; None stands for one component."""
        blocks = []
        for code, part in enumerate(parts):
            members = self.homes == code
            blocks.append(np.zeros((len(members), 1 if part is None else len(part.weights))))
            blocks[-1][members] = (
                1.0
                if part is None
                else special.softmax(part.mixtures().log_joint(self.spec.observed[members]), axis=1)
            )
        return np.hstack(blocks)

    def together(
        self,
        counts: list[int],
        start: Floats,
        types: Sequence[CovarianceType],
        own_types: list[str] | None = None,
        weights: Floats | None = None,
    ) -> Results:
        """All classes at once, under each of `types` or else their `own_types`, and at any given `weights`."""
        class_of, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts).tolist()
        class_types = tuple(
            (type_index(CovarianceType(code)), slice(end - count, end))
            for code, count, end in zip(own_types or (), counts, ends, strict=False)
        )
        objective = Objective(self._joint_prior(counts), weights, masked=True, class_types=class_types)
        cases = Cases(
            self.spec.X,
            np.ones(len(start)),
            self.spec.labelled.allowed(class_of),
            start,
            self.spec.cells,
            self.spec.categories,
        )
        return fit_cases(cases, {len(class_of): objective}, types, self.options)

    def _again(self, model: Model, start: Floats, weights: Floats | None = None) -> Estimate | None:
        own_types = model.codes if model.sharing == "class" else None
        best = _best(self.together(model.counts, start, [CovarianceType(model.codes[0])], own_types, weights))
        return None if best is None else best[1]

    def polished(self, model: Model) -> Model | None:
        """A rough fit run to the full tolerance, or None if it collapses on the way."""
        terms = self._log_terms(model.estimate, model.classifier.class_of)
        estimate = self._again(model, special.softmax(terms, axis=1))
        return None if estimate is None else replace(model, estimate=estimate)

    def reweighted(self, model: Model) -> Model:
        """The model at the known class proportions. Without unlabelled rows, nothing else then moves."""
        assert self.spec.proportions is not None
        class_of, estimate = model.classifier.class_of, model.estimate
        factors = self.spec.proportions / np.bincount(class_of, estimate.weights)
        estimate = replace(estimate, weights=estimate.weights * factors[class_of])
        log_likelihood = float(log_sum_exp(self._log_terms(estimate, class_of), 1).sum())
        size = estimate.n_parameters - (len(model.counts) - 1)
        bic = 2 * log_likelihood - size * np.log(len(self.spec.X))
        return replace(
            model, estimate=replace(estimate, log_likelihood=log_likelihood, n_parameters=size, bic=bic)
        )

    def refitted(self, model: Model) -> Model:
        """A `reweighted` model at its maximum: EM at fixed weights, in turn with the weights within classes."""
        assert self.spec.proportions is not None
        class_of, size = model.classifier.class_of, model.estimate.n_parameters
        prior = self._joint_prior(model.counts)
        pseudo_counts = 0.0 if prior is None else prior.concentration - 1
        for _ in range(_MOST_REWEIGHTINGS):
            start = special.softmax(self._log_terms(model.estimate, class_of), axis=1)
            masses = start.sum(axis=0) + pseudo_counts
            weights = masses * (self.spec.proportions / np.bincount(class_of, masses))[class_of]
            if (estimate := self._again(model, start, weights)) is None:
                break
            gain = estimate.log_likelihood - model.estimate.log_likelihood
            bic = 2 * estimate.log_likelihood - size * np.log(len(start))
            model = replace(model, estimate=replace(estimate, n_parameters=size, bic=bic))
            if abs(gain) <= self.options.tol * len(start):
                break
        return model

    def _log_terms(self, estimate: Estimate, class_of: Ints) -> Floats:
        return np.where(
            self.spec.labelled.allowed(class_of), estimate.mixtures().log_joint(self.spec.observed), -np.inf
        )


def _best(results: Results, count: int | None = None) -> tuple[str, Estimate] | None:
    found = [(code, each) for (size, code), each in results.estimates.items() if count in (None, size)]
    return max(found, key=lambda pair: pair[1].bic, default=None)


def _layouts(counts: list[list[int]], own: list[Results]) -> list[list[int]]:
    """Numbers of components to try across classes: the same for all as far as may be, and each one's own best."""
    fitted = [
        sorted({size for size, _ in each.estimates} | {asked[0]})
        for each, asked in zip(own, counts, strict=True)
    ]
    layouts = [
        [max(size for size in sizes if size <= max(level, sizes[0])) for sizes in fitted]
        for level in sorted({size for sizes in fitted for size in sizes})
    ]
    bests = [_best(each) for each in own]
    layouts.append(
        [len(best[1].weights) if best else asked[0] for best, asked in zip(bests, counts, strict=True)]
    )
    return [list(each) for each in dict.fromkeys(map(tuple, layouts))]


def _across(search: Search, layout: list[int], own: list[Results]) -> tuple[list[Model], list[str]]:
    parts: list[Estimate | None] = []
    for code, count in enumerate(layout):
        # A class too small for the type on its own can still share it, so a simpler type starts it.
        simple = parse_types(("EII", "EEI"), search.spec.n_features)
        best = count > 1 and (_best(own[code], count) or _best(search.within(code, [count], simple)))
        if best is None:
            return [], [
                f"class {search.spec.classes.tolist()[code]!r} has too few rows for {count} components"
            ]
        parts.append(best[1] if best else None)
    results = search.together(layout, search.start(parts), search.spec.covariance_types)
    models = [
        Model("all", layout, [code] * len(layout), each) for (_, code), each in results.estimates.items()
    ]
    return models, list(results.reasons.values())


def _apart(search: Search, own: list[Results]) -> tuple[list[Model], list[str]]:
    bests = []
    for label, results in zip(search.spec.classes.tolist(), own, strict=True):
        if (best := _best(results)) is None:
            return [], [f"in class {label!r}, {next(iter(results.reasons.values()))}"]
        bests.append(best)
    counts, codes = [len(each.weights) for _, each in bests], [code for code, _ in bests]
    results = search.together(
        counts, search.start([each for _, each in bests]), search.spec.covariance_types[:1], codes
    )
    models = [Model("class", counts, codes, each) for each in results.estimates.values()]
    return models, list(results.reasons.values())


def fit_models(search: Search) -> list[Model]:
    """Every candidate that could be fitted, best first. Only the leaders are run to the full tolerance."""
    counts, sharings, options = search.spec.counts, search.spec.sharings, search.options
    steps = _ROUGH_STEPS if search.spec.cells is None else _ROUGH_INEXACT_STEPS
    loose = options._replace(tol=max(options.tol, _ROUGH_TOL), max_iter=min(options.max_iter, steps))
    rough = replace(search, options=loose._replace(thorough=False))
    with Parallel(options.n_jobs, prefer="threads") as parallel:
        own = [Results({}, {})] * len(counts)
        if "class" in sharings or max(each[-1] for each in counts) > 1:
            own = parallel(
                delayed(search.within)(code, each, search.spec.covariance_types)
                for code, each in enumerate(counts)
            )
        options.advance(0.6)
        layouts = _layouts(counts, own) if "all" in sharings else []
        outcomes = parallel(delayed(_across)(rough, layout, own) for layout in layouts)
    outcomes += [_apart(rough, own)] if "class" in sharings else []
    models = _with_leaders_polished(search, [model for found, _ in outcomes for model in found])
    if not models:
        reasons = [reason for _, reasons in outcomes for reason in reasons] or [
            "a covariance became singular"
        ]
        reason = Counter(reasons).most_common(1)[0][0]
        advice = "" if search.spec.stated_priors[0] else ", or prior='auto', which keeps covariances regular"
        raise ValueError(
            f"No model could be fitted: {reason}. Try inference='bayes', fewer components or another "
            f"covariance_type{advice}."
        )
    if search.spec.proportions is not None:
        models = _ranked([search.reweighted(model) for model in models])
        if search.spec.labelled.semi_supervised:
            models[:_LEADERS] = map(search.refitted, models[:_LEADERS])
    options.advance(0.4)
    return _ranked(models)


def _with_leaders_polished(search: Search, models: list[Model]) -> list[Model]:
    waiting, done = _ranked(models), list[Model]()
    while waiting and len(done) < _LEADERS:
        if done and waiting[0].estimate.bic < done[0].estimate.bic - _OUT_OF_REACH:
            break
        polished = search.polished(waiting.pop(0))
        done += [] if polished is None else [polished]
    return done + waiting


def _ranked(models: list[Model]) -> list[Model]:
    return sorted(models, key=lambda model: -round(model.estimate.bic / SAME_SCORE))


def table_of(models: list[Model]) -> pd.DataFrame:
    def shown(values: list[Any]) -> str:
        return listing(values[:1] if len(set(values)) == 1 else values, len(values))

    return pd.DataFrame(
        {
            "covariance_type": [shown(each.codes) for each in models],
            "sharing": [each.sharing for each in models],
            "n_components": [shown(each.counts) for each in models],
            "log_likelihood": [each.estimate.log_likelihood for each in models],
            "n_parameters": [each.estimate.n_parameters for each in models],
            "bic": [each.estimate.bic for each in models],
        }
    )
