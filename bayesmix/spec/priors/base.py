"""What all priors share: checked, immutable arguments, printing, and drawing from themselves."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.priors.simulation import draw_parameters

if TYPE_CHECKING:
    import xarray as xr

# How many axes an argument has when it is the same for every component.
_RANKS = {"mean": 1, "shrinkage": 0, "dof": 0, "scale": 2, "concentration": 0, "mean_covariance": 2}


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A prior on a mixture's parameters, in the user's units."""

    def _arguments(self) -> dict[str, Any]:
        """The arguments of `PriorParameters`, each for all components or with a leading component axis."""
        raise NotImplementedError

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(
                self, name, float(value) if isinstance(value, np.ndarray) and not value.ndim else value
            )

    @property
    def n_features(self) -> int:
        return int(np.shape(self._arguments()["mean"])[-1])

    @property
    def n_components(self) -> int | None:
        """The number of components, if some argument differs by component."""
        arguments = self._arguments()
        counts = {
            len(arguments[name]) for name, rank in _RANKS.items() if np.ndim(arguments.get(name, 0)) > rank
        }
        if len(counts) > 1:
            raise ValueError(
                f"The prior's arguments are for different numbers of components: {sorted(counts)}."
            )
        return counts.pop() if counts else None

    def parameters(self, n_components: int, n_features: int) -> PriorParameters:
        """The arguments as arrays with one entry a component."""
        if n_features != self.n_features:
            raise ValueError(
                f"The prior is for {self.n_features} features, but the data have {n_features}. "
                "Pass the columns that it was written for."
            )
        if self.n_components not in (None, n_components):
            raise ValueError(
                f"The prior differs by component and describes {self.n_components} of them, "
                f"so n_components must be {self.n_components}, not {n_components}."
            )
        arguments = self._arguments()
        for name in _RANKS.keys() & arguments.keys():
            shape = (n_components, *[n_features] * _RANKS[name])
            arguments[name] = np.broadcast_to(np.asarray(arguments[name], dtype=float), shape).copy()
        return PriorParameters(**arguments)

    def sample(
        self,
        n_components: int | None = None,
        covariance_type: str = "VVV",
        *,
        draws: int = 500,
        n_rows: int = 0,
        random_state: Seed = None,
    ) -> "xr.Dataset":
        """Draw mixtures from the prior, and with `n_rows` a prior predictive data set from each.

        Returns
        -------
        xarray.Dataset
            `weights`, `means` and `covariances` by `draw`; `scale` and `shrinkage` where the prior leaves
            them unknown; and with `n_rows`, the rows `X` and the component `labels` that they came from.
        """
        import xarray as xr

        count = whole_number(self.n_components if n_components is None else n_components, "n_components")
        parsed = parse_type(covariance_type, self.n_features, conjugate=True)
        rng = generator(random_state)
        values: dict[str, Any] = draw_parameters(
            self.parameters(count, self.n_features), parsed, whole_number(draws, "draws"), rng
        )
        if whole_number(n_rows, "n_rows", 0):
            mixtures = Mixtures(values["weights"], values["means"], values["covariances"])
            values["X"], values["labels"] = mixtures.sample_by_draw(n_rows, rng)
        return xr.Dataset({name: (("draw", *DIMS[name]), value) for name, value in values.items()})

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)
        )

    def __hash__(self) -> int:
        return hash((type(self), *(np.shape(getattr(self, field.name)) for field in fields(self))))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Prior":
        # A copy of a read-only array would be writeable.
        return self

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        shown = [f"{name}={_brief(value)}" for name, value in values.items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"


DIMS = {
    "weights": ("component",),
    "means": ("component", "feature"),
    "covariances": ("component", "feature", "feature_bis"),
    "scale": ("feature", "feature_bis"),
    "shrinkage": (),
    "dof": (),
    "X": ("row", "feature"),
    "labels": ("row",),
    "category_probabilities": ("component", "category"),
    "categories": ("row", "categorical"),
}


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        text = np.array2string(value, separator=", ", threshold=100, formatter={"float": "{:.5g}".format})
        return " ".join(text.split())
    return f"{value:.5g}" if isinstance(value, float) else repr(value)


def checked_numbers(value: Any, name: str) -> Floats:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The prior's {name} must be numbers, not {value!r}.") from error


def checked_positive(
    value: Any, name: str, *, above: float = 0, pinnable: bool = False, most_axes: int = 1
) -> Floats:
    """A number, or one a component, greater than `above`. Only a `pinnable` one may be infinite."""
    numbers = checked_numbers(value, name)
    if numbers.ndim > most_axes or not ((numbers > above) & (pinnable | np.isfinite(numbers))).all():
        each = ", or one for each component" if most_axes else ""
        raise ValueError(f"The prior's {name} must be a number above {above:g}{each}; it is {value!r}.")
    return numbers


def checked_mean(mean: Any, scale: Any) -> Floats:
    """(d,) or (K, d). The size of a scale matrix settles what a number or a flat list means."""
    numbers = checked_numbers(mean, "mean")
    d = np.shape(scale)[-1] if np.ndim(scale) >= 2 else None
    if numbers.ndim == 0:
        numbers = np.full(d or 1, numbers)
    elif numbers.ndim == 1 and d == 1 and len(numbers) > 1:
        numbers = numbers[:, None]
    if numbers.ndim > 2 or not (numbers.size or d == 0) or not np.isfinite(numbers).all():
        raise ValueError(
            f"The prior's mean must be a finite vector, or one for each component; it is {mean!r}."
        )
    return numbers


def checked_matrix(value: Any, name: str, d: int) -> Floats:
    """(d, d) or (K, d, d), positive definite. A number or a vector is the diagonal; with d = 1, one a component."""
    numbers = checked_numbers(value, name)
    if numbers.ndim == 1 and d == 1 and len(numbers) > 1:
        numbers = numbers[:, None, None]
    elif numbers.shape in ((), (d,)):
        numbers = numbers * np.eye(d)
    if numbers.ndim > 3 or numbers.shape[-2:] != (d, d):
        raise ValueError(f"The prior's {name} has shape {numbers.shape}, but its mean has {d} features.")
    with np.errstate(all="ignore"):
        correlations = numbers / outer(np.sqrt(diagonal(numbers)))
    valid = np.isfinite(correlations).all() and np.allclose(correlations, correlations.mT)
    if not valid or np.linalg.eigvalsh(correlations).min(initial=1) <= 1e-14:
        raise ValueError(
            f"The prior's {name} must be symmetric and positive definite. If it came from data, look for a "
            "constant or collinear column, or fewer rows than columns."
        )
    return (numbers + numbers.mT) / 2
