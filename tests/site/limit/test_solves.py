import math

import pytest

from bfsr_flower.search.reference.guide import in_proportion
from bfsr_flower.site.policy import Policy
from bfsr_flower.study import laws
from tests.site.limit.solves import kidneys, listen, read_by_an_insider, read_from_a_histogram

SIZES = {"1": [25], "2": [25, 100], "3": [25, 25, 40], "large1": [300], "large3": [100, 300, 600]}


def read(sizes, outcome, policy, **options):
    """By each solve. From three sites on, the coordinator has only totals."""
    sites = [kidneys(rows, outcome, seed) for seed, rows in enumerate(sizes)]
    _, heard = listen(sites, policy, **options)
    views = [heard] if len(sizes) > 2 else [[own] for own in heard]
    return [sum(map(solve, views)) for solve in (read_from_a_histogram, read_by_an_insider)]


@pytest.mark.parametrize("outcome", ["numeric", "yes/no", "survival"])
@pytest.mark.parametrize("sites", ["1", "2", "3", "large1"])
@pytest.mark.quick_cases("^[13]-")
@pytest.mark.ci
def test_no_patient_is_read_from_a_default_study(sites, outcome):
    assert read(SIZES[sites], outcome, Policy()) == [0, 0]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("outcome", ["numeric", "yes/no", "survival"])
def test_no_patient_is_read_among_a_thousand(outcome):
    assert read(SIZES["large3"], outcome, Policy()) == [0, 0]


@pytest.mark.parametrize("sites", ["1", "2", "3", "large1"])
@pytest.mark.quick_cases("^[13]$")
def test_the_same_solves_read_patients_without_the_limit(sites):
    plain = {"model.likelihood": "gaussian"}  # the solves know nothing of a lens
    assert min(read(SIZES[sites], "numeric", Policy(max_leverage=1), **plain)) > 0


def test_a_site_with_a_limit_gives_no_sums_through_a_lens(monkeypatch):
    def regardless(reference, *_):
        return in_proportion(reference, reference.problem, math.inf, 0.0)

    monkeypatch.setattr(laws, "guide", regardless)
    _, (heard,) = listen([kidneys(300, "numeric")], Policy(), **{"search.generations": 1})
    through = [own.moments for own in heard if own.part and own.part.lens]
    assert through
    assert not any(own.defined.any() for own in through)


def test_the_many_starts_of_a_given_curve_are_limited_too():
    curve = {"formula": "c0*age**c1*creatinine**c2"}
    assert read([25], "numeric", Policy(max_leverage=1), **curve)[1] > 0
    assert read([25], "numeric", Policy(), **curve)[1] == 0
