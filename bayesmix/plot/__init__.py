"""Pictures of fits, by matplotlib.

Each function draws on `ax`, or on a new figure, and returns its axes. `ax` may also be an empty figure or
subfigure to fill. A `Comparison` stands for its Bayesian fit, and `X` may be left out where a fit keeps its rows.
`clusters`, `pairs` and `profiles` also take `Groups`.
"""

from bayesmix.plot.checks import loo_pit, predictive_check
from bayesmix.plot.classification import calibration, decision_regions
from bayesmix.plot.cluster_profiles import profiles
from bayesmix.plot.densities import density
from bayesmix.plot.grouping import group_counts, group_tree, groups, projection
from bayesmix.plot.learning import sharpening
from bayesmix.plot.palette import cluster_color, cluster_marker
from bayesmix.plot.posterior import co_clustering, prior_posterior
from bayesmix.plot.scatter import clusters, pairs
from bayesmix.plot.selection import bic, bic_and_posterior, counts
from bayesmix.plot.trees import dendrogram, spanning_tree

__all__ = [
    "bic",
    "bic_and_posterior",
    "calibration",
    "cluster_color",
    "cluster_marker",
    "clusters",
    "co_clustering",
    "counts",
    "decision_regions",
    "dendrogram",
    "density",
    "group_counts",
    "group_tree",
    "groups",
    "loo_pit",
    "pairs",
    "predictive_check",
    "prior_posterior",
    "profiles",
    "projection",
    "sharpening",
    "spanning_tree",
]
