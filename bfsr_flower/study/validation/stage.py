"""The sites judge the model, in one round trip after any refits, and no row moves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...fitting.problem import Problem
from ...fitting.ratios import without_ratios
from ...formulas.linear import with_free_weights
from ...formulas.parsing import is_constant_name
from ...protocol.dialogue import Dialogue, called, together
from ...protocol.figures import KINDS
from ...protocol.questions import Validate
from ...results.evidence import records
from ...results.records import BatchRecord, PosteriorRecord, ProfileRecord
from ...statistics.judging.performance import Performance
from ..posterior.inference import Inference
from .agreement import compare_sites
from .baseline import Baseline
from .calibration import check_calibration
from .confounding import check_confounding, split_by_site
from .figures import scheme
from .predictors import as_printed, baseline_point, own_widths
from .profile import pooled_profile, profile_columns
from .refits import MOST_SITES, Fitted, is_exact, largest_sites, near_refits
from .survival import over_time, risk_cuts
from .verdicts import verdicts_on

Verdicts = Mapping[str, Performance | str]


class Judgement(NamedTuple):
    validation: records.ValidationRecord
    agreement: dict[str, records.AgreementRecord]
    survival: records.SurvivalRecord | None
    profile: ProfileRecord | None


def validate(
    problem: Problem,
    inference: Inference,
    formulas: Sequence[PosteriorRecord],
    batches: Sequence[BatchRecord],
    given: bool,
    earlier: ProfileRecord | None,
    baseline: Baseline,
) -> Dialogue[Judgement]:
    """Warnings go to the problem's. In an update, `earlier` is the profile of the old rows."""
    encoded = problem.schema.inputs, problem.federation.encoding.sites
    model = as_printed(record := formulas[0], problem.family, *encoded)
    model = replace(model, baseline=baseline_point(baseline.record, *encoded))
    tree = model.point.formula
    sizes = {batch.site: batch.rows for batch in batches if batch.update == problem.updates}
    largest = largest_sites(sizes) if tree.free and (len(sizes) > 1 or problem.updates) else ()
    whole = inference.sites or inference.measured
    refits, others = yield from together(
        near_refits(problem, Fitted(inference.candidate, whole, is_searched=not given), largest),
        near_refits(problem, baseline.fitted, largest),
    )
    cuts = (yield from risk_cuts(problem, tree)) if problem.family.is_timed else ()
    widths = own_widths(record)
    columns = earlier.columns if earlier else []
    if not problem.updates:
        columns = profile_columns(problem, formulas)
    question = Validate(model, (*refits, *others), given, cuts, widths)
    answers, split, profile = yield from together(
        verdicts_on(question, problem.federation, problem.federation.is_secure, KINDS),
        split_by_site(problem, model.point.of(with_free_weights(tree))),
        pooled_profile(problem, columns, earlier),
    )

    note = "These rows were used in the fit, so the figures tend to flatter it."
    if not (flatters := not given or any(map(is_constant_name, record.values))):
        note = "The formula was given and has no free constant, so these rows do not flatter it."
    in_sample = {site: answer.in_sample for site, answer in answers.items()}
    held_out = left_out = None
    if any(batch.rows_held_out for batch in batches if batch.update == problem.updates):
        held_out = _held_out(problem, {site: answer.held_out for site, answer in answers.items()})
    if largest:
        verdicts = {site: answer.left_out for site, answer in answers.items()}
        reason = f"only the {MOST_SITES} largest sites are left out"
        verdicts |= dict.fromkeys(sizes.keys() - {*largest}, reason)
        choosers = {batch.site for batch in batches if not (given or batch.update)}
        is_withheld = any(answer.is_withheld for answer in answers.values())
        is_rough = is_withheld and not is_exact(problem, inference.candidate)
        left_out = _left_out(problem, verdicts, not choosers.isdisjoint(largest), is_rough)
    validation = records.ValidationRecord(
        in_sample=scheme(problem.family, in_sample, "in-sample", flatters, note),
        held_out=held_out,
        leave_site_out=left_out,
    )
    estimates = {site: answer.estimates for site, answer in answers.items() if answer.estimates}
    additive = without_ratios(tree) if inference.candidate.ratios else tree
    agreement = compare_sites(problem, additive, estimates, sizes)
    if split and tree.free:
        check_confounding(problem, split, estimates)
    figures = {site: own for site, own in in_sample.items() if not isinstance(own, str)}
    check_calibration(problem, figures, bool(widths))
    timed = [answer.over_time for answer in answers.values() if answer.over_time]
    survival = over_time(problem, tree, timed) if timed else None
    return Judgement(validation, agreement, survival, profile)


def _held_out(problem: Problem, verdicts: Verdicts) -> records.SchemeRecord:
    for site, own in verdicts.items():
        if not isinstance(own, str) and own.rows_undefined:
            problem.warn(
                "undefined_rows",
                f"The formula is undefined on {own.rows_undefined} held-out rows of "
                f"{called(site)}, which the held-out figures leave out.",
            )
    note = "These rows had no part in choosing the formula or in fitting its constants."
    return scheme(problem.family, verdicts, "held-out", False, note)


def _left_out(
    problem: Problem, verdicts: Verdicts, optimistic: bool, is_rough: bool
) -> records.SchemeRecord:
    note = "Each site is predicted with the constants refitted without its rows."
    if problem.updates:
        note = "Each site's new rows are predicted with the constants refitted without them."
    if optimistic:
        note += " This is optimistic, since the site helped to choose the formula's structure."
    if is_rough:
        note += " Where figures are withheld a refit is one step, which flatters unlike sites."
    return scheme(problem.family, verdicts, "held-out", optimistic, note)
