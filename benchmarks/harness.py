"""Timing, calling R and printing tables, for every benchmark."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def run_r(script: str, timeout: float | None = None, **matrices: ArrayLike) -> list[str]:
    """Run R code with each keyword bound to a matrix, and return the words that it prints.

    In the script, `cpu(expression)` is the CPU time of an expression in seconds.
    """
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if rscript is None:
        sys.exit("This benchmark needs R with mclust and bayesm: put Rscript on PATH or set RSCRIPT.")
    lines = ["cpu <- function(expression) sum(system.time(expression)[1:2])"]
    with tempfile.TemporaryDirectory() as folder:
        for name, values in matrices.items():
            matrix = np.asarray(values, dtype=float)
            matrix.tofile(Path(folder, name))
            lines.append(
                f'{name} <- matrix(readBin("{name}", "double", {matrix.size}), {len(matrix)}, byrow=TRUE)'
            )
        Path(folder, "script.R").write_text("\n".join([*lines, script]))
        done = subprocess.run(
            [rscript, "script.R"], cwd=folder, stdout=subprocess.PIPE, text=True, check=True, timeout=timeout
        )
    return done.stdout.split()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
