"""Discriminant models by EM, and the choice among them by BIC.

With `sharing="all"` one type spans the components of all classes: EDDA (Bensmail & Celeux 1996) if each has one,
and MDA (Hastie & Tibshirani 1996) if it has more. With `sharing="class"` each class has its own type and number
of components (Fraley & Raftery 2002). Rows with no label enter as in Dean, Murphy & Downey (2006).
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.covariance_types import CovarianceType, parse_types
from bayesmix.core.summary import listing
from bayesmix.data.labels import UNLABELLED
from bayesmix.discriminant.classifier import ClassMixtures
from bayesmix.discriminant.priors import weak_prior
from bayesmix.discriminant.reading import Labelled
from bayesmix.em.batch import kind_of
from bayesmix.em.fitting import Estimate, Results, fit_allowed, fit_from, penalty_of, search_cells
from bayesmix.em.maximisation import Group, Objective, Penalty
from bayesmix.em.sources import start_moments
from bayesmix.em.task import Cases, Task
from bayesmix.priors import ConjugatePrior

_LEVEL = 1e-6  # scores this close are one model under several names, and the first name wins
_MOST_REWEIGHTINGS = 50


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


def starting_classes(rows: Labelled, seed: int) -> Ints:
    """Each row's class: for those with none, by a regularised semi-supervised fit of one Gaussian a class."""
    if not rows.semi_supervised:
        return rows.codes
    n_classes, d = len(rows.classes), rows.X.shape[1]
    results = fit_allowed(
        rows.X,
        rows.allowed(np.arange(n_classes)),
        parse_types(("EEI", "VVI", "EEE", "VVV"), d),
        prior=weak_prior(rows).parameters(n_classes, d),
        tol=1e-5,
        seed=seed,
    )
    best = max(results.estimates.values(), key=lambda estimate: estimate.bic)
    return np.where(rows.codes == UNLABELLED, best.mixtures().log_joint(rows.X).argmax(axis=1), rows.codes)


def conjugate_priors(priors: list[Any], rows: Labelled) -> list[ConjugatePrior] | None:
    """Each class's prior, or None for maximum likelihood. "auto" and a class left out get the weak one."""
    if all(each is None for each in priors):
        return None
    if strangers := [p for p in priors if not (p is None or is_auto(p) or isinstance(p, ConjugatePrior))]:
        raise ValueError(
            f"With inference='em', prior={strangers[0]!r} must be None, 'auto' or a ConjugatePrior. "
            "The other priors need inference='bayes'."
        )
    weak = weak_prior(rows)
    return [each if isinstance(each, ConjugatePrior) else weak for each in priors]


