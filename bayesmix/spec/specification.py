"""A model and its rows, stated once for whichever engine is to fit them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.core.arrays import Bools, Floats, Ints
from bayesmix.core.categories import Categories
from bayesmix.core.cells import Cells, Observed, with_categories
from bayesmix.core.covariance_types import SPHERICAL, CovarianceType
from bayesmix.core.scaling import Scaling
from bayesmix.data.labels import UNLABELLED, Labelled
from bayesmix.spec.classes import completed_for_classes, within_moments
from bayesmix.spec.parameters import PriorParameters
from bayesmix.spec.structures import Structure
from bayesmix.spec.weights import exchangeable, is_fixed


class Marks(NamedTuple):
    """What the user says of each input row. A label is a component, or in a classifier a class."""

    weights: Floats | None = None
    labels: Ints | None = None  # `UNLABELLED` where it is not known
    start: Ints | None = None  # the label to start from, or −1 for noise

    def take(self, rows: Ints | Bools) -> "Marks":
        return Marks(*(None if marks is None else marks[rows] for marks in self))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Specification:
    """One mixture, or for a classifier one for each class. `specify` builds it from a user's arguments.

    Components are numbered through the mixtures in turn, each with room for its largest K.

    Attributes
    ----------
    X : (m, d)
        The rows to fit, with NaN for an empty cell. Of a Dask array, a subsample. Where there are `cells`, these
        are only plausible points within them.
    fitted : (m,)
        Their positions among the input rows, all of which `marks` covers.
    covariance_types, sharings : the candidates
        A sampler takes one of each; see `narrowed`. Sharing is across "all" classes, or within each "class".
    stated_priors : for each mixture
        A `Prior`. Under EM it may be None, for maximum likelihood, or "auto". A classifier's are completed by
        `narrowed`, since they depend on the type.
    log_count_priors : for each mixture, log p(K) indexed by K, and −inf away from the candidates
    classes : what each label stands for
    weights : (K,) or None
        Known mixing weights.
    noise : bool
        Whether there is also a uniform component.
    families : for each mixture
        Those with the same number share their prior's unknown scale and shrinkage.
    proportions, class_concentration : the class proportions if they are known, and else their Dirichlet prior
    structures : those that a sampler averages over, if there are several
        `covariance_types` and `stated_priors` are then the first one's; see `alternatives`.
    scaling : Scaling or None
        The units that `X` and `priors` are in, once `standardised`. None stands for the user's.
    cells : Cells or None
        What is known of the rows in `X`, if some cell is an interval or has a known error.
    categories : Categories or None
        Those rows' cells in any categorical columns. `X` may then have no columns.
    """

    X: Floats
    fitted: Ints
    marks: Marks
    covariance_types: tuple[CovarianceType, ...]
    stated_priors: tuple[Any, ...]
    log_count_priors: tuple[Floats, ...]
    classes: np.ndarray = field(default_factory=lambda: np.arange(0))
    weights: Floats | None = None
    noise: bool = False
    sharings: tuple[str, ...] = ("all",)
    families: tuple[int, ...] = (0,)
    proportions: Floats | None = None
    class_concentration: Floats | float = 1.0
    structures: tuple[Structure, ...] = ()
    scaling: Scaling | None = None
    cells: Cells | None = None
    categories: Categories | None = None

    @property
    def observed(self) -> Observed:
        """The rows as the likelihood is to see them."""
        return with_categories(self.X if self.cells is None else self.cells, self.categories)

    @cached_property
    def anchor_rows(self) -> Observed:
        """`X`, which is quicker to score than `cells`, but with their half-lines: a cluster may be anywhere along one."""
        if self.cells is None or not (half := self.cells.at_limit).any():
            return with_categories(self.X, self.categories)
        points = Cells.of(self.X)
        return Cells(
            self.X,
            np.where(half, self.cells.low, points.low),
            np.where(half, self.cells.high, points.high),
            categories=self.categories,
        )

    @property
    def is_classifier(self) -> bool:
        return len(self.log_count_priors) > 1

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def covariance_type(self) -> CovarianceType:
        (only,) = self.covariance_types
        return only

    @property
    def sharing(self) -> str:
        (only,) = self.sharings
        return only

    @property
    def log_count_prior(self) -> Floats:
        (only,) = self.log_count_priors
        return only

    @property
    def prior(self) -> PriorParameters:
        (only,) = self.priors
        return only

    @cached_property
    def priors(self) -> tuple[PriorParameters, ...]:
        """Each mixture's prior for its largest K, reduced to the type's form."""
        each = [
            prior.parameters(width, self.n_features).for_type(self.covariance_type)
            for prior, width in zip(self.stated_priors, self.widths.tolist(), strict=True)
        ]
        return tuple(each if self.scaling is None else (prior.rescaled(self.scaling) for prior in each))

    @cached_property
    def alternatives(self) -> tuple[Self, ...]:
        """The same model under each of its structures."""
        return tuple(
            replace(
                self, covariance_types=(each.covariance_type,), stated_priors=(each.prior,), structures=()
            )
            for each in self.structures
        ) or (self,)

    @property
    def counts(self) -> list[list[int]]:
        """Each mixture's candidates for K."""
        return [np.flatnonzero(np.isfinite(each)).tolist() for each in self.log_count_priors]

    @property
    def fixed(self) -> bool:
        """Whether every K is known."""
        return all(map(is_fixed, self.log_count_priors))

    @property
    def widths(self) -> Ints:
        """Each mixture's largest K."""
        return np.array([len(each) - 1 for each in self.log_count_priors])

    @property
    def most_components(self) -> int:
        return int(self.widths.sum())

    @property
    def class_of(self) -> Ints:
        """The mixture that each component belongs to."""
        return np.repeat(np.arange(len(self.widths)), self.widths)

    @cached_property
    def labels(self) -> Ints:
        """Of the rows in `X`."""
        given = self.marks.labels
        return np.full(len(self.X), UNLABELLED) if given is None else given[self.fitted]

    @property
    def start(self) -> Ints | None:
        """Of the rows in `X`."""
        return None if self.marks.start is None else self.marks.start[self.fitted]

    @property
    def row_weights(self) -> Floats:
        """Of the rows in `X`."""
        return np.ones(len(self.X)) if self.marks.weights is None else self.marks.weights[self.fitted]

    @property
    def prior_argument(self) -> Any:
        """A classifier's `stated_priors` as a user would give them: one for all classes, or a dict by class."""
        by_class = dict(zip(self.classes.tolist(), self.stated_priors, strict=True))
        return by_class if any(self.families) and self.stated_priors[0] else self.stated_priors[0]

    @property
    def labelled(self) -> Labelled:
        return Labelled(self.X, self.labels, self.classes.tolist())

    @property
    def n_identified(self) -> int:
        """How many leading components the labels identify. A class identifies none."""
        return 0 if self.is_classifier else int(self.labels.max(initial=UNLABELLED)) + 1

    def bounds(self, labels: Ints) -> tuple[Ints, Ints]:
        """A row with each of these labels may be in the components from the first array up to the second."""
        edges = np.cumsum([0, *self.widths]) if self.is_classifier else np.arange(self.most_components + 1)
        known = labels != UNLABELLED
        return np.where(known, edges[labels], 0), np.where(known, edges[labels + 1], edges[-1])

    def exchangeable(self, labels: Ints | None = None) -> Ints:
        """A code for each component, equal for those that neither class, prior, weights nor labels tell apart.

        `labels` replaces the rows' own, for a stream that keeps no rows.
        """
        components = np.arange(self.most_components)
        named = () if self.is_classifier else self.labels if labels is None else labels
        return exchangeable(
            self.class_of,
            np.concatenate([exchangeable(*prior.traits) for prior in self.priors]),
            np.where(np.isin(components, named), components, -1),
            self.weights,
        )

    @property
    def distinguishes_components(self) -> bool:
        """Whether something tells two components of one mixture apart."""
        return int(self.exchangeable().max()) >= len(self.widths)

    def with_rows(self, X: Floats, labels: Ints | None = None, start: Ints | None = None) -> Self:
        """The same model for other rows, in the same units."""
        return replace(
            self, X=X, fitted=np.arange(len(X)), marks=Marks(None, labels, start), cells=None, categories=None
        )

    def take(self, rows: Ints | Bools) -> Self:
        """The same model for some of the rows in `X`."""
        cells = None if self.cells is None else self.cells[rows]
        categories = None if self.categories is None else self.categories[rows]
        return replace(self, X=self.X[rows], fitted=self.fitted[rows], cells=cells, categories=categories)

    def with_start(self, start: Ints) -> Self:
        """With a label to start from for each row in `X`."""
        marks = self.marks.take(self.fitted)._replace(labels=self.labels, start=start)
        return replace(self, fitted=np.arange(len(self.X)), marks=marks)

    def with_count(self, count: int) -> Self:
        """The same mixture with K known."""
        return replace(self, log_count_priors=(np.append(np.full(count, -np.inf), 0.0),))

    def narrowed(
        self, covariance_type: CovarianceType, sharing: str = "all", dof: float | None = None
    ) -> Self:
        """One candidate of a classifier, with its priors completed, and `dof` for those that leave it open.

        Raises `ValueError` if the priors do not suit it.
        """
        priors = completed_for_classes(self.stated_priors, self.labelled, covariance_type.form, dof)
        narrow = replace(self, covariance_types=(covariance_type,), sharings=(sharing,), stated_priors=priors)
        narrow.check_priors()
        return narrow

    def check_priors(self) -> None:
        """Refuse priors that contradict the counts, the type or the sharing."""
        for prior, log_count_prior in zip(self.stated_priors, self.log_count_priors, strict=True):
            if prior.n_components is not None and not is_fixed(log_count_prior):
                raise ValueError(
                    f"The prior differs by component, so n_components must be fixed: fix n_components at "
                    f"{prior.n_components}."
                )
        first, *others = self.priors
        same = all(each.dof[0] == first.dof[0] and (each.scale[0] == first.scale[0]).all() for each in others)
        learned_apart = max(self.families) > 0 and any(each.scale_dof for each in self.priors)
        if self.covariance_type.shared and self.sharing == "all" and (learned_apart or not same):
            raise ValueError(
                f"Under {self.covariance_type.code} with sharing='all', classes share a covariance and so must "
                "share its prior: the same dof and scale, or one hierarchical prior. Pass one prior for all, or "
                "share less."
            )

    def standardised(self) -> Self:
        """In units where the rows, or with too few of them the prior, are of order one."""
        if self.scaling is not None:
            return self
        scaling = self._natural_units()
        cells = None if self.cells is None else self.cells.rescaled(scaling)
        return replace(self, X=scaling.apply(self.X), scaling=scaling, cells=cells)

    @property
    def units(self) -> Scaling:
        """The map from the user's units to those of `X`."""
        return self.scaling or Scaling(np.zeros(self.n_features), np.ones(self.n_features))

    def _natural_units(self) -> Scaling:
        if not self.n_features:
            return self.units
        if self.is_classifier:
            centre, within = within_moments(self.labelled)
            scaling = Scaling(centre, np.sqrt(np.diag(within)))
        elif (~np.isnan(self.X)).sum(axis=0).min() >= 2:
            scaling = Scaling.of(self.X)
        else:
            prior = self.prior.finite()
            spread = np.sqrt(np.diagonal(prior.scale[0]) / prior.dof[0])
            scaling = Scaling.of(np.vstack([self.X, prior.mean[0] - spread, prior.mean[0] + spread]))
        spherical = any(
            each.form == SPHERICAL for spec in self.alternatives for each in spec.covariance_types
        )
        return scaling.common() if spherical else scaling
