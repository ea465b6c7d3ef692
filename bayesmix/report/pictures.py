"""The report's plots, each with words for a reader who cannot see it."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from matplotlib import rcParams, style
from matplotlib.figure import Figure

from bayesmix import plot
from bayesmix.core.summary import count_of, listing
from bayesmix.findings.result import Findings
from bayesmix.plot.cluster_profiles import MOST_PROFILED, profile_height
from bayesmix.plot.scatter import MOST_PAIRED
from bayesmix.plot.view import view_of

_HALF = (5.2, 3.9)
_DPI, _CSS_DPI = 150, 96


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


def of(result: Findings) -> dict[str, Picture]:
    # The user's style is set aside and then put back, all but the font, which their column names may need.
    fonts = {"font.family": rcParams["font.family"], "font.sans-serif": rcParams["font.sans-serif"]}
    with style.context(["default", fonts]):
        return {
            name: _drawn(partial(draw, result), size, alt)
            for name, (draw, size, alt) in _plan(result).items()
        }


def _plan(result: Findings) -> dict[str, tuple[Any, tuple[float, float], str]]:
    em, bayes = result.em, result.bayes
    d, count = len(bayes.columns_), bayes.n_components_
    clusters, columns = count_of(count, "cluster"), listing(bayes.columns_, 5)
    best = f"{em.covariance_type_} with {count_of(em.n_components_, 'component')}"
    one_row = count == 1 or bayes._posterior.fixed
    plan: dict[str, tuple[Any, tuple[float, float], str]] = {
        "bic": (
            plot.bic,
            _HALF,
            f"BIC by number of components, a line for each covariance type. The best is {best}.",
        ),
        "counts": (plot.counts, _HALF, f"Bars of the probability of each number of groups. {result.answer}"),
        "clusters": (plot.clusters, _HALF, f"The rows, coloured by the {clusters} of full Bayes."),
        "density": (plot.density, _HALF, "The predictive density over the rows, with a 90% credible band."),
        "prior": (
            plot.prior_posterior,
            (8.4, 2.8 if one_row else 5.4),
            f"The prior against the posterior of the {clusters}.",
        ),
    }
    if em.n_components_ != count:
        # The same two columns, so that the answers can be set side by side.
        pair = view_of(result, most=0).positions(None, 2)
        alt = f"The rows, coloured by the {count_of(em.n_components_, 'group')} of BIC."
        plan["bic_clusters"] = (partial(plot.clusters, columns=pair, method="bic"), _HALF, alt)
    if d > 2:
        side = 1.9 * min(d, MOST_PAIRED) + 1
        plan["pairs"] = (
            plot.pairs,
            (side, 0.9 * side),
            f"The {clusters} in pairs of columns, from {columns}.",
        )
    if count > 1:
        alt = "A matrix of the probability that two rows share a cluster."
        plan["co_clustering"] = (plot.co_clustering, (5.2, 4.2), alt)
    if count > 1 and d > 1:
        alt = f"Each cluster's mean and spread in {columns}. The next table has the figures."
        plan["profiles"] = (plot.profiles, (7.5, profile_height(min(d, MOST_PROFILED), count)), alt)
    return plan
