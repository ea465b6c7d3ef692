"""A population of N weighted particles, in standardised units, and two unbiased ways to thin it.

A particle is a partition of the rows so far, with the few parameters that cannot be integrated out. Its
statistics cover only the first W of the M slots: the rest are empty in every particle.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesmix.core.arrays import Floats, Ints, log_sum_exp
from bayesmix.core.compiled import by_reference
from bayesmix.sampling.gibbs.arrays import Model
from bayesmix.spec.specification import Specification


@by_reference
class Particles(NamedTuple):
    log_weights: Floats  # (N,): their exponentials sum to the estimate of the evidence
    counts: Ints  # (N, W)
    centres: Floats  # (N, W, d)
    scatters: Floats  # (N, W, d, d): lower halves, about the centres
    scales: Floats  # (N, 1, d, d) if the prior's scale is unknown, and else (N, 0, d, d)
    shrinkages: Floats  # (N, 1) or (N, 0), likewise
    means: Floats  # (N, M, d) under an independent prior, and else (N, 0, d)
    labels: np.ndarray  # (N, kept rows) of bytes: each row's slot


def is_discrete(spec: Specification) -> bool:
    """Whether a particle is a partition and nothing more."""
    prior = spec.prior
    return prior.scale_dof is None and prior.shrinkage_shape is None and prior.mean_covariance is None


def is_complete(spec: Specification) -> bool:
    """Whether every cell of the rows is a point."""
    return spec.cells is None and not np.isnan(spec.X).any()


def typical_width(spec: Specification, n_clusters: int = 10) -> int:
    """W, for estimates of memory and time. With K unknown, particles seldom hold over ten clusters."""
    return spec.most_components if spec.fixed else min(spec.most_components, n_clusters)


def blank(model: Model, n_particles: int, width: int, n_rows: int) -> Particles:
    """Particles of zeros, for a kernel to fill."""
    (n_slots, d), families = model.slots.mean.shape, model.families
    return Particles(
        np.zeros(n_particles),
        np.zeros((n_particles, width), dtype=np.intp),
        np.zeros((n_particles, width, d)),
        np.zeros((n_particles, width, d, d)),
        np.zeros((n_particles, int(families.scale_dof.any()), d, d)),
        np.zeros((n_particles, int(families.shrinkage_shape.any()))),
        np.zeros((n_particles, n_slots * families.independent, d)),
        np.zeros((n_particles, n_rows), dtype=np.uint8),
    )


def take(particles: Particles, which: Ints) -> Particles:
    return Particles._make(field[which] for field in particles)


def with_width(particles: Particles, width: int) -> Particles:
    """With statistics of its own for `width` slots, cut or padded."""
    fields, shared = {}, min(width, particles.counts.shape[1])
    for name in ("counts", "centres", "scatters"):
        old = getattr(particles, name)
        fields[name] = np.zeros((len(old), width, *old.shape[2:]), dtype=old.dtype)
        fields[name][:, :shared] = old[:, :shared]
    return particles._replace(**fields)


def trimmed(particles: Particles) -> Particles:
    return with_width(particles, int(np.flatnonzero(particles.counts.any(axis=0)).max(initial=0)) + 1)


def packed(particles: Particles, width: int) -> Particles:
    """Without labels, and with the clusters in the first `width` slots in their old order."""
    particles = with_width(without_labels(particles), max(width, particles.counts.shape[1]))
    each, slots = np.arange(len(particles.counts))[:, None], np.argsort(particles.counts == 0, kind="stable")
    names = ("counts", "centres", "scatters", "means")[: 3 + bool(particles.means.size)]
    return particles._replace(**{name: getattr(particles, name)[each, slots[:, :width]] for name in names})


def joined(populations: Sequence[Particles]) -> Particles:
    width = max(particles.counts.shape[1] for particles in populations)
    return Particles(*map(np.concatenate, zip(*(with_width(p, width) for p in populations), strict=True)))


def without_labels(particles: Particles) -> Particles:
    return particles._replace(labels=particles.labels[:, :0].copy())


def moved_to_slot(particles: Particles, slots: Ints, home: int) -> Particles:
    """Each particle with its entry of `slots` and the slot `home` exchanged."""
    each, fields = np.arange(len(slots)), {}
    for name in ("counts", "centres", "scatters", "means"):
        field = fields[name] = getattr(particles, name).copy()
        if field.shape[1]:
            field[each, home], field[each, slots] = field[each, slots], field[each, home]
    labels, theirs = particles.labels, slots[:, None].astype(np.uint8)
    fields["labels"] = np.where(labels == theirs, np.uint8(home), np.where(labels == home, theirs, labels))
    return particles._replace(**fields)


def effective_size(log_weights: Floats) -> Floats:
    """How many equally weighted particles these are worth, along the first axis (Kong, Liu & Wong 1994)."""
    return 1 / (softmax(log_weights, axis=0) ** 2).sum(axis=0)


def systematic(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Indices in rising order, at evenly spaced points of the cumulated weights (Kitagawa 1996)."""
    cumulated = np.cumsum(weights)
    return np.searchsorted(cumulated, (np.arange(count) + 1 - rng.random()) / count * cumulated[-1])


def resampled(particles: Particles, count: int, rng: np.random.Generator) -> Particles:
    """So many, with equal weights."""
    chosen = systematic(softmax(particles.log_weights), count, rng)
    return take(particles, chosen)._replace(log_weights=np.zeros(count))


def without_copies(log_weights: Floats, most: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """At most `most` distinct indices, and their new log weights (Fearnhead & Clifford 2003).

    Those above a threshold keep their weight, and the rest compete for the places that are left.
    """
    weights = softmax(log_weights)
    alive = np.flatnonzero(weights > 1e-100)
    if len(alive) <= most:
        return alive, log_weights[alive]
    falling = np.sort(weights[alive])[::-1]
    thresholds = np.cumsum(falling[::-1])[::-1][:most] / np.arange(most, 0, -1)
    threshold = thresholds[np.argmax(falling[:most] <= thresholds)]
    heavy, light = alive[weights[alive] > threshold], alive[weights[alive] <= threshold]
    kept = np.sort(np.concatenate([heavy, light[systematic(weights[light], most - len(heavy), rng)]]))
    return kept, np.log(np.maximum(weights[kept], threshold)) + log_sum_exp(log_weights, 0)
