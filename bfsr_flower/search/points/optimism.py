"""How many constants a score is worth, with the choice of its items and points (Ye, 1998).

The outcomes are shaken, and the search is repeated. The more the fit follows the shaking, the more
it has followed the noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .climbing import Landscape, Score

_PAIRS = 16  # of opposite shakes
_SHAKE = 0.7  # of the noise's SD


class Repeats(NamedTuple):
    constants: list[float]  # for each limit on the items
    scores: list[Score]  # that the repeats found at the last


def repeated(landscape: Landscape, best: Sequence[Score]) -> Repeats:
    """`best` has the score for each limit on the items, from 1 on."""
    values, vectors = np.linalg.eigh(landscape.gram)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    noises = np.random.default_rng(0).standard_normal((_PAIRS, len(root))) @ root
    follows, last = np.zeros((2 * _PAIRS, len(best))), []
    for row, noise in zip(follows, (*noises, *-noises), strict=True):
        shaken, score = landscape.shaken(_SHAKE * noise), Score()
        for size, start in enumerate(best, 1):
            peaks = (shaken.climbed(own, size, {}) for own in dict.fromkeys((start, score)))
            score = max(peaks, key=shaken.value)
            row[size - 1] = shaken.weight(score) * shaken.dense(score) @ noise / _SHAKE
        last.append(score)
    fewest = [float(bool(score.items)) for score in best]
    return Repeats(np.maximum(follows.mean(axis=0), fewest).tolist(), last)
