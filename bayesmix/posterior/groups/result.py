"""What `fit.groups()` returns."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import whole_number
from bayesmix.core.arrays import Floats, Ints, evenly_spaced
from bayesmix.core.mixture import Mixtures
from bayesmix.core.summary import Summarised, Summary, count_of, listing
from bayesmix.data.categorical import probability_blocks, probability_tables
from bayesmix.data.schema import Rows
from bayesmix.posterior.diagnostics import convergence_table, count_shortfall, count_table
from bayesmix.posterior.groups import membership, profiles
from bayesmix.posterior.groups.membership import NO_GROUP, Clusters
from bayesmix.posterior.groups.merging import Trees
from bayesmix.posterior.relabelling import pool
from bayesmix.posterior.result import mean_of

_MOST_SHOWN = 6  # columns, counts or clusters in a summary


class Groups(Summarised):
    """A fit's groups. A group is one or more clusters that overlap, with no real dip in the density between them.

    Make one with `fit.groups()`. A Bayesian fit is merged within each of a few hundred draws.

    Attributes
    ----------
    n_groups : int
        The most probable count, or the one that was asked for.
    posterior : Series
        The probability of each count. An EM fit is a single draw, so its figures omit the doubt about the fit.
    table : DataFrame
        The same with each probability's Monte Carlo error, R-hat and ESS.
    r_hat, ess, converged : of the count
        The first two are NaN if it never varied. `converged` is whether its probabilities can be quoted, which an EM
        fit's never can.
    labels, uncertainty : arrays of shape (n,)
        Each row's most probable group, or −1 for a stray or noise, and the probability that it is another group.
    strays : ndarray
        The positions of the rows that are in no group.
    weights, means, covariances : arrays of shape (G,), (G, d) and (G, d, d)
        Each group's share of the rows that are in one, and its moments in the table's own columns and units.
    importance : Series
        For each column, the share of the distance between a group and the others that is lost without it, averaged
        over the groups. Columns that repeat one another share what they show together.
    category_probabilities : dict
        For each categorical column, a DataFrame of the groups by its categories.
    cluster_groups : array of shape (K,)
        The group that holds most of each of the fit's clusters, or −1.
    tree : array of shape (K − 1, 4)
        A SciPy linkage of the fit's clusters. Its heights are gaps, or their posterior medians.
    splits : tuple of tuples of str
        For each row of `tree`, the columns that most tell its two sides apart.
    alternatives : tuple of int
        Up to two other counts at which the tree also parts naturally.
    """

    def __init__(self, clusters: Clusters, trees: Trees, n_groups: int | None = None) -> None:
        self._clusters, self._trees, self._asked = clusters, trees, n_groups is not None
        self._shares = trees.shares.reshape(max(clusters.n_chains, 1), -1, trees.partitions.shape[1] + 1)
        shares = np.trim_zeros(self._shares.mean(axis=(0, 1))[1:], "b")
        counts = pd.RangeIndex(1, len(shares) + 1, name="n_groups")
        self.posterior = pd.Series(shares, counts, name="probability")
        self.n_groups = int(self.posterior.idxmax()) if n_groups is None else self._checked(n_groups)
        self._probes = membership.probe(trees, clusters.estimate, len(clusters.classes))
        self._cut = membership.cut_trees(trees, self._probes, self.n_groups)
        self.cluster_groups = self._cut.cluster_groups

    def _checked(self, n_groups: int) -> int:
        count, n_classes = whole_number(n_groups, "n_groups"), len(self._clusters.classes)
        most = max(min(self._clusters.count, int(self._trees.n_clusters.max())), int(self.posterior.idxmax()))
        if count > most:
            raise ValueError(
                f"n_groups={count} is more than the fit's {count_of(most, 'cluster')}, and clusters are only "
                f"merged. Fit again with n_components={count} or more."
            )
        if count < min(n_classes, most):
            raise ValueError(
                f"n_groups={count} would merge labelled classes, of which the fit has {n_classes}. Ask for at "
                "least so many, or fit without labels."
            )
        return count

    @cached_property
    def table(self) -> pd.DataFrame:
        return count_table(self._shares, self.posterior.index.to_numpy(), "n_groups")

    @cached_property
    def _convergence(self) -> pd.Series:
        return convergence_table({"n_groups": self._shares.argmax(axis=2) * 1.0}).iloc[0]

    @property
    def r_hat(self) -> float:
        return float(self._convergence["r_hat"])

    @property
    def ess(self) -> float:
        return float(self._convergence["ess_bulk"])

    @property
    def converged(self) -> bool:
        if not is_bayesian(self):
            return False
        chains = self._clusters.diagnosis
        if chains is not None and "groups" in chains.settled:
            return chains.can_quote("groups")
        return count_shortfall(self._shares) <= 1

    @cached_property
    def tree(self) -> Floats:
        return membership.median_tree(self._trees, self._probes)

    @cached_property
    def alternatives(self) -> tuple[int, ...]:
        # With no ceiling, so that a wide gap above a plain one counts too.
        lifetimes = self._trees.lifetimes(1e12).mean(axis=0)
        if n_classes := len(self._clusters.classes):
            lifetimes[:n_classes] = self._trees.lifetimes().mean(axis=0)[:n_classes]
        least, longest = lifetimes[self.posterior.idxmax() - 1] / 2, np.argsort(-lifetimes).tolist()
        return tuple(
            sorted([at + 1 for at in longest if lifetimes[at] >= least and at + 1 != self.n_groups][:2])
        )

    @cached_property
    def _classifier(self) -> tuple[Any, Ints]:
        return membership.group_classifier(self._cut, self._clusters)

    def _classify(self, rows: Rows) -> tuple[Ints, Floats]:
        return membership.assign(rows, self._clusters.schema, self._cut, *self._classifier)

    @cached_property
    def _of_examples(self) -> tuple[Ints, Floats]:
        return self._classify(self._clusters.examples)

    @cached_property
    def _assigned(self) -> tuple[Ints, Floats]:
        labels, probabilities = self._of_examples
        if self._clusters.kept is None:
            return membership.through_clusters(self._clusters, self.cluster_groups, probabilities)
        return labels, (1 - probabilities.max(axis=1)).clip(0)

    @property
    def labels(self) -> Ints:
        return self._assigned[0]

    @property
    def uncertainty(self) -> Floats:
        return self._assigned[1]

    @property
    def strays(self) -> Ints:
        return np.flatnonzero(self.labels == NO_GROUP)

    @cached_property
    def _moments(self) -> Mixtures:
        mixtures, owners = self._cut.mixtures, self._cut.owners
        members = (owners[..., None] == np.arange(self.n_groups)) & (mixtures.weights[..., None] > 0)
        return pool(mixtures, members * 1.0)

    @property
    def weights(self) -> Floats:
        return self._moments.weights.mean(axis=0)

    @cached_property
    def _profiles(self) -> tuple[Floats, Floats]:
        """The model's own moments if it describes the cells as they are written, and else those of the rows."""
        if not (self._clusters.schema.column_map or self._clusters.schema.recordings):
            return self._moments.means.mean(axis=0), self._moments.scales.mean(axis=0)
        rows, (labels, probabilities) = self._clusters.examples, self._of_examples
        return profiles.moments_of_rows(
            rows.values, probabilities * ((labels != NO_GROUP) * rows.counts)[:, None]
        )

    @property
    def means(self) -> Floats:
        return self._profiles[0]

    @property
    def covariances(self) -> Floats:
        return self._profiles[1]

    @cached_property
    def _overlaps(self) -> Floats:
        return profiles.log_overlaps(self._clusters.estimate, self._clusters.schema)

    @cached_property
    def importance(self) -> pd.Series:
        schema, owners = self._clusters.schema, self.cluster_groups
        each = [
            profiles.losses(self._overlaps, owners == group, (owners != group) & (owners != NO_GROUP))
            for group in range(self.n_groups)
        ]
        found = pd.Series(np.mean(each, axis=0), [*schema.columns, *schema.levels], name="importance")
        return found[list(schema.used)].rename_axis("column")

    @cached_property
    def splits(self) -> tuple[tuple[str, ...], ...]:
        schema, sides = self._clusters.schema, list(np.eye(self._clusters.count, dtype=bool))
        joins = self.tree[:, :2].astype(int)
        for left, right in joins:
            sides.append(sides[left] | sides[right])
        shares = [profiles.losses(self._overlaps, sides[left], sides[right]) for left, right in joins]
        return tuple(profiles.leading(each, (*schema.columns, *schema.levels)) for each in shares)

    @property
    def category_probabilities(self) -> dict[str, pd.DataFrame]:
        return probability_tables(mean_moments(self), self._clusters.schema.levels, "group")

    def predict_proba(self, X: Any, *, errors: Any = None) -> Floats:
        """The probability of each group for each row, given that it is in one, (n, G)."""
        return self._classify(self._clusters.schema.rows(X, errors, "Groups"))[1]

    def predict(self, X: Any, *, errors: Any = None) -> Ints:
        """The most probable group of each row, or −1 for an outlier or one that lies with the strays or the noise."""
        return self._classify(self._clusters.schema.rows(X, errors, "Groups"))[0]

    def summary(self) -> Summary:
        """The count and how sure it is, the groups, any other natural count, and any strays."""
        counts = (
            self.table.round(3).query("probability > 0").nlargest(_MOST_SHOWN, "probability").sort_index()
        )
        return Summary(
            "Groups of clusters that overlap",
            "\n".join([_headline(self), *remarks(self)]),
            counts if is_bayesian(self) else pd.DataFrame(),
            group_table(self),
            *category_blocks(self),
            diagnosis(self),
        )


