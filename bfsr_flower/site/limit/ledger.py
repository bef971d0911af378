"""A site's account of one study: which terms it has summed, and each patient's leverage in them.

A term's sums get as much noise as keeps every leverage below the limit, or else the term is
refused. Every verdict is final, so a question that is asked again costs nothing and gets the same
answer. Noise is given in units of a typical row's part in a sum, which is the term's SD.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formulas.evaluation import Array, Program, gather
from ...formulas.tree import Node
from ...statistics.moments import Indices
from ..rows import Rows
from .journal import Charge, Journal
from .leverage import Leverages
from .noise import Blur, Noise

_EXACT = 1e-7  # the noise that an exact sum is taken to have
_THRIFT = 0.5  # the most of a patient's allowance that one term of a search may use
_POWER = 2
_MOST_WATCHED = 20_000  # rows, since a number is kept for each of them and each term
_EXTREMES = 20  # rows at each end of each input, which are watched in any case
_BLOCK_CELLS = 2**20

# For a term and each of its derivatives. It is empty if that is undefined, and None if refused.
Verdict = tuple[Blur, ...] | None


class _Summed(NamedTuple):
    noise: float
    number: int

    def blur(self, unit: float) -> Blur | None:
        if self is _REFUSED:
            return None
        return Blur(unit * self.noise if self.noise > _EXACT else 0.0, self.number)


_REFUSED = _Summed(math.inf, 0)


class Ledger:
    def __init__(self, rows: Rows, name: str, journal: Journal | None = None) -> None:
        """Ledgers of the same rows have unrelated noise if their names differ."""
        rng = np.random.default_rng([*hashlib.sha256(rows.secret + name.encode()).digest()])
        every = rows.everything
        self._watched, self._rows = _watched(every.x, rng), len(every)
        own = every.take(self._watched)
        groups = None if own.patients is None else np.unique(own.patients, return_inverse=True)[1]
        self._x, self._leverages = own.x, Leverages(len(own), groups)
        self.noise, self._numbers = Noise(rng, self._rows), itertools.count()
        self._summed: dict[bytes, _Summed] = {}  # each column's least noise so far, by its digest
        self._verdicts: dict[Charge, dict[Node, Verdict]] = {}
        self._journal = None
        for charge in journal.charges() if journal else ():
            self.admit(charge)
        self._journal = journal

    @property
    def leverage(self) -> float:
        """The highest of any patient."""
        return float(self._leverages.values.max())

    def admit(self, charge: Charge) -> list[Verdict]:
        """Plain inputs go first, and the other terms in their order."""
        verdicts = self._verdicts.setdefault(charge._replace(terms=()), {})
        if new := [term for term in dict.fromkeys(charge.terms) if term not in verdicts]:
            if self._journal:
                self._journal.record(charge._replace(terms=tuple(new)))
            new.sort(key=lambda term: bool(term.args))
            step = max(_BLOCK_CELLS // len(self._watched), 1)
            for start in range(0, len(new), step):
                verdicts |= self._judged(new[start : start + step], charge)
        return [verdicts[term] for term in charge.terms]

    @np.errstate(all="ignore")
    def _judged(self, terms: Sequence[Node], charge: Charge) -> dict[Node, Verdict]:
        kept, program = ~np.isin(self._watched, charge.held), Program()
        verdicts: dict[Node, Verdict] = dict.fromkeys(terms)
        if self._noises(1.0 * kept[None], [0.0], charge._replace(blur=0, most=0)) == [_REFUSED]:
            return verdicts
        registers = {term: [program.value(term), *program.derivatives(term)] for term in terms}
        values = program.run(self._x)

        def blurs(chosen: list[int], least: list[float], most: float) -> list[Blur | None]:
            columns, sds = _standardised(gather(values, chosen, len(kept)), kept)
            found = self._noises(columns, least, charge._replace(most=most))
            sds /= math.sqrt(self._rows - len(charge.held))  # so that a sum has that noise
            return [own.blur(sd) for own, sd in zip(found, sds.tolist(), strict=True)]

        firsts = gather(values, [registers[term][0] for term in terms], len(kept))
        is_defined = np.isfinite(firsts[:, kept]).all(axis=1)
        defined = [*itertools.compress(terms, is_defined)]
        verdicts |= dict.fromkeys(itertools.compress(terms, ~is_defined), ())
        least = [charge.blur if term.args else 0.0 for term in defined]
        found = blurs([registers[term][0] for term in defined], least, charge.most)
        admitted = {term: blur for term, blur in zip(defined, found, strict=True) if blur}
        slopes = [register for term in admitted for register in registers[term][1:]]
        # A search's derivatives only steer its steps, so they can take any noise.
        others = iter(blurs(slopes, [charge.blur] * len(slopes), math.inf if charge.blur else 0))
        for term, blur in admitted.items():
            own = [next(others) for _ in registers[term][1:]]
            verdicts[term] = (blur, *filter(None, own)) if all(own) else None
        return verdicts

    def _noises(self, columns: Array, least: Sequence[float], charge: Charge) -> list[_Summed]:
        """A column that was summed before with as little noise keeps that noise, at no cost."""
        digests = [hashlib.sha256(own.round(11) + 0.0).digest() for own in columns]
        new: dict[bytes, int] = {}
        for i, digest in enumerate(digests):
            if self._summed.get(digest, _REFUSED).noise > max(least[i], _EXACT):
                new.setdefault(digest, i)
        wanted = [max(least[i], _EXACT) for i in new.values()]
        room = partial(_room, charge)
        noises = self._leverages.add(columns[[*new.values()]], wanted, charge.most, room)
        for digest, noise in zip(new, noises, strict=True):
            if noise < self._summed.get(digest, _REFUSED).noise:
                self._summed[digest] = _Summed(noise, next(self._numbers))
        found = zip((self._summed.get(digest, _REFUSED) for digest in digests), least, strict=True)
        return [s if s.noise <= max(charge.most, own, _EXACT) else _REFUSED for s, own in found]


def _room(charge: Charge, leverages: Array) -> Array:
    """How far each may rise.

    A search's term may use only a part of what a patient has left, and that part falls as it is
    spent. So a few sharp terms cannot use up what many mild ones need.
    """
    whole = -math.log1p(-charge.max_leverage)
    left = np.maximum(whole + np.log1p(-leverages), 0)
    usable = left * _THRIFT * (left / whole) ** _POWER if charge.blur else left
    return np.maximum((1 - leverages) * -np.expm1(-usable), 1e-12)


def _watched(x: Array, rng: np.random.Generator) -> Indices:
    """A row's leverage among some rows is no lower than among all."""
    if x.shape[1] <= _MOST_WATCHED:
        return np.arange(x.shape[1])
    ends = np.argsort(x, axis=1)[:, np.r_[:_EXTREMES, -_EXTREMES:0]]
    return np.union1d(ends, rng.choice(x.shape[1], _MOST_WATCHED, replace=False))


def _standardised(columns: Array, kept: NDArray[np.bool_]) -> tuple[Array, Array]:
    """With zeros on the rows that are not kept; and their SDs, which are 0 if they are constant."""
    own = np.nan_to_num(columns[:, kept], copy=False, posinf=0, neginf=0)
    sizes = np.abs(own).max(axis=1, keepdims=True) + 1e-300
    own /= sizes
    own -= own.mean(axis=1, keepdims=True)
    sds = own.std(axis=1, keepdims=True)
    sds[sds < 1e-14] = 0
    columns = np.zeros(columns.shape)
    columns[:, kept] = own / np.where(sds, sds, np.inf)
    return columns, (sds * sizes)[:, 0]
