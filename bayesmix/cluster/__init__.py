"""Classical clustering: the methods that a mixture is compared with, and started from.

Duda, Hart & Stork (2001), Pattern Classification, chapter 10.
"""

from bayesmix.cluster.criteria import (
    CRITERIA,
    Criterion,
    Scatter,
    between_within,
    criteria_table,
    determinant,
    determinant_ratio,
    mean_similarity,
    minimum_variance,
    scatter_matrices,
    squared_error,
    trace,
    within_total,
)
from bayesmix.cluster.divisive import LindeBuzoGray
from bayesmix.cluster.hierarchy import Agglomerative, SpanningTree, gaps
from bayesmix.cluster.iterative import IterativeOptimizer
from bayesmix.cluster.measures import MAX_PAIRWISE_ROWS, cosine_similarity, dissimilarities
from bayesmix.cluster.rows import normalize

__all__ = [
    "CRITERIA",
    "MAX_PAIRWISE_ROWS",
    "Agglomerative",
    "Criterion",
    "IterativeOptimizer",
    "LindeBuzoGray",
    "Scatter",
    "SpanningTree",
    "between_within",
    "cosine_similarity",
    "criteria_table",
    "determinant",
    "determinant_ratio",
    "dissimilarities",
    "gaps",
    "mean_similarity",
    "minimum_variance",
    "normalize",
    "scatter_matrices",
    "squared_error",
    "trace",
    "within_total",
]
