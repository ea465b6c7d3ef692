"""Discriminant models by EM, and their ranking by BIC.

With `sharing="all"` one type spans the components of all classes: EDDA (Bensmail & Celeux 1996) if each has one,
and MDA (Hastie & Tibshirani 1996) if it has more. With `sharing="class"` each class has its own type and number
of components (Fraley & Raftery 2002). Rows with no label enter as in Dean, Murphy & Downey (2006).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from scipy.spatial import KDTree

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.class_mixtures import ClassMixtures
from bayesmix.core.covariance_types import CovarianceType, parse_types
from bayesmix.core.exceptions import Note
from bayesmix.core.summary import count_of, listing
from bayesmix.data.labels import UNLABELLED
from bayesmix.em import latent_classes
from bayesmix.em.batch import type_index
from bayesmix.em.cases import Cases
from bayesmix.em.fitting import SAME_SCORE, Estimate, Results, fit_cases, fit_from_starts
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.estimators.classifier.choice import Trial
from bayesmix.estimators.classifier.fitted import EstimatedClasses
from bayesmix.spec.classes import within_moments
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.specification import Specification

LEADERS = 5  # as many as a summary shows
_ROUGH_TOL = 1e-5  # for a fit that is only a start, or one fold's


class ClassModel(NamedTuple):
    """One fit, with each class's number of components and type."""

    sharing: str
    counts: list[int]
    codes: list[str]
    estimate: Estimate

    @property
    def classifier(self) -> ClassMixtures:
        return ClassMixtures(self.estimate.mixtures, np.repeat(np.arange(len(self.counts)), self.counts))

    @property
    def single(self) -> bool:
        return max(self.counts) == 1

    def log_terms(self, spec: Specification) -> Floats:
        """log p(x, component) of each row, where its label allows the component."""
        terms = self.estimate.mixtures.log_joint(spec.observed)
        return np.where(spec.labelled.allowed(self.classifier.class_of), terms, -np.inf)

    def again(
        self, spec: Specification, options: Options, weights: Floats | None = None
    ) -> "ClassModel | None":
        """EM from here, on these rows and at any given `weights`. None if it collapses."""
        start = special.softmax(self.log_terms(spec), axis=1)
        problem = _problem(spec, self.counts, start, self.codes if self.sharing == "class" else [], weights)
        (results,) = fit_from_starts([(*problem, [CovarianceType(self.codes[0])])], options)
        return next((self._replace(estimate=each) for each in results.estimates.values()), None)

    def fit(self, spec: Specification, seed: int) -> ClassMixtures | None:
        """For cross-validation."""
        if (model := self.again(spec, Options(_ROUGH_TOL, seed=seed))) is None:
            return None
        lifted = latent_classes.predictive(model.estimate.mixtures, len(spec.X))
        return replace(model.classifier, mixtures=lifted)


def starting_classes(spec: Specification) -> Ints:
    """Each row's label, or that of the nearest labelled row by the covariance within classes."""
    known = spec.labels != UNLABELLED
    if known.all():
        return spec.labels
    centre, within = within_moments(spec.labelled)
    points = np.linalg.solve(np.linalg.cholesky(within), np.nan_to_num(spec.X - centre).T).T
    points = points if spec.categories is None else np.hstack([points, spec.categories.as_points()])
    return np.where(known, spec.labels, spec.labels[known][KDTree(points[known]).query(points)[1]])


def _cases(spec: Specification) -> Cases:
    return Cases(spec.X, spec.row_weights, cells=spec.cells, categories=spec.categories)


