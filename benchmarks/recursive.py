"""The accuracy and the cost of recursive updates: python -m benchmarks.recursive [hawks.csv]

With the path of a table that has empty cells and a column `label`, it also takes that in ten batches.
"""

import pickle
import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.harness import cpu_seconds, print_table
from tests.reference import load

CENTRES = np.array([[0.0, 0.0], [4.0, 1.0], [1.0, 5.0]])


def simulate(n_rows):
    rng = np.random.default_rng(0)
    return CENTRES[rng.integers(3, size=n_rows)] + rng.normal(size=(n_rows, 2))


def gaps(fit, batch):
    """The worst gap between the posterior means of the means, in posterior SDs, and between those SDs."""
    order = [np.argmin(((fit.means_ - centre) ** 2).sum(axis=1)) for centre in batch.means_]
    ours, theirs = (each.idata_.posterior["means"].std(("chain", "draw")).to_numpy() for each in (fit, batch))
    return np.abs((fit.means_[order] - batch.means_) / theirs).max(), np.abs(ours[order] / theirs - 1).max()


def ten_batches():
    for name, count in (("faithful", 2), ("iris", 3)):
        table, species = load(name)
        classes = (table["eruptions"] > 3).to_numpy() if species is None else species
        X = table.to_numpy()
        prior = bm.HierarchicalPrior.from_data(X)
        batch = bm.BayesMixture(count, "VVV", prior=prior, draws=20_000, random_state=0).fit(X)
        evidence = bm.log_evidence(X, count, prior=prior, random_state=0).value
        for order in ("shuffled", "sorted by class"):
            errors = []
            for seed in range(5):
                keys = np.random.default_rng(seed).random(len(X)) if order == "shuffled" else classes
                fit = bm.RecursiveMixture(
                    count, prior=prior, rounding=None, censoring=None, random_state=seed
                )
                for rows in np.array_split(X[np.argsort(keys, kind="stable")], 10):
                    fit.partial_fit(rows)
                errors.append([*gaps(fit, batch), abs(fit.log_evidence_ - evidence)])
            means, spreads, evidences = np.transpose(errors)
            shares = ", ".join(f"{spread:.0%}" for spread in np.sort(spreads))
            yield f"{name}, {order}", f"{means.max():.2f}", shares, f"{evidences.max():.2f}"
    yield "Target", "0.2", "15%", "0.3"


def with_empty_cells(path):
    """In the file's order, against a batch fit under the prior that the first batch set."""
    table = pd.read_csv(path)
    count, start = table.pop("label").nunique(), time.process_time()
    fit = bm.RecursiveMixture(count, random_state=0)
    for rows in np.array_split(np.arange(len(table)), 10):
        fit.partial_fit(table.iloc[rows])
    seconds = time.process_time() - start
    # A given prior keeps outliers in, so the batch fit gets only the rows that the stream learned from.
    table, same = table.drop(table.index[fit.outliers_]), {"prior": fit.prior_, "random_state": 0}
    same |= {"rounding": fit.rounding_, "censoring": fit.censoring_}
    batch, evidence = bm.BayesMixture(count, "VVV", **same).fit(table), bm.log_evidence(table, count, **same)
    gap, ratio = gaps(fit, batch)
    yield (
        "Rows learned from, and those with an empty cell",
        f"{fit.n_samples_seen_}, {table.isna().any(axis=1).sum()}",
    )
    yield "Means from the batch fit's, in posterior SDs", f"{gap:.2f}"
    yield "SDs from the batch fit's", f"{ratio:.0%}"
    yield "ARI between their labels", f"{adjusted_rand_score(fit.predict(table), batch.labels_):.3f}"
    yield "Log evidence of the stream", f"{fit.log_evidence_:.2f} ± {fit.log_evidence_error_:.2f}"
    yield "Log evidence of the batch", f"{evidence.value:.2f} ± {evidence.standard_error:.2f}"
    yield "CPU seconds of the updates", f"{seconds:.0f}"


def streaming():
    fit, seconds, sizes = bm.RecursiveMixture(3, streaming=True, n_particles=500, random_state=0), [], []
    for batch in np.split(simulate(100_000), 100):
        seconds.append(cpu_seconds(lambda batch=batch: fit.partial_fit(batch), 1))
        sizes.append(len(pickle.dumps(fit)))
    early, late = (1000 * np.median(seconds[end - 5 : end]) for end in (10, 100))
    yield "Microseconds a row", f"{early:.0f}", f"{late:.0f}", "flat"
    yield "State in kB", f"{sizes[9] / 1000:.0f}", f"{sizes[-1] / 1000:.0f}", "flat"


def updates_against_refits():
    """A refit's cost is linear in its rows, so two sizes with the right mean stand for all 100."""
    X, fit, start = simulate(10_000), bm.RecursiveMixture(3, random_state=0), time.process_time()
    for batch in np.split(X, 100):
        fit.partial_fit(batch)
    updates = time.process_time() - start + cpu_seconds(lambda: fit.means_, 1)
    for refit in (
        bm.RecursiveMixture(3, prior=fit.prior_, random_state=0),
        bm.BayesMixture(3, "VVV", prior=fit.prior_, random_state=0),
    ):
        refits = 50 * sum(
            cpu_seconds(lambda n=n, refit=refit: refit.fit(X[:n]).means_, 1) for n in (2550, 7550)
        )
        yield (
            type(refit).__name__,
            f"{updates:.1f}",
            f"{refits:.0f}",
            f"{updates / refits:.3f}",
            "at most 0.2",
        )
    gap, ratio = gaps(fit, refit.fit(X))
    yield "Means from BayesMixture's, in posterior SDs", "", "", f"{gap:.2f}", "at most 0.2"
    yield "SDs from BayesMixture's", "", "", f"{ratio:.0%}", "at most 15%"


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    bm.RecursiveMixture(3, n_particles=40).fit(simulate(50))
    bm.BayesMixture(3, "VVV", draws=20, tune=0).fit(simulate(50))
    print_table(["Ten batches, five seeds", "Means, in SDs", "SDs, each seed", "Log evidence"], ten_batches())
    for path in sys.argv[1:]:
        print_table(["Ten batches with empty cells", ""], with_empty_cells(path))
    print_table(["Streaming, 500 particles", "At 10,000 rows", "At 100,000 rows", "Target"], streaming())
    print_table(
        ["100 updates of 100 rows, against", "Updates, CPU s", "100 refits, CPU s", "Ratio", "Target"],
        updates_against_refits(),
    )
