import subprocess
import sys
from pathlib import Path

import pytest

import bayesmix as bm

FILE_FLAGS = "--sep --decimal --thousands --no-header --header --skip-rows --sheet --encoding --na"


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "bayesmix", "--version"]
    done = subprocess.run(
        command, cwd=Path(bm.__file__).parents[1], capture_output=True, text=True, check=True
    )
    assert done.stdout == f"bayesmix {bm.__version__}\n"


def test_datasets_are_listed_with_credits(run):
    listed = run("datasets").out
    assert [line.split()[0] for line in listed.splitlines() if line[0] != " "] == bm.datasets.names()
    assert "Fisher" in listed


@pytest.mark.parametrize("command", ["compare", "predict", "update", "classify"])
def test_every_command_that_reads_a_file_has_the_file_flags(run, command):
    assert set(FILE_FLAGS.split()) <= set(run(f"{command} --help").out.split())


def failing_with(error, monkeypatch):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr("bayesmix.analysis.comparison.job.compare", fail)


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_interrupt_exits_quietly(run, monkeypatch, wrapped):
    error = SystemError() if wrapped else KeyboardInterrupt()
    error.__context__ = KeyboardInterrupt() if wrapped else None
    failing_with(error, monkeypatch)
    assert run("compare faithful") == (130, "", "")


def test_a_bug_gives_one_message_unless_the_traceback_is_asked_for(run, monkeypatch):
    failing_with(ZeroDivisionError("oops"), monkeypatch)
    assert "ZeroDivisionError: oops" in run("compare faithful").error
    monkeypatch.setenv("BAYESMIX_TRACEBACK", "1")
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
    with pytest.raises(ZeroDivisionError):
        run("compare faithful")


@pytest.mark.parametrize("command", ["compare", "update", "classify"])
def test_every_command_that_fits_takes_weights_and_errors(run, command):
    assert {"--weights", "--errors"} <= set(run(f"{command} --help").out.split())
