"""The report's plots, each with words for a reader who cannot see it."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any

from matplotlib import rcParams, style
from matplotlib.figure import Figure

from bayesmix import plot
from bayesmix.core.summary import count_of, listing
from bayesmix.estimators.base import result_of
from bayesmix.plot.cluster_profiles import MOST_PROFILED, category_profiles, profile_height
from bayesmix.plot.scatter import MOST_PAIRED
from bayesmix.plot.view import view_of
from bayesmix.posterior.groups.result import is_bayesian

if TYPE_CHECKING:
    from bayesmix.analysis.comparison.result import Comparison

_HALF = (5.2, 3.9)
_WITHOUT_COLUMNS = ("bic", "counts", "co_clustering")  # all that latent classes can have
_DPI, _CSS_DPI = 150, 96
# For each picture: what draws it, its size in inches, and its words.
_Plan = dict[str, tuple[Callable[..., Any], tuple[float, float], str]]


@dataclass(frozen=True)
class Picture:
    """A PNG in base 64, and its size on the page in pixels."""

    png: str
    width: int
    height: int
    alt: str


def _drawn(draw: Callable[..., Any], size: tuple[float, float], alt: str) -> Picture:
    figure, file = Figure(size, layout="constrained"), BytesIO()
    draw(ax=figure)
    figure.savefig(file, format="png", dpi=_DPI, metadata={"Software": None})
    return Picture(
        b64encode(file.getvalue()).decode(), round(size[0] * _CSS_DPI), round(size[1] * _CSS_DPI), alt
    )


def of(result: "Comparison") -> dict[str, Picture]:
    # The user's style is set aside and then put back, all but the font, which their column names may need.
    fonts = {"font.family": rcParams["font.family"], "font.sans-serif": rcParams["font.sans-serif"]}
    with style.context(["default", fonts]):
        return {name: _drawn(*entry) for name, entry in (_of_groups(result) | _of_gaussians(result)).items()}


def _of_groups(result: "Comparison") -> _Plan:
    groups, d = result.groups, len(result.bayes.columns_)
    named, columns = count_of(groups.n_groups, "group"), listing(result.bayes.columns_, 5)
    plan: _Plan = {
        "group_counts": (
            partial(plot.group_counts, result),
            _HALF,
            "Bars of the probability of each number of groups.",
        ),
    }
    if d:
        plan["groups"] = (
            partial(plot.groups, groups),
            _HALF,
            f"The rows, coloured by their {named}, with outlines.",
        )
    if len(groups.tree):
        plan["group_tree"] = (
            partial(plot.group_tree, groups),
            _HALF,
            f"A tree of the clusters, cut into {named}.",
        )
    if d > 2:
        side = 1.9 * min(d, MOST_PAIRED) + 1
        plan["pairs"] = (
            partial(plot.pairs, groups),
            (side, 0.9 * side),
            f"The {named} in pairs of {columns}.",
        )
    if groups.n_groups > 1 and d > 2:
        alt = f"The {named} in the two directions that separate them best."
        plan["projection"] = (partial(plot.projection, groups), _HALF, alt)
    if groups.n_groups > 1 and result.bayes.categories_:
        n_lines = max(len(category_profiles(view_of(groups, most=0, numeric=False))), min(d, MOST_PROFILED))
        alt = "Each group's probability of each category, and its means. The next tables have the figures."
        plan["profiles"] = (
            partial(plot.profiles, groups),
            (9.5 if d else 7.5, profile_height(n_lines, groups.n_groups)),
            alt,
        )
    elif groups.n_groups > 1 and d > 1:
        alt = f"Each group's mean and spread in {columns}. The next table has the figures."
        size = (7.5, profile_height(min(d, MOST_PROFILED), groups.n_groups))
        plan["profiles"] = (partial(plot.profiles, groups), size, alt)
    return plan


def _of_gaussians(result: "Comparison") -> _Plan:
    """Where the groups are BIC's, the chains' clusters are left out."""
    em, count, from_posterior = result.em, result.bayes.n_components_, is_bayesian(result.groups)
    clusters, best = count_of(count, "cluster"), count_of(em.n_components_, "component")
    # The groups' two columns throughout, so that the pictures can be set side by side.
    pair = view_of(result.groups, most=0, numeric=False).positions(None, 2)
    one_row = count == 1 or result_of(result.bayes).posterior.fixed
    plan: _Plan = {
        "bic": (
            partial(plot.bic, result),
            _HALF,
            f"BIC by number of components, a line for each covariance type. The best is {em.covariance_type_} "
            f"with {best}.",
        ),
        "counts": (
            partial(plot.counts, result),
            _HALF,
            f"Bars of the probability of each number of {result_of(em).schema.component_name}.",
        ),
        "density": (
            partial(plot.density, result, columns=pair, method="bayes" if from_posterior else "bic"),
            _HALF,
            "The density of a new row, drawn over the rows.",
        ),
        "prior": (
            partial(plot.prior_posterior, result),
            (8.4, 2.8 if one_row else 5.4),
            f"The prior against the posterior of the {clusters}.",
        ),
    }
    if from_posterior and count != result.groups.n_groups:
        alt = f"The rows, coloured by the {clusters} of full Bayes."
        plan["clusters"] = (partial(plot.clusters, result, columns=pair), _HALF, alt)
    if em.n_components_ != (count if from_posterior else result.groups.n_groups):
        alt = f"The rows, coloured by the {best} of BIC."
        source = result if from_posterior else em
        plan["bic_clusters"] = (partial(plot.clusters, source, columns=pair, method="bic"), _HALF, alt)
    if from_posterior and count > 1:
        alt = "A matrix of the probability that two rows share a cluster."
        plan["co_clustering"] = (partial(plot.co_clustering, result), (5.2, 4.2), alt)
    return {name: entry for name, entry in plan.items() if em.columns_ or name in _WITHOUT_COLUMNS}
