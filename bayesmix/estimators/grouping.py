"""Groups from an estimator's `Result`. They are worked out when asked for, so a saved fit needs nothing more."""

from copy import copy
from typing import Any

import numpy as np

from bayesmix.core.mixture import Mixtures
from bayesmix.estimators.base import result_of
from bayesmix.posterior.groups.membership import Clusters
from bayesmix.posterior.groups.merging import Trees, merge_draws
from bayesmix.posterior.groups.result import Groups
from bayesmix.posterior.result import Classifier, Posterior


def groups_of_estimate(fit: Any, total_weight: float, n_groups: int | None) -> Groups:
    """For one mixture, fitted to rows whose weights sum to `total_weight`."""
    result = result_of(fit)
    mixtures, rows = result.mixtures, result.rows or result.subsample
    trees = Trees.of(mixtures, mixtures.weights * total_weight, rows, result.schema, len(result.classes))
    return Groups(_clusters(fit, mixtures, result.predictive, 0), trees, n_groups)


def groups_of_posterior(fit: Any, n_groups: int | None) -> Groups:
    result = result_of(fit)
    posterior: Posterior = result.posterior
    trees = merge_draws(posterior, result.kept or result.subsample, result.schema, len(result.classes))
    clusters = _clusters(fit, posterior.estimate, posterior.classifier(), len(posterior.draws.counts))
    return Groups(clusters, trees, n_groups)


def _clusters(fit: Any, estimate: Mixtures, classifier: Classifier | Mixtures, n_chains: int) -> Clusters:
    result = result_of(fit)
    return Clusters(
        fit=copy(fit),
        schema=result.schema,
        estimate=estimate,
        classifier=classifier,
        classes=result.classes,
        labels=fit.labels_,
        uncertainty=fit.uncertainty_,
        kept=result.kept,
        subsample=result.subsample,
        # Under a prior of the user's, outliers are pointed out but still fitted.
        outliers=result.outliers if result.schema.fences else np.arange(0),
        n_chains=n_chains,
        diagnosis=getattr(result, "diagnosis", None),
    )