def group_table(groups: Groups) -> pd.DataFrame:
    """Each group's size, clusters and means. Of many columns, it has the most important."""
    means = pd.DataFrame(groups.means, columns=groups._clusters.schema.columns)
    if means.shape[1] > _MOST_SHOWN:
        means = means[groups.importance[means.columns].nlargest(_MOST_SHOWN).index]
    table = means.add_prefix("mean ")
    members = [listing(np.flatnonzero(groups.cluster_groups == group), 4) for group in table.index]
    table.insert(0, "clusters", members)
    table.insert(0, "weight", groups.weights)
    table.insert(0, "rows", np.bincount(groups.labels - NO_GROUP, minlength=groups.n_groups + 1)[1:])
    if len(classes := groups._clusters.classes):
        table.insert(0, "class", pd.Series(map(str, classes)).reindex(table.index, fill_value=""))
    return table.rename_axis(columns="group")


def mean_moments(groups: Groups) -> Mixtures:
    """The groups as one mixture, in the model's columns."""
    return mean_of(groups._moments)


def category_blocks(groups: Groups) -> list[Any]:
    return probability_blocks(mean_moments(groups), groups._clusters.schema.levels, "group")


def stated(probability: float) -> str:
    return "above 0.99" if probability > 0.995 else f"{probability:.2f}"


