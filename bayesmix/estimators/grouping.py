"""Groups from an estimator's `Result`. They are worked out when asked for, so a saved fit needs nothing more."""

from copy import copy
from typing import Any

import numpy as np

from bayesmix.estimators.base import result_of
from bayesmix.posterior.groups.membership import Clusters
from bayesmix.posterior.groups.merging import Trees, merge_draws
from bayesmix.posterior.groups.result import Groups


def groups_of_fit(fit: Any, n_groups: int | None) -> Groups:
    """For an EM fit, or one with a posterior."""
    result = result_of(fit)
    schema, n_classes, posterior = result.schema, len(result.classes), getattr(result, "posterior", None)
    if posterior is None:
        sizes = result.mixtures.weights * result.table.total_weight
        trees = Trees.of(result.mixtures, sizes, result.rows or result.subsample, schema, n_classes)
    else:
        trees = merge_draws(posterior, result.kept or result.subsample, schema, n_classes)
    clusters = Clusters(
        fit=copy(fit),
        schema=schema,
        estimate=posterior.estimate if posterior else result.mixtures,
        classifier=posterior.classifier() if posterior else result.predictive,
        classes=result.classes,
        labels=fit.labels_,
        uncertainty=fit.uncertainty_,
        kept=result.kept,
        subsample=result.subsample,
        # Under a prior of the user's, outliers are pointed out but still fitted.
        outliers=result.outliers if schema.fences else np.arange(0),
        n_chains=len(posterior.draws.counts) if posterior else 0,
        diagnosis=getattr(result, "diagnosis", None),
    )
    return Groups(clusters, trees, n_groups)
