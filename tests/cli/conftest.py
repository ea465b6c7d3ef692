import json
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bayesmix import ConvergenceWarning
from bayesmix.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one message of a command that failed."""
        lines = [line for line in self.err.splitlines() if not line.startswith("Warning: ")]
        assert (self.code, self.out, len(lines)) == (1, "", 1), self
        assert lines[0].startswith("Error: ")
        return lines[0]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a temporary folder. Further arguments may hold spaces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BAYESMIX_TRACEBACK", raising=False)

    def run(words, *more):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["bayesmix", *words.split(), *more])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def compare(run):
    """A short `bayesmix compare`."""
    brief = "-k 1-3 --covariance-type VVV --draws 60 --tune 30 --chains 2 --thin 1 --seed 0"
    return lambda words, *more: run(f"compare {brief} {words}", *more)


@pytest.fixture
def short_chains():
    """For a fit in Python whose chains are too short to settle, since only its plumbing is tested."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def two_groups(n_rows, seed):
    values = np.random.default_rng(seed).normal(size=(n_rows, 2)).round(2)
    far = np.arange(n_rows) % 2
    return pd.DataFrame(
        {"a": (values[:, 0] + 10 * far).round(2), "b": values[:, 1], "kind": np.where(far, "far", "near")}
    )


@pytest.fixture
def table(tmp_path):
    """Two groups that take turns, in table.csv."""
    frame = two_groups(60, 0)
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame


@pytest.fixture
def more(tmp_path):
    """More of the same, in more.csv, with the columns in another order."""
    frame = two_groups(20, 1)[["kind", "b", "a"]]
    frame.to_csv(tmp_path / "more.csv", index=False)
    return frame