@dataclass(frozen=True)
class Search:
    """The rows, and all that stays the same from one candidate to the next."""

    rows: Labelled
    homes: Ints
    kinds: list[CovarianceType]
    priors: list[ConjugatePrior] | None
    proportions: Floats | None
    grid: Floats
    tol: float
    max_iter: int
    seed: int

    def _penalty(self, code: int, count: int) -> Penalty | None:
        return self.priors and penalty_of(self.priors[code].parameters(count, self.rows.X.shape[1]))  # type: ignore[return-value]

    def within(self, code: int, counts: list[int], kinds: list[CovarianceType]) -> Results:
        """Mixtures for one class alone."""
        X = self.rows.X[self.homes == code]
        task = Task.of(Cases(X, np.ones(len(X))), self.grid, seed=self.seed)
        task = task.with_objectives({count: Objective(self._penalty(code, count)) for count in counts})
        return search_cells(task, kinds, tol=max(self.tol, 1e-6), max_iter=self.max_iter, seed=self.seed)

    def start(self, parts: list[Estimate | None]) -> Floats:
        """Responsibilities from each class's own mixture; None stands for one component."""
        blocks = []
        for code, part in enumerate(parts):
            members = self.homes == code
            blocks.append(np.zeros((len(members), 1 if part is None else len(part.weights))))
            blocks[-1][members] = (
                1.0
                if part is None
                else special.softmax(part.mixtures().log_joint(self.rows.X[members]), axis=1)
            )
        return np.hstack(blocks)

    def together(
        self,
        counts: list[int],
        start: Floats,
        kinds: list[CovarianceType],
        own_types: list[str] | None = None,
    ) -> Results:
        """All classes at once, under each of `kinds` or else their `own_types`."""
        class_of, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts).tolist()
        penalties = [self._penalty(code, count) for code, count in enumerate(counts)]
        objective = Objective(
            Penalty(*map(np.concatenate, zip(*penalties, strict=True))) if self.priors else None,  # type: ignore[arg-type]
            masked=True,
            groups=tuple(
                Group(kind_of(CovarianceType(code)), end - count, end)
                for code, count, end in zip(own_types or (), counts, ends, strict=False)
            ),
        )
        cases = Cases(self.rows.X, np.ones(len(start)), self.rows.allowed(class_of), start)
        task = Task.of(cases, self.grid, seed=self.seed).with_objectives({len(class_of): objective})
        return fit_from(task, kinds, start_moments(lambda f: f(cases), task), self.tol, self.max_iter)

    def with_known_proportions(self, model: Model) -> Model:
        """Hold the class proportions at their known values. They move the components only through unlabelled rows."""
        assert self.proportions is not None
        rows, class_of = self.rows, model.classifier.class_of
        estimate, allowed = model.estimate, rows.allowed(class_of)
        for _ in range(_MOST_REWEIGHTINGS):
            within = estimate.weights / np.bincount(class_of, estimate.weights)[class_of]
            estimate = replace(estimate, weights=within * self.proportions[class_of])
            terms = np.where(allowed, estimate.mixtures().log_joint(rows.X), -np.inf)
            log_likelihood = float(special.logsumexp(terms, axis=1).sum())
            size = estimate.n_parameters - (len(model.counts) - 1)
            estimate = replace(
                estimate,
                log_likelihood=log_likelihood,
                n_parameters=size,
                bic=2 * log_likelihood - size * np.log(len(terms)),
            )
            break
        return replace(model, estimate=estimate)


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
        simple = parse_types(("EII", "EEI"), search.rows.X.shape[1])
        best = count > 1 and (_best(own[code], count) or _best(search.within(code, [count], simple)))
        if best is None:
            return [], [f"class {search.rows.classes[code]!r} has too few rows for {count} components"]
        parts.append(best[1] if best else None)
    results = search.together(layout, search.start(parts), search.kinds)
    models = [
        Model("all", layout, [code] * len(layout), each) for (_, code), each in results.estimates.items()
    ]
    return models, list(results.reasons.values())


def _apart(search: Search, own: list[Results]) -> tuple[list[Model], list[str]]:
    bests = []
    for label, results in zip(search.rows.classes, own, strict=True):
        if (best := _best(results)) is None:
            return [], [f"in class {label!r}, {next(iter(results.reasons.values()))}"]
        bests.append(best)
    counts, codes = [len(each.weights) for _, each in bests], [code for code, _ in bests]
    results = search.together(counts, search.start([each for _, each in bests]), search.kinds[:1], codes)
    models = [Model("class", counts, codes, each) for each in results.estimates.values()]
    return models, list(results.reasons.values())


def fit_models(
    search: Search,
    counts: list[list[int]],
    sharings: list[str],
    n_jobs: int | None,
    advance: Callable[[float], None],
) -> list[Model]:
    """Every candidate that could be fitted, best first."""
    with Parallel(n_jobs, prefer="threads") as parallel:
        own = [Results({}, {})] * len(counts)
        if "class" in sharings or max(each[-1] for each in counts) > 1:
            own = parallel(
                delayed(search.within)(code, each, search.kinds) for code, each in enumerate(counts)
            )
        advance(0.6)
        layouts = _layouts(counts, own) if "all" in sharings else []
        outcomes = parallel(delayed(_across)(search, layout, own) for layout in layouts)
    outcomes += [_apart(search, own)] if "class" in sharings else []
    models = [model for found, _ in outcomes for model in found]
    if not models:
        reason = Counter(reason for _, reasons in outcomes for reason in reasons).most_common(1)[0][0]
        advice = "" if search.priors else ", or prior='auto', which keeps covariances regular"
        raise ValueError(
            f"No model could be fitted: {reason}. Try inference='bayes', fewer components or another "
            f"covariance_type{advice}."
        )
    if search.proportions is not None:
        models = [search.with_known_proportions(model) for model in models]
    advance(0.4)
    return sorted(models, key=lambda model: -round(model.estimate.bic / _LEVEL))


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
