"""Random generators and SciPy distributions, which reach a fit as its arguments."""

from typing import Any

import numpy as np
from scipy import stats

from bayesmix.storage.errors import UnstorableError

_BIT_GENERATORS: dict[str, Any] = {
    bits.__name__: bits
    for bits in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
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


def generator_parts(rng: np.random.Generator) -> list[Any]:
    seeds = rng.bit_generator.seed_seq
    return [
        _checked_state(dict(rng.bit_generator.state)),
        seeds if isinstance(seeds, np.random.SeedSequence) else None,
    ]


def _bits(state: dict[str, Any], seeds: np.random.SeedSequence | None = None) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[_checked_state(state)["bit_generator"]](seeds)
    bits.state = state
    return bits


def generator(state: dict[str, Any], seeds: np.random.SeedSequence | None) -> np.random.Generator:
    return np.random.Generator(_bits(state, seeds))


def seed_sequence(entropy: Any, key: tuple[int, ...], size: int, spawned: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(entropy, spawn_key=key, pool_size=size, n_children_spawned=spawned)


def random_state_parts(rng: np.random.RandomState) -> list[Any]:
    return [_checked_state(rng.get_state(legacy=False))]


def random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_bits(state))
    rng.set_state(state)
    return rng


def family_parts(family: Any) -> list[Any]:
    if hasattr(family, "xk"):
        return [None, family.xk, family.pk]
    name = family.name
    if type(_FAMILIES.get(name)) is not type(family):
        raise UnstorableError(f"a {type(family).__name__} distribution, which is not one of SciPy's own")
    return [name]


def family(name: str | None, *table: np.ndarray) -> Any:
    return stats.rv_discrete(values=table) if name is None else _FAMILIES[name]
