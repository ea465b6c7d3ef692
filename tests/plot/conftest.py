import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesmix as bm


@pytest.fixture
def figure():
    return Figure((8, 6), dpi=40)


@pytest.fixture(scope="session")
def table():
    """Three groups, told apart by the last two columns, whose names are not valid mathtext or HTML."""
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0], [0, 7, 0], [0, 7, 4.5]])
    values = centres[np.arange(180) % 3] + rng.normal(size=(180, 3))
    return pd.DataFrame(values, columns=["_plain", "<script>", "$x_$"])


@pytest.fixture(scope="session")
def classes():
    return np.array(["$a_$", "<b>", "_c"])[np.arange(180) % 3]


@pytest.fixture(scope="session")
def result(table):
    gappy = table.copy()
    gappy.iloc[:4, 1] = np.nan
    with warnings.catch_warnings():
        # The chains are short.
        warnings.simplefilter("ignore", bm.ConvergenceWarning)
        return bm.compare(gappy, range(1, 6), draws=100, tune=50, chains=2, random_state=0)


@pytest.fixture(scope="session")
def discriminant(table, classes):
    return bm.MixtureDiscriminant(1, "EEE", inference="em").fit(table, classes)
