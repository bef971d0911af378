"""The posterior's draws as they predict one site's rows, or a new site's."""

from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from ..families.family import PREDICTIVE, Draws, Family
from ..formulas.evaluation import SMALL_BUFFER, Array, Evaluator, evaluate
from ..formulas.tree import Node, constant_names, input_, parameters, with_numbers
from ..statistics.expansion import BLOCK_ROWS, LOT_ROWS, batches
from ..statistics.filling import Filler
from ..statistics.mixtures import spread_levels
from .predictors import Predictors
from .records import ModelRecord

_MOST_DRAWS = 1000
_LARGEST = 1e150  # of a predictor that counts as defined


class Ensemble(NamedTuple):
    family: Family
    printed: Node  # the predictor, as is the template
    template: Node
    effect: float  # the site's and the family's level, which are added to the printed predictor
    ancillary: Array  # as printed
    typical: Array  # (inputs, 1): their means
    constants: Array  # (draws, constants)
    effects: Array  # (draws,)
    parameters: Array  # (draws, the family's parameters)

    @classmethod
    def of(cls, record: ModelRecord, site: str | None) -> Self:
        chosen, family = record.formulas[0], record.family.at_site(site)
        names, count = constant_names(record.template), chosen.count
        constants = np.reshape([chosen.draws[name] for name in names], (-1, count)).T
        parameters, effects = family.unconstrained(chosen.draws, count), np.zeros(count)
        if noises := chosen.site_noise:  # a new site is as noisy as any of the known ones
            sources = [noises[site]] if site in noises else [*noises.values()]
            parameters[:, 0] = np.log([sources[i % len(sources)].draws[i] for i in range(count)])
        if own := chosen.site_offsets.get(site or ""):
            effects = np.array(own.draws)
        elif chosen.site_sd:
            between = np.array(chosen.site_sd.draws)
            normal = scipy.special.ndtri(spread_levels(count, stream=1))
            parameters, effects = family.at_new_site(parameters, between, normal)
        estimates = {name: [value] for name, value in chosen.values.items()}
        (values,), (level,) = family.unconstrained(estimates, 1), family.level(estimates, 1)
        effects = effects + family.level(chosen.draws, count)
        return cls(
            family,
            family.link.predictor(record.printed),
            family.link.predictor(record.template),
            level + (own.value if own else 0.0),
            values[: len(family.ancillary)],
            np.reshape([column.mean for column in record.inputs], (-1, 1)),
            *map(thinned, (constants, effects, parameters)),
        )

    @np.errstate(all="ignore")
    def prediction(self, x: Array, offset: Array | None) -> Array:
        """The printed formula's, or NaN."""
        predictor = evaluate(self.printed, x) + self.effect
        expected = self.family.expected(predictor, self.ancillary, offset)
        return np.where(
            np.isfinite(predictor) & self.family.is_possible(expected), expected, np.nan
        )

    @np.errstate(all="ignore")
    def probabilities(self, x: Array) -> list[Array]:
        """Of each class, if the family tells them, by the printed formula."""
        predictor = evaluate(self.printed, x)[None]
        constants = self.family.response_constants(self.ancillary, self.effect).tolist()
        trees = self.family.class_responses(input_(0))
        return [evaluate(with_numbers(tree, constants), predictor) for tree in trees]

    def _predictors(self) -> Predictors:
        labels = (leaf.label for leaf in parameters(self.template))
        draws = dict(zip(labels, self.constants.T.copy(), strict=True))
        return Predictors(self.template, draws, self.effects, len(self.typical))

    @np.errstate(all="ignore")
    def predictors(self, x: Array) -> Array:
        """In the shape (draws, rows), with NaN where a draw gives no value."""
        return _defined(np.vstack([*self._predictors().blocks(x)]))

    @np.errstate(all="ignore")
    def predictive(self, x: Array, offset: Array | None) -> dict[str, Array]:
        """Each row's `PREDICTIVE` figures; NaN where the printed formula has no value."""
        np.setbufsize(SMALL_BUFFER)  # until `errstate` ends
        # Until glibc has seen a large array freed, it hands each block's memory back to the system,
        # and fetching that again takes half as long as all else.
        np.empty(LOT_ROWS * _MOST_DRAWS)
        result = {name: np.full(x.shape[1], np.nan) for name in PREDICTIVE}
        template, centres = self._predictors(), evaluate(self.printed, x) + self.effect
        left = np.isfinite(centres if offset is None else centres + offset)

        def keep(rows: NDArray[np.intp], found: dict[str, Array]) -> None:
            left[rows] = False
            for name, values in found.items():
                result[name][rows] = values

        typical = next(template.blocks(self.typical))[0]
        centre = evaluate(self.printed, self.typical) + self.effect
        draws = Draws(lambda i: template.blocks(x[:, i]), centres, typical, centre, self.parameters)
        for rows, found in self.family.expanded(draws, offset):
            keep(rows, found)
        rest = np.flatnonzero(left)
        for rows, values in zip(batches(rest, BLOCK_ROWS), draws.predictors(rest), strict=True):
            own = None if offset is None else offset[rows]
            keep(rows, self.family.predictive(_defined(values), self.parameters, own))
        return result

    @np.errstate(all="ignore")
    def widen(
        self, found: dict[str, Array], filler: Filler, x: Array, offset: Array | None
    ) -> None:
        """Replaces the `predictive` figures of rows with NaN in `x`. Each draw fills them anew."""
        for rows in batches(np.flatnonzero(np.isnan(x).any(axis=0)), BLOCK_ROWS):
            inputs = filler.scattered(x[:, rows], len(self.effects))
            values = Evaluator(self.template, inputs).values(self.constants) + self.effects[:, None]
            own = None if offset is None else offset[rows]
            for name, figures in self.family.predictive(
                _defined(values.T), self.parameters, own
            ).items():
                found[name][rows] = figures


def _defined(predictors: Array) -> Array:
    """From the shape (rows, draws) to (draws, rows)."""
    if np.vdot(predictors, predictors) < _LARGEST**2:
        return predictors.T
    return np.where(np.abs(predictors) < _LARGEST, predictors, np.nan).T


def thinned(draws: Array) -> Array:
    return draws[:: -(-len(draws) // _MOST_DRAWS)]
