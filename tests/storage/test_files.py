import io
import shutil
from functools import cache

import h5py
import numpy as np
import pytest
import xarray as xr
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture

import bayesmix as bm
from bayesmix.storage import layout, netcdf
from bayesmix.storage.layout.results import POSTERIOR
from tests.storage.make_version_1 import FITS, NEW_ROWS, ROWS, answers, make
from tests.storage.sameness import assert_same

fitted = cache(make)
# These are fitted afresh, so that whatever a fit has gained since format 1 must be saved too.
FRESH = [
    *list(FITS)[:12],
    "em_untidy",
    "bayes_untidy",
    "bayes_rounded",
    "discriminant_by_class",
    "recursive_untidy",
]


@pytest.fixture
def path(tmp_path):
    bm.save(fitted("decision_directed"), tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_every_public_estimator_has_a_case():
    public = [getattr(bm, name) for name in bm.__all__ if name[0].isupper()]
    estimators = {kind for kind in public if issubclass(kind, BaseEstimator)} | {bm.Comparison}
    assert estimators <= {type(fitted(name)) for name in FRESH}


@pytest.mark.parametrize("name", FRESH)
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
    assert attributes["format_version"] == 3
    assert attributes["class"] == "DecisionDirected"
    assert attributes["prior"] == repr(fit.prior_)
    assert attributes["seed"] == shown
    assert attributes["numpy_version"] == np.__version__
    assert attributes["bayesmix_version"] == bm.__version__


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupt)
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


def test_a_full_disk_is_one_error_and_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    before, fit, limits = path.read_bytes(), fitted("em"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            bm.save(fit, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("part", ["large array", "small array", "attribute"])
def test_a_changed_byte_is_noticed(path, part):
    bm.save(fitted("bayes"), path)
    data = bytearray(path.read_bytes())
    with h5py.File(path) as file:
        offsets = {
            "large array": file["draws/covariances"].id.get_chunk_info(0).byte_offset + 100,
            "small array": file["fit/uncertainty"].id.get_offset(),
            "attribute": data.index(b'"tune": 40') + 9,
        }
    data[offsets[part]] ^= 1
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
        file.attrs["format_version"] = 4
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        bm.load(path)


def rewrite(path, change):
    """As another version of bayesmix might have written the file."""
    with h5py.File(path) as file:
        attributes = {name: file.attrs[name] for name in ("format", "format_version", "class")}
    tree = layout.to_tree(bm.load(path))
    change(tree)
    path.write_bytes(netcdf.to_bytes(tree, attributes))


@pytest.mark.parametrize("name", ["LaterMixture", "fractions.Fraction"])
def test_an_unknown_class_is_refused(path, name):
    with h5py.File(path, "r+") as file:
        file.attrs["class"] = name
    with pytest.raises(ValueError, match=f"'{name}', which bayesmix .* does not know"):
        bm.load(path)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda tree: tree.values["arguments"].update(later=1), "later"),
        (lambda tree: tree.values["arguments"].update(prior={"$LaterPrior": {}}), "LaterPrior"),
        (lambda tree: tree.at("fitted_prior").values.update(later=1), "later"),
        (lambda tree: tree.at("new").values.update(later=1), "/new/later"),
    ],
)
def test_what_a_later_version_added_is_not_passed_over(path, change, name):
    rewrite(path, change)
    with pytest.raises(ValueError, match=f"'{name}', which bayesmix .* does not know.*upgrade"):
        bm.load(path)


def test_an_argument_added_since_gets_its_default(path):
    rewrite(path, lambda tree: tree.values["arguments"].pop("max_drift"))
    assert bm.load(path).max_drift == bm.DecisionDirected().max_drift


def test_a_prior_field_added_since_gets_its_default(path):
    bm.save(bm.ConjugatePrior(0, 1, 3, 1, concentration=7), path)
    rewrite(path, lambda tree: tree.at("fitted_prior").values.pop("concentration"))
    assert bm.load(path) == bm.ConjugatePrior(0, 1, 3, 1)


def test_a_field_missing_from_the_layout_is_named(path, monkeypatch):
    monkeypatch.delitem(POSTERIOR.fields, "anchors")
    with pytest.raises(TypeError, match=r"BayesMixture\.posterior\.anchors: .*storage/layout"):
        bm.save(fitted("bayes"), path)


def test_a_variable_kept_in_another_file_is_refused(path):
    shutil.copy(path, path.with_name("other.nc"))
    with h5py.File(path, "r+") as file:
        del file["estimate/means"]
        file["estimate/means"] = h5py.ExternalLink("other.nc", "estimate/means")
    with pytest.raises(ValueError, match="damaged"):
        bm.load(path)


def test_arrays_keep_their_type_and_memory_order():
    large = np.arange(2000.0).reshape(500, 4)
    arrays = {"large": np.asfortranarray(large), "small": np.asfortranarray(large[:2]), "flags": large > 9}
    arrays |= {"empty": large[:0], "bytes": large.astype(np.uint8)[::2]}
    tree = netcdf.Group(arrays, dims={name: (f"{name}_row", "column") for name in arrays})
    with h5py.File(io.BytesIO(netcdf.to_bytes(tree, {}))) as file:
        found = netcdf.read_tree(file).arrays
    assert_same(found, arrays)
    assert all(array.flags.writeable for array in found.values())
    assert found["large"].flags.fnc
    assert found["small"].flags.fnc


def test_evidence_is_saved_too(path):
    bm.save(evidence := bm.log_evidence(ROWS[:8], 2, random_state=0), path)
    assert_same(bm.load(path), evidence)
