"""A site's account of one study: which terms it has summed, and each patient's leverage in them.

A term is blurred as much as keeps every leverage below the limit, or else it is refused. Every
verdict is final, so a question that is asked again costs nothing and gets the same answer. Errors
are given in units of a typical row's part in a sum, which is the term's SD.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array, Program, gather
from ...formulas.tree import Node
from ...statistics.moments import Indices
from ..rows import Rows
from .journal import Charge, Journal
from .leverage import Blur, Leverages

_THRIFT = 0.75  # the most of a patient's allowance that one term of a search may use
_POWER = 3  # that share falls as this power of what is left of the term's stage
_UNEVEN = 0.02  # the SD of the rows' weights; an estimate moves by this share of its standard error
_MOST_WATCHED = 20_000  # rows, since a number is kept for each of them and each term
_EXTREMES = 20  # rows at each end of each input, which are watched in any case
_BLOCK_CELLS = 2**20


class Scaled(NamedTuple):
    """A column's blur."""

    sd: float
    blur: Blur  # of the standardised column


Verdict = tuple[Scaled, ...] | None  # for a term and each of its derivatives; None if it is refused


class Ledger:
    def __init__(self, rows: Rows, parts: Indices, name: str, journal: Journal | None) -> None:
        """Sums may be over any of the rows' `parts`, so the limit holds within each.

        Its noise is secret, and follows from the rows and the name.
        """
        rng = np.random.default_rng([*hashlib.sha256(rows.secret + name.encode()).digest()])
        every = rows.everything
        self.watched = _watched(every.x, rng)
        # The digits of an exact sum over a few rows would give their values.
        self.weights = np.exp(_UNEVEN * rng.standard_normal(len(every)))
        own, parts = every.take(self.watched), parts[self.watched]
        self._x, self._parts = own.x, list[tuple[Indices, Leverages]]()
        for places in (np.flatnonzero(parts == part) for part in np.unique(parts)):
            patients = own.take(places).patients
            groups = None if patients is None else np.unique(patients, return_inverse=True)[1]
            self._parts.append((places, Leverages(len(places), groups, rng)))
        self._summed: dict[bytes, Blur] = {}  # each column's finest so far, by its digest
        self._verdicts: dict[Charge, dict[Node, Verdict]] = {}
        self._journal = None
        for charge in journal.charges() if journal else ():
            self.admit(charge)
        self._journal = journal

    def admit(self, charge: Charge) -> list[Verdict]:
        """Plain inputs go first, and the other terms in their order."""
        verdicts = self._verdicts.setdefault(charge._replace(terms=()), {})
        if new := [term for term in dict.fromkeys(charge.terms) if term not in verdicts]:
            if self._journal:
                self._journal.record(charge._replace(terms=tuple(new)))
            plain, others = [t for t in new if not t.args], [t for t in new if t.args]
            step = max(_BLOCK_CELLS // len(self.watched), 1)
            for some, own in (plain, _at_any_error(charge)), (others, charge):
                for start in range(0, len(some), step):
                    verdicts |= self._judged(some[start : start + step], own)
        return [verdicts[term] for term in charge.terms]

    @np.errstate(all="ignore")
    def _judged(self, terms: Sequence[Node], charge: Charge) -> dict[Node, Verdict]:
        program = Program()
        registers = {term: [program.value(term), *program.derivatives(term)] for term in terms}
        values = program.run(self._x)

        def blurs(chosen: list[int], charge: Charge) -> list[Scaled | None]:
            columns, sds = _standardised(gather(values, chosen, len(self.watched)))
            found = self._blurs(columns, charge)
            return [blur and Scaled(sd, blur) for sd, blur in zip(sds, found, strict=True)]

        found = blurs([registers[term][0] for term in terms], charge)
        admitted = {term: blur for term, blur in zip(terms, found, strict=True) if blur}
        slopes = [register for term in admitted for register in registers[term][1:]]
        others = iter(blurs(slopes, _at_any_error(charge)))
        verdicts: dict[Node, Verdict] = dict.fromkeys(terms)
        for term, blur in admitted.items():
            if all(own := [next(others) for _ in registers[term][1:]]):
                verdicts[term] = blur, *filter(None, own)
        return verdicts

    def _blurs(self, columns: Array, charge: Charge) -> list[Blur | None]:
        """A column that was summed before with as small an error keeps its blur, at no cost."""
        digests = [hashlib.sha256(own.round(11) + 0.0).digest() for own in columns]

        def within(digest: bytes, error: float) -> Blur | None:
            known = self._summed.get(digest)
            return known if known and known.error <= error else None

        new = {digest: i for i, digest in enumerate(digests) if not within(digest, charge.blur)}
        for digest, blur in zip(new, self._added(columns[[*new.values()]], charge), strict=True):
            if blur and not within(digest, blur.error):
                self._summed[digest] = blur
        return [within(digest, max(charge.most, charge.blur)) for digest in digests]

    def _added(self, columns: Array, charge: Charge) -> list[Blur | None]:
        least, room = charge.blur / math.sqrt(len(self._parts)), partial(_room, charge)
        variances, changes = np.zeros(len(columns)), np.zeros(columns.shape)
        for places, leverages in self._parts:
            open_ = np.flatnonzero(variances < math.inf)
            added = leverages.add(columns[np.ix_(open_, places)], least, charge.most, room)
            for i, blur in zip(open_, added, strict=True):
                variances[i] += blur.error**2 if blur else math.inf
                changes[i, places] = blur.change if blur else 0
        pairs = zip(np.sqrt(variances).tolist(), changes, strict=True)
        return [Blur(error, change) if error < math.inf else None for error, change in pairs]


def _at_any_error(charge: Charge) -> Charge:
    """A blurred input is better than none, and a blurred derivative only makes a step less sure."""
    return charge._replace(most=math.inf) if charge.blur else charge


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


def _standardised(columns: Array) -> tuple[Array, Array]:
    """And their SDs, which are 0 if they are constant."""
    columns = np.nan_to_num(columns, copy=False, posinf=0, neginf=0)
    columns /= (sizes := np.abs(columns).max(axis=1, keepdims=True) + 1e-300)
    columns -= columns.mean(axis=1, keepdims=True)
    sds = columns.std(axis=1, keepdims=True)
    sds[sds < 1e-14] = 0
    return columns / np.where(sds, sds, np.inf), (sds * sizes)[:, 0]
