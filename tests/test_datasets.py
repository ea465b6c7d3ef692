import pytest

import bayesmix as bm

SHAPES = {
    "acidity": (155, 1),
    "diabetes": (145, 4),
    "enzyme": (245, 1),
    "faithful": (272, 2),
    "galaxy": (82, 1),
    "iris": (150, 5),
    "penguins": (344, 8),
}


@pytest.mark.parametrize("name", bm.datasets.names())
def test_each_data_set_is_whole_and_credited(name):
    frame = bm.datasets.load(name)
    assert frame.shape == SHAPES[name] and frame.attrs["credit"] == bm.datasets.credit(name)


def test_the_galaxies_are_richardson_and_greens():
    assert 26.96 in bm.datasets.load("galaxy").to_numpy()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="Choose from acidity"):
        bm.datasets.load("geyser")
