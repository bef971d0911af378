"""A study that makes a score, for the outcome and from the inputs of a fitted model."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...config import flatten
from ...errors import BFSRError
from ...families.numeric import NumericFamily
from ...fitting.problem import BLUR, Findings, Problem
from ...fitting.site_effects import obstacle_to_effects, with_site_effects
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Describe, Subject
from ...results.model import Model, record_of
from ...results.records import ModelRecord
from ...results.score_record import ScoreRecord
from ...search import DEFAULT_METHOD, METHODS
from ...search.points.items import possible_items
from ...search.points.optimism import repeated
from ...setting_texts import as_options
from ..coordinator import Groundwork, Modelling
from ..fit import under_policies
from ..handshake.repeats import absorbed, repeats
from ..handshake.stage import Introductions, check_can_fit, held_out_share, introduce
from ..handshake.subgroups import with_subgroups
from ..imputation import Imputer
from ..monitor import Monitor
from ..posterior.inference import Allowance
from ..update.stored import CHANGEABLE, inherited
from ..validation.predictors import as_printed
from .board import Board
from .card import Rival, Scoring

MOST_ITEMS = 20
_SETTINGS = tuple(key for key in CHANGEABLE if key != "update.forgetting")


class Pointing(Modelling):
    subject = Subject(searching=True)

    def __init__(
        self, model: Model, items: int, settings: Mapping[str, Any], monitor: Monitor | None = None
    ) -> None:
        self._old, self._most = record_of(model), items
        if isinstance(self._old.family, NumericFamily):
            raise BFSRError(
                f"A score needs a yes/no outcome, a grade or a survival time, and "
                f"{self._old.target!r} is a number. Fit a model of one of those first."
            )
        if not (isinstance(items, int | np.integer) and 1 <= items <= MOST_ITEMS):
            raise BFSRError(f"A score has from 1 to {MOST_ITEMS} items, and not {items!r}.")
        if others := sorted(settings.keys() - {*_SETTINGS}):
            raise BFSRError(f"A score cannot change {others[0]}. It takes {', '.join(_SETTINGS)}.")
        # The rows are mostly the model's own, so what was accepted of them stays accepted.
        usual = {"data.accept": self._old.settings.get("data", {}).get("accept", ())}
        usual["posterior.sampler"] = "laplace"
        super().__init__(inherited(self._old, usual | dict(settings)), monitor)
        self._directions = self._old.directions
        if holdout := held_out_share(self._config):
            self.subject = Subject(True, "", (holdout,))

    @property
    def identity(self) -> str:
        return json.dumps(["score", self._old.formulas[0].formula, int(self._most), self._settings])

    def _command(self) -> list[str]:
        settings = {k: v for k, v in flatten(self._config.model_dump()) if k in _SETTINGS}
        return ["score", "MODEL", "SITE_FILE...", f"--items={self._most}", *as_options(settings)]

    def _stages(self) -> Dialogue[ModelRecord]:
        return self._model(self._prepare())

    def _meet(self) -> Dialogue[tuple[Introductions, Problem]]:
        old, config = self._old, self._config
        encoding = replace(old.encoding, sites=(), holdout=held_out_share(config))
        question = Describe(absorbed(old.batches))
        meeting = introduce(encoding, old.family, question, self._warnings, self.is_secure)
        met = yield from with_subgroups(meeting, encoding, old.family, config)
        self._settle(met.doubts(True))
        check_can_fit(met, self._warnings)
        federation = met.federation(dict.fromkeys(met.sites, 1.0), met.schema)
        if not (encoding.imputation and _is_imputed(met)):
            federation = yield from Imputer(met, met.schema).fitted(federation)
        problem = Problem(
            federation,
            met.schema,
            config.search,
            config.seed,
            warnings=self._warnings,
            needs_sandwich=met.needs_sandwich,
            incomplete_rows=met.incomplete_rows,
            recorded=dict(enumerate(met.recorded.tolist())),
        )
        problem = under_policies(problem, met, searching=False)
        if any(site.is_limited for site in met.sites.values()):
            problem = problem.with_blur(BLUR)
        if old.encoding.sites and not obstacle_to_effects([*met.sites]):
            problem = with_site_effects(problem, [*met.sites])
        return met, problem

    def _prepare(self) -> Dialogue[Groundwork]:
        met, problem = yield from self._meet()
        self._introduced, old = time.perf_counter(), self._old
        formula = as_printed(old.formulas[0], old.family, problem.schema.inputs, ()).point
        items = possible_items(problem.schema, met.encoding, problem.varying)
        self.monitor.report("Score", 0, 2)
        first = yield from Board.at(problem, items, formula)
        by_size = first.landscape.search(self._most)
        self.monitor.report("Score", 1, 2)
        # The rows are weighted anew, as the best score so far predicts them.
        board = yield from Board.at(problem, items, first.point(by_size[-1][0]))
        again = board.landscape.search(self._most, (own[0] for own in by_size))
        found = repeated(board.landscape, [own[0] for own in again])
        spread = old.formulas[0].site_sd.value if problem.effects and old.formulas[0].site_sd else 0
        finalists = [*dict.fromkeys([*again[-1], *by_size[-1]])]
        score, candidate = yield from board.fitted(finalists, found.constants[-1], spread)
        sizes = {
            size: (first.point(own), worth / first.landscape.gain(own))
            for size, ((own, *_), worth) in enumerate(zip(by_size, found.constants, strict=True), 1)
            if len(own.items) == size < len(score.items)
        }
        gain = board.landscape.gain(score)
        scoring = Scoring(
            ScoreRecord(items=board.records(score), formula=old.formulas[0].formula),
            Allowance(found.constants[-1], gain, lambda: board.stability(score, found)),
            sizes | {len(score.items): (candidate.point, found.constants[-1] / gain)},
            Rival(old, formula, _has_seen(old, met)),
        )
        return Groundwork(
            problem,
            METHODS[DEFAULT_METHOD],
            Findings([candidate], []),
            met.site_records(),
            met.batch_records(0, problem.federation.powers.values()),
            False,
            met,
            rare_levels=old.rare_levels,
            scoring=scoring,
        )


def _is_imputed(met: Introductions) -> bool:
    """Whether the stored imputation model has every column with gaps."""
    every, model = met.encoding.inputs, met.encoding.imputation
    known = {every[own.input].column for own in model.regressions} if model else set()
    return {x.column for x, share in zip(every, met.recorded, strict=True) if share < 1} <= known


def _has_seen(old: ModelRecord, met: Introductions) -> bool:
    """Whether the model may have been fitted on these rows. The same numbers of rows will do."""
    sizes = sorted(site.rows + site.rows_held_out for site in met.sites.values())
    is_alike = sizes == sorted(batch.all_rows for batch in old.batches)
    return is_alike or any(repeats(old.batches, met.sites, met.exact))
