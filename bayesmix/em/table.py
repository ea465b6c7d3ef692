"""From the specification of one mixture to its table of models, and what to tell the user about that."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.core.arguments import is_auto
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Cells, Observed
from bayesmix.core.covariance_types import FULL, parse_type
from bayesmix.core.exceptions import Note
from bayesmix.core.limits import MAX_COMPONENTS, MAX_STORED_BYTES, check_stored
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import Block, count_of, listing
from bayesmix.data.blocks import RowBlocks
from bayesmix.em import latent_classes
from bayesmix.em.cases import Cases
from bayesmix.em.distributed import training_on_workers
from bayesmix.em.fitting import SAME_SCORE, Estimate, Model, fit_models
from bayesmix.em.maximisation import Objective
from bayesmix.em.search import Options
from bayesmix.em.spurious import too_many_components
from bayesmix.em.training import Training
from bayesmix.spec.priors.conjugate import fraley_raftery, mean_and_covariance
from bayesmix.spec.specification import Specification
from bayesmix.spec.weights import exchangeable

_RUNNERS_UP = 4  # shown in a summary
_KEPT_COPIES, _WORKING_COPIES = 9, 40  # of each matrix: for every K, and for the K in hand
_UNUSUAL_WEIGHT = 2.0  # a mean weight this far from 1, either way, moves BIC's choice


@dataclass(frozen=True)
class ModelTable:
    """Every candidate's fit, or the reason that it has none."""

    counts: list[int]
    covariance_types: list[str]
    estimates: dict[Model, Estimate]
    reasons: dict[Model, str]
    noise_box: Floats | None
    at_mode: bool
    n_rows: int
    n_features: int
    total_weight: float
    smoothed: bool = False  # whether predictions allow for unseen categories, as those of older files did not

    def mixtures(self, model: Model) -> Mixtures:
        return replace(self.estimates[model].mixtures, noise_box=self.noise_box)

    def predictive(self, model: Model) -> Mixtures:
        fit = self.mixtures(model)
        return latent_classes.predictive(fit, self.total_weight) if self.smoothed else fit

    def scores(self, criterion: str) -> pd.DataFrame:
        return self.frame(self._scored(criterion), np.nan)

    def indices(self, rows: tuple[Observed, Floats, Ints] | None, lower_is_better: bool) -> pd.DataFrame:
        """See `EMMixture.fit_table`. `rows` are the fitted ones, with their weights and any known components."""
        sign, found = -1 if lower_is_better else 1, {}
        for model in self._scored("bic"):
            each, mixtures = self.estimates[model], self.mixtures(model)
            twice, size = 2 * each.log_likelihood, each.n_parameters
            certain = model[0] == 1 and self.noise_box is None
            sharpness = [1.0] * 3 if certain else _sharpness(mixtures, *rows) if rows else [np.nan] * 3
            found[model] = {
                "log_likelihood": each.log_likelihood,
                "n_parameters": size,
                "aic": sign * (twice - 2 * size),
                "bic": sign * each.bic,
                "sabic": sign * (twice - size * np.log((self.total_weight + 2) / 24)),
                "icl": sign * each.icl,
                **dict(zip(("entropy", "smallest_class", "min_probability"), sharpness, strict=True)),
                "n_starts": each.n_starts,
                "n_starts_at_best": each.n_starts_at_best,
                "converged": each.polished and each.converged,
            }
            if rows and not self.n_features and (categories := Cells.of(rows[0]).categories):
                found[model] |= latent_classes.goodness_of_fit(mixtures, categories, rows[1], size)
        index = pd.MultiIndex.from_tuples(list(found), names=["n_components", "covariance_type"])
        return pd.DataFrame(list(found.values()), index)

    def best(
        self, criterion: str, n_components: int | None = None, covariance_type: str | None = None
    ) -> Model:
        """The best model, in one row or column if it is given."""
        counts = self.counts if n_components is None else [n_components]
        codes = (
            self.covariance_types
            if covariance_type is None
            else [parse_type(covariance_type, self.n_features).code]
        )
        if counts[0] not in self.counts or codes[0] not in self.covariance_types:
            raise ValueError(
                f"The search covered n_components {listing(self.counts, 20)} and covariance_type "
                f"{listing(self.covariance_types, 14)}. Fit again for any other."
            )
        models = list(product(counts, codes))
        scores = {model: score for model, score in self._scored(criterion).items() if model in models}
        if not scores:
            reason = Counter(self.reasons[model] for model in models).most_common(1)[0][0]
            what = (
                "No model could be"
                if len(models) > 1
                else f"{codes[0]} with {count_of(counts[0], 'component')} could not be"
            )
            advice = "" if self.at_mode else ", or prior='auto', which keeps covariances regular"
            raise ValueError(
                f"{what} fitted: {reason}. Try fewer components or another covariance_type{advice}."
            )
        top = max(scores.values())
        return next(model for model, score in scores.items() if score >= top - SAME_SCORE - 1e-12 * abs(top))

    def data_notes(self) -> list[Note]:
        """Why the data may not support a choice among models."""
        if len(self.counts) == 1 or self.n_rows > self.n_features:
            return []
        text = (
            f"With {count_of(self.n_rows, 'distinct row')} and {count_of(self.n_features, 'column')}, the data "
            "cannot support a full search, and BIC is a poor guide. Use fewer columns or more rows."
        )
        return [Note("few rows", text)]

    def notes(self, model: Model, *, chosen: bool = True) -> list[Note]:
        """Doubts about one model. Its K was `chosen` by a criterion, or else by the user."""
        notes, estimate = [], self.estimates[model]
        if chosen and len(self.counts) > 1 and model[0] == self.counts[-1]:
            text = (
                f"The best number of components, {model[0]}, is the largest tried, so more may be better. "
                f"Try n_components=range({self.counts[0]}, {2 * model[0] + 1})."
            )
            notes.append(Note("largest count", text, n_components=model[0]))
        if not estimate.polished:
            text = (
                "EM ran this model to a looser tolerance, so its BIC is a lower bound. For its exact maximum, fit "
                f"EMMixture({model[0]}, {model[1]!r})."
            )
            notes.append(Note("loose tolerance", text))
        elif not estimate.converged:
            text = f"EM did not converge in {count_of(estimate.n_iter, 'step')}. Raise max_iter."
            notes.append(Note("convergence", text))
        return notes

    def rivals(self, model: Model, criterion: str) -> list[Block]:
        """The best other models and their gaps to `model`, and how many models are empty."""
        scores = self._scored(criterion)
        own, name = scores.pop(model), criterion.upper()
        blocks: list[Block] = []
        if others := sorted(scores, key=lambda other: -scores[other])[:_RUNNERS_UP]:
            rows = [
                (count, f"{scores[count, code]:.2f}", f"{scores[count, code] - own:+.2f}")
                for count, code in others
            ]
            table = pd.DataFrame(rows, [code for _, code in others], ["components", name, "gap"])
            blocks += [
                f"Runners-up by {name}. A gap under 2 is no evidence, and one over 10 is strong.",
                table,
            ]
        if self.reasons:
            total = len(self.counts) * len(self.covariance_types)
            blocks.append(f"No fit for {len(self.reasons)} of {total} models; reasons_ says why.")
        return blocks

    def _scored(self, criterion: str) -> dict[Model, float]:
        """The models that have a fit, in the table's order."""
        models = filter(self.estimates.__contains__, product(self.counts, self.covariance_types))
        return {model: getattr(self.estimates[model], criterion) for model in models}

    def frame(self, values: dict[Model, Any], default: Any) -> pd.DataFrame:
        return pd.DataFrame(
            [[values.get((count, code), default) for code in self.covariance_types] for count in self.counts],
            pd.Index(self.counts, name="n_components"),
            pd.Index(self.covariance_types, name="covariance_type"),
        )