def _problem(
    spec: Specification, counts: list[int], start: Floats, own_types: list[str], weights: Floats | None = None
) -> tuple[Cases, Objective]:
    """All classes at once, with their `own_types` if there are any."""
    each = (
        Objective.under(*pair, spec.n_features).prior for pair in zip(spec.stated_priors, counts, strict=True)
    )
    priors = [prior for prior in each if prior is not None]
    class_types = tuple(
        (type_index(CovarianceType(code)), slice(end - count, end))
        for code, count, end in zip(own_types, counts, np.cumsum(counts).tolist(), strict=False)
    )
    prior = reduce(PriorParameters.followed_by, priors) if priors else None
    allowed = spec.labelled.allowed(np.repeat(np.arange(len(counts)), counts))
    objective = Objective(prior, weights, masked=True, class_types=class_types)
    return _cases(spec)._replace(allowed=allowed, start=start), objective


def _within(
    spec: Specification, code: int, counts: list[int], types: Sequence[CovarianceType], seed: int
) -> Results:
    """Mixtures for the rows that start in one class."""
    objectives = {
        count: Objective.under(spec.stated_priors[code], count, spec.n_features) for count in counts
    }
    options = Options(_ROUGH_TOL, seed=seed, thorough=False)
    return fit_cases(_cases(spec.take(np.asarray(spec.start) == code)), objectives, types, options)


def _start(spec: Specification, parts: list[Estimate | None]) -> Floats:
    """Responsibilities from each class's own mixture; None stands for one component."""
    blocks = [
        np.ones((len(spec.X), 1)) if part is None else part.mixtures.log_joint(spec.observed)
        for part in parts
    ]
    return np.hstack(
        [special.softmax(block, axis=1) * np.c_[spec.start == code] for code, block in enumerate(blocks)]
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
        [
            best[1].mixtures.weights.size if best else asked[0]
            for best, asked in zip(bests, counts, strict=True)
        ]
    )
    return [list(each) for each in dict.fromkeys(map(tuple, layouts))]


def _starts(
    spec: Specification, own: list[Results], seed: int, reasons: list[str]
) -> list[tuple[list[int], Floats, list[str]]]:
    """The `counts`, `start` and `own_types` of each model to try. The `reasons` against any other are added to."""
    starts: list[tuple[list[int], Floats, list[str]]] = []
    labels = spec.classes.tolist()
    for layout in _layouts(spec.counts, own) if "all" in spec.sharings else ():
        parts: list[Estimate | None] = []
        for code, count in enumerate(layout):
            # A class too small for the type on its own can still share it, so a simpler type starts it.
            simple = parse_types(("EII", "EEI"), spec.n_features)
            best = count > 1 and (
                _best(own[code], count) or _best(_within(spec, code, [count], simple, seed))
            )
            if best is None:
                reasons.append(f"class {labels[code]!r} has too few rows for {count} components")
                break
            parts.append(best[1] if best else None)
        else:
            starts.append((layout, _start(spec, parts), []))
    if "class" in spec.sharings:
        bests = [best for best in map(_best, own) if best]
        if len(bests) == len(own):
            counts, start = (
                [each.mixtures.weights.size for _, each in bests],
                _start(spec, [each for _, each in bests]),
            )
            starts.append((counts, start, [code for code, _ in bests]))
        reasons += [
            f"in class {label!r}, {next(iter(each.reasons.values()))}"
            for label, each in zip(labels, own, strict=True)
            if not each.estimates
        ]
    return starts


def _models(spec: Specification, options: Options) -> list[ClassModel]:
    """Every candidate that could be fitted, best first. Only the leaders are run to the full tolerance."""
    spec, types = spec.with_start(starting_classes(spec)), spec.covariance_types
    own, reasons, models = [Results({}, {})] * len(spec.classes), list[str](), []
    if "class" in spec.sharings or spec.most_components > len(own):
        own = Parallel(options.n_jobs, prefer="threads")(
            delayed(_within)(spec, code, counts, types, options.seed)
            for code, counts in enumerate(spec.counts)
        )
    options.advance(0.6)
    starts = _starts(spec, own, options.seed, reasons)
    problems = [(*_problem(spec, *start), types[:1] if start[2] else types) for start in starts]
    for (counts, _, own_types), results in zip(starts, fit_from_starts(problems, options), strict=True):
        reasons += results.reasons.values()
        for (_, code), each in results.estimates.items():
            models.append(
                ClassModel("class" if own_types else "all", counts, own_types or [code] * len(own), each)
            )
    if not models:
        advice = "" if spec.stated_priors[0] else ", or prior='auto', which keeps covariances regular"
        raise ValueError(
            f"No model could be fitted: {Counter(reasons).most_common(1)[0][0]}. Try inference='bayes', fewer "
            f"components or another covariance_type{advice}."
        )
    if spec.proportions is not None:
        models = _ranked([_at_proportions(spec, each, options, 0) for each in models])
        if spec.labelled.semi_supervised:
            models[:LEADERS] = [
                _at_proportions(spec, each, options, options.max_iter) for each in models[:LEADERS]
            ]
    options.advance(0.4)
    return _ranked(models)


