"""The vocabulary of covariance types.

Σₖ = λₖ Dₖ Aₖ Dₖᵀ splits a covariance into volume, shape and orientation, and each is Equal across components,
Variable, or the Identity (Banfield & Raftery 1993; Celeux & Govaert 1995).
"""

from collections.abc import Iterable
from dataclasses import dataclass

SPHERICAL, DIAGONAL, FULL = 0, 1, 2

ALL_TYPES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
CONJUGATE_TYPES = ("EII", "VII", "EEI", "VVI", "EEE", "VVV")
NO_COVARIANCE = "none"
_ALIASES = {"SPHERICAL": "VII", "DIAG": "VVI", "TIED": "EEE", "FULL": "VVV", "E": "EEE", "V": "VVV"}
_WORDS = {"E": "equal", "V": "varying"}


@dataclass(frozen=True)
class CovarianceType:
    """One of the 14 three-letter codes, or E or V for a single feature, or "none" for categorical columns alone."""

    code: str

    @property
    def letters(self) -> str:
        """Volume, shape and orientation. With one feature only the volume is left."""
        return "VVV" if self.code == NO_COVARIANCE else self.code.ljust(3, "I")

    @property
    def form(self) -> int:
        """`SPHERICAL`, `DIAGONAL` or `FULL`."""
        return FULL - self.letters.count("I")

    @property
    def shared(self) -> bool:
        """Whether all components have one and the same covariance."""
        return "V" not in self.letters

    @property
    def conjugate(self) -> bool:
        return self.letters in CONJUGATE_TYPES

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Free parameters in the covariances alone."""
        sizes = (1, n_features - 1, n_features * (n_features - 1) // 2)
        copies = {"I": 0, "E": 1, "V": n_components}
        return sum(size * copies[letter] for size, letter in zip(sizes, self.letters, strict=True))

    def nests(self, other: "CovarianceType") -> bool:
        """Whether every model of type `other` is also one of this type."""
        rank = "IEV".index
        return all(
            rank(mine) >= rank(theirs) for mine, theirs in zip(self.letters, other.letters, strict=True)
        )

    def describe(self) -> str:
        if self.code == NO_COVARIANCE:
            return "every column is categorical"
        if len(self.code) == 1:
            return f"{_WORDS[self.code]} variance"
        form = ("spherical", "diagonal", "ellipsoidal")[self.form]
        parts = zip(self.code, ("volume", "shape", "orientation"), strict=True)
        return ", ".join([form, *(f"{_WORDS[letter]} {part}" for letter, part in parts if letter != "I")])


def parse_type(name: object, n_features: int, *, conjugate: bool = False) -> CovarianceType:
    """The type that a user's `covariance_type` names; `conjugate` refuses those with no conjugate prior."""
    code = _ALIASES.get(name.upper(), name.upper()) if isinstance(name, str) else None
    if n_features == 0 and (code in ALL_TYPES or name == NO_COVARIANCE):
        return CovarianceType(NO_COVARIANCE)
    if code not in ALL_TYPES:
        raise ValueError(
            f"covariance_type={name!r} is not known. Use one of {', '.join(ALL_TYPES)}, "
            "or 'spherical', 'diag', 'tied' or 'full'."
        )
    kind = CovarianceType(code[0] if n_features == 1 else code)
    if conjugate and not kind.conjugate:
        raise ValueError(
            f"covariance_type={name!r} has no conjugate prior. Use one of {', '.join(CONJUGATE_TYPES)}, "
            "or fit it by maximum likelihood with EMMixture."
        )
    return kind


def parse_types(names: object, n_features: int, *, conjugate: bool = False) -> list[CovarianceType]:
    """The candidates that a name, an iterable of names or "auto" stands for, without repeats."""
    if isinstance(names, str) and names.lower() == "auto":
        names = CONJUGATE_TYPES if conjugate else ALL_TYPES
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise ValueError("covariance_type is empty. List at least one type, or use 'auto'.")
    return list(dict.fromkeys(parse_type(name, n_features, conjugate=conjugate) for name in listed))
