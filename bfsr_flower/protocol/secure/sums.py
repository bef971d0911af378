"""A site's share as words that can be masked, and the total of all sites' words as an answer."""

from typing import Any

from .. import answers as a
from .. import questions as q
from ..totals import answer_of, levels_of, vector
from .curvatures import read_curvature, write_curvature
from .moments import read_measurement, write_measurement
from .words import NARROW, WIDE, Reader, Slot, Writer


def write(to: Writer, request: q.Request, share: Any) -> bytes:
    match question := request.question:
        case q.Measure():
            for part, measurement in zip(question.parts, share.parts, strict=True):
                write_measurement(to, part, measurement)
        case q.Expand():
            for point, curvature in zip(question.points, share.parts, strict=True):
                write_curvature(to, len(point.vector) + 1, curvature)
        case _:
            to.floats(vector(request, share), _slot(question))
    return to.words()


def unmasked(request: q.Request, shares: list[a.Masked]) -> a.Answer:
    """Raises a `MismatchError` unless these are all sites' answers to the request."""
    total = Reader([share.words for share in shares])
    found: a.Answer
    match question := request.question:
        case q.Measure():
            found = a.Measurements(tuple(read_measurement(total, own) for own in question.parts))
        case q.Expand():
            parts = tuple(read_curvature(total, len(own.vector) + 1) for own in question.points)
            found = a.Curvatures(parts, levels_of(shares))
        case _:
            found = answer_of(request, total.rest(_slot(question)))
    total.close()
    return found


def _slot(question: q.Question) -> Slot:
    """Log likelihoods and counts come by the thousand, and do not grow with the columns' units."""
    return NARROW if isinstance(question, q.Weigh | q.Compare | q.Tabulate) else WIDE
