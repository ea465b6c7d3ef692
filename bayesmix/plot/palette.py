"""Colours and markers. The first six colours are from Okabe & Ito's set, and the rest from Paul Tol's."""

from bayesmix.estimators.base import NOISE

INK, GREY, PALE = "#222222", "#808080", "#CCCCCC"
# For what is not a cluster: a posterior, a density, a band.
ACCENT = "#3B3566"

# Nine colours against ten markers give 90 clusters a look of their own.
_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255")
_MARKERS = "os^DvPX<>*"


def cluster_color(cluster: int) -> str:
    """The colour that every plot gives to a cluster, or to the class at that position. Noise, −1, is grey."""
    return GREY if cluster == NOISE else _COLORS[cluster % len(_COLORS)]


def cluster_marker(cluster: int) -> str:
    """The marker that goes with `cluster_color`."""
    return "." if cluster == NOISE else _MARKERS[cluster % len(_MARKERS)]
