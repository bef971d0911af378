import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from bfsr_flower.search.multi_objective.pareto import crowding, fronts, ranking


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 6))
def test_fronts_are_pymoos(seed, count, objectives):
    losses = np.random.default_rng(seed).integers(0, 5, (count, objectives)).astype(float)
    assert list(fronts(losses)) == list(NonDominatedSorting().do(losses, return_rank=True)[1])


def test_crowding_is_pymoos():
    losses = np.random.default_rng(0).dirichlet(np.ones(3), 30)
    assert crowding(losses) == pytest.approx(calc_crowding_distance(losses))


def test_a_balanced_row_survives_among_extremes():
    losses = np.vstack([1 - np.eye(10), np.full(10, 0.5), np.full(10, 2)])
    order = ranking(losses, losses.max(axis=1))
    assert (order[0], order[-1], sorted(order)) == (10, 11, list(range(12)))
