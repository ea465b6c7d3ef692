import json
from functools import cache

import h5py
import numpy as np
import pytest
import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from bayesmix.storage import files
from tests.storage.make_version_1 import FITS, FOLDER, NEW_ROWS, ROWS, answers, make
from tests.storage.sameness import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
fitted = cache(lambda name: bm.load(FOLDER / f"{name}.nc"))


@pytest.fixture
def path(tmp_path):
    bm.save(fitted("decision_directed"), tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_every_public_estimator_has_a_case():
    public = [getattr(bm, name) for name in bm.__all__ if name[0].isupper()]
    estimators = {kind for kind in public if issubclass(kind, BaseEstimator)} | {bm.Comparison}
    assert estimators <= {type(fitted(name)) for name in FITS}


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_is_the_fit(name, tmp_path):
    fit = fitted(name)
    # Using a fit first fills its caches, which must not get in the way.
    expected, summary, idata = answers(fit), fit.summary(), getattr(fit, "idata_", None)
    bm.save(fit, tmp_path / "fit.nc")
    again = bm.load(tmp_path / "fit.nc")
    assert_same(again, fit)
    assert answers(again) == expected
    assert again.summary() == summary
    if idata is not None:
        assert again.idata_.posterior["means"].equals(idata.posterior["means"])
    if isinstance(fit, BaseEstimator):
        assert_same(clone(again).get_params(), fit.get_params())


@pytest.mark.parametrize(
    "name", [name for name in FITS if name in ("decision_directed", "recursive", "recursive_streaming")]
)
def test_a_stream_that_is_saved_and_continued_equals_one_that_never_stopped(name, tmp_path):
    unbroken, resumed = make(name), make(name)
    for batch in (NEW_ROWS, ROWS[:10] + 0.1):
        bm.save(resumed, tmp_path / "fit.nc")
        resumed = bm.load(tmp_path / "fit.nc").partial_fit(batch)
        unbroken.partial_fit(batch)
    assert answers(resumed) == answers(unbroken)
    assert resumed.history_.equals(unbroken.history_)


@pytest.mark.parametrize(("seed", "shown"), [(7, 7), (2**80, str(2**80))])
def test_any_netcdf_reader_sees_the_attributes(tmp_path, seed, shown):
    fit = bm.DecisionDirected(2, random_state=seed).fit(ROWS)
    bm.save(fit, tmp_path / "fit.nc")
    attributes = xr.load_dataset(tmp_path / "fit.nc", engine="h5netcdf").attrs
    assert attributes["format_version"] == 1
    assert attributes["class"] == "DecisionDirected"
    assert attributes["prior"] == repr(fit.prior_)
    assert attributes["seed"] == shown
    assert attributes["numpy_version"] == np.__version__
    assert attributes["bayesmix_version"] == bm.__version__


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(files, "_write_variable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        bm.save(fitted("em"), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_save_refuses_what_is_no_fit(path):
    with pytest.raises(NotFittedError):
        bm.save(bm.EMMixture(), path)
    with pytest.raises(TypeError, match="not a GaussianMixture"):
        bm.save(GaussianMixture(), path)
    with pytest.raises(TypeError, match="fit first"):
        bm.save(path, fitted("em"))


@pytest.mark.parametrize("share", [0, 0.0005, 0.01, 0.5, 0.9999])
def test_a_truncated_file(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match="truncated"):
        bm.load(path)


def test_a_changed_byte_is_noticed(path):
    with h5py.File(path) as file:
        offset = file["tree"].id.get_chunk_info(0).byte_offset
    data = bytearray(path.read_bytes())
    data[offset + 100] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        bm.load(path)


def test_foreign_and_absent_files(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv")
    ROWS.to_xarray().to_netcdf(tmp_path / "rows.nc", engine="h5netcdf")
    for name in ("rows.csv", "rows.nc"):
        with pytest.raises(ValueError, match="not a fit saved by bayesmix"):
            bm.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        bm.load(tmp_path / "absent.nc")


def test_a_newer_file(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        bm.load(path)


def edit_root(path, change):
    with h5py.File(path, "r+") as file:
        nodes = json.loads(file.pop("tree")[...].tobytes())
        change(nodes[-1])
        file["tree"] = np.frombuffer(json.dumps(nodes).encode(), np.uint8)


@pytest.mark.parametrize("name", ["LaterMixture", "fractions.Fraction"])
def test_a_class_outside_the_registry_is_refused(path, name):
    edit_root(path, lambda root: root.update({"class": name}))
    with pytest.raises(ValueError, match=f"'{name}', which bayesmix .* does not know"):
        bm.load(path)


def test_an_argument_added_since_gets_its_default(path):
    edit_root(path, lambda root: root["fields"].pop("max_drift"))
    assert bm.load(path).max_drift == bm.DecisionDirected().max_drift


def test_a_variable_kept_in_another_file_is_refused(path):
    bm.save(fitted("em"), path.with_name("other.nc"))
    with h5py.File(path, "r+") as file:
        del file["tree"]
        file["tree"] = h5py.ExternalLink("other.nc", "tree")
    with pytest.raises(ValueError, match="damaged"):
        bm.load(path)


def test_evidence_is_saved_too(path):
    bm.save(evidence := bm.log_evidence(ROWS[:8], 2, random_state=0), path)
    assert_same(bm.load(path), evidence)