def relative_entropy(probabilities: Floats, weights: Floats) -> float:
    """1 less the mean entropy of the rows (n, K) over its largest value."""
    mean = np.average(special.entr(probabilities).sum(axis=1), weights=weights)
    return float(1 - mean / np.log(probabilities.shape[1]))


def memberships(mixtures: Mixtures, rows: Observed, known: Ints) -> Floats:
    """The probability of each component for each row, (n, K). `known` ones stand."""
    shares = special.softmax(mixtures.log_joint(rows), axis=1)
    shares[known >= 0] = np.eye(shares.shape[1])[known[known >= 0]]
    return shares


def _sharpness(mixtures: Mixtures, rows: Observed, weights: Floats, known: Ints) -> tuple[float, ...]:
    """The entropy, the smallest cluster's share and the least average probability. Noise is no cluster."""
    shares = memberships(mixtures, rows, known)
    sizes, sums = (
        np.bincount(shares.argmax(axis=1), each, shares.shape[1])[: mixtures.weights.shape[1]]
        for each in (weights, weights * shares.max(axis=1))
    )
    least = min(sums[sizes > 0] / sizes[sizes > 0], default=np.nan)
    return relative_entropy(shares, weights), sizes.min() / weights.sum(), least


def check_room(spec: Specification) -> None:
    """Refuse a search whose matrices would not fit in memory."""
    advice = "List fewer n_components or covariance_type, or use fewer columns."
    check_stored(_n_stored(spec, spec.counts[0]), "The covariance matrices of this search", advice)


def _n_stored(spec: Specification, counts: list[int]) -> int:
    full_tried = len(spec.X) > spec.n_features or spec.stated_priors[0] is not None
    n_types = sum(each.form != FULL or full_tried for each in spec.covariance_types)
    return n_types * (_KEPT_COPIES * sum(counts) + _WORKING_COPIES * max(counts)) * spec.n_features**2


