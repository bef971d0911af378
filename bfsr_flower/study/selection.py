"""What it costs that a formula was chosen on the rows that it is fitted to.

The reference's columns and the formula's terms form one regression, whose posterior is averaged
over all that a search might have chosen. That posterior needs no correction for the choice. It says
how far the formula's figures flatter it, how far its weights may be from the best ones, and which
of its terms another study would find. All of it follows from one answer of the sites.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from ..fitting.problem import Candidate, Problem
from ..formulas import symbolic
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts, positions
from ..formulas.tree import Node, anonymous, inputs, labelled
from ..protocol.dialogue import Dialogue, together
from ..results.evidence.records import StabilityRecord
from ..search.measuring import Measured, measure
from ..search.reference.regression import Reference
from ..statistics.moments import Indices
from ..statistics.ridge import Products
from ..statistics.shrinkage import UNSHRUNK, Shrunk, averaged
from .posterior.inference import Allowance, Inference

Infer = Callable[[list[Candidate]], Dialogue[list[Inference]]]
_PLAIN, _CURVED = 0, 1  # the kinds of column
_SAME = 1 - 1e-6  # a correlation
_EXACT = 1e-8  # of the outcome's variance; a formula that leaves less was not chosen by chance
_SOLVABLE = 1e-9  # added to the diagonal of scaled cross-products
_WIDEST = 3.0  # times; beyond that the rows alone say next to nothing of a weight
_REPEATS = 512  # of the study, for stability


def _parts(candidate: Candidate) -> list[tuple[int | None, Node]]:
    """Each addend but the intercept: the position of its weight, if it has one, and its term."""
    parts = linear_parts(candidate.tree)
    pairs = [*zip(parts.weights, parts.terms, strict=True), (None, parts.fixed)]
    return [(weight, term) for weight, term in pairs if term and inputs(term)]


def _scaled(measured: Measured) -> tuple[Products, Array]:
    """The cross-products of all columns, and their scales: 0 if constant or undefined."""
    every = np.arange(measured.layout.width)
    table = measured.moments.products(measured.layout, every[:, None], every)
    scales = np.sqrt(np.abs(table.diagonal()[:-1])) * measured.moments.defined[:-1]
    scales[np.setdiff1d(np.arange(len(measured.terms)), measured.usable)] = 0
    units = np.append(np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0), 1)
    table = table * np.outer(units, units)
    # Rounding, or the noise that a policy adds, can leave some combination a negative variance.
    values, vectors = np.linalg.eigh(table[:-1, :-1])
    gram = vectors * np.maximum(values, 0) @ vectors.T
    return Products(gram, table[-1, :-1], float(table[-1, -1])), scales


@dataclass(frozen=True, eq=False)
class Selection:
    """Of one formula. The columns are the measured terms and then their derivatives."""

    problem: Problem
    reference: Reference
    measured: Measured
    products: Products
    scales: Array
    candidate: Candidate

    @cached_property
    def _formula(self) -> tuple[Array, Array]:
        """The predictor as a sum of the columns, and the same for its slope by each constant."""
        values, scales = self.candidate.point.vector, self.scales
        predictor, slopes = np.zeros(len(scales)), np.zeros((len(scales), self.candidate.tree.free))
        for weight, term in _parts(self.candidate):
            column, factor = self.measured.position[term], 1.0 if weight is None else values[weight]
            predictor[column] += factor
            if weight is not None:
                slopes[column, weight] = 1
            inner = positions(term, self.candidate.tree)
            slopes[self.measured.layout.derivatives[column], inner] += factor
        return predictor * scales, slopes * scales[:, None]

    @cached_property
    def _basis(self) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """The regression's columns, their kinds, and which of them the formula has."""
        products, scales, (predictor, slopes) = self.products, self.scales, self._formula
        position, columns = self.measured.position, self.reference.columns
        kinds = {position[t]: _CURVED if g >= 0 else _PLAIN for t, g in columns.groups.items()}
        required = (term for term in columns.given if term in position)
        kinds |= dict.fromkeys(map(position.__getitem__, required), UNSHRUNK)
        basis = [i for i in kinds if scales[i]]
        chosen = set()
        for i in np.flatnonzero(slopes.any(axis=1) | (predictor != 0)).tolist():
            same = np.abs(products.gram[i, basis]) > _SAME
            if not same.any():
                # An inner constant is fitted freely, whatever its term is worth.
                kinds[i] = _CURVED if i < len(position) else UNSHRUNK
                basis.append(i)
            chosen.add(basis[int(same.argmax())] if same.any() else i)
        labels = np.array([kinds[i] for i in basis], int)
        return np.array(basis, int), labels, np.isin(basis, [*chosen])

    @cached_property
    def _posterior(self) -> tuple[Indices, Shrunk]:
        """Those columns, and their weights."""
        at, kinds, chosen = self._basis
        products = self.products.of(at)
        return at, averaged(products, self.measured.loss, kinds, chosen, self._noise)

    @property
    def _noise(self) -> float:
        (gram, pulls, total), predictor = self.products, self._formula[0]
        rss = max(float(total - predictor @ (2 * pulls - gram @ predictor)), 0.0)
        return self.measured.loss.noise(rss, self.candidate.tree.free)

    @cached_property
    def is_open(self) -> bool:
        """Whether there was a choice to allow for, and the sites have answered for all of it."""
        scales, terms = self.scales, [term for _, term in _parts(self.candidate)]
        if not (terms and all(scales[self.measured.position[term]] for term in terms)):
            return False
        return self._noise * self.problem.schema.rows > _EXACT * self.measured.total

    def allowance(self) -> Allowance:
        """A formula is worth as many constants as its covariance with the noise (Efron, 2004).

        The residuals show that, but for weights that are not shrunk, of which each is worth one.
        """
        (gram, pulls, _), (at, fit) = self.products, self._posterior
        predictor, (_, kinds, chosen) = self._formula[0], self._basis
        by_chance = float(predictor @ (pulls - gram[:, at] @ fit.means)) / fit.noise
        constants = max(by_chance, 0.0) + int((chosen & (kinds == UNSHRUNK)).sum())
        return Allowance(constants, float(predictor @ pulls) / fit.noise, self.stability)

    def _projected(self, design: Array) -> tuple[Array, Array, Array]:
        """For the best weights of the design's columns, once those are scaled.

        Their posterior mean and covariance, and the covariance of a least squares estimate.
        """
        gram, (at, fit) = self.products.gram, self._posterior
        inverse = np.linalg.inv(design.T @ gram @ design + _SOLVABLE * np.eye(design.shape[1]))
        through = inverse @ design.T @ gram[:, at]
        return through @ fit.means, through @ fit.covariance @ through.T, fit.noise * inverse

    def widen(self, inference: Inference) -> None:
        """Stretches the weights' draws until they reach as far as the best weights may lie.

        They stay around the printed weights, so the distance to that posterior's mean counts too.
        None is left narrower than it would be without its own shrinking.
        """
        gram, (predictor, slopes) = self.products.gram, self._formula
        free, parts = self.candidate.tree.free, linear_parts(self.candidate.tree)
        design = slopes @ inference.coordinates.jacobian()[:free, :free]
        sizes = np.sqrt(np.abs(np.einsum("ij,ik,kj->j", design, gram, design)))
        varying = np.flatnonzero(sizes > 0)
        design, sizes = design[:, varying] / sizes[varying], sizes[varying]
        if not (places := np.flatnonzero(np.isin(varying, parts.weights))).size:
            return
        mean, covariance, sampling = self._projected(design)
        noise, beliefs = self._posterior[1].noise, self.problem.beliefs(self.candidate)
        bias = mean - sampling @ design.T @ gram @ predictor / noise
        sds = np.array([beliefs.get(i, (0, math.inf))[1] for i in varying.tolist()]) * sizes
        information = design.T @ gram @ design / noise + np.diag(sds**-2.0 + _SOLVABLE / noise)
        assumed = np.linalg.inv(information)
        block = np.ix_(places, places)
        root = np.linalg.cholesky(assumed[block])
        wanted = (covariance + np.outer(bias, bias))[block]
        values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, wanted).T))
        root = root @ vectors
        stretch = root * np.sqrt(np.maximum(values, 1)) @ np.linalg.inv(root)
        unshrunk = 1 / np.maximum(1 / assumed.diagonal() - sds**-2.0, _SOLVABLE / noise)
        reached = root**2 @ np.maximum(values, 1)
        stretch *= np.sqrt(np.clip(unshrunk[places] / reached, 1, _WIDEST**2))[:, None]
        located, points = self.candidate.point.blocks.located, inference.points.copy()
        shifts = points[:, located] - points[:, located].mean(axis=0)
        weights = shifts[:, varying[places]] * sizes[places]
        # The intercept and the other constants follow the weights, as they do within the draws.
        follows = np.linalg.lstsq(weights, shifts)[0]
        points[:, located] += (weights @ stretch.T - weights) @ follows
        inference.points = inference.limits.clipped(points)

    def stability(self) -> StabilityRecord:
        """The share of simulated studies of this size in which BIC would keep each of these."""
        names, position = self.problem.schema.inputs, self.measured.position
        terms = [term for _, term in _parts(self.candidate)]
        axes = {axis.column: axis.term for axis in self.reference.columns.inputs.axes}
        normal = ndtri(qmc.Halton(max(len(terms), 1), seed=0).random(_REPEATS))

        def share(group: Sequence[Node]) -> float:
            if not group or not all(self.scales[position[term]] for term in group):
                return 0.0
            columns = [position[term] for term in dict.fromkeys([*group, *terms])]
            design, count = np.eye(len(self.scales))[:, columns], len(set(group))
            mean, covariance, sampling = self._projected(design)
            spread = np.linalg.cholesky((covariance + sampling)[:count, :count])
            estimates = mean[:count] + normal[:, :count] @ spread.T
            gains = (estimates.T * np.linalg.solve(sampling[:count, :count], estimates.T)).sum(
                axis=0
            )
            return round(float((gains > count * math.log(self.problem.schema.rows)).mean()), 2)

        by_input = {
            name: share([t for t in terms if i in inputs(t)] or ([axes[i]] if i in axes else []))
            for i, name in enumerate(names)
        }
        by_term = {symbolic.template(labelled(anonymous(t)), names): share([t]) for t in terms}
        return StabilityRecord(
            inputs=dict(sorted(by_input.items(), key=lambda item: -item[1])),
            terms=dict(sorted(by_term.items(), key=lambda item: -item[1])),
            formulas=[],
        )


def allowing_for_choice(problem: Problem, reference: Reference, infer: Infer) -> Infer:
    """`infer` with wider draws, in the same round trips."""

    def allowing(candidates: list[Candidate]) -> Dialogue[list[Inference]]:
        terms = (term for candidate in candidates for _, term in _parts(candidate))
        columns = list(dict.fromkeys([*reference.columns.groups, *terms]))
        inferences, measured = yield from together(
            infer(candidates), measure(problem, columns, candidates[0].point)
        )
        scaled = _scaled(measured)
        for inference in inferences:
            selection = Selection(problem, reference, measured, *scaled, inference.candidate)
            if selection.is_open:
                selection.widen(inference)
                inference.allowance = selection.allowance()
        return inferences

    return allowing
