"""A stored model as the starting point of an update."""

from dataclasses import replace

import numpy as np

from ..bayes.memory import Memory
from ..errors import BFSRError
from ..formulas.parsing import parse
from ..formulas.tree import parameters, with_constants
from ..results.records import ModelRecord
from ..search.intercepts import with_offsets
from ..search.problem import Candidate, Problem
from ..tables.schema import Schema


def stored_schema(old: ModelRecord) -> Schema:
    figures = np.reshape([(c.mean, c.spread, c.low, c.high) for c in old.inputs], (-1, 4))
    return Schema(
        inputs=tuple(column.name for column in old.inputs),
        target=old.target,
        rows=sum(batch.rows * batch.power * batch.retained for batch in old.batches),
        means=figures[:, 0],
        spreads=figures[:, 1],
        lows=figures[:, 2],
        highs=figures[:, 3],
        target_mean=old.target_mean,
        target_spread=old.target_spread,
        binary=bool(old.encoding.classes),
    )


def stored_candidates(old: ModelRecord, stored: Schema, problem: Problem) -> list[Candidate]:
    """Each formula with its memory. A new site's offset starts at zero, and is unknown."""
    candidates, new_sites = [], stored.sites - len(old.encoding.sites)
    for record in old.formulas:
        if not (memory := record.memory):
            continue
        tree = parse(record.template, stored.column)
        count = len(parameters(tree))
        if count + len(record.site_offsets) != len(memory.estimate):
            raise BFSRError("The model is damaged: a template and its memory do not agree.")
        tree = with_constants(tree, memory.estimate[:count])
        candidate = Candidate(tree, 0.0, 0.0, -2 * record.log_prior, priors=record.priors)
        if stored.sites:
            candidate = with_offsets(candidate, problem, memory.estimate[count:])
        summary = np.insert(np.array(memory.summary), np.full(new_sites, -1), 0, axis=1)
        remembered = Memory(candidate.tree, summary, memory.weight, memory.kurtosis, stored.anchors)
        candidates.append(replace(candidate, memory=remembered))
    if not candidates:
        raise BFSRError("This model holds no memory of its rows, so it cannot be updated.")
    return candidates
