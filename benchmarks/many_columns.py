"""Whether the default posterior counts well-separated clusters in many columns.

python -m benchmarks.many_columns [--seed 1] [--draws 50]
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd

import bayesmix as bm
from benchmarks.harness import print_table
from tests.reference import separated_clusters

DIMENSIONS, ROWS_PER_COLUMN, COUNTS = (10, 20, 30, 50), (5, 15, 50), (1, 2, 3, 4, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the default prior was chosen on seed 0")
    parser.add_argument("--draws", type=int, default=50, help="kept by each chain, after as many discarded")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    results = []
    for number, design in enumerate(product(DIMENSIONS, ROWS_PER_COLUMN, COUNTS, (False, True))):
        d, ratio, count, mapped = design
        X, _ = separated_clusters(ratio * d, d, count, np.random.default_rng([options.seed, number]), mapped)
        model = bm.BayesMixture(draws=options.draws, tune=options.draws, thin=1, random_state=number)
        results.append((*design, model.fit(X).n_components_ == count))
    table = pd.DataFrame(results, columns=["d", "ratio", "count", "mapped", "right"])
    shares = table.pivot_table("right", "d", ["ratio", "mapped"], aggfunc="sum")
    headings = [f"n = {ratio}d{', mapped' * mapped}" for ratio, mapped in shares.columns]
    print_table(["Columns", *headings], shares.itertuples())
    print(f"Right in {table['right'].mean():.0%} of {len(table)} runs; the target is 95%.")


if __name__ == "__main__":
    main()
