"""Pictures of fits, by matplotlib.

Each function draws on `ax`, or on a new figure, and returns its axes. `ax` may also be an empty figure or
subfigure to fill. A `Comparison` stands for its Bayesian fit, and `X` may be left out where a fit keeps its rows.
`clusters`, `pairs` and `profiles` also take `Groups`. All are in the table's own columns and units.
"""

from bayesmix.plot.canvas import cluster_color, cluster_marker
from bayesmix.plot.checks import loo_pit, predictive_check
from bayesmix.plot.classification import calibration, decision_regions
from bayesmix.plot.cluster_profiles import importance, profiles
from bayesmix.plot.densities import density
from bayesmix.plot.posterior import co_clustering, prior_posterior, sharpening
from bayesmix.plot.scatter import clusters, groups, pairs, projection
from bayesmix.plot.selection import bic, bic_and_posterior, counts, group_counts
from bayesmix.plot.trees import dendrogram, group_tree, spanning_tree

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
    "importance",
    "loo_pit",
    "pairs",
    "predictive_check",
    "prior_posterior",
    "profiles",
    "projection",
    "sharpening",
    "spanning_tree",
]
