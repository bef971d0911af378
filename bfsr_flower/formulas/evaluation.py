"""Values and analytic derivatives of formulas over float64 arrays.

Trees are compiled to straight-line code in which a repeated subtree is computed once, and
derivatives are further steps of that code, written by reverse accumulation. An undefined value
is NaN and stays NaN: `1/(1/x)` and `exp(log(x))` are both undefined at zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .operators import OPERATORS, STEPS
from .tree import ANONYMOUS, Node, constants, labelled, parameters

Array = NDArray[np.float64]
# For `np.setbufsize`. NumPy copies broadcast operands if several of their rows fit its buffer,
# which takes longer than the arithmetic on them.
SMALL_BUFFER = 256
_Step = tuple[Callable[..., Any], int, int, int]  # function, result, operand, operand or -1
_FAST_POWERS = {
    -3.0: ("cube", "reciprocal"),
    -2.0: ("square", "reciprocal"),
    -1.0: ("reciprocal",),
    -0.5: ("sqrt", "reciprocal"),
    0.5: ("sqrt",),
    1.0: (),
    2.0: ("square",),
    1.5: ("sqrt", "cube"),
    3.0: ("cube",),
    4.0: ("square", "square"),
}


class Program:
    """Code for many trees at once. Each result lives in a register, known by its number."""

    def __init__(self) -> None:
        self.registers: list[Any] = []
        self.steps: list[_Step] = []
        self._inputs: list[tuple[int, int]] = []
        self._known: dict[Any, int] = {}
        self._one = self._emit(1.0)

    def value(self, tree: Node) -> int:
        """The register that will hold the tree's values."""
        register = self._known.get(tree)
        if register is None:
            register = self._known[tree] = self._compile(tree)
        return register

    def derivatives(self, tree: Node) -> list[int]:
        """The registers of the tree's derivatives by each of its parameters."""
        found: list[tuple[int, int]] = []
        if tree.free:
            self._propagate(tree, self._one, found)
        if not found or found[0][0] == ANONYMOUS:
            return [register for _, register in found]
        total: dict[int, int] = {}
        for label, register in found:
            total[label] = self._emit("add", total[label], register) if label in total else register
        return [total[label] for label in sorted(total)]

    def load(self, x: Array) -> list[Any]:
        """Fresh registers that hold the inputs. `x` has one row for each input."""
        registers = self.registers.copy()
        for register, column in self._inputs:
            registers[register] = x[column]
        return registers

    def run(self, x: Array) -> list[Any]:
        return _execute(self.steps, self.load(x))

    def _allocate(self, value: Any = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _emit(self, name: str | float, a: int = -1, b: int = -1) -> int:
        if name == "mul" and self._one in (a, b):
            return b if a == self._one else a
        register = self._known.get((name, a, b))
        if register is None:
            if isinstance(name, str):
                register = self._allocate()
                self.steps.append((STEPS[name], register, a, b))
            else:
                register = self._allocate(np.float64(name))
            self._known[name, a, b] = register
        return register

    def _chain(self, op: str, trees: Sequence[Node]) -> int:
        register = self.value(trees[0])
        for tree in trees[1:]:
            register = self._emit(op, register, self.value(tree))
        return register

    def _compile(self, tree: Node) -> int:
        op, args = tree.op, tree.args
        if op == "input":
            self._inputs.append((self._allocate(), tree.label))
            return self._inputs[-1][0]
        if not args:
            return (
                self._emit(tree.value) if op == "number" else self._allocate(np.float64(tree.value))
            )
        if len(args) == 1:
            return self._emit(op, self.value(args[0]))
        if op == "pow" and args[1].op == "number":
            return self._fixed_power(self.value(args[0]), args[1].value)
        return self._chain(op, args)

    def _fixed_power(self, base: int, exponent: float) -> int:
        if exponent not in _FAST_POWERS:
            return self._emit("pow", base, self._emit(exponent))
        for name in _FAST_POWERS[exponent]:
            base = self._emit(name, base)
        return base

    def _propagate(self, tree: Node, adjoint: int, found: list[tuple[int, int]]) -> None:
        if not tree.args:
            found.append((tree.label, adjoint))
        for i, arg in enumerate(tree.args):
            if not arg.free:
                continue
            if tree.op == "add":
                partial = self._one
            elif tree.op == "mul":
                partial = self._chain("mul", tree.args[:i] + tree.args[i + 1 :])
            elif tree.op == "pow" and (exponent := tree.args[1]).op == "number":
                lowered = self._fixed_power(self.value(arg), exponent.value - 1)
                partial = self._emit("mul", self.value(exponent), lowered)
            else:
                rule = OPERATORS[tree.op].partials[i]
                partial = rule(self._emit, self.value(tree), *map(self.value, tree.args))
            self._propagate(arg, self._emit("mul", adjoint, partial), found)


def _execute(steps: list[_Step], registers: list[Any]) -> list[Any]:
    with np.errstate(all="ignore", divide="raise"):
        for function, result, a, b in steps:
            operands = (registers[a],) if b < 0 else (registers[a], registers[b])
            try:
                registers[result] = function(*operands)
            except FloatingPointError:
                # A pole gives an infinity, which a later step could make finite again.
                with np.errstate(divide="ignore"):
                    values = function(*operands)
                registers[result] = np.where(np.isinf(values), np.nan, values)
    return registers


class Compiled:
    """One formula's code, in three parts: what no constant affects, its value, its derivatives."""

    def __init__(self, tree: Node) -> None:
        tree, program = labelled(tree), Program()
        self.program, self.value = program, program.value(tree)
        value_steps = len(program.steps)
        self.derivatives = program.derivatives(tree)
        leaves = parameters(tree)
        self.slots = [program.value(leaf) for leaf in leaves]
        self.constants = np.array([leaf.value for leaf in leaves])
        self.fixed_steps: list[_Step] = []
        self.value_steps: list[_Step] = []
        self.derivative_steps: list[_Step] = []
        varying = set(self.slots)
        for i, step in enumerate(program.steps):
            if step[2] in varying or step[3] in varying:
                varying.add(step[1])
                (self.value_steps if i < value_steps else self.derivative_steps).append(step)
            else:
                self.fixed_steps.append(step)


class Evaluator:
    """One formula on fixed rows, at many constants. What no constant affects is computed once.

    For `values` at a matrix of draws, the inputs may differ by draw: (inputs, draws, rows).
    """

    def __init__(self, formula: Node | Compiled, x: Array) -> None:
        self._code = formula if isinstance(formula, Compiled) else Compiled(formula)
        self._rows = x.shape[-1]
        self._registers = _execute(self._code.fixed_steps, self._code.program.load(x))
        self._last: tuple[bytes, list[Any]] | None = None

    def _run(self, values: Array) -> list[Any]:
        registers = self._registers.copy()
        for slot, value in zip(self._code.slots, values, strict=True):
            registers[slot] = value
        return _execute(self._code.value_steps, registers)

    def _run_one(self, at: Array) -> list[Any]:
        """An optimiser asks for the derivatives where it last asked for the values."""
        if self._last is None or self._last[0] != at.tobytes():
            self._last = at.tobytes(), self._run(at)
        return self._last[1]

    def values(self, at: Array) -> Array:
        """One value for each row; or, for a matrix of draws, one such vector for each draw."""
        registers = self._run_one(at) if at.ndim == 1 else self._run(at.T[:, :, None])
        result = registers[self._code.value]
        shape = (*at.shape[:-1], self._rows)
        return result if np.shape(result) == shape else np.broadcast_to(result, shape)

    def jacobian(self, at: Array) -> Array:
        """The derivatives, with one row for each constant."""
        registers = _execute(self._code.derivative_steps, self._run_one(at).copy())
        return gather(registers, self._code.derivatives, self._rows)


def gather(registers: list[Any], chosen: Sequence[int], rows: int) -> Array:
    """The chosen registers as the rows of a matrix."""
    matrix = np.empty((len(chosen), rows))
    for i, register in enumerate(chosen):
        matrix[i] = registers[register]
    return matrix


def evaluate(tree: Node, x: Array) -> Array:
    """The formula's values at its own constants. `x` has one row for each input."""
    program = Program()
    register = program.value(tree)
    return gather(program.run(x), [register], x.shape[1])[0]


def jacobian(tree: Node, x: Array) -> Array:
    return Evaluator(tree, x).jacobian(np.array(constants(tree)))
