"""What only a real process shows: locks, signals, full disks and exit statuses."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import bayesmix as bm
from bayesmix.core.atomic import locked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and POSIX signals")
UPDATE = "import sys; from bayesmix.cli import main; sys.argv[1:] = ['update', 'fit.nc', 'more.csv']; main()"
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"


@pytest.fixture(autouse=True)
def saved(table, more, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bm.save(bm.DecisionDirected(2, random_state=0).fit(table[["a", "b"]]), "fit.nc")


def start(code, **streams):
    paths = os.pathsep.join(filter(None, [str(Path(bm.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    # -B, since a limit on the size of files would cut cached bytecode short.
    command = [sys.executable, "-B", "-c", code]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, text=True, **streams)


def finish(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def rows_seen():
    assert not list(Path().glob(".bayesmix-*"))
    return bm.load("fit.nc").n_samples_seen_


@pytest.mark.slow
def test_two_updates_at_once_add_both_batches():
    with locked("fit.nc", pytest.fail):
        both = [start(UPDATE), start(UPDATE)]
        assert all("Waiting for another command" in each.stderr.readline() for each in both)
    assert [finish(each)[0] for each in both] == [0, 0] and rows_seen() == 100


def test_an_update_waits_for_the_lock_before_it_reads_the_fit(run, more, monkeypatch):
    @contextmanager
    def after_another_update(path):
        bm.save(bm.load(path).partial_fit(more), path)
        yield

    monkeypatch.setattr("bayesmix.cli._files.in_turn", after_another_update)
    assert run("update fit.nc more.csv").code == 0 and rows_seen() == 100


def test_a_full_disk_gives_one_error_and_loses_nothing():
    catch = """
import bayesmix as bm
fit = bm.load("fit.nc")
try:
    bm.save(fit, "fit.nc")
except OSError as error:
    print(error.filename, len(fit.predict("more.csv")))
"""
    outcome = finish(start(FULL_DISK + catch + UPDATE))
    assert outcome == (1, "fit.nc 20\n", "Error: File too large: fit.nc\n") and rows_seen() == 60


@pytest.mark.parametrize(
    "streams", [["stdout"], pytest.param(["stdout", "stderr"], marks=pytest.mark.slow)], ids=" and ".join
)
def test_an_update_that_cannot_print_still_tells_that_it_saved(streams):
    with open("/dev/full", "w") as full:
        code, _, err = finish(start(UPDATE, **dict.fromkeys(streams, full)))
    assert code == 0 and rows_seen() == 80
    assert err in (None, "Warning: The rows were added to fit.nc, but the result was not printed.\n")


@pytest.mark.slow
@pytest.mark.parametrize("close", [lambda process: process.stdout.close(), None], ids=["pipe", "descriptor"])
def test_so_does_one_whose_output_is_closed(close):
    process = start(UPDATE, preexec_fn=None if close else lambda: os.close(1))
    if close:
        close(process)
    assert process.wait(timeout=300) == 0 and rows_seen() == 80


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_save_cannot_hide_that_it_happened(run, monkeypatch, number):
    replace, before = Path.replace, signal.getsignal(number)
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(number)))
    assert run("update fit.nc more.csv").code == 0 and rows_seen() == 80
    assert signal.getsignal(number) == before
