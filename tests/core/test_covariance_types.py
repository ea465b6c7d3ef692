import pytest

from bayesmix.core.covariance_types import ALL_TYPES, CONJUGATE_TYPES, parse_type, parse_types


def test_parameter_counts_are_those_of_celeux_and_govaert():
    k, d = 3, 4
    b = d * (d + 1) // 2
    expected = [
        1,
        k,
        d,
        d + k - 1,
        k * d - k + 1,
        k * d,
        b,
        b + k - 1,
        b + (k - 1) * (d - 1),
        b + (k - 1) * d,
    ]
    expected += [k * b - (k - 1) * d, k * b - (k - 1) * (d - 1), k * b - (k - 1), k * b]
    assert [parse_type(code, d).n_parameters(k, d) for code in ALL_TYPES] == expected


def test_names_in_any_case_and_scikit_learns():
    kinds = parse_types(["vev", "Spherical", "diag", "tied", "full", "VVV"], 2)
    assert [kind.code for kind in kinds] == ["VEV", "VII", "VVI", "EEE", "VVV"]
    assert tuple(kind.code for kind in parse_types("auto", 2, conjugate=True)) == CONJUGATE_TYPES


def test_one_feature_leaves_e_and_v():
    kinds = parse_types("auto", 1)
    assert [(kind.code, kind.n_parameters(3, 1), kind.shared) for kind in kinds] == [
        ("E", 1, True),
        ("V", 3, False),
    ]
    assert parse_type("VEV", 1, conjugate=True).describe() == "varying variance"


def test_a_type_nests_only_simpler_ones():
    kinds = parse_types("auto", 3)
    for kind in kinds:
        assert kinds[-1].nests(kind) and kind.nests(kinds[0])
        assert all(
            kind.n_parameters(2, 3) >= other.n_parameters(2, 3) for other in kinds if kind.nests(other)
        )
    assert not parse_type("EEE", 3).nests(parse_type("VII", 3))


@pytest.mark.parametrize(
    ("names", "message"), [("XYZ", "not known"), (None, "not known"), ([], "empty"), ("VEV", "EMMixture")]
)
def test_bad_types_are_explained(names, message):
    with pytest.raises(ValueError, match=message):
        parse_types(names, 2, conjugate=True)
