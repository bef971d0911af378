"""A formula in SQL that never fails.

Where other languages go on with NaN, zero or infinity, PostgreSQL ends the whole query. So each
step that can leave its domain, or the range of a float, first asks whether it will.
"""

from collections.abc import Callable, Sequence

from ...formulas.sql_steps import in_range, step
from ...formulas.tree import Node, branch
from .recipe import Code, Language

_LANGUAGE = Language("POWER({}, {})", "", "NULLIF({}, 0)", lambda function: function.sql)
_MILD = 8  # a fixed power up to this keeps the values of any usual column within range


_LOG_A, _LOG_B = (f"LN(ABS(NULLIF({name}, 0)))" for name in "ab")
_PRODUCT = in_range(f"{_LOG_A} + {_LOG_B}", "SIGN(a) * SIGN(b)", "a * b")
_QUOTIENT = in_range(f"{_LOG_A} - {_LOG_B}", "SIGN(a) * SIGN(b)", "a / NULLIF(b, 0)")
_POWER = (
    "CASE WHEN (a < 0 AND b <> FLOOR(b)) OR (a = 0 AND b < 0) THEN NULL ELSE "
    f"{in_range(f'b * {_LOG_A}', 'POWER(SIGN(a), b)', 'POWER(a, b)')} END"
)


def _is_extreme(tree: Node) -> bool:
    """Whether it can come near the ends of a float's range."""
    if tree.op == "pow" and (tree.args[1].op != "number" or abs(tree.args[1].value) > _MILD):
        return True
    return tree.op == "exp" or (tree.op != "log" and any(map(_is_extreme, tree.args)))


class SafeCode(Code):
    def __init__(self, input_: Callable[[int], str]) -> None:
        super().__init__(_LANGUAGE, input_)

    def factors(self, trees: Sequence[Node]) -> str:
        if len(trees) < 2 or not any(map(_is_extreme, trees)):
            return super().factors(trees)
        *rest, last = sorted(trees, key=_is_extreme)
        return step(_PRODUCT, self.factors(rest), self.write(last))

    def fraction(self, above: Sequence[Node], below: Sequence[Node]) -> str:
        if not any(map(_is_extreme, (*above, *below))):
            return super().fraction(above, below)
        return step(_QUOTIENT, self.factors(above), self.factors(below))

    def power(self, base: Node, exponent: Node) -> str:
        if _is_extreme(branch("pow", base, exponent)) or exponent.value % 1:
            return step(_POWER, self.write(base), self.write(exponent))
        return super().power(base, exponent)
