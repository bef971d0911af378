"""What a score's card needs from the sites: the patients at each total, and the rivals' figures."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...protocol.dialogue import Dialogue, Federation, together
from ...protocol.questions import CountTotals, Discriminate
from ...results.evidence.verdict import headline
from ...results.records import ModelRecord
from ...results.score_record import ScoreRecord, total_of
from ...sampling.blocks import Point
from ..posterior.inference import Allowance
from ..validation.corrected import shrunk_ranking


class Rival(NamedTuple):
    """The model that a score was made from."""

    record: ModelRecord
    point: Point
    has_seen_the_rows: bool


class Scoring(NamedTuple):
    record: ScoreRecord  # in an update, with the old rows' counts as far as they are kept
    allowance: Allowance | None = None
    # By the number of items: the best score, and the share of its gain that came by chance.
    sizes: Mapping[int, tuple[Point, float]] = {}
    rival: Rival | None = None


def counted(record: ScoreRecord, federation: Federation, point: Point) -> Dialogue[ScoreRecord]:
    """With these sites' rows added. The `point` is the score's model."""
    names = [x.name for x in federation.encoding.inputs]
    question = CountTotals(point, total_of(record.items, names), record.lowest, len(record.totals))
    total = (yield from federation.total(question, "evaluate")).values
    rows, observed = total + (np.array([record.rows, record.observed]) if record.rows else 0)
    return record.model_copy(
        update={"rows": rows.round(6).tolist(), "observed": observed.round(6).tolist()}
    )


def card(
    scoring: Scoring, federation: Federation, point: Point, rows: float
) -> Dialogue[ScoreRecord]:
    if not (rival := scoring.rival):
        return (yield from counted(scoring.record, federation, point))
    question = Discriminate((rival.point, *(own for own, _ in scoring.sizes.values())))
    record, total = yield from together(
        counted(scoring.record, federation, point), federation.total(question, "evaluate")
    )
    of_formula, *figures = (float(won / pairs) if pairs else None for won, pairs in total.values)
    if rival.has_seen_the_rows:
        of_formula = (headline(rival.record) or {}).get("value")
    by_size = {
        size: shrunk_ranking(value, max(1 - by_chance, 0), rows)
        for (size, (_, by_chance)), value in zip(scoring.sizes.items(), figures, strict=True)
        if value is not None
    }
    return record.model_copy(update={"by_size": by_size, "of_formula": of_formula})
