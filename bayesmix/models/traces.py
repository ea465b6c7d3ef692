"""A PyMC trace read as a mixture's posterior: relabelled, as memberships, and as groups."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import xarray as xr
from pytensor.compile import Mode
from scipy import special

from bayesmix.core import arviz_compat
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.draws import Draws
from bayesmix.core.exceptions import ConvergenceWarning, warn
from bayesmix.core.mixture import Mixtures
from bayesmix.data.labels import UNLABELLED
from bayesmix.data.schema import Rows, Schema
from bayesmix.models.observation import log_terms, mixture_in, recordings_from, split_cells
from bayesmix.models.symbolic.likelihood import PARAMETERS
from bayesmix.posterior import relabelling
from bayesmix.posterior.groups.membership import Clusters
from bayesmix.posterior.groups.merging import merge_draws
from bayesmix.posterior.groups.result import Groups
from bayesmix.posterior.result import Posterior, mean_of
from bayesmix.spec.priors.base import DIMS

_ANCHORS, _LEARNING_DRAWS, _BATCH_NUMBERS = 300, 400, 2**21
# Memberships are averaged over so many draws of all chains, which leaves an error of about 0.01 at worst.
_MOST_DRAWS = 4000
_DRAW = ("chain", "draw")


def relabel(idata: Any, *, var_name: str | None = None) -> Any:
    """A copy of a trace with its label switching undone, by the algorithm of Stephens 2000.

    Every variable with the dimension `component` moves, in each group that follows the posterior's draws. Components
    that labels, known weights or the prior tell apart stay where they are. The others take the order that most
    draws have, so a trace with no switching is unchanged. `var_name` picks among several observed mixtures.
    """
    trace = _Trace(idata, var_name)
    if trace.constant("X_unmovable") is not None and (trace.orders != trace.orders[0]).any():
        warn(
            "The labels switched, and some variable that acts on particular components has no dimension "
            "'component', so it has not moved with them. Give it that dimension, or read and predict from it only "
            "in chains that agree.",
            ConvergenceWarning,
        )
    orders = xr.DataArray(
        trace.orders.reshape(*trace.shape, -1),
        {dim: trace.posterior[dim] for dim in _DRAW},
        (*_DRAW, "component"),
    )
    found = {}
    for name, group in trace.groups.items():
        follows = not name.startswith(("prior", "warmup")) and all(
            dim in group.dims and group[dim].isin(orders[dim]).all() for dim in _DRAW
        )
        found[name] = (
            trace.moved(group, orders.sel({dim: group[dim] for dim in _DRAW}).values) if follows else group
        )
    if trace.by_row is not None:
        # As a coordinate it can still be read, and ArviZ does not draw a panel for each row.
        found["posterior"] = found["posterior"].set_coords(f"{trace.prefix}X_membership")
    return arviz_compat.inference_data(found)


def membership(idata: Any, model: Any = None, *, var_name: str | None = None) -> pd.DataFrame:
    """The posterior probability of each component for each row, with the components as `relabel` leaves them.

    With `model`, the rows are those that it holds now, as after `pm.set_data`.
    """
    trace = _Trace(idata, var_name)
    chosen = evenly_spaced(len(trace.orders), _MOST_DRAWS)
    if model is None:
        rows = trace.require_rows().index
        total = sum(shares.sum(axis=0) for shares in trace.relabelled_shares(chosen))
    else:
        observed, free = mixture_in(model, trace.prefix + "X"), model.free_RVs
        terms = pytensor.function(
            free, log_terms(model, observed)[1], mode=Mode("py", None), on_unused_input="ignore"
        )
        draws = [trace.flat(trace.posterior[variable.name]).astype(variable.dtype) for variable in free]
        total = sum(
            special.softmax(terms(*(each[at] for each in draws)), axis=1).T[trace.orders[at]] for at in chosen
        )
        rows = pd.Index(model.coords["row"] or range(np.shape(total)[1]))
    return pd.DataFrame(
        np.transpose(total) / len(chosen), rows.rename("row"), trace.posterior.get_index("component")
    )


def groups(idata: Any, n_groups: int | None = None, *, var_name: str | None = None) -> Groups:
    """The groups of a trace, as `fit.groups()` finds them: its components, merged within each draw where they overlap.

    MixtureInputs that differ by row are merged at their average over the rows, and each row then takes the group of
    its most probable component.
    """
    trace = _Trace(idata, var_name)
    (n_chains, n_draws), count, table = trace.shape, trace.orders.shape[1], trace.require_rows()
    chosen = (np.arange(n_chains)[:, None] * n_draws + evenly_spaced(n_draws, _LEARNING_DRAWS)).ravel()
    sums = [(shares.sum(axis=2), shares.sum(axis=0)) for shares in trace.relabelled_shares(chosen)]
    sizes, probabilities = (
        np.concatenate([each[0] for each in sums]),
        sum(each[1] for each in sums) / len(chosen),
    )
    mixtures = relabelling.permuted(trace.mixtures.take(chosen), trace.orders[chosen])
    arrays = {"weights": mixtures.weights, "means": mixtures.means, "covariances": mixtures.scales}
    arrays |= {"counts": sizes.round().astype(np.intp), "log_likelihood": np.zeros(len(chosen))}
    arrays |= {} if mixtures.probabilities is None else {"probabilities": mixtures.probabilities}
    by_chain: dict[str, Any] = {
        name: each.reshape(n_chains, len(chosen) // n_chains, *each.shape[1:])
        for name, each in arrays.items()
    }
    known_count = np.append(np.full(count, -np.inf), 0.0)
    # The draws are relabelled already, so no two components may change places.
    posterior = Posterior.of(
        Draws(**by_chain), [known_count], np.arange(count), [None], len(table.index), mean_of(mixtures)
    )
    classes, alike = np.arange(table.known.max(initial=UNLABELLED) + 1), not trace.differs_by_row
    clusters = Clusters(
        schema=trace.schema,
        estimate=posterior.estimate,
        classifier=posterior.classifier(),
        classes=classes,
        labels=np.argmax(probabilities, axis=0),
        uncertainty=1 - np.max(probabilities, axis=0),
        kept=table if alike else None,
        outliers=np.arange(0),
        n_chains=n_chains,
        diagnosis=None,
    )
    return Groups(clusters, merge_draws(posterior, clusters.kept, trace.schema, len(classes)), n_groups)


class _Trace:
    """Reads what `observation` put in a model. S counts the draws of all chains."""

    def __init__(self, idata: Any, var_name: str | None) -> None:
        if not arviz_compat.is_inference_data(idata) or "posterior" not in arviz_compat.groups_of(idata):
            raise TypeError(
                f"idata must be what pm.sample returns, with a posterior, not {type(idata).__name__}."
            )
        self.groups = arviz_compat.groups_of(idata)
        self.posterior = self.groups["posterior"]
        if "n_components_probability" in self.posterior:
            raise ValueError(
                "The components of unknown_components come and go, so they cannot be matched. Use BayesMixture, or "
                "models.mixture with the most probable count."
            )
        self.shape = self.posterior.sizes["chain"], self.posterior.sizes["draw"]
        names = [str(each) for each in self.groups.get("observed_data", xr.Dataset()).variables]
        self.prefixes = [each.removesuffix("X") for each in names if each.split("::")[-1] == "X"]
        names = [f"{each}X" for each in self.prefixes if var_name in (None, f"{each}X")]
        if len(names) > 1 or (var_name and not names):
            raise ValueError(
                f"var_name={var_name!r} must name one observed mixture, such as 'X' or 'first::X'."
            )
        self.prefix = names[0].removesuffix("X") if names else ""
        self.differs_by_row, self.by_row = self.constant("X_by_row") is not None, None
        if (name := f"{self.prefix}X_membership") in self.posterior:
            self.by_row = self.flat(self.posterior[name], ("component", "row"))
        sizes = self.constant("X_sizes")
        self.sizes = np.arange(0) if sizes is None else sizes.to_numpy().astype(np.intp)

    @cached_property
    def mixtures(self) -> Mixtures:
        weights = self._drawn("weights")
        weights, probabilities = weights / weights.sum(axis=1, keepdims=True), None
        if len(self.sizes):
            places = np.arange(self.sizes.max()) < self.sizes[:, None]
            probabilities = np.zeros((*weights.shape, *places.shape))
            probabilities[..., places] = self._drawn("category_probabilities")
            if self.rows is not None and not self.schema.columns:
                nothing = np.zeros((*weights.shape, 0, 0))
                return Mixtures(weights, nothing.sum(axis=-1), nothing, probabilities=probabilities)
        return Mixtures(
            weights, self._drawn("means"), self._drawn("covariances"), probabilities=probabilities
        )

    def flat(self, variable: xr.DataArray, dims: tuple[Any, ...] = (...,)) -> np.ndarray:
        values = variable.transpose(*_DRAW, *dims).to_numpy()
        return values.reshape(self.shape[0] * self.shape[1], *values.shape[2:])

    def _drawn(self, name: str) -> Floats:
        dims = DIMS[name]
        for each in (f"{self.prefix}X_{name}", self.prefix + name):
            if each in self.posterior and set(self.posterior[each].dims) == {*_DRAW, *dims}:
                return self.flat(self.posterior[each], dims)
        if (fixed := self.constant(name)) is not None:  # as by pm.do
            return np.broadcast_to(fixed.to_numpy(), (self.shape[0] * self.shape[1], *fixed.shape))
        raise ValueError(
            f"The posterior has no {self.prefix}{name} over {dims}. Sample a model that calls Blocks.observe, and "
            "keep its variables whose names start with X_."
        )

    def constant(self, name: str, group: str = "constant_data") -> xr.DataArray | None:
        return self.groups.get(group, xr.Dataset()).get(self.prefix + name)

    @cached_property
    def allowed(self) -> Floats | None:
        return None if (allowed := self.constant("X_allowed")) is None else allowed.to_numpy()

    @cached_property
    def rows(self) -> Rows | None:
        if (table := self.constant("X", "observed_data")) is None:
            return None
        values, categories = split_cells(table.to_numpy(), self.sizes.tolist())
        errors, index = self.constant("X_errors"), pd.Index(table.get_index("row").to_numpy())
        variances = None if errors is None else errors.values ** (2 if errors.ndim == 2 else 1)
        rows = Rows(values, errors=variances, categories=categories, index=index)
        if (allowed := self.allowed) is None:
            return rows
        return replace(
            rows, known=np.where(np.count_nonzero(allowed, axis=1) == 1, allowed.argmax(axis=1), UNLABELLED)
        )

    @cached_property
    def schema(self) -> Schema:
        table, recording = self.groups["observed_data"][f"{self.prefix}X"], self.constant("X_recording")
        names = tuple(map(str, table.get_index(table.dims[1])))
        columns, levels = names[: len(names) - len(self.sizes)], {}
        for name, end, size in zip(names[len(columns) :], self.sizes.cumsum(), self.sizes, strict=True):
            own = self.posterior["category"].values[end - size : end]
            levels[name] = tuple(str(each).removeprefix(f"{name}=") for each in own)
        recordings = [] if recording is None else recordings_from(recording.values)
        return Schema(
            names, columns, True, {}, levels, recordings=dict(zip(columns, recordings, strict=False))
        )

    def require_rows(self) -> Rows:
        if self.rows is None:
            raise ValueError(
                "The trace has no observed_data with the rows X. Pass all that pm.sample returned."
            )
        if self.differs_by_row and self.by_row is None:
            raise ValueError(
                "The mixture differs by row, and the trace has no X_membership. Keep it in pm.sample's var_names, "
                "or call membership(idata, model)."
            )
        return self.rows

    def _shares(self, draws: Ints, most_rows: int | None = None) -> Iterator[tuple[Ints, Floats]]:
        """Batches of (draws, P(component | row) in the sampler's order), the latter (draws, K, rows)."""
        if self.rows is None:
            rows = relabelling.choose_anchors(None, self.mixtures)
            chosen = np.arange(len(rows))
        else:
            chosen = np.sort(np.random.default_rng(0).permutation(len(self.rows.index))[:most_rows])
            rows = self.rows.take(chosen).observed(self.schema)
        allowed = (
            np.ones((len(rows), 1)) if self.allowed is None or self.rows is None else self.allowed[chosen]
        )
        size = len(draws) * len(chosen) * (self.mixtures.means[0].size + self.mixtures.weights.shape[1])
        for batch in np.array_split(draws, min(len(draws), -(-size // _BATCH_NUMBERS))):
            if self.by_row is not None:
                shares = self.by_row[batch][:, :, chosen].astype(float)
                yield batch, shares / shares.sum(axis=1, keepdims=True)
                continue
            shares = np.empty((len(batch), self.mixtures.weights.shape[1], len(chosen)))
            for some, terms in self.mixtures.take(batch).log_terms(rows):
                shares[:, :, some] = special.softmax(terms + special.xlogy(1, allowed[some].T), axis=1)
            yield batch, shares

    def relabelled_shares(self, draws: Ints) -> Iterator[Floats]:
        for batch, shares in self._shares(draws):
            yield np.take_along_axis(shares, self.orders[batch][:, :, None], axis=1)

    @cached_property
    def orders(self) -> Ints:
        """The sampler's component that takes each place, (S, K)."""
        n_draws, count = self.mixtures.weights.shape
        codes = self.constant("X_exchangeable")
        exchangeable = np.zeros(count, dtype=np.intp) if codes is None else codes.to_numpy()
        some = np.concatenate(
            [shares for _, shares in self._shares(evenly_spaced(n_draws, _LEARNING_DRAWS), _ANCHORS)]
        )
        # Start from the draw that is surest of its rows' components, and spreads them most evenly.
        information = special.entr(some.mean(axis=2)).sum(axis=1) - special.entr(some).sum(axis=1).mean(
            axis=1
        )
        profiles = relabelling.learn_profiles(some, some[information.argmax()], exchangeable)
        orders = np.concatenate(
            [
                relabelling.match(shares, profiles, relabelling.interchangeable(exchangeable, len(batch)))
                for batch, shares in self._shares(np.arange(n_draws), _ANCHORS)
            ]
        )
        distinct, first, counts = np.unique(orders, axis=0, return_index=True, return_counts=True)
        return orders[:, np.argsort(distinct[np.lexsort((first, -counts))[0]])]

    def moved(self, group: xr.Dataset, orders: Ints) -> xr.Dataset:
        """With the `orders` (chains, draws, K) applied along `component`, and along any second such dimension."""
        parameters = [
            group[name] for name in (f"{self.prefix}X_{each}" for each in PARAMETERS) if name in group
        ]
        changed, membership = {}, f"{self.prefix}X_membership"
        group = group.reset_coords(membership) if membership in group.coords else group
        for name, value in group.items():
            if max(filter(str(name).startswith, self.prefixes), key=len, default=self.prefix) != self.prefix:
                continue  # another mixture's
            dims = [str(dim) for dim in value.dims if dim in ("component", "component_bis")]
            if not dims and any(
                value.shape == each.shape and np.allclose(value, each.values, 1e-12, 0) for each in parameters
            ):
                dims = [
                    str(value.dims[2])
                ]  # the user's own weights, means or covariances, declared with no dims
            moved = value.variable
            for dim in dims if set(_DRAW) <= set(value.dims) else ():
                moved = moved.transpose(*_DRAW, dim, ...)
                at = orders.reshape(orders.shape + (1,) * (moved.ndim - 3))
                moved = moved.copy(data=np.take_along_axis(moved.values, at, axis=2))
            changed[name] = moved.transpose(*value.dims)
        return group.assign(changed)
