"""External validation: a stored model, unchanged, is judged on other rows."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...cautions import Caution, first_few
from ...errors import BFSRError
from ...formulas import tree
from ...formulas.parsing import columns_of, is_constant_name
from ...protocol.answers import Inspection
from ...protocol.dialogue import Ask, Dialogue, among, together
from ...protocol.questions import Describe, Inspect, Request
from ...protocol.secure.keys import FEWEST_SITES
from ...results.evidence.records import ValidationRecord
from ...results.model import Model, record_of
from ...results.records import ModelRecord
from ...setting_texts import as_options
from ...tables.encoding import ENTRY, EVENT, EXPOSURE, MISSING_LEVEL, WEIGHTS, Encoding
from ..coordinator import Study
from ..grouping import presented
from ..handshake.data_checks import with_imputation_of
from ..handshake.repeats import absorbed, repeats, runs_of
from ..handshake.stage import introduce
from ..handshake.subgroups import with_subgroups
from ..monitor import Monitor
from ..score import card
from ..update.stored import inherited
from ..validation.census import census
from ..validation.figures import scheme
from ..validation.patients import patients_table
from ..validation.predictors import as_printed, baseline_terms
from .stored import judge

_SECURE, _ACCEPT, _SUBGROUPS = "privacy.secure_sums", "data.accept", "validation.subgroups"
_ABOUT_FITTING = ("constant_column", "policy_refuses_input")  # warnings that are idle here


class Validating(Study):
    def __init__(
        self, model: Model, monitor: Monitor | None = None, settings: Mapping[str, Any] = {}
    ) -> None:
        if others := sorted(settings.keys() - {_SECURE, _ACCEPT, _SUBGROUPS}):
            raise BFSRError(
                f"A validation cannot change {others[0]}. It takes only {_ACCEPT}, {_SECURE} "
                f"and {_SUBGROUPS}."
            )
        self._old, self._insists = record_of(model), _SECURE in settings
        super().__init__(inherited(self._old, settings), monitor)
        self._used = {*columns_of(self._old.formulas[0].template)}

    def expect(self, sites: int, guarded: bool = False) -> None:
        """One or two sites can judge a model that was made under secure sums, without those."""
        self.is_secure &= self._insists or not 0 < sites < FEWEST_SITES
        super().expect(sites, guarded)

    @property
    def identity(self) -> str:
        return json.dumps(["validate", self._old.formulas[0].formula, *self._options()])

    def _options(self) -> list[str]:
        given: dict[str, Any] = {_SECURE: self._config.privacy.secure_sums} if self._insists else {}
        if accept := self._config.data.accept:
            given[_ACCEPT] = accept
        if subgroups := self._config.validation.subgroups:
            given[_SUBGROUPS] = subgroups
        return as_options(given)

    def _command(self) -> list[str]:
        return ["validate", "MODEL", "SITE_FILE...", *self._options()]

    def _stages(self) -> Dialogue[ModelRecord]:
        old, warnings = self._old, self._warnings
        self.monitor.report("Validation", 0, 1)
        whole = replace(old.encoding, sites=())
        question = Inspect(self._encoding(()), whole, absorbed(old.batches))
        seen: dict[str, Inspection] = yield Ask(Request(question), "fit")
        able = [site for site, own in seen.items() if not own.shortfall]
        if not able:
            site, own = next(iter(seen.items()))
            raise BFSRError(
                f"No site can take part. The policy of {site!r} asks for {own.shortfall}."
            )
        # Masks cancel only if every site takes part. Otherwise nothing is asked that needs them.
        sums = self.is_secure and len(able) == len(seen)
        overlap, maybe = yield from self._overlap(whole, seen)
        encoding = self._encoding(set.intersection(*({*seen[site].readable} for site in able)))
        can_count = sums or not self.is_secure
        meeting = introduce(encoding, old.family, Describe(), warnings, sums)
        met = yield from among(
            able, with_subgroups(meeting, encoding, old.family, self._config, can_count)
        )
        warnings[:] = with_imputation_of(old.formulas[0].template, warnings, met.sites, encoding)
        warnings[:] = [own for own in warnings if own.code not in _ABOUT_FITTING]
        unused = encoding.unused(self._used)
        self._settle(met.doubts(False, old), unused)
        warnings += maybe
        federation = met.federation(dict.fromkeys(able, 1.0), met.schema)
        counting = [among(able, census(federation, met))] if can_count else []
        answers, *counted = yield from together(judge(old, met.encoding, able, sums), *counting)
        score = old.score
        if score and can_count:
            point = as_printed(old.formulas[0], old.family, met.schema.inputs, ()).point
            score = yield from among(able, card.counted(score.faded(0), federation, point))
        reasons = {site: f"its policy asks for {own.shortfall}" for site, own in seen.items()}
        verdicts = reasons | {site: own.in_sample for site, own in answers.items()}
        note = "The model was judged as it is, on rows that had no part in making it."
        if overlap:
            note = f"{overlap} So these figures are not those of an external validation."
            warnings.append(Caution("training_rows", note))
        found = scheme(old.family, verdicts, "held-out", bool(overlap), note)
        kept = old.validation or ValidationRecord(
            in_sample=scheme(old.family, {}, "in-sample", True, ""),
            held_out=None,
            leave_site_out=None,
        )
        changes = {
            "validation": kept.model_copy(update={"external": found}),
            "score": score if can_count or not score else score.faded(0),
            "development_warnings": old.development_warnings if kept.external else old.warnings,
            "patients": patients_table(old.family, met, found, *counted),
            **presented(warnings, unused, [*seen]),
        }
        return old.model_copy(update=changes)

    def _overlap(
        self, whole: Encoding, seen: Mapping[str, Inspection]
    ) -> Dialogue[tuple[str, list[Caution]]]:
        """A sentence on training rows among the sites', and warnings where it may be chance."""
        old = self._old
        if old.given and not any(map(is_constant_name, old.formulas[0].values)):
            return "", []  # the formula has learnt nothing from them
        if holders := [site for site, own in seen.items() if own.repeats]:
            return _among_those_of(holders), []
        # Outlines need one more description, which is asked for only where the counts agree.
        counts = {site: own.rows for site, own in seen.items() if own.rows}
        runs = (run for run in runs_of(old.batches) if run[0].run_outline)
        known = {sum(batch.rows for batch in run) for run in runs}
        known |= {batch.all_rows for batch in old.batches if batch.outline}
        offered = {sum(counts.values()), *(() if self.is_secure else counts.values())}
        if not known & offered or (self.is_secure and len(counts) < len(seen)):
            return "", []
        met = yield from among(
            [*counts], introduce(whole, old.family, Describe(), [], self.is_secure)
        )
        found = list(repeats(old.batches, met.sites, met.exact))
        if holders := sorted({own.site for own in found if own.is_sure and own.site}):
            return _among_those_of(holders), []
        if any(own.is_sure for own in found):
            return "These are the rows that the model was fitted on.", []
        return "", [
            Caution(
                "training_rows",
                f"Site {own.site!r} has as many rows, with the same means, as {own.batch.site!r} "
                "had in training. That can be chance. If they are the same rows, these figures "
                "are not those of an external validation.",
            )
            for own in found
        ]

    def _encoding(self, readable: Collection[str]) -> Encoding:
        """The formula's columns, and the baseline's too if they are all readable.

        A gap in one of those is filled, so that it costs the formula no row. So is one in the
        formula's own, if the model knows how.
        """
        whole, old = self._old.encoding, self._old
        terms = baseline_terms(old.baseline, [x.name for x in whole.inputs]) if old.baseline else []
        others = [whole.inputs[i] for i in sorted(set().union(*map(tree.inputs, terms)))]
        others *= all(x.column in readable for x in others)
        places = [i for i, x in enumerate(whole.inputs) if x.name in self._used or x in others]
        inputs = []
        for i in places:
            if (x := whole.inputs[i]).name not in self._used and x.level != MISSING_LEVEL:
                x = replace(x, fill=old.inputs[i].mean)
            elif not (whole.imputation or whole.fills_predictions):
                x = replace(x, fill=None)
            inputs.append(x)
        columns = {x.column for x in inputs}
        optional = (own for own in whole.roles if own.key != WEIGHTS)
        roles = [
            r for r in optional if r.key in (ENTRY, EVENT, EXPOSURE) or r.variable.name in readable
        ]
        variables = tuple(own for own in whole.variables if own.name in columns)
        found = Encoding(whole.target, whole.classes, variables, tuple(inputs), tuple(roles))
        return replace(found, imputation=whole.imputation and whole.imputation.of_inputs(places))


def _among_those_of(sites: list[str]) -> str:
    named = first_few([repr(site) for site in sites], 3)
    return f"The model was fitted on rows that are among those of {named}."
