"""A fit's posterior in the form of a prior, for a model of further rows."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import CovarianceType
from bayesmix.data.recording import Recordings
from bayesmix.data.schema import Schema
from bayesmix.spec.parameters import PriorParameters


class PosteriorAsPrior(NamedTuple):
    """An equal mixture of conjugate `terms`, and the rest of the fit's model. `weights` are the known ones."""

    terms: list[PriorParameters]
    covariance_type: CovarianceType
    weights: Floats | None
    classes: np.ndarray
    schema: Schema
    unlabelled: Any = "warn"  # the mark of a row with no label
    recordings: Recordings | None = None


@singledispatch
def posterior_as_prior(fit: object, n_terms: int) -> PosteriorAsPrior:
    """With at most `n_terms` terms. An estimator that has a posterior registers its own version."""
    raise TypeError(f"fit must be a BayesMixture or a RecursiveMixture, not {type(fit).__name__}.")
