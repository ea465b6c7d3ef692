"""The scatter matrices of a partition, and why one of them may be singular."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesmix.cluster.rows import Names, read_partition, varies
from bayesmix.core.arrays import Floats, Ints
from bayesmix.core.summary import count_of, listing
from bayesmix.data.columns import redundant_columns
from bayesmix.data.table import Table

# Of a spread within clusters, relative to the total spread. Its square is lost in rounding.
SINGULAR_BELOW = 1e-8


class SingularScatter(ValueError):
    """A criterion needs the inverse or the determinant of a singular matrix."""


class Scatter(NamedTuple):
    """S_W, S_B and S_T = S_W + S_B, each (d, d): sums of outer products, with no divisor."""

    within: Floats
    between: Floats
    total: Floats

    @property
    def eigenvalues(self) -> Floats:
        """Those of S_W⁻¹S_B, largest first. No invertible linear map of the rows changes them."""
        units = np.sqrt(np.outer(self.total.diagonal(), self.total.diagonal()))
        if not units.all() or np.linalg.eigvalsh(self.within / units)[0] < 10 * SINGULAR_BELOW**2:
            raise SingularScatter(
                "S_W is singular: there are too few rows, or some column or combination of columns is constant "
                "within every cluster."
            )
        return np.maximum(linalg.eigvalsh(self.between / units, self.within / units)[::-1], 0)


def cluster_means(values: Floats, codes: Ints) -> Floats:
    sums = np.column_stack([np.bincount(codes, column) for column in values.T])
    return sums / np.bincount(codes)[:, None]


def residuals(values: Floats, codes: Ints) -> Floats:
    """Each row less the mean of its cluster."""
    shifted = values - values[0]
    return shifted - cluster_means(shifted, codes)[codes]


def scatter_matrices(X: Any, labels: Any, *, columns: Names = None) -> Scatter:
    """The scatter within clusters, between them and in all. `labels` may be a fitted clusterer."""
    table, codes = read_partition(X, labels, columns)
    centred = table.values - table.values.mean(axis=0)
    within, between = residuals(centred, codes), cluster_means(centred, codes)[codes]
    return Scatter(within.T @ within, between.T @ between, centred.T @ centred)


def scatter_root(table: Table, codes: Ints | None = None) -> Floats:
    """R with RᵀR = S_W, or S_T without `codes`. Factorising the rows keeps digits that their squares lose."""
    values = table.values
    name = "S_T" if codes is None else "S_W"
    codes = np.zeros(len(values), dtype=np.intp) if codes is None else codes
    if len(values) - codes.max() > values.shape[1] and varies(values).all():
        root = np.asarray(np.linalg.qr(residuals(values, codes), mode="r"))
        spreads = np.sqrt(len(values)) * values.std(axis=0)
        if np.linalg.svd(root / spreads, compute_uv=False)[-1] > SINGULAR_BELOW:
            return root
    raise singular(table, codes, name)


def singular(table: Table, codes: Ints, name: str) -> SingularScatter:
    """The error for a singular S_W or S_T, with its cause."""
    also = ", and so is S_W" if name == "S_T" else ""
    return SingularScatter(
        f"The scatter matrix {name} is singular{also}: {_cause(table, codes)}, or use the squared error."
    )


def _cause(table: Table, codes: Ints) -> str:
    values, names = table.values, list(table.columns)
    (n_rows, n_features), n_clusters = values.shape, int(codes.max()) + 1
    if n_rows < n_features + n_clusters:
        return (
            f"{count_of(n_features, 'column')} in {count_of(n_clusters, 'cluster')} need at least "
            f"{n_features + n_clusters} rows, and X has {count_of(n_rows, 'sample')}. Choose fewer columns"
        )
    if redundant := redundant_columns(values, names):
        return f"column {listing(f'{name!r} ({why})' for name, why in redundant.items())} adds nothing. Leave it out"
    flat = residuals(values, codes).std(axis=0) <= SINGULAR_BELOW * values.std(axis=0)
    if flat.any():
        return f"column {names[flat.argmax()]!r} is constant within every cluster. Leave it out"
    return "a combination of the columns is constant within every cluster. Choose fewer columns or clusters"
