"""Random generators and SciPy distributions, which reach a fit as its arguments."""

from typing import Any

import numpy as np
from scipy import stats

from bayesmix.storage.codec import Codec, UnstorableError

_BIT_GENERATORS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}
_FAMILIES = {
    name: family
    for name, family in vars(stats).items()
    if isinstance(family, stats.rv_discrete | stats.rv_continuous)
}


def _checked_state(state: dict[str, Any]) -> dict[str, Any]:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise UnstorableError(f"a {state['bit_generator']} generator")
    # NumPy does not check a position, and would read outside its buffer.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise UnstorableError("a generator whose position is out of range")
    return state


def _generator_parts(rng: np.random.Generator) -> list[Any]:
    seeds = rng.bit_generator.seed_seq
    return [
        _checked_state(dict(rng.bit_generator.state)),
        seeds if isinstance(seeds, np.random.SeedSequence) else None,
    ]


def _bits(state: dict[str, Any], seeds: np.random.SeedSequence | None = None) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[_checked_state(state)["bit_generator"]](seeds)
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_bits(state))
    rng.set_state(state)
    return rng


def _family_parts(family: Any) -> list[Any]:
    if hasattr(family, "xk"):
        return [None, family.xk, family.pk]
    name, kind = family.name, type(family)
    if type(_FAMILIES.get(name)) is not kind:
        raise UnstorableError(f"a {kind.__name__} distribution, which is not one of SciPy's own")
    return [name]


def _family(name: str | None, *table: np.ndarray) -> Any:
    return stats.rv_discrete(values=table) if name is None else _FAMILIES[name]


CODECS = (
    Codec(
        "seed_sequence",
        np.random.SeedSequence,
        lambda seeds: [seeds.entropy, seeds.spawn_key, seeds.pool_size, seeds.n_children_spawned],
        lambda entropy, key, size, spawned: np.random.SeedSequence(
            entropy, spawn_key=key, pool_size=size, n_children_spawned=spawned
        ),
    ),
    Codec(
        "generator", np.random.Generator, _generator_parts, lambda *parts: np.random.Generator(_bits(*parts))
    ),
    Codec(
        "random_state",
        np.random.RandomState,
        lambda rng: [_checked_state(rng.get_state(legacy=False))],
        _random_state,
    ),
    Codec("family", (stats.rv_discrete, stats.rv_continuous), _family_parts, _family),
    Codec(
        "distribution",
        stats.distributions.rv_frozen,
        lambda frozen: [frozen.dist, frozen.args, frozen.kwds],
        lambda family, args, keywords: family.freeze(*args, **keywords),
    ),
)
