import inspect
import re
import sys
import warnings
from base64 import b64decode
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.analysis import report as page_module
from bayesmix.analysis.report import recipe, tables, write_report
from bayesmix.core.exceptions import Note
from bayesmix.posterior.diagnostics import mixing_note

# The chains are too short to settle.
SHORT = pytest.mark.filterwarnings("ignore::bayesmix.ConvergenceWarning")
QUICK = {"draws": 40, "tune": 30, "chains": 2}
SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.text = path.read_text(encoding="utf-8"), [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 3)) + np.outer(np.arange(120) % 2, [5, 5, 0])
    values[0, :2] = np.nan
    frame = pd.DataFrame(values, [f"<i>{row}" for row in range(120)], [SCRIPT, "$x_$", '"><img src=x>'])
    return frame.assign(**{"{{ notes }}": "text"})


@pytest.fixture(scope="module")
def result(table):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.ConvergenceWarning)
        return bm.compare(table, range(1, 4), **QUICK, random_state=0)


@pytest.fixture(scope="module")
def page(result, tmp_path_factory):
    """Of a comparison that was saved and loaded."""
    folder = tmp_path_factory.mktemp("report")
    bm.save(result, folder / "fit.nc")
    write_report(bm.load(folder / "fit.nc"), folder / "page.html", command="bayesmix compare '<b>.csv'")
    return Page(folder / "page.html")


@pytest.fixture
def without_pictures(monkeypatch):
    monkeypatch.setattr(page_module, "_picture", lambda name, result: {})


def test_the_groups_come_first_and_the_rest_is_folded(page, result):
    assert page.text.index(result.answer) < page.text.index(result.advice) < page.text.index("The groups\n")
    sections = [(tag, each["id"]) for tag, each in page.tags if tag in ("h2", "details") and "id" in each]
    assert sections[:4] == [("h2", name) for name in ("groups", "profiles", "importance", "details")]
    folded = ("uncertain", "evidence", "clusters", "diagnostics", "columns", "prior", "reproduce")
    assert sections[4:] == [("details", name) for name in folded]
    assert not any("open" in each for _, each in page.tags if "id" in each)
    assert "higher is better" in page.text and "Left out {{ notes }}" in page.text


def test_each_piece_of_advice_is_given_once(result, tmp_path, without_pictures):
    advice = result.bayes.diagnostics_.advice
    notes = (
        mixing_note("First finding.", advice),
        mixing_note("Second finding.", advice),
        Note("a", "Check."),
    )
    replace(result, notes=notes).to_html(tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert [text.count(words) for words in (advice, "First finding.", "Second finding.", "Check.")] == [1] * 4


def test_users_text_stays_text(page):
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    for text in (SCRIPT, "$x_$", '"><img src=x>', "{{ notes }}", "<i>0", "bayesmix compare '<b>.csv'"):
        assert text in page.text


def test_it_needs_no_other_file(page):
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert len(images) >= 6
    for image in images:
        assert b64decode(image["src"].removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
        assert len(image["alt"]) > 20
    assert all(each["href"].startswith("#") for _, each in page.tags if "href" in each)
    assert "://" not in page.source and "url(" not in page.source


@SHORT
def test_the_pages_code_gives_the_same_answer(page, result, table, monkeypatch):
    monkeypatch.setattr(bm.Comparison, "to_html", lambda self, path: None)
    exec(unescape(re.search(r'<pre id="code">(.*?)</pre>', page.source, re.S)[1]), scope := {"X": table})
    pd.testing.assert_frame_equal(scope["result"].table, result.table)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": bm.ConjugatePrior([1 / 3], 0.01, np.inf, 2 / 3), "n_components": 2},
        {"prior": bm.HierarchicalPrior(concentration=1 / 7), "n_components_prior": stats.poisson(2, loc=1)},
        {"n_components_prior": {1: 0.5, 2: np.float64(0.5)}, "rounding": {"$x_$": 0.5}, "screen": False},
    ],
)
@SHORT
@pytest.mark.filterwarnings("ignore:The largest number of components")
def test_the_code_repeats_unusual_arguments_and_an_unstated_seed(options, table, monkeypatch):
    monkeypatch.setattr(bm.Comparison, "to_html", lambda self, path: None)
    seed = np.random.default_rng(0)
    first = bm.compare(
        table, **{"n_components": [1, 2]} | options, columns=["$x_$"], **QUICK, random_state=seed
    )
    code = recipe.code(first)
    exec(code, scope := {"X": table})
    np.testing.assert_array_equal(scope["result"].bayes.means_, first.bayes.means_)
    assert "sampler" not in code and "covariance_type" not in code


