from random import Random

import numpy as np
import pytest

from bfsr_flower.formulas.canonical import UndefinedError, canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.operators import OPERATORS
from bfsr_flower.formulas.tree import constants, walk
from bfsr_flower.search.paper.genetic import Genetics, binary
from tests.cases import decay_table, fit, linear_table, split, values
from tests.trees import mixed_rows, random_tree

SMALL = {"search.population": 30, "search.offspring": 30, "search.generations": 8}


@pytest.fixture
def genetics():
    return Genetics(["add", "mul", "sin", "exp"], [0, 1, 2], 10_000, Random(0))


def ops(tree):
    return [node.op for _, node in walk(tree)]


def test_chance_of_an_operator_decays_with_depth(genetics):
    trees = [genetics.random_tree() for _ in range(1500)]
    for depth in (0, 1, 4):
        nodes = [node for tree in trees for path, node in walk(tree) if len(path) == depth]
        share = np.mean([bool(node.args) for node in nodes])
        assert share == pytest.approx(0.9 * 0.95**depth, abs=4 * 0.5 / np.sqrt(len(nodes)))
    drawn = [value for tree in trees for value in constants(tree)]
    assert -1 <= min(drawn) < -0.99 < 0.99 < max(drawn) <= 1


def test_each_genetic_operator_makes_its_own_kind_of_change(genetics):
    mutated = crossed = 0
    for _ in range(100):
        tree, mate = genetics.random_tree(), genetics.random_tree()
        if not tree.args:
            continue
        assert genetics.insert_operator(tree).size - tree.size in (1, 2)
        assert genetics.delete_operator(tree).size < tree.size
        changed = [
            a != b for a, b in zip(ops(genetics.replace_operator(tree)), ops(tree), strict=True)
        ]
        assert sum(changed) == 1
        inner = [op for op in ops(tree) if op in OPERATORS]
        assert [op for op in ops(genetics.replace_feature(tree)) if op in OPERATORS] == inner
        child = genetics.cross(tree, mate)
        assert set(constants(child)) <= {*constants(tree), *constants(mate)}
        crossed += bool(set(constants(child)) & set(constants(mate)))
        mutated += bool(set(constants(genetics.mutate(tree))) - set(constants(tree)))
    assert min(mutated, crossed) > 10


def test_binary_view_keeps_values():
    rng = np.random.default_rng(0)
    x, seen = mixed_rows(rng), set()
    for _ in range(300):
        try:
            tree = canonical(random_tree(rng, 3))
        except UndefinedError:
            continue
        view, expected = binary(tree), evaluate(tree, x)
        assert all(len(node.args) <= 2 for _, node in walk(view))
        tame = np.abs(expected) < 1e4
        np.testing.assert_allclose(evaluate(view, x)[tame], expected[tame], 1e-6, 1e-9)
        seen.update(ops(view))
    assert {"sub", "div"} <= seen


@pytest.mark.parametrize("fusion", ["fedavg", "laplace"])
@pytest.mark.quick_cases("fedavg")
def test_search_fits_in_the_users_units_with_one_round_a_generation(fusion):
    table = decay_table().assign(t=lambda t: 1e4 * t.t, y=lambda t: 500 + 1e-3 * t.y)
    model = fit(table, SMALL | {"search.fusion": fusion}, method="paper")
    predictions = model.predict(table)
    error = np.sqrt(np.mean((predictions["prediction"] - table.y) ** 2))
    assert error == pytest.approx(values(model)["sigma"], rel=0.01)
    assert error < 0.36e-3
    assert 0.9 < table.y.between(predictions["lower_95"], predictions["upper_95"]).mean() < 0.99
    alone = fit({"only": table}, SMALL | {"search.fusion": fusion}, method="paper")
    assert alone.summary()["round_trips"] == 2 + 2 * 9 + 3


def test_formula_is_defined_at_every_site():
    table = linear_table().assign(y=lambda t: np.log(t.a))
    sites = split(table, 150, 85)
    sites["site02"] = sites["site02"].assign(a=[-1, 0, 1, 2, 3])
    model = fit(sites, SMALL, method="paper")
    assert all(model.predict(site)["prediction"].notna().all() for site in sites.values())
