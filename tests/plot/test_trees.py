from io import BytesIO

import numpy as np
import pytest
from matplotlib.colors import to_hex

import bayesmix as bm


def test_the_cut_crosses_one_branch_a_cluster_and_leaves_hold_every_row(table, figure):
    fit = bm.cluster.Agglomerative(3).fit(table)
    ax = bm.plot.dendrogram(fit, leaves=12, ax=figure)
    links, cut = ax.collections[0], ax.lines[-1].get_ydata()[0]
    heights = np.array([link[1, 1] for link in links.get_segments()])
    np.testing.assert_allclose(np.sort(heights), fit.linkage_[-11:, 2])
    assert (heights > cut).sum() == 2
    below = {to_hex(color).upper() for color in links.get_colors()[heights < cut]}
    assert below == {bm.plot.cluster_color(k) for k in range(3)}
    leaves = [text.get_text() for text in ax.get_xticklabels()]
    assert sum(int(leaf.strip("()")) if "(" in leaf else 1 for leaf in leaves) == 180


def test_row_names_stay_text(figure):
    names = ["$x_$", "<script>", "_c"]
    ax = bm.plot.dendrogram(bm.cluster.Agglomerative(2).fit([[0.0], [1.0], [5.0]]), names=names, ax=figure)
    figure.savefig(BytesIO())
    assert sorted(text.get_text() for text in ax.get_xticklabels()) == sorted(names)


def test_a_divisive_fit_stops_at_its_clusters(table, figure):
    assert len(bm.plot.dendrogram(bm.cluster.LindeBuzoGray(4).fit(table), ax=figure).get_xticks()) == 4


def test_the_spanning_tree_draws_each_edge_at_its_length(table, figure):
    X = table[["<script>", "$x_$"]]
    fit = bm.cluster.SpanningTree(3).fit(X)
    ax = bm.plot.spanning_tree(fit, X, ax=figure)
    kept = np.vstack([line.get_xydata().reshape(-1, 3, 2)[:, :2] for line in ax.lines])
    cut = np.array(ax.collections[-1].get_segments())
    for edges, lengths in ((kept, fit.edge_lengths_[:-2]), (cut, fit.edge_lengths_[-2:])):
        np.testing.assert_allclose(np.sort(np.linalg.norm(edges[:, 0] - edges[:, 1], axis=1)), lengths)


def test_a_partition_needs_the_rows_that_it_was_made_from(table, figure):
    fit = bm.cluster.IterativeOptimizer(3, random_state=0).fit(table)
    assert bm.plot.clusters(fit, table, ax=figure).get_xlabel() == "<script>"
    with pytest.raises(ValueError, match="Pass the 180 that were clustered"):
        bm.plot.clusters(fit, table[:50])
    with pytest.raises(TypeError, match="needs a hierarchy"):
        bm.plot.dendrogram(fit)