def test_the_code_may_leave_out_the_estimators_defaults():
    own, shared = inspect.signature(bm.compare).parameters, bm.BayesMixture().get_params()
    differing = {name for name in own if name in shared and own[name].default != shared[name]}
    assert differing <= {"covariance_type", "log_columns", "reduce"}


@SHORT
@pytest.mark.parametrize(
    "options", [{"log_columns": ["b"], "reduce": 2}, {"log_columns": None, "reduce": None}]
)
def test_logs_directions_and_weights_are_stated_and_repeated(
    options, table, tmp_path, without_pictures, monkeypatch
):
    X, weights = np.exp(table.iloc[1:, :3].set_axis(list("abc"), axis=1) / 3), 1 + np.arange(119) % 3
    first = bm.compare(X, 2, "VVV", **options, **QUICK, sample_weight=weights, random_state=0)
    first.to_html(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert ("Logged b" in page.text) == ("2 leading directions" in page.text) == bool(options["reduce"])
    monkeypatch.setattr(bm.Comparison, "to_html", lambda self, path: None)
    exec(recipe.code(first), scope := {"X": X, "weights": weights})
    np.testing.assert_array_equal(scope["result"].bayes.means_, first.bayes.means_)


def test_uncertain_rows_go_by_the_inputs_index(result):
    listed, doubt = tables.uncertain_rows(result), result.labels["uncertainty"]
    assert list(listed.index) == list(doubt[doubt > 0.2].sort_values(ascending=False).index[:15])
    assert listed.loc["<i>0", "$x_$"] == "missing"


@SHORT
def test_the_prior_is_in_the_users_units(table):
    prior = bm.ConjugatePrior([5000.0], 1.0, np.inf, 100.0**2)
    shown = tables.prior(bm.compare(5000 + 100 * table[["$x_$"]], 2, prior=prior, **QUICK, random_state=0))
    assert shown.iloc[0].tolist() == ["5,000", "4,840 to 5,160", "100", "100 to 100"]


@SHORT
def test_one_cluster_of_one_feature_leaves_no_state_behind(tmp_path):
    result = bm.compare(np.random.default_rng(0).normal(size=80), 1, **QUICK, random_state=0)
    pyplot = sys.modules.get("matplotlib.pyplot")
    figures = pyplot and pyplot.get_fignums()
    with matplotlib.rc_context({"font.size": 30}):
        result.to_html(tmp_path / "page.html")
        assert matplotlib.rcParams["font.size"] == 30
    assert sys.modules.get("matplotlib.pyplot") is pyplot and figures == (pyplot and pyplot.get_fignums())
    assert "Uncertain rows" not in Page(tmp_path / "page.html").text


@SHORT
@pytest.mark.slow
def test_several_types_and_every_check(table, tmp_path):
    checks = {"evidence": True, "loo": True, "sensitivity": True}
    with pytest.warns(bm.DataWarning, match="largest number of components"):
        result = bm.compare(table[1:], [1, 2], ["EEE", "VVV"], **checks, **QUICK, random_state=0)
    result.to_html(tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    for words in ("The leading models", "log evidence", "LOO", "wider prior", "loo=True", "['EEE', 'VVV']"):
        assert words in text


def test_an_interrupted_write_keeps_the_earlier_page(result, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(page_module, "_picture", interrupt)
    (path := tmp_path / "page.html").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        result.to_html(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
    with pytest.raises(FileNotFoundError, match="does not exist"):
        result.to_html(tmp_path / "absent" / "page.html")
    with pytest.raises(TypeError, match="not EMMixture"):
        write_report(result.em, path)


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (3712.4, 460, "3,710"),
        (-0.001, 1.2, "0.0"),
        (1e9 + 0.123, 0.2, "1,000,000,000.12"),
        (1.23456e-9, 1e-11, "1.2346e-09"),
        (2.5, 0, "2.5"),
        (np.nan, 1, "missing"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, spread, text):
    assert tables.number(value, spread) == text


@SHORT
@pytest.mark.parametrize("n_groups", [None, 3])
def test_the_whole_page_describes_the_groups_that_it_advises(n_groups, tmp_path, without_pictures):
    X = np.random.default_rng(0).normal(size=200) + 20 * (np.arange(200) % 2)
    result = bm.compare(X, range(1, 4), "VVV", n_groups=n_groups, **QUICK, random_state=0)
    result.to_html(tmp_path / "page.html")
    page, count = Page(tmp_path / "page.html"), n_groups or 2
    source = "the fit by EM and BIC" if n_groups else "full Bayes"
    assert f"<title>{count} groups" in page.source and f"clusters of\n{source}." in page.text
    assert list(tables.profiles(result.groups)) == ["between groups", *(f"group {at}" for at in range(count))]
