"""Stage three: the sites judge the model, in one round trip, and no row moves."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from ..bayes.performance import Performance
from ..formulas.parsing import parse
from ..formulas.tree import Node, constant_names, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Predictor, Score, Validate, Validation
from ..results.predictive import thinned
from ..results.records import (
    AgreementRecord,
    BatchRecord,
    PosteriorRecord,
    SchemeRecord,
    ValidationRecord,
)
from ..search.intercepts import with_offsets
from ..search.problem import Candidate, Problem
from .agreement import compare_sites
from .figures import pooled_figures
from .inference import Inference
from .refits import MOST_SITES, Refit, Refitter

Verdicts = Mapping[str, Performance | str]


def validate(
    problem: Problem,
    inference: Inference,
    record: PosteriorRecord,
    batches: Sequence[BatchRecord],
    given: bool,
    trips: float,
) -> Dialogue[tuple[ValidationRecord, dict[str, AgreementRecord]]]:
    """Refits may use what is left of `trips`. Warnings go to the problem's."""
    federation, tree = problem.federation, parse(record.template, problem.schema.column)
    tree = with_constants(tree, [record.values[name] for name in constant_names(tree)])
    sizes = {batch.site: batch.rows for batch in batches if batch.update == problem.updates}
    leaves_out = bool(tree.free and (len(sizes) > 1 or problem.updates))
    largest = sorted(sizes, key=lambda site: -sizes[site])[: MOST_SITES * leaves_out]
    remembered = {batch.site for batch in batches if batch.update < problem.updates}
    refits = yield from Refitter(problem, inference, given).refit(largest, remembered, trips - 1)
    undecided = [o.formula for r in refits.values() if len(r.options) > 1 for o in r.options]
    question = Validate(
        model=_as_printed(problem, tree, record),
        refits=tuple(option for refit in refits.values() for option in refit.options),
        undecided=Score(tuple(undecided)),
        formula=tree,
        bend=given,
        likelihood=problem.likelihood,
    )
    answers: dict[str, Validation] = dict(
        zip(federation.sites, (yield from federation.ask(question, "evaluate")), strict=True)
    )
    note = "These rows were used in the fit, so the figures tend to flatter it."
    in_sample = {site: answer.in_sample for site, answer in answers.items()}
    held_out = left_out = None
    if any(batch.rows_held_out for batch in batches if batch.update == problem.updates):
        held_out = _held_out(problem, {site: answer.held_out for site, answer in answers.items()})
    if leaves_out:
        verdicts: dict[str, Performance | str] = dict.fromkeys(
            answers, f"only the {MOST_SITES} largest sites are left out"
        )
        verdicts |= dict.fromkeys(largest, "the other sites do not determine every constant")
        for site, refit in refits.items():
            verdicts[site] = answers[site].refits[_best(problem, refit, undecided, answers)]
        choosers = {batch.site for batch in batches if not (given or batch.update)}
        left_out = _left_out(problem, verdicts, refits, bool(choosers & refits.keys()))
    validation = ValidationRecord(
        in_sample=_scheme(problem, in_sample, "in-sample", True, note),
        held_out=held_out,
        leave_site_out=left_out,
    )
    estimates = {site: answer.estimates for site, answer in answers.items() if answer.estimates}
    return validation, compare_sites(problem, tree, estimates, sizes)


def _as_printed(problem: Problem, tree: Node, record: PosteriorRecord) -> Predictor:
    """The model as `predict` applies it to each site."""
    offsets = [record.site_offsets[site] for site in problem.federation.encoding.sites]
    columns = [record.draws[name] for name in constant_names(tree)]
    columns += [offset.draws for offset in offsets]
    draws = np.empty((0, len(columns) + 1))
    if "sigma" in record.draws:
        draws = thinned(np.column_stack([*columns, np.log(record.draws["sigma"])]))
    whole = with_offsets(Candidate(tree, 0.0, 0.0), problem, [offset.value for offset in offsets])
    return Predictor(whole.tree, draws)


def _best(
    problem: Problem, refit: Refit, scored: list[Node], answers: Mapping[str, Validation]
) -> int:
    """The option that fits the other sites best. The site that was left out has no say."""
    if len(refit.options) == 1:
        return 0
    places, misfits = [scored.index(o.formula) for o in refit.options], np.zeros(len(refit.options))
    for (site, answer), power in zip(answers.items(), problem.federation.powers, strict=True):
        if site != refit.options[0].left_out:
            scores = answer.undecided
            misfits += np.where(scores.defined, power * scores.rss, np.inf)[places]
    return int(misfits.argmin())


def _held_out(problem: Problem, verdicts: Verdicts) -> SchemeRecord:
    for site, own in verdicts.items():
        if not isinstance(own, str) and own.rows_undefined:
            problem.warnings.append(
                f"The formula is undefined on {own.rows_undefined} held-out rows of {site!r}, "
                "which the held-out figures leave out."
            )
    note = "These rows had no part in choosing the formula or in fitting its constants."
    return _scheme(problem, verdicts, "held-out", False, note)


def _left_out(
    problem: Problem, verdicts: Verdicts, refits: Mapping[str, Refit], optimistic: bool
) -> SchemeRecord:
    note = "Each site is predicted with the constants refitted without its rows."
    if problem.updates:
        note = "Each site's new rows are predicted with the constants refitted without them."
    if optimistic:
        note += " This is optimistic, since the site helped to choose the formula's structure."
    if rough := [repr(site) for site, refit in refits.items() if not refit.settled]:
        note += f" The refit without {' and that without '.join(rough[:3])}"
        note += (
            f", like {len(rough) - 3} more," * (len(rough) > 3) + " stopped short of the optimum."
        )
    return _scheme(problem, verdicts, "held-out", optimistic, note)


def _scheme(
    problem: Problem,
    verdicts: Verdicts,
    label: Literal["in-sample", "held-out"],
    optimistic: bool,
    note: str,
) -> SchemeRecord:
    given = {site: own for site, own in verdicts.items() if not isinstance(own, str)}
    binary = problem.schema.binary
    return SchemeRecord(
        label=label,
        optimistic=optimistic,
        note=note,
        overall=pooled_figures(list(given.values()), binary) if given else None,
        sites={site: pooled_figures([own], binary) for site, own in given.items()},
        withheld={site: own for site, own in verdicts.items() if isinstance(own, str)},
    )