def _headline(groups: Groups) -> str:
    """The count, and the columns that tell the groups apart."""
    count, clusters, importance = groups.n_groups, groups._clusters, groups.importance
    words = count_of(count, "group")
    if groups._asked:
        words += ", as asked"
    elif groups.converged:
        words += f", with posterior probability {stated(groups.posterior[count])}"
    if clusters.count > count:
        subject = "The group takes" if count == 1 else "The groups take"
        words += f". {subject} {clusters.count} {clusters.schema.component_name} to describe"
    if len(importance) > 1 and (names := profiles.leading(importance.to_numpy(), tuple(importance.index))):
        words += f".\nThey differ most in {listing(names)}"
    return f"{words}."


def remarks(groups: Groups, alternatives: bool = True) -> list[str]:
    """Sentences on the other natural counts and on the strays, if there are any."""
    best, found = groups.posterior.idxmax(), []
    if groups.n_groups != best:
        found.append(f"The data alone suggest {best}.")
    if others := [str(count) for count in groups.alternatives if alternatives and count != best]:
        counts = " or ".join(others)
        found.append(f"It is also natural to count {counts}: pass n_groups={others[-1]} to see that level.")
    if len(strays := groups.strays):
        noun = "stray row" if groups._clusters.estimate.noise_box is None else "stray or noise row"
        verb = "is" if len(strays) == 1 else "are"
        found.append(f"{count_of(len(strays), noun)} {verb} in no group, with the label −1.")
    return found


def diagnosis(groups: Groups) -> str:
    """Whether the draws agree on the count, in a sentence."""
    if not is_bayesian(groups):
        return "This is one fit, so the count has no posterior probability. BayesMixture gives one."
    n_draws, chains = len(groups._trees.gaps), groups._clusters.diagnosis
    figures = f": R-hat {groups.r_hat:.3f}, bulk ESS {groups.ess:,.0f} of {n_draws} draws" * (groups.ess > 0)
    if not groups.converged:
        remedy = "Raise n_particles." if chains is None else chains.advice
        return f"The count of groups has not settled, so do not quote its probability{figures}. {remedy}"
    if figures:
        return f"The count of groups has settled{figures}."
    return f"All {n_draws} draws that were merged favour the same number of groups."


def weight_draws(groups: Groups) -> Floats:
    """Each merged draw's weights of the groups, (S, G)."""
    return groups._moments.weights


def merged_draws(groups: Groups, most_draws: int) -> tuple[Mixtures, Ints]:
    """Some of the draws, and the group of each one's components, (S, K)."""
    some = evenly_spaced(len(groups._cut.owners), most_draws)
    return replace(groups._cut.mixtures.take(some), noise_box=None), groups._cut.owners[some]


def densities(groups: Groups, most_draws: int) -> tuple[Mixtures, ...]:
    """Each group's part of the density, averaged over some draws."""
    mixtures, owners = merged_draws(groups, most_draws)
    return tuple(mixtures.pooled((owners == group) * 1.0) for group in range(groups.n_groups))


def clusters_of(groups: Groups) -> Clusters:
    return groups._clusters


def is_bayesian(groups: Groups) -> bool:
    return groups._clusters.n_chains > 0


def was_asked(groups: Groups) -> bool:
    """Whether the count is the user's."""
    return groups._asked
