"""A draft of a paper's paragraph on statistical methods, from what a run did. It is plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...config import flatten
from ...phrases import in_words
from ...setting_texts import setting_text
from ...tables.encoding import ENTRY, EVENT, EXPOSURE, GROUP, MISSING_LEVEL, WEIGHTS
from ..evidence import verdict
from ..evidence.records import SchemeRecord
from ..evidence.sample_size import sample_size_text
from ..records import ModelRecord, RunRecord
from .overview import counted, updates

Settings = Mapping[str, Any]
_MODELS = {  # by family
    "gaussian": "a regression with normal errors",
    "student_t": "a regression with Student's t errors",
    "lognormal": "a lognormal regression",
    "gamma": "a gamma regression",
    "proportional": "a regression with normal errors that have an additive and a proportional part",
    "poisson": "a Poisson regression",
    "negative_binomial": "a negative binomial regression",
    "bernoulli": "a logistic regression",
    "ordinal": "a proportional odds regression",
    "survival": "a proportional hazards regression with a piecewise constant baseline hazard",
}
_SEARCHES = {  # by method
    "exact": "The search was guided by a flexible ridge regression, and scored formulas by the "
    "Bayesian information criterion on all sites' rows, with a penalty for size.",
    "paper": "The search was by genetic programming, and fused the sites' own fits.",
    "mean_shift": "The search was by genetic programming, and fused the sites' fits by mean shift.",
    "multi_objective": "The search kept the formulas that no other beat at every site.",
}
_SAMPLERS = {
    "smc": "sequential Monte Carlo from site to site",
    "nuts": "the No-U-Turn sampler",
    "hmc": "Hamiltonian Monte Carlo",
    "metropolis": "the Metropolis sampler",
}
_LIMITS = {"limit": "the limit", "half": "half the limit", "root_two": "the limit over √2"}
_STEERING = {
    "search.required": "The formula had to hold {}.",
    "search.terms": "The formula had to hold the terms {}.",
    "search.guesses": "The search started from {}.",
    "search.increasing": "The prediction had to rise with {}.",
    "search.decreasing": "The prediction had to fall with {}.",
}
_ROLES = {
    ENTRY: "Each row was at risk from the time in {}.",
    EXPOSURE: "The logarithm of {} was an offset.",
    WEIGHTS: "Rows were weighted by {}.",
    GROUP: "Rows with the same {} counted as one patient.",
}
_MEASURES = {
    "r2": "R²",
    "rmse": "the root mean squared error",
    "coverage_95": "the coverage of prediction intervals",
    "auc": "the area under the ROC curve within sites",
    "concordance": "the concordance index within sites",
    "log_loss": "the log loss",
    "brier": "the Brier score",
    "calibration_slope": "the calibration slope",
    "calibration_intercept": "calibration in the large",
}


def methods(record: ModelRecord, run: RunRecord | None, summary: Mapping[str, Any]) -> str:
    """After an external validation it covers that alone."""
    settings, schemes = dict(flatten(record.settings)), verdict.schemes_of(record.validation)
    if external := schemes.get("external"):
        sentences = [*_external(record, external), *_measures(record, {"external": external})]
    else:
        sentences = [*_data(record, settings), *_missing(record, settings)]
        sentences += [sample_size_text(summary["sample_size"]), *_model(record, settings)]
        sentences += [*_posterior(record, settings), *_validation(record, settings, schemes)]
        sentences += _measures(record, schemes)
    version = f" {run.versions['bfsr-flower']}" if run and "bfsr-flower" in run.versions else ""
    seed = "" if external else f", with the seed {settings.get('seed')}"
    return " ".join(filter(None, [*sentences, f"The software was bfsr-flower{version}{seed}."]))


def _subject(record: ModelRecord) -> str:
    return record.worded(record.words.subject)


def _rows(record: ModelRecord, rows: int) -> str:
    return counted(rows, "row" if record.encoding.role(GROUP) else "patient")


def _external(record: ModelRecord, scheme: SchemeRecord) -> Iterator[str]:
    rows = _rows(record, scheme.overall.rows if scheme.overall else 0)
    yield (
        f"We validated a formula for {_subject(record)}, unchanged, on {rows} at "
        f"{counted(scheme.judges, 'site')}. Only aggregates of their rows were used."
    )
    if scheme.optimistic:
        yield scheme.note
    yield from _dropped(record)
    if record.patients and any(record.patients.overall.imputed):
        yield "A missing input was replaced by its mean in the development data."


def _data(record: ModelRecord, settings: Settings) -> Iterator[str]:
    rows = _rows(record, sum(site.rows for site in record.sites))
    yield (
        f"We developed a formula for {_subject(record)} on {rows} at "
        f"{counted(len(record.sites), 'site')}. The analysis was federated, and used only "
        "aggregates of each site's rows."
    )
    if record.secure_sums:
        yield "The fit used secure sums, which hide each site's part in a total."
    if last := updates(record):
        added = sum(batch.rows for batch in record.batches if batch.update == last)
        yield (
            f"An earlier model was updated {'once' if last == 1 else f'{last} times'}, lastly with "
            f"{_rows(record, added)}: its constants were fitted anew, with the earlier rows "
            "represented by a quadratic summary of their likelihood. The counts of excluded rows "
            "and the performance figures are those of the last update."
        )
        if (kept := settings.get("update.forgetting", 1)) < 1:
            yield f"The earlier rows were weighted by {kept:g}."
    names = [own.name for own in record.encoding.variables]
    if names and not record.given:
        yield f"The candidate predictors were {in_words(names)}."


def _dropped(record: ModelRecord) -> Iterator[str]:
    if flow := record.patients and record.patients.flow:
        reasons = {
            "without an outcome": flow.no_outcome,
            "with a missing value": flow.missing_values,
            "with a weight of zero": flow.zero_weight,
        }
        if dropped := [f"{rows:,} {reason}" for reason, rows in reasons.items() if rows]:
            yield f"Of {counted(flow.in_files, 'row')}, we excluded {in_words(dropped)}."


def _missing(record: ModelRecord, settings: Settings) -> Iterator[str]:
    yield from _dropped(record)
    if imputed := sorted({name for batch in record.batches for name in batch.imputed}):
        if record.encoding.imputation:
            yield (
                f"Missing values of {in_words(imputed)} were multiply imputed by chained "
                "equations, which held the outcome, the other predictors and a random intercept "
                "for each site. Variances were combined by Rubin's rules. Performance was assessed "
                "with each missing value filled from the model's other predictors, without the "
                "outcome."
            )
        else:
            yield f"Missing values of {in_words(imputed)} were replaced by the pooled mean."
    if not record.given and any(x.level == MISSING_LEVEL for x in record.encoding.inputs):
        yield "Whether a value was missing was itself a candidate predictor."
    if limit := _LIMITS.get(settings.get("data.detection_limits", "")):
        yield f"A value below a detection limit counted as {limit}."


def _model(record: ModelRecord, settings: Settings) -> Iterator[str]:
    family, chosen = record.family, record.formulas[0]
    model = _MODELS.get(family.name, f"a regression with the likelihood {family.name}")
    if len(family.links) > 1:
        model += f" and the {family.link_name} link"
    if event := record.encoding.role(EVENT):
        model += f", of the columns {record.target} and {event.name}"
    is_chosen = any(own.code == "family_chosen" for own in record.warnings)
    yield f"The model was {model}{', which was chosen from the data' * is_chosen}."
    for key, sentence in _ROLES.items():
        if column := record.encoding.role(key):
            yield sentence.format(column.name)
    if chosen.memory and chosen.memory.patients:
        yield "The intervals were sandwich intervals."
    if competing := record.stored_encoding.event_classes[1:-1]:
        yield (
            f"Other events ({in_words([*competing])}) competed with it, so the hazard was Fine and "
            "Gray's subdistribution hazard, and the risk the cumulative incidence."
        )
    if family.is_stratified:
        yield "The baseline hazard was stratified by site."
    elif record.encoding.sites:
        is_automatic = settings.get("model.site_intercepts") is not True
        yield f"Each site had a random intercept{', since a test found one needed' * is_automatic}."
    if chosen.site_noise:
        yield "Each site had a noise level of its own."
    if record.score:
        yield (
            f"It was a score of {counted(len(record.score.items), 'item')}. Items, round "
            "thresholds and whole points were chosen together by penalised likelihood, and the "
            "worth of a point was shrunk to allow for that choice."
        )
        return
    if record.given:
        yield f"The formula was specified as {chosen.template}."
        return
    yield "Its predictors and their functional form were selected by symbolic regression."
    yield _SEARCHES.get(settings.get("method", ""), "")
    if operators := settings.get("search.operators"):
        yield f"The operators were {' '.join(operators)}."
    if settings.get("search.form") == "additive":
        yield "No term could hold more than one predictor."
    for key, sentence in _STEERING.items():
        if items := settings.get(key):
            yield sentence.format(in_words(items))


def _posterior(record: ModelRecord, settings: Settings) -> Iterator[str]:
    chosen, name = record.formulas[0], settings.get("posterior.sampler", "")
    if not chosen.values:
        return
    sampler = _SAMPLERS.get(name, name) if "r_hat" in chosen.diagnostics else "Laplace's method"
    if "pareto_k" in chosen.diagnostics:
        sampler = f"{sampler} followed by importance sampling"
    yield f"The 95% credible intervals came from {chosen.count:,} posterior draws, by {sampler}."
    for key, title in ("posterior.priors", "priors"), ("posterior.bounds", "bounds"):
        if given := settings.get(key):
            yield f"The {title} that we set were {setting_text(key, given)}."


def _validation(
    record: ModelRecord, settings: Settings, schemes: Mapping[str, SchemeRecord]
) -> Iterator[str]:
    is_searched = not (record.given or updates(record))
    allowance = ", which counted the search, and the intervals were widened for that search"
    sentences = {
        "held_out": f"Each site held out a random {settings.get('validation.fraction', 0):.0%} of "
        "its patients for validation.",
        "cross_validated": f"The whole {'fit' if record.given else 'search'} was cross-validated, "
        f"in {settings.get('validation.folds')} folds of {settings.get('validation.by')}.",
        "corrected": "The apparent performance was corrected for optimism by the effective number "
        f"of parameters{allowance * is_searched}.",
        "leave_site_out": "Each site was also left out in turn, and predicted with the constants "
        f"refitted on the others{', though it had helped to choose the formula' * is_searched}.",
    }
    yield from (text for key, text in sentences.items() if key in schemes and schemes[key].overall)
    if all(own.optimistic for own in schemes.values()):
        yield "No performance figure was corrected for optimism."


def _measures(record: ModelRecord, schemes: Mapping[str, SchemeRecord]) -> Iterator[str]:
    every = [own for s in schemes.values() for own in (s.overall, *s.sites.values()) if own]
    used = [text for n, text in _MEASURES.items() if any(getattr(f, n) is not None for f in every)]
    if any(own.calibration_curve for own in schemes.values()):
        used.append("a calibration plot")
    if any(own.decision_curve for own in schemes.values()):
        used.append("a decision curve")
    if used:
        yield f"Performance was measured by {in_words(used)}."
    if any(own.between_sites for own in schemes.values()):
        yield "Its variation between sites was summarised by random-effects meta-analysis."
    if groups := [*dict.fromkeys(name for own in schemes.values() for name in own.subgroups)]:
        yield f"It was also measured in the subgroups {'; '.join(groups)}."
    if any(own.baseline for own in schemes.values()):
        yield "The formula was compared with a regression on all candidate predictors."
