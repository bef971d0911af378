"""The paper's search: genetic programming (Algorithm 1), ranked by the fused global BIC.

Formulas evolve on a standardised scale, where constants from [-1, 1] and the paper's priors mean
the same in any units. Sites get them with the scaling written in as fixed numbers.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from ...errors import BFSRError
from ...families.family import Family
from ...fitting.problem import Candidate, Findings, Problem, supported
from ...fitting.starts import Starts
from ...formulas.canonical import UndefinedError, canonical
from ...formulas.tree import (
    Node,
    anonymous,
    branch,
    constant,
    constants,
    inputs,
    join,
    map_leaves,
    number,
    with_constants,
)
from ...protocol.dialogue import Dialogue
from ...tables.schema import Schema
from ..loop import Search
from .fusion import fit_and_fuse
from .genetic import Genetics, binary

TOURNAMENT = 3
_EVALUATIONS = 25  # of one Levenberg-Marquardt fit; children inherit constants, so fits add up
_ATTEMPTS = 20  # for each wanted tree, before a small space of formulas counts as exhausted
_SETTLED = 0.02  # a fit ends when a step gains less BIC than about this
_SAME_FIT = 1e-4  # in BIC
# Centring an input rules out its logarithm and clutters the formula, so it is done only when the
# mean lies this many standard deviations from zero.
_FAR_FROM_ZERO = 10


class Scaling:
    def __init__(self, schema: Schema, family: Family) -> None:
        self._inputs = [
            (mean if abs(mean) > _FAR_FROM_ZERO * spread else 0.0, spread or 1.0)
            for mean, spread in zip(schema.means, schema.spreads, strict=True)
        ]
        self._outcome = family.centre, family.spread

    def to_user(self, tree: Node) -> Node:
        return _unscale(self._on_inputs(tree, _scale), *self._outcome)

    def from_user(self, tree: Node) -> Node:
        return _scale(self._on_inputs(tree, _unscale), *self._outcome)

    def _on_inputs(self, tree: Node, change: Callable[[Node, float, float], Node]) -> Node:
        return map_leaves(
            tree, lambda x: change(x, *self._inputs[x.label]) if x.op == "input" else x
        )


def _scale(tree: Node, centre: float, spread: float) -> Node:
    return branch(
        "mul", number(1 / spread), branch("add", number(-centre), tree) if centre else tree
    )


def _unscale(tree: Node, centre: float, spread: float) -> Node:
    return branch("add", number(centre), branch("mul", number(spread), tree))


def _free_numbers(tree: Node) -> Node:
    """Numbers that simplification made, as in x + x = 2*x, become constants that BIC counts.

    A sign stays a sign, and a whole exponent stays whole so that negative bases keep working.
    """
    if tree.op == "number":
        return tree if abs(tree.value) == 1 else constant(tree.value)
    if tree.op == "pow" and tree.args[1].op == "number":
        return branch("pow", _free_numbers(tree.args[0]), tree.args[1])
    return branch(tree.op, *map(_free_numbers, tree.args)) if tree.args else tree


class Ranked(NamedTuple):
    """A candidate, with what the search breeds from and ranks it by."""

    tree: Node  # canonical, on the standardised scale
    candidate: Candidate
    fitness: float  # lower is better


class PaperSearch(Search[list[Node], list[Ranked | None]]):
    def __init__(self, problem: Problem) -> None:
        self._problem, self._config = problem, problem.config
        self._rng = Random(problem.seed)
        self._genetics = Genetics(
            self._config.ops, problem.varying, self._config.max_size, self._rng
        )
        self._scaling = Scaling(problem.schema, problem.family)
        self._population: list[Ranked] = []  # best first
        self._front: dict[int, Candidate] = {}
        self._dropped = 0

    def propose(self, generation: int) -> list[Node]:
        """Offspring, and a random tree for each that the last generation dropped."""
        shapes = {own.tree.shape for own in self._population}
        batch: list[Node] = []

        def admit(tree: Node) -> None:
            with contextlib.suppress(UndefinedError):
                tree = canonical(_free_numbers(canonical(tree)))
                fits = tree.size <= self._config.max_size and tree.free < self._problem.schema.rows
                if fits and tree.shape not in shapes and self._problem.required <= inputs(tree):
                    shapes.add(tree.shape)
                    batch.append(tree)

        def add(count: int, make: Callable[[], Node]) -> None:
            wanted = len(batch) + count
            for _ in range(_ATTEMPTS * count):
                if len(batch) < wanted:
                    admit(make())

        if generation == 0:
            for guess in self._problem.guesses:
                starts = Starts(guess, self._problem.schema, self._problem.family)
                (start,) = starts.weighted(1, self._config.initial_values)
                admit(self._scaling.from_user(anonymous(start)))
            admit(constant(0.0))  # defined on any rows, so the population is never empty
        if self._population:
            add(self._config.offspring, lambda: self._genetics.vary(self._winner(), self._winner))
        vacant = self._config.population - len(self._population)
        add(max(vacant, min(self._dropped, self._config.population)), self._newcomer)
        return batch

    def _winner(self) -> Node:
        size = len(self._population)
        return binary(self._population[min(self._rng.choices(range(size), k=TOURNAMENT))].tree)

    def _newcomer(self) -> Node:
        tree = self._genetics.random_tree()
        absent = sorted(self._problem.required - inputs(tree))
        return join("add", [tree, *map(self._genetics.weighted_input, absent)])

    def score(self, batch: list[Node]) -> Dialogue[list[Ranked | None]]:
        if not batch:
            return []
        sent = [self._scaling.to_user(tree) for tree in batch]
        tolerance = _SETTLED / self._problem.schema.rows
        candidates = yield from fit_and_fuse(self._problem, sent, _EVALUATIONS, tolerance)
        scored: list[Ranked | None] = [None] * len(batch)
        for i, (tree, found) in enumerate(zip(batch, candidates, strict=True)):
            if found:
                penalty = self._config.size_penalty * tree.size
                found = replace(found, standardised=True, penalty=penalty)
                scored[i] = Ranked(with_constants(tree, constants(found.tree)), found, found.score)
        return scored

    def select(self, scored: list[Ranked | None]) -> None:
        everyone = self._population + [own for own in scored if own]
        distinct: dict[int, Ranked] = {}
        for own in sorted(everyone, key=lambda i: i.tree.size):
            distinct.setdefault(round(own.candidate.bic / _SAME_FIT), own)
            size, candidate = own.tree.size, own.candidate
            if size not in self._front or candidate.bic < self._front[size].bic:
                self._front[size] = candidate
        self._dropped = len(self._population) + len(scored) - len(distinct)
        ranked = sorted(distinct.values(), key=lambda i: i.fitness)
        self._population = ranked[: self._config.population]

    def best(self) -> Candidate | None:
        return self._population[0].candidate if self._population else None

    def finish(self, max_models: int) -> Dialogue[Findings]:
        yield from ()
        if not self._population:
            raise BFSRError(
                "No formula with the required inputs is defined on every row. Raise "
                "search.max_size or search.generations, or require fewer inputs."
            )
        candidates = [own.candidate for own in self._population]
        return Findings(supported(candidates, max_models), list(self._front.values()))
