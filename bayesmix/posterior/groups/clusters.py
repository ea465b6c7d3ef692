"""What an estimator hands over, so that its clusters can be merged and its rows labelled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.cells import Observed
from bayesmix.core.mixture import Mixtures
from bayesmix.data.schema import Schema
from bayesmix.posterior.diagnostics import Diagnosis
from bayesmix.posterior.result import Classifier


@dataclass(frozen=True, eq=False, kw_only=True)
class Clusters:
    """A fit's T clusters, and its n rows.

    Attributes
    ----------
    estimate : Mixtures
        The one mixture that sums up the fit, with any noise component.
    classifier : gives `log_joint` of each cluster
    classes : the class of each of the first clusters
    labels, uncertainty : (n,)
    rows, known : (n, d) and (n,), or None
        The rows and their classes' codes, if the fit keeps them.
    outliers : the positions of the rows that the fit set aside as gross outliers
    n_chains : int
        0 for a single estimate.
    diagnosis : of the chains, if the fit has any
    fit : the estimator, as it was then
    """

    schema: Schema
    estimate: Mixtures
    classifier: Classifier | Mixtures
    classes: np.ndarray
    labels: Ints
    uncertainty: Floats
    rows: Observed | None
    known: Ints | None
    outliers: Ints
    n_chains: int
    diagnosis: Diagnosis | None
    fit: Any = None

    @property
    def count(self) -> int:
        return self.estimate.weights.size
