import numpy as np
import pytest

from bfsr_flower import BFSRError
from tests.cases import fit, linear_table, split


@pytest.fixture
def sites():
    return split(linear_table(), 100, 80)


def test_order_of_sites_and_order_case_and_padding_of_columns_do_not_matter(sites):
    expected = fit(sites).formula
    sites["site00"] = sites["site00"][["y", "b", "a"]].rename(columns={"a": " A ", "y": "Y"})
    assert fit(dict(reversed(sites.items()))).formula == expected


def test_incomplete_rows_are_dropped_and_counted(sites):
    sites["site01"] = sites["site01"].assign(b=lambda t: t.b.mask(np.arange(80) < 7))
    summary = fit(sites, {"data.missing": "drop"}).summary()
    assert summary["sites"][1] == {"name": "site01", "rows": 73, "rows_dropped": 7}
    assert "7 of 80" in summary["warnings"][0]


def test_columns_that_are_not_used_may_hold_anything(sites):
    sites["site00"] = sites["site00"].assign(note="text", empty=np.nan)
    for options in ({"exclude": ["note", "empty"]}, {"features": ["a", "b"]}, {"formula": "c0*a"}):
        assert fit(sites, **options).summary()["sites"][0]["rows"] == 100


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.drop(columns="b"), "'site01' lacks columns that other sites have: 'b'"),
        (lambda t: t.drop(columns="y"), "'site01'.* no column 'y'"),
        (lambda t: t.iloc[:0], "'site01'.* no rows"),
        (lambda t: t.assign(A=1), "2 columns called"),
        (lambda t: t.assign(b=["<0.5", *t.b[1:]]), "data row 1, column 'b'"),
        (lambda t: t.assign(b=[1, np.inf, *t.b[2:]]), "data row 2, column 'b'"),
        (lambda t: t.assign(b="high"), "'b' holds numbers at 'site00' and categories at 'site01'"),
        (
            lambda t: t.assign(b=t.b.mask(np.arange(80) < 17)),
            "lose 17 of its 80 rows.*'b' \\(17\\)",
        ),
        (lambda t: t.assign(b=t.b * 1e200), "another unit"),
    ],
)
def test_faulty_site_is_named_with_the_cause(sites, change, cause):
    sites["site01"] = change(sites["site01"])
    with pytest.raises(BFSRError, match=cause):
        fit(sites, {"data.missing": "drop"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": ["a", "bb"]}, "no column 'bb'. Did you mean 'b'"),
        ({"features": ["a", "y"]}, "cannot also be an input"),
        ({"exclude": ["q"]}, "No site has a column 'q'"),
        ({"exclude": ["a", "b"]}, "No input varies"),
        ({"formula": "c0*y"}, "cannot also be an input"),
        ({"settings": {"search.required": "q"}}, "no input 'q'"),
        ({"settings": {"search.initial_values": "c5=1"}, "formula": "c0*a"}, "no constant: 'c5'"),
    ],
)
def test_bad_choice_of_columns_is_refused(sites, options, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(sites, **options)


def test_constant_outcome_is_refused():
    with pytest.raises(BFSRError, match="same value in every row"):
        fit(linear_table().assign(y=0.1))