def _at_proportions(spec: Specification, model: ClassModel, options: Options, most_rounds: int) -> ClassModel:
    """The model at the known class proportions. Without unlabelled rows, nothing else then moves.

    With them, each further round is EM at fixed weights, and then the weights within classes.
    """
    class_of, size, cases = model.classifier.class_of, model.estimate.n_parameters, _cases(spec)

    def rescaled(masses: Floats) -> Floats:
        return masses * (np.asarray(spec.proportions) / np.bincount(class_of, masses))[class_of]

    if not most_rounds:
        size -= len(model.counts) - 1
        mixtures = replace(
            model.estimate.mixtures, weights=rescaled(model.estimate.mixtures.weights[0])[None]
        )
        model = model._replace(estimate=replace(model.estimate, mixtures=mixtures))
    for _ in range(most_rounds):
        start = special.softmax(model.log_terms(spec), axis=1)
        prior = _problem(spec, model.counts, start, [])[1].prior
        masses = cases.weights @ start + (0.0 if prior is None else prior.concentration - 1)
        before, model = model, model.again(spec, options, rescaled(masses)) or model
        if abs(model.estimate.log_likelihood - before.estimate.log_likelihood) <= options.tol * len(start):
            break
    log_likelihood = float(cases.weights @ log_sum_exp(model.log_terms(spec), 1))
    bic = 2 * log_likelihood - size * np.log(cases.weights.sum())
    return model._replace(
        estimate=replace(model.estimate, log_likelihood=log_likelihood, n_parameters=size, bic=bic)
    )


def _ranked(models: list[ClassModel]) -> list[ClassModel]:
    return sorted(models, key=lambda model: -round(model.estimate.bic / SAME_SCORE))


def _table(models: list[ClassModel]) -> pd.DataFrame:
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


def candidates(spec: Specification, may_be_single: bool, options: Options) -> tuple[list[ClassModel], int]:
    """The models, and how many of the first to cross-validate: the best by BIC, and the best with one component a class."""
    first, *others = _models(spec, options)
    rivals = [each for each in others if each.single and may_be_single and not first.single][:1]
    return [first, *rivals, *(each for each in others if not rivals or each is not rivals[0])], 1 + len(
        rivals
    )


def fit(trial: Trial, options: Options) -> tuple[EstimatedClasses, list[Note]]:
    """The trial's best, at the full tolerance, and any doubt about it."""
    others = list(trial.candidates)
    best = others.pop(trial.best)
    if not best.estimate.polished and trial.spec.proportions is None:
        best = best.again(trial.spec, options) or best
    estimate = best.estimate
    model = EstimatedClasses(
        covariance_types=tuple(best.codes),
        sharing=best.sharing,
        prior=trial.spec.prior_argument,
        table=_table([best, *_ranked(others)]),
        predictive=best.classifier,
        log_likelihood=estimate.log_likelihood,
        n_parameters=estimate.n_parameters,
        bic=estimate.bic,
        n_iter=max(estimate.n_iter, 1),
        converged=estimate.converged,
    )
    unfinished = f"EM did not converge in {count_of(estimate.n_iter, 'step')}. Raise max_iter."
    return model, [] if estimate.converged else [Note("unfinished", unfinished)]
