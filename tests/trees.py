"""Random trees for property tests, drawn without any of the product's own generators."""

from bfsr_flower.formulas.operators import OPERATORS
from bfsr_flower.formulas.tree import branch, constant, input_, number

NAMES = ["x", "y", "z"]


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        kind = rng.random()
        if kind < 0.5:
            return input_(int(rng.integers(len(NAMES))))
        if kind < 0.85:
            return constant(rng.uniform(-2, 2))
        return number(rng.choice([-2, -1, 0, 0.5, 1, 2, 3]))
    op = str(rng.choice([*OPERATORS, "add", "add", "mul", "mul", "mul", "pow", "log", "exp"]))
    return branch(op, *[random_tree(rng, depth - 1) for _ in range(OPERATORS[op].arity)])


def mixed_rows(rng, rows=40):
    """A positive input, a signed input and a small positive one."""
    return rng.uniform([[0.5], [-2], [0.1]], [[3], [2], [1]], size=(3, rows))
