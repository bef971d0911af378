"""A site's account of one study: which terms it has summed, and each patient's leverage in them.

A term is blurred as much as keeps every leverage below the limit, or else it is refused. Every
verdict is final, so a question that is asked again costs nothing and gets the same answer. Errors
are given in units of a typical row's part in a sum, which is the term's SD.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formulas.evaluation import Array, Program, gather
from ...formulas.tree import Node
from ...statistics.moments import Indices
from ..rows import Rows
from .journal import Charge, Journal
from .leverage import EXACT, Blur, Leverages

_THRIFT = 0.5  # the most of a patient's allowance that one term of a search may use
_POWER = 2
_UNEVEN = 0.02  # the SD of the rows' weights; an estimate moves by this share of its standard error
_MOST_WATCHED = 20_000  # rows, since a number is kept for each of them and each term
_EXTREMES = 20  # rows at each end of each input, which are watched in any case
_BLOCK_CELLS = 2**20


class Scaled(NamedTuple):
    """A column's blur."""

    sd: float
    blur: Blur  # of the standardised column


# For a term and each of its derivatives. It is empty if that is undefined, and None if refused.
Verdict = tuple[Scaled, ...] | None


class Ledger:
    def __init__(self, rows: Rows, name: str, journal: Journal | None = None) -> None:
        """Its noise is secret, and follows from the rows and the name."""
        rng = np.random.default_rng([*hashlib.sha256(rows.secret + name.encode()).digest()])
        every = rows.everything
        self.watched = _watched(every.x, rng)
        # The digits of an exact sum over a few rows would give their values.
        self.weights = np.exp(_UNEVEN * rng.standard_normal(len(every)))
        own = every.take(self.watched)
        groups = None if own.patients is None else np.unique(own.patients, return_inverse=True)[1]
        self._x, self._leverages = own.x, Leverages(len(own), groups, rng)
        self._summed: dict[bytes, Blur] = {}  # each column's finest so far, by its digest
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
            step = max(_BLOCK_CELLS // len(self.watched), 1)
            for start in range(0, len(new), step):
                verdicts |= self._judged(new[start : start + step], charge)
        return [verdicts[term] for term in charge.terms]

    @np.errstate(all="ignore")
    def _judged(self, terms: Sequence[Node], charge: Charge) -> dict[Node, Verdict]:
        kept, program = ~np.isin(self.watched, charge.held), Program()
        verdicts: dict[Node, Verdict] = dict.fromkeys(terms)
        if not self._blurs(1.0 * kept[None], kept, charge._replace(blur=0, most=0, span=0))[0]:
            return verdicts
        registers = {term: [program.value(term), *program.derivatives(term)] for term in terms}
        values = program.run(self._x)

        def blurs(chosen: list[int], most: float) -> list[Scaled | None]:
            columns, sds = _standardised(gather(values, chosen, len(kept)), kept)
            found = self._blurs(columns, kept, charge._replace(most=most))
            return [blur and Scaled(sd, blur) for sd, blur in zip(sds, found, strict=True)]

        firsts = gather(values, [registers[term][0] for term in terms], len(kept))
        is_defined = np.isfinite(firsts[:, kept]).all(axis=1)
        verdicts |= dict.fromkeys(compress(terms, ~is_defined), ())
        defined = [*compress(terms, is_defined)]
        found = blurs([registers[term][0] for term in defined], charge.most)
        admitted = {term: blur for term, blur in zip(defined, found, strict=True) if blur}
        slopes = [register for term in admitted for register in registers[term][1:]]
        # A blurred derivative only makes a step less sure, and an interval wider.
        others = iter(blurs(slopes, math.inf if charge.blur else 0.0))
        for term, blur in admitted.items():
            own = [next(others) for _ in registers[term][1:]]
            verdicts[term] = (blur, *filter(None, own)) if all(own) else None
        return verdicts

    def _blurs(self, columns: Array, kept: NDArray[np.bool_], charge: Charge) -> list[Blur | None]:
        """A column that was summed before with as small an error keeps its blur, at no cost."""
        summed, digests = self._summed, [hashlib.sha256(x.round(11) + 0.0).digest() for x in columns]
        errors = max(charge.blur, EXACT), max(charge.most, charge.blur, EXACT)

        def within(digest: bytes, error: float) -> Blur | None:
            known = summed.get(digest)
            return known if known and known.error <= error * (1 + 1e-9) else None

        new = {digest: i for i, digest in enumerate(digests) if not within(digest, errors[0])}
        added = self._leverages.add(columns[[*new.values()]], kept, errors, partial(_room, charge))
        for digest, blur in zip(new, added, strict=True):
            if blur and not within(digest, blur.error):
                summed[digest] = blur
        return [within(digest, errors[1]) for digest in digests]


def _room(charge: Charge, leverages: Array) -> Array:
    """How far each may rise.

    A search's term may use only a part of what a patient has left, and that part falls as it is
    spent. So a few sharp terms cannot use up what many mild ones need.
    """
    left = np.maximum(np.log1p(-leverages) - math.log1p(-charge.max_leverage), 0)
    usable = left * _THRIFT * np.minimum(left / charge.span, 1) ** _POWER if charge.span else left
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
