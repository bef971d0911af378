"""The posterior's draws as they predict one site's rows, or a new site's."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, ndtri

from ..families.family import QUANTILES, Family
from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.tree import Node, constant_names, input_, with_numbers
from .records import ModelRecord

_MOST_DRAWS = 1000
_BLOCK_ROWS = 128
_LARGEST = 1e150  # of a predictor that counts as defined


class Ensemble(NamedTuple):
    family: Family
    printed: Node  # the predictor, as is the template
    template: Node
    effect: float  # the site's and the family's level, which are added to the printed predictor
    ancillary: Array  # as printed
    constants: Array  # (draws, constants)
    effects: Array  # (draws,)
    parameters: Array  # (draws, the family's parameters)

    @classmethod
    def of(cls, record: ModelRecord, printed: Node, template: Node, site: str | None) -> Self:
        chosen, family = record.formulas[0], record.family
        names, count = constant_names(template), chosen.count
        constants = np.reshape([chosen.draws[name] for name in names], (-1, count)).T
        parameters, effects = family.unconstrained(chosen.draws, count), np.zeros(count)
        if noises := chosen.site_noise:  # a new site is as noisy as any of the known ones
            sources = [noises[site]] if site in noises else [*noises.values()]
            parameters[:, 0] = np.log([sources[i % len(sources)].draws[i] for i in range(count)])
        if own := chosen.site_offsets.get(site or ""):
            effects = np.array(own.draws)
        elif chosen.site_offsets:
            offsets = np.array([o.draws for o in chosen.site_offsets.values()])
            between = np.array(chosen.site_sd.draws) if chosen.site_sd else between_sites(offsets)
            normal = ndtri(spread_levels(count, stream=1))
            parameters, effects = family.at_new_site(parameters, between, normal)
        estimates = {name: [value] for name, value in chosen.values.items()}
        (values,), (level,) = family.unconstrained(estimates, 1), family.level(estimates, 1)
        effects = effects + family.level(chosen.draws, count)
        return cls(
            family,
            family.link.predictor(printed),
            family.link.predictor(template),
            level + (own.value if own else 0.0),
            values[: len(family.ancillary)],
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

    def predictors(self, x: Array) -> Array:
        """In the shape (draws, rows), with NaN where a draw gives no value."""
        values = Evaluator(self.template, x).values(self.constants) + self.effects[:, None]
        return np.where(np.abs(values) < _LARGEST, values, np.nan)

    @np.errstate(all="ignore")
    def predictive(self, x: Array, offset: Array | None) -> dict[str, Array]:
        """Each row's mean, its `QUANTILES`, and the share of draws that are `defined`."""
        result = {name: np.empty(x.shape[1]) for name in ("predictive_mean", *QUANTILES, "defined")}
        for start in range(0, x.shape[1], _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            predictors, own = (
                self.predictors(x[:, block]),
                None if offset is None else offset[block],
            )
            means = self.family.expected(predictors, self.parameters, own)
            result["defined"][block] = self.family.is_possible(means).mean(axis=0)
            for name, values in self.family.predictive(predictors, self.parameters, own).items():
                result[name][block] = values
        return result


def thinned(draws: Array) -> Array:
    return draws[:: -(-len(draws) // _MOST_DRAWS)]


def spread_levels(count: int, stream: int) -> Array:
    """Evenly spread probabilities in a fixed, shuffled order."""
    return (np.random.default_rng(stream).permutation(count) + 0.5) / max(count, 1)


def between_sites(effects: Array) -> Array:
    """For each draw (a column), the SD of a new site's effect, if effects are not shrunk.

    It follows from the K known sites' scatter, and is itself uncertain. Together the draws give
    the Student-t interval with K - 1 degrees of freedom.
    """
    count, levels = len(effects), spread_levels(effects.shape[1], stream=0)
    return np.sqrt(np.square(effects).sum(axis=0) * (1 + 1 / count) / chdtri(count - 1, levels))
