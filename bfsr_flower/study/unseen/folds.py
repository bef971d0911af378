"""Cross-validation of a whole study: it is repeated without each fold, which then judges it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...config import ValidationConfig
from ...errors import BFSRError
from ...formulas import symbolic
from ...formulas.linear import linear_parts
from ...formulas.tree import anonymous, inputs, labelled, operands
from ...protocol.answers import IN_SUMS_ONLY
from ...protocol.dialogue import Dialogue, among, together
from ...results.evidence.records import StabilityRecord
from ...results.records import ModelRecord, WarningRecord
from ...statistics.judging.performance import Performance
from ...tables.encoding import Encoding, Fold
from ..validation.figures import scheme
from .stored import judge

Repeat = Callable[[Fold | None], Dialogue[ModelRecord]]


class Outcome(NamedTuple):
    """Of one fold."""

    record: ModelRecord | str  # or why the study failed without it
    verdicts: Mapping[str, Performance | str]


def site_folds(rows: Mapping[str, int], count: int) -> list[list[str]]:
    """Of like numbers of rows: each site, from the largest on, joins the smallest fold."""
    if len(rows) < 2:
        raise BFSRError("validation.by=sites needs two sites. Set validation.by=rows.")
    folds: list[list[str]] = [[] for _ in range(min(count, len(rows)))]
    for site in sorted(rows, key=lambda site: -rows[site]):
        min(folds, key=lambda fold: sum(map(rows.__getitem__, fold))).append(site)
    return folds


def run_folds(
    repeat: Repeat, encoding: Encoding, rows: Mapping[str, int], config: ValidationConfig, seed: int
) -> Dialogue[list[Outcome]]:
    if config.by == "rows":
        folds = (Fold(number, config.folds, seed) for number in range(config.folds))
        return together(*(_one(repeat, encoding, fold, [*rows], [*rows]) for fold in folds))
    groups = site_folds(rows, config.folds)
    return together(
        *(_one(repeat, encoding, None, sorted(rows.keys() - {*own}), own) for own in groups)
    )


def _one(
    repeat: Repeat, encoding: Encoding, fold: Fold | None, fitting: list[str], judging: list[str]
) -> Dialogue[Outcome]:
    try:
        record = yield from among(fitting, repeat(fold))
    except BFSRError as error:
        return Outcome(str(error), dict.fromkeys(judging, "the study failed without its fold"))
    pairs = zip(encoding.inputs, record.encoding.inputs, strict=True)
    dropped_for = tuple(dict.fromkeys(x.column for x, fitted in pairs if x.fill != fitted.fill))
    encoding = replace(
        encoding, holdout=fold, imputation=record.encoding.imputation, dropped_for=dropped_for
    )
    answers = yield from judge(record, encoding, judging, record.secure_sums)
    return Outcome(record, {s: a.held_out if fold else a.in_sample for s, a in answers.items()})


def with_folds(record: ModelRecord, outcomes: Sequence[Outcome], by: str) -> ModelRecord:
    verdicts: dict[str, list[Performance] | str] = {}
    for site in sorted({site for outcome in outcomes for site in outcome.verdicts}):
        own = [outcome.verdicts[site] for outcome in outcomes if site in outcome.verdicts]
        verdicts[site] = [part for part in own if not isinstance(part, str)] or str(
            IN_SUMS_ONLY if IN_SUMS_ONLY in own else own[0]
        )
    what = "fit" if record.given else "search"
    note = (
        f"The whole {what} was repeated without each of {len(outcomes)} folds of {by}, and judged "
        "on that fold. The figures are those of the procedure, on somewhat fewer rows."
    )
    found = scheme(record.family, verdicts, "held-out", False, note)
    records = [own.record for own in outcomes if not isinstance(own.record, str)]
    assert record.validation
    changes = {
        "validation": record.validation.model_copy(update={"cross_validated": found}),
        "stability": _stability(records) if records and not record.given else record.stability,
        "warnings": record.warnings + _gaps(outcomes, found.withheld, by),
    }
    return record.model_copy(update=changes)


def _gaps(outcomes: Sequence[Outcome], withheld: Mapping[str, str], by: str) -> list[WarningRecord]:
    warnings = []
    if failures := [own.record for own in outcomes if isinstance(own.record, str)]:
        text = (
            f"The study failed without {len(failures)} of the {len(outcomes)} folds, which the "
            f"cross-validated figures leave out: {failures[0]}"
        )
        warnings.append(WarningRecord(code="fold_failed", text=text))
    elif withheld and by == "rows":
        text = (
            f"The cross-validated figures leave out {len(withheld)} of the sites, such as "
            f"{min(withheld)!r}. A fold there may be too small for its policy, so try fewer folds."
        )
        warnings.append(WarningRecord(code="nothing_held_out", text=text))
    return warnings


def _stability(records: Sequence[ModelRecord]) -> StabilityRecord:
    """A term counts as the same whatever its constants."""
    names, chosen, terms = records[0].names, Counter[str](), Counter[str]()
    for record in records:
        parts = linear_parts(tree := record.family.link.predictor(record.template))
        addends = [*parts.terms, *(operands(parts.fixed, "add") if parts.fixed else ())]
        bare = (labelled(anonymous(own)) for own in addends if inputs(own))
        chosen.update(names[i] for i in inputs(tree))
        terms.update(sorted({symbolic.template(own, names) for own in bare}))
    return StabilityRecord(
        inputs={
            name: chosen[name] / len(records) for name in sorted(names, key=lambda n: -chosen[n])
        },
        terms={term: count / len(records) for term, count in terms.most_common()},
        formulas=[record.formulas[0].formula for record in records],
    )
