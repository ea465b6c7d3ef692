"""What all priors share: checked, immutable arguments, matching to columns by name, printing, and drawing."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, diagonal, outer
from bayesmix.core.covariance_types import parse_type
from bayesmix.core.mixture import Mixtures
from bayesmix.core.runtime import Seed, generator
from bayesmix.core.summary import listing
from bayesmix.data.schema import Schema
from bayesmix.spec.gaussian import draw_parameters
from bayesmix.spec.parameters import PriorParameters

if TYPE_CHECKING:
    import xarray as xr

# How many axes an argument has when it is the same for every component.
_RANKS = {"mean": 1, "shrinkage": 0, "dof": 0, "scale": 2, "concentration": 0, "mean_covariance": 2}
_BY_COLUMN = ("mean", "mean_covariance", "scale", "scale_mean")
Names = tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A prior on a mixture's parameters, in the user's units.

    An argument that is a Series, dict or DataFrame is matched to a table's columns by name. Plain numbers are in the
    table's order. `columns` records the names, and `unnamed` the arguments that they do not apply to.
    """

    _: KW_ONLY
    columns: Names | None = None
    unnamed: Names = ()

    def _read_names(self) -> None:
        """Replace the arguments that name their columns by numbers, all in one order."""
        columns, plain = None if self.columns is None else tuple(self.columns), []
        for name, value in self._by_column().items():
            numbers, names = by_name(value, name, columns, matrix=name != "mean")
            if numbers is not value:
                self._set(**{name: numbers})
            columns = names or columns
            if names is None and checked_numbers(numbers, name).ndim:
                plain.append(name)
        self._set(unnamed=tuple(plain if columns and self.columns is None else self.unnamed), columns=columns)

    def _by_column(self) -> dict[str, Any]:
        return {name: value for name in _BY_COLUMN if (value := getattr(self, name, None)) is not None}

    def matched(self, schema: Schema) -> Self:
        """With its columns in the order of a fit's. A logged column goes by `name` or `log(name)`."""
        if self.columns is None or self.columns == schema.modelled:
            return self
        labels = dict(zip(schema.columns, schema.column_map.labels(schema.columns), strict=True))
        if not schema.named:
            labels |= {name.removeprefix("x"): label for name, label in labels.items()}
            if not set(self.columns) & {*labels, *schema.modelled}:
                return self
        return self.in_order([labels.get(name, name) for name in self.columns], schema.modelled)

    def in_order(self, names: Any, columns: Names) -> Self:
        """For a table with these `columns`, in which the prior's own are called `names`."""
        order = positions(names, columns, "The prior")
        moved = {
            name: value[..., order] if name == "mean" or value.ndim == 1 else value[..., order, :][..., order]
            for name, value in self._by_column().items()
            if name not in self.unnamed and np.ndim(value)
        }
        return replace(self, **moved, columns=columns, unnamed=())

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
        coords = {dim: list(self.columns) for dim in DIMS["scale"]} if self.columns else None
        return xr.Dataset({name: (("draw", *DIMS[name]), value) for name, value in values.items()}, coords)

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
        values |= {name: values.pop(name) or None for name in ("columns", "unnamed")}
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


def _labels(index: pd.Index) -> Names | None:
    return None if list(index) == list(range(len(index))) else tuple(map(str, index))


def positions(names: Sequence[str], wanted: Sequence[str], what: str) -> list[int]:
    """Where each of the `wanted` columns is among `names`, which must be the same ones."""
    if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
        raise ValueError(
            f"{what} names the columns {listing(names, 30)}, but they are {listing(wanted, 30)}. Name each of "
            "those once, or give plain numbers in their order."
        )
    return [names.index(name) for name in wanted]


def by_name(value: Any, name: str, columns: Names | None, *, matrix: bool) -> tuple[Any, Names | None]:
    """An argument's numbers in the order of `columns`, or else in its own, and those names; None if it has none.

    For a `matrix`, a Series is the diagonal. Otherwise a DataFrame has a row for each component.
    """
    what = f"The prior's {name}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping | pd.Series | pd.DataFrame):
        columns = by_name(value[0], name, columns, matrix=matrix)[1]
        parts = np.array(
            [checked_numbers(by_name(each, name, columns, matrix=matrix)[0], name) for each in value]
        )
        is_diagonal = columns and matrix and parts.ndim == 2
        return (parts[:, None] * np.eye(parts.shape[1]) if is_diagonal else parts), columns
    if isinstance(value, Mapping):
        value = pd.Series(value) if all(map(np.isscalar, value.values())) else pd.DataFrame(value)
    if not isinstance(value, pd.Series | pd.DataFrame) or (own := _labels(value.axes[-1])) is None:
        return value, None
    order = positions(own, columns or own, what)
    numbers = checked_numbers(value, name)[..., order]
    if numbers.ndim == 2 and matrix:
        if len(numbers) != len(own):
            raise ValueError(f"{what} must be a square DataFrame, or a list with one for each component.")
        numbers = numbers[positions(_labels(value.index) or own, columns or own, f"{what}, in its rows,")]
    return numbers, columns or own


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
