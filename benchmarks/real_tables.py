"""Default `compare` on a folder of real tables, beside mclust's search: CPU time on one thread, memory and the answer.

`python -m benchmarks.real_tables [FOLDER] [--only NAME ...] [--print] [--no-mclust]`. Each CSV file has its known
classes in a column named `label`. Without a folder it takes the labelled tables of `bm.datasets`.
"""

import argparse
import multiprocessing
import resource
import subprocess
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.harness import print_table, run_r

# mclust is stopped after a minute, and that table is left out of both totals.
SEARCH = """
suppressMessages(library(mclust)); set.seed(1)
seconds <- cpu(fit <- try(Mclust(X, verbose=FALSE), silent=TRUE))
if (!inherits(fit, "try-error")) cat(seconds, fit$classification)
"""


def ours(X, shown):
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    start = time.process_time()
    result = bm.compare(X, random_state=0, progress=False)
    text = str(result)
    seconds = time.process_time() - start
    if shown:
        print(text, end="\n\n", flush=True)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, megabytes, result.groups.labels, result.groups.converged


def measured(name, table, options):
    X, classes = table.drop(columns="label"), table["label"]
    # A process for each table, so that the peak of memory is its own.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        seconds, megabytes, labels, settled = pool.apply(ours, (X, options.print))
    numbers = X.select_dtypes("number")
    words = []
    with suppress(subprocess.TimeoutExpired):
        words = [] if options.no_mclust else run_r(SEARCH, 60, X=numbers.fillna(numbers.median()))
    return {
        "table": name,
        "size": "{:,} × {}".format(*X.shape),
        "classes": classes.nunique(),
        "groups": labels.max() + 1,
        "settled": settled,
        "ARI": adjusted_rand_score(classes, labels),
        "seconds": seconds,
        "MB": megabytes,
        "mclust's ARI": adjusted_rand_score(classes, words[1:]) if words else np.nan,
        "mclust's seconds": float(words[0]) if words else np.nan,
    }


def main(options):
    if options.folder:
        tables = {path.stem: pd.read_csv(path) for path in sorted(options.folder.glob("*.csv"))}
    else:
        tables = {name: bm.datasets.load(name) for name in ("iris", "diabetes")}
    ours(bm.datasets.load("iris"), False)  # loads or compiles the kernels
    found = pd.DataFrame(measured(name, tables[name], options) for name in options.only or tables)
    print_table(found.columns, found.round(2).round({"MB": 0}).itertuples(index=False))
    both = found.dropna()
    print(
        f"Count right: {(found.groups == found.classes).mean():.0%}. Mean ARI: {found.ARI.mean():.3f}. "
        f"Seconds: median {found.seconds.median():.1f}, most {found.seconds.max():.1f}, all {found.seconds.sum():.0f}."
    )
    if len(both):
        ratio = both.seconds.sum() / both["mclust's seconds"].sum()
        print(f"On the {len(both)} tables that mclust finished, {ratio:.2f} times its time.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--print", action="store_true", help="show each printed result")
    parser.add_argument("--no-mclust", action="store_true")
    main(parser.parse_args())
