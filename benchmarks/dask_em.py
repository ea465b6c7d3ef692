"""EM on more rows than a worker may hold: `python -m benchmarks.dask_em [ROWS]`."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import bayesmix as bm
from benchmarks.harness import print_table

N_FEATURES, N_COMPONENTS, BLOCK_ROWS = 8, 4, 250_000
WORKER_BYTES = 600e6
CENTRES = 2.0 * np.outer(np.arange(N_COMPONENTS), np.ones(N_FEATURES))


def write_blocks(folder, n_rows):
    """The rows on disk, a file a block, and a Dask array that reads them."""
    rng, paths = np.random.default_rng(0), []
    for number in range(max(1, n_rows // BLOCK_ROWS)):
        paths.append(Path(folder, f"{number}.npy"))
        groups = rng.integers(N_COMPONENTS, size=BLOCK_ROWS)
        np.save(paths[-1], CENTRES[groups] + rng.standard_normal((BLOCK_ROWS, N_FEATURES)))
    chunks = ((BLOCK_ROWS,) * len(paths), (N_FEATURES,))
    return da.map_blocks(lambda block_id: np.load(paths[block_id[0]]), chunks=chunks, meta=np.empty((0, 0)))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(n_rows):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, memory_limit=WORKER_BYTES, **options) as cluster,
        Client(cluster) as client,
    ):
        X = write_blocks(folder, n_rows)
        began = time.perf_counter()
        fit = bm.EMMixture(N_COMPONENTS, "VVV", random_state=0, progress=False).fit(X)
        seconds, peak = time.perf_counter() - began, max(client.run(peak_bytes).values())
    return (
        f"{len(X):,} × {N_FEATURES}",
        f"{X.nbytes / 1e6:,.0f} MB",
        f"{peak / 1e6:.0f} MB",
        f"{WORKER_BYTES / 1e6:.0f} MB",
        f"{seconds:.0f} s",
        f"{np.abs(fit.means_ - CENTRES).max():.4f}",
        f"{4 * np.sqrt(N_COMPONENTS / len(X)):.4f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=20_000_000)
    header = [
        "Rows",
        "Data",
        "A worker's peak",
        "Its limit",
        "Wall time",
        "Worst mean's error",
        "Target (4 s.e.)",
    ]
    print_table(header, [measure(parser.parse_args().rows)])
