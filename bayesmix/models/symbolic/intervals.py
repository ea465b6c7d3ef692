"""The mixture's rows where some cells stand for intervals, in NumPy and in the form of `kernels.mixture_rows`.

A row's probability is as in `core.latent`, but each row may have parameters of its own. The gradient is the expected
gradient of the completed row's log density (Fisher's identity).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesmix.core.arrays import Floats, Ints, log_sum_exp, outer
from bayesmix.core.cells import Cells
from bayesmix.core.latent import inverse_and_log_det
from bayesmix.core.truncated import in_box
from bayesmix.data.recording import Recording, observe


@dataclass(frozen=True)
class IntervalRows:
    """`recordings` has one entry for each column."""

    recordings: tuple[Recording, ...]
    # The cells of the last values, and the terms at the last parameters, which the gradient asks for again.
    _kept: dict[str, tuple[Any, Any]] = field(default_factory=dict, compare=False, repr=False)

    def _remembered(self, name: str, arrays: list[Floats], work: Any) -> Any:
        key, kept = [(each.shape, each.tobytes()) for each in arrays], self._kept.get(name)
        if kept is None or kept[0] != key:
            kept = self._kept[name] = key, work()
        return kept[1]

    @np.errstate(all="ignore")
    def __call__(self, values: Floats, weights: Floats, *others: Floats) -> tuple[Floats, ...]:
        means, covariances, errors, (full,), upstream = others
        used = 1.0 if full else np.eye(values.shape[1])
        names = list(map(str, range(values.shape[1])))
        recordings = dict(zip(names, self.recordings, strict=True))
        cells = self._remembered("cells", [values], lambda: Cells.of(observe(values, names, recordings)))
        logs, by_mean, by_covariance = self._remembered(
            "terms",
            [values, *others[:3]],
            lambda: _by_component(cells, means, used * covariances + errors[:, None]),
        )
        terms = np.log(weights) + logs
        densities = log_sum_exp(terms, 1)
        shares = np.exp(terms - densities[:, None]) * (upstream[:, None] if len(upstream) else 0.0)
        gradients = [
            (weights, np.where(weights > 0, shares / weights, 0.0)),
            (means, shares[..., None] * by_mean),
            (covariances, shares[..., None, None] * used * by_covariance),
        ]
        summed = [each.sum(axis=0, keepdims=True) if len(given) == 1 else each for given, each in gradients]
        return densities, terms, np.zeros_like(values), *summed


def _by_component(cells: Cells, means: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's log probability under each component (n, K), and its gradients by the mean and the covariance."""
    (n, d), count = cells.shape, means.shape[1]
    logs, by_mean, by_covariance = np.empty((n, count)), np.empty((n, count, d)), np.empty((n, count, d, d))
    precisions, log_dets = inverse_and_log_det(covariances)
    for layout in cells.layouts:
        rows, inexact = layout.rows, layout.patterns[layout.pattern_of]
        centres, precision, log_det = (
            np.broadcast_to(each, (n, *each.shape[1:]))[rows] for each in (means, precisions, log_dets)
        )
        logs[rows], pull, pulled_spread = _completed(cells[rows], inexact, centres, precision, log_det)
        by_mean[rows], by_covariance[rows] = pull, (outer(pull) + pulled_spread - precision) / 2
    return logs, by_mean, by_covariance


def _completed(
    cells: Cells, inexact: Ints, means: Floats, precision: Floats, log_det: Floats
) -> tuple[Floats, Floats, Floats]:
    """For rows with u `inexact` (m, u) cells each: the log probability, and the mean and covariance of Σ⁻¹(x − μ)."""
    offsets = np.where(cells.exact[:, None], cells.low[:, None] - means, 0.0)
    pull = np.einsum("mkij,mkj->mki", precision, offsets)
    columns = np.take_along_axis(precision, inexact[:, None, None], axis=3)
    given, lost = inverse_and_log_det(np.take_along_axis(columns, inexact[:, None, :, None], axis=2))
    own_pull, centres = (np.take_along_axis(each, inexact[:, None], axis=2) for each in (pull, means))
    expected = -np.einsum("mkij,mkj->mki", given, own_pull)
    distances = (offsets * pull).sum(axis=2) + (expected * own_pull).sum(axis=2)
    low, high = (
        np.take_along_axis(ends, inexact, axis=1)[:, None] - centres for ends in (cells.low, cells.high)
    )
    box = in_box(expected.T, given.T, low.T, high.T)
    spread = given - np.einsum("sikm,sjkm->mkij", box.columns * box.shrinkages[:, None], box.columns)
    n_exact = means.shape[2] - inexact.shape[1]
    logs = box.log_probability.T - (distances + log_det + lost + n_exact * np.log(2 * np.pi)) / 2
    return logs, pull + np.einsum("mkij,jkm->mki", columns, box.mean), columns @ spread @ columns.mT
