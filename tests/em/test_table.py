import numpy as np
import pytest

import bayesmix as bm

FAITHFUL = bm.datasets.load("faithful")


@pytest.fixture(scope="module")
def fit():
    return bm.EMMixture(range(1, 5), ["EEE", "VVV"], random_state=0).fit(FAITHFUL)


def test_each_figure_follows_its_definition(fit):
    row, chosen = fit.fit_table(lower_is_better=True).loc[3, "EEE"], fit.select(3, "EEE")
    deviance, shares = -2 * chosen.log_likelihood_, chosen.predict_proba(FAITHFUL)
    assert dict(row[:9]) == pytest.approx(
        {
            "log_likelihood": -1126.316,
            "n_parameters": 11,
            "aic": deviance + 22,
            "bic": deviance + 11 * np.log(272),
            "sabic": deviance + 11 * np.log(274 / 24),
            "icl": -chosen.icl_,
            "entropy": 1 + (shares * np.log(shares)).sum() / (272 * np.log(3)),
            "smallest_class": np.bincount(chosen.labels_).min() / 272,
            "min_probability": min(shares[chosen.labels_ == k, k].mean() for k in range(3)),
        }
    )
    assert fit.fit_table()["bic"].unstack().equals(fit.bic_table_)
    assert "sd waiting" in fit.summary()


def test_a_short_list_is_run_to_the_end_and_starts_are_counted(fit):
    assert fit.fit_table()["converged"].all()
    table = bm.EMMixture([2, 6], "VVV", n_init=10, random_state=0).fit(FAITHFUL).fit_table()
    assert (table["n_starts"] >= 12).all()
    easy, hard = table["n_starts_at_best"]
    assert easy >= 12 and 1 <= hard < 6


@pytest.mark.filterwarnings("ignore::bayesmix.BayesmixWarning")
def test_a_weight_is_a_repeated_row_also_in_a_saved_fit(tmp_path):
    counts, model = (
        1 + np.arange(272) % 2 * (FAITHFUL["waiting"] < 70),
        bm.EMMixture([1, 2], "EII", screen=False),
    )
    repeated = model.fit(FAITHFUL.loc[FAITHFUL.index.repeat(counts)]).fit_table()
    bm.save(model.fit(FAITHFUL, sample_weight=counts), tmp_path / "fit.nc")
    weighted = bm.load(tmp_path / "fit.nc").fit_table()
    assert weighted.iloc[:, :9].to_numpy() == pytest.approx(repeated.iloc[:, :9].to_numpy(), rel=1e-4)
    assert weighted.equals(model.fit_table())
