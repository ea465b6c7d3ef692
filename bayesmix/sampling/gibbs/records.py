"""From the kernel's records to draws in the user's units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesmix.core.arrays import Floats
from bayesmix.core.covariance_types import DIAGONAL
from bayesmix.core.draws import Draws
from bayesmix.core.mixture import Mixtures
from bayesmix.core.scaling import Scaling
from bayesmix.sampling.chains import joined, shares
from bayesmix.sampling.gibbs.arrays import Model, Record
from bayesmix.sampling.linalg import SINGULAR
from bayesmix.spec.structures import Structure, types_of

# Student's t is then Gaussian to seven digits, and its log Gamma functions still keep as many.
_GAUSSIAN_DOF = 1e7


def _in_user_units(lower_halves: Floats, used: np.ndarray, scaling: Scaling) -> Floats:
    """Mirror and rescale in place, and put the identity in the unused places.

    A cluster of rows that lie exactly in a plane has a singular covariance, so every variance is widened by a hair.
    """
    lower_halves[~used] = np.eye(len(scaling.scale))
    for i in range(len(scaling.scale)):
        lower_halves[..., :i, i] = lower_halves[..., i, :i]
    lower_halves *= scaling.undo_covariances(1 + SINGULAR * np.eye(len(scaling.scale)))
    return lower_halves


def to_draws(
    model: Model,
    records: Sequence[Sequence[Record]],
    scaling: Scaling,
    log_jacobian: float,
    structures: Sequence[Structure] = (),
) -> Draws:
    """Each chain's records in the user's units. With several families, hyperparameters gain an axis for them."""
    record, families = joined(records), model.families
    used, family = record.weights > 0, 0 if len(families.scale_dof) == 1 else slice(None)
    hyperparameters, d = {}, len(scaling.scale)
    probabilities = record.probabilities if len(model.slots.n_categories) else None
    if d and families.scale_dof.any():
        scales = _in_user_units(record.scales, np.ones(record.shrinkages.shape, dtype=bool), scaling)
        hyperparameters["scale"] = scales[:, :, family]
    if d and families.shrinkage_shape.any():
        hyperparameters["shrinkage"] = record.shrinkages[:, :, family]
    predictive = None
    if not families.independent and probabilities is None:
        weights, means, scales, dof = (
            part.reshape(-1, *part.shape[2:])
            for part in (
                record.predictive_weights,
                scaling.undo(record.predictive_means),
                _in_user_units(record.predictive_scales, used, scaling),
                np.where(used, record.predictive_dof, 1.0),
            )
        )
        predictive = Mixtures(weights, means, scales, dof, independent=model.slots.form == DIAGONAL)
    draws = Draws(
        record.weights,
        scaling.undo(record.means),
        _in_user_units(record.covariances, used, scaling),
        record.counts,
        record.log_likelihood + log_jacobian,
        hyperparameters,
        predictive,
        probabilities=probabilities,
        cluster_shares=shares(record.cluster_visits[:, :, 0])
        if model.blocks.varies.tolist() == [True]
        else None,
    )
    return _over_structures(draws, record, structures) if structures else draws


def _over_structures(draws: Draws, record: Record, structures: Sequence[Structure]) -> Draws:
    """Add each draw's covariance type, as its position among `types_of(structures)`, and any `dof` that varies."""
    types = types_of(structures)
    type_of = np.array([types.index(each.covariance_type.code) for each in structures])
    dofs = np.array([np.max(each.prior.dof) for each in structures])
    predictive = draws.predictive
    if predictive is not None and predictive.dof is not None:
        # A stack holds Student densities of one family. Where that is not the draw's, its Gaussians stand in.
        products = np.array([each.covariance_type.form == DIAGONAL for each in structures])
        other = products[record.structures.ravel()] != predictive.independent
        np.copyto(predictive.means, draws.gaussians.means, where=other[:, None, None])
        np.copyto(predictive.scales, draws.gaussians.scales, where=other[:, None, None, None])
        predictive.dof[other] = _GAUSSIAN_DOF
    return replace(
        draws,
        hyperparameters=draws.hyperparameters
        | ({"dof": dofs[record.structures]} if len(set(dofs)) > 1 else {}),
        sample_stats={"covariance_type": type_of[record.structures]},
        type_shares=shares(record.structure_visits) @ np.eye(len(types))[type_of],
    )