def weight_notes(spec: Specification) -> list[Note]:
    """Why `sample_weight` may mislead a choice among models."""
    weights = spec.marks.weights
    if weights is None or not weights.any() or len(spec.counts[0]) * len(spec.covariance_types) == 1:
        return []
    total, n_rows = weights.sum(), np.count_nonzero(weights)
    fact = f"sample_weight sums to {total:,.6g} over {n_rows:,} rows. Weights are counts, and BIC takes their sum as the sample size"
    if total < n_rows / _UNUSUAL_WEIGHT:
        return [Note("weights", f"{fact}. If they are shares, scale them to average 1.", inflated=False)]
    discrete = not spec.n_features or (spec.cells is not None and not spec.cells.exact.any())
    binned = discrete and (weights == weights.round()).all()
    if total <= n_rows * _UNUSUAL_WEIGHT or binned:
        return []
    text = (
        f"{fact}, so it will find too many components. Survey weights should average 1: divide them by their "
        "mean. For a table of frequencies, give the width of its bins as rounding=."
    )
    return [Note("weights", text, inflated=True)]


def fit_table(
    spec: Specification, blocks: RowBlocks | None, options: Options, widen_by: str | None = None
) -> ModelTable:
    """Fit every candidate, to the specification's rows or else to the `blocks` that they are a subsample of.

    With a criterion to `widen_by`, larger K are added if it calls for them.
    """
    training, counts = training_of(spec, blocks, options.seed)[1], spec.counts[0]
    most = _most_components(spec, training) if widen_by else 0
    estimates, reasons = fit_models(training, counts, spec.covariance_types, options, widen_by or "bic", most)
    objectives = {count: training.objective_of(count) for count, _ in (*estimates, *reasons)}
    return ModelTable(
        counts=sorted(objectives),
        covariance_types=[each.code for each in spec.covariance_types],
        estimates={model: _ordered(each, spec, objectives[model[0]]) for model, each in estimates.items()},
        reasons=reasons,
        noise_box=training.noise_box,
        at_mode=spec.stated_priors[0] is not None,
        n_rows=training.rows.n_rows,
        n_features=spec.n_features,
        total_weight=training.rows.total_weight,
        smoothed=True,
    )


def training_of(
    spec: Specification, blocks: RowBlocks | None = None, seed: int = 0
) -> tuple[Cases, Training]:
    """The specification's rows, and those rows ready to be fitted."""
    positions = spec.fitted if blocks is None else blocks.sample.rows.index.to_numpy()[spec.fitted]
    cases = Cases.of(spec.X, spec.marks.take(positions), spec.most_components, spec.cells, spec.categories)
    if not len(cases.X):
        raise ValueError("sample_weight is zero for every row that could be fitted. Give some rows a weight.")
    moments = None
    if is_auto(spec.stated_priors[0]):
        mean, covariance = mean_and_covariance(cases.X, cases.weights)
        # With no more rows than columns the sample covariance is singular.
        moments = mean, covariance if len(cases.X) > spec.n_features else covariance.diagonal()
    objective_of = partial(_objective, spec, moments)
    if blocks is None:
        return cases, Training.of(cases, objective_of, noise=spec.noise, seed=seed)
    return cases, training_on_workers(blocks, spec, cases, objective_of, seed)


def _objective(spec: Specification, moments: tuple[Floats, Floats] | None, count: int) -> Objective:
    """A K below the candidates is fitted only to be split, and has the plain likelihood."""
    if count < spec.counts[0][0]:
        return Objective()
    prior = spec.stated_priors[0] if moments is None else fraley_raftery(*moments, count)
    masked = spec.marks.labels is not None
    return Objective.under(prior, count, spec.n_features, known_weights=spec.weights, masked=masked)


def _most_components(spec: Specification, training: Training) -> int:
    """How far the rows, the memory and the plan let a search widen."""
    allowed = (
        count
        for count in range(min(training.plan.most_searched, MAX_COMPONENTS), 0, -1)
        if not too_many_components(count, training.rows.n_rows, spec.n_features)
        and 8 * _n_stored(spec, list(range(1, count + 1))) <= MAX_STORED_BYTES
    )
    return next(allowed, 0)


def interchangeable(spec: Specification, objective: Objective, n_components: int) -> Ints:
    """A code for each component, equal for those that nothing tells apart."""
    if not objective.distinguishes_components:
        return np.zeros(n_components, dtype=int)
    n_labelled = 0 if spec.marks.labels is None else spec.marks.labels.max() + 1
    traits = objective.prior.traits if objective.prior else ()
    return exchangeable(np.minimum(np.arange(n_components), n_labelled), spec.weights, *traits)


def _ordered(estimate: Estimate, spec: Specification, objective: Objective) -> Estimate:
    """With the interchangeable components in the order of their first mean, or else largest first."""
    mixtures = estimate.mixtures
    order = np.arange(mixtures.weights.size)
    codes = interchangeable(spec, objective, len(order))
    keys = mixtures.means[0, :, 0] if spec.n_features else -mixtures.weights[0]
    order[np.argsort(codes, kind="stable")] = np.lexsort((keys, codes))
    return replace(estimate, mixtures=mixtures.take(np.s_[:, order]))
