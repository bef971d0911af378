"""The first screen: what the model is and how well it does, for a reader who is no statistician."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...cautions import first_few
from ...families.numeric import NumericFamily
from ...families.ordinal import Ordinal
from ...phrases import in_words
from ...tables.cells import level_key
from ...tables.encoding import EXPOSURE, GROUP
from ..evidence import verdict
from ..evidence.records import FIGURE_TITLES, SCHEME_TITLES, SchemeRecord
from ..evidence.verdict import CHANCE, FEWEST_ROWS, figure_text
from ..fields import Field
from ..records import ModelRecord
from ..rounding import short

_JUDGED_ON = {
    "in_sample": "the {rows} that it was fitted to",
    "leave_site_out": "{rows}, with each site left out of the fit in turn",
    "corrected": "the {rows} that it was fitted to, less what it gained from having seen them",
    "held_out": "{rows} that were kept out of the fit",
    "cross_validated": "{rows}, by cross-validation, of the method and not this very formula",
    "external": "{rows} at the validating sites",
}
_RANKINGS = {  # by family
    "bernoulli": "one with the outcome and one without, it gives the higher risk to the first",
    "ordinal": "with different grades, it picks the one with the higher grade",
    "survival": "it gives the higher risk to the one who has the event sooner",
}
_MOST_NAMED = 6  # sites
_EXACT = 1e-9  # of the outcome's SD: a smaller error is that of the arithmetic


class Line(NamedTuple):
    title: str
    text: str
    alert: bool = False


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _noun(record: ModelRecord) -> str:
    """For a row. A measurement need not be a patient's, and with visits a patient has several."""
    is_patient = not isinstance(record.family, NumericFamily) and not record.encoding.role(GROUP)
    return "patient" if is_patient else "row"


def updates(record: ModelRecord) -> int:
    return max(batch.update for batch in record.batches)


def _newest_sites(record: ModelRecord) -> str:
    last = updates(record)
    return first_few((repr(b.site) for b in record.batches if b.update == last), _MOST_NAMED)


def heading(record: ModelRecord, is_external: bool) -> str:
    start = "External validation of a" if is_external else "An updated" if updates(record) else "A"
    kind = "score" if record.score else "formula"
    return f"{start} {kind} for {record.worded(record.words.subject)}"


def origin(record: ModelRecord, external: SchemeRecord | None) -> str:
    noun, rows = _noun(record), sum(site.rows for site in record.sites)
    study = f"{counted(rows, noun)} at {counted(len(record.sites), 'site')}"
    if external:
        sites = counted(external.judges + len(external.withheld), "site")
        return f"The model was developed on {study}. It is tested here, unchanged, at {sites}."
    if last := updates(record):
        added = sum(batch.rows for batch in record.batches if batch.update == last)
        renewed = (
            "The points were kept, and the risks renewed."
            if record.score
            else "The constants were fitted anew."
        )
        text = (
            f"This is update {last} of an earlier model. It adds {counted(added, noun)} from "
            f"{_newest_sites(record)}, which makes {study}. {renewed}"
        )
    elif record.given:
        text = f"The formula was given, and its constants were fitted to {study}."
    else:
        text = f"A search found the {'score' if record.score else 'formula'} from {study}."
    hidden = " It was fitted on secure sums, which hide each site's part in a total."
    return text + hidden * record.secure_sums


def predicts(record: ModelRecord, fields: Sequence[Field]) -> str:
    family, target = record.family, record.target
    needs = [own.variable.name for own in fields if not own.only_absence_counts]
    needs += (
        f"whether {own.variable.name} is missing" for own in fields if own.only_absence_counts
    )
    source = f"from {in_words(needs) or 'no input'}"
    if isinstance(family, Ordinal):
        grades = ", ".join(record.encoding.classes)
        return (
            f"The chance of each grade of {target}, {source}. From low to high they are {grades}."
        )
    if isinstance(family, NumericFamily):
        kind = "count" if family.is_count else "value"
        exposure = record.encoding.role(EXPOSURE)
        over = f", in proportion to {exposure.name}" if exposure else ""
        return f"The expected {kind} of {target}{over}, {source}."
    text = f"{record.worded(record.words.label)}, {source}."
    if family.is_timed and not record.time_unit:
        text += f" Time is in the unit of the column {target!r}."
    return text


def _skill(scheme: SchemeRecord, name: str, record: ModelRecord) -> Line:
    assert scheme.overall
    target = record.target
    if (value := getattr(scheme.overall, name)) is None:
        return Line("How well", f"These rows do not determine {verdict.title_of(name)}.")
    figure, poor = verdict.with_interval(scheme.overall, name), value <= CHANCE[name]
    share = f"{value:.0%}" if value < 0.995 else "over 99%"
    if ranking := _RANKINGS.get(record.family.name):
        pair = f"two {_noun(record)}s" + " at one site" * (scheme.judges > 1)
        text = f"Of {pair}, {ranking} {share} of the time ({figure}). Chance is 50%."
    elif poor:
        text = f"It predicts {target} no better than these rows' own average does ({figure})."
    else:
        text = f"It explains {share} of the variation in {target} ({figure})."
    return Line("How well", text, poor)


def grade_scores(record: ModelRecord) -> str:
    """How grades count in an average, unless they are those numbers themselves."""
    if not isinstance(family := record.family, Ordinal):
        return ""
    pairs = [
        (x, f"{score:g}") for x, score in zip(record.encoding.classes, family.scores, strict=True)
    ]
    if all(level_key(level) == score for level, score in pairs):
        return ""
    return ", counting " + in_words([f"{level} as {score}" for level, score in pairs])


def _error(scheme: SchemeRecord, observed: SchemeRecord, record: ModelRecord) -> str:
    """Of one prediction."""
    assert scheme.overall
    if (own := scheme.overall).rmse is None:
        return ""
    if isinstance(record.family, Ordinal):
        return (
            f"A {_noun(record)}'s grade is typically {short(own.rmse, 2)} away from the expected "
            f"one (RMSE){grade_scores(record)}."
        )
    if own.rmse < _EXACT * record.target_spread:
        return "None: the predictions are exact, but for rounding."
    text = f"A prediction is typically off by {short(own.rmse)} (RMSE)."
    if observed.overall and (covered := observed.overall.coverage_95) is not None:
        text += f" Of the outcomes, {covered:.0%} lie in their 95% intervals."
    return text


def _calibration(scheme: SchemeRecord, observed: SchemeRecord, record: ModelRecord) -> str:
    """Of a risk, which no single outcome can show to be off."""
    assert scheme.overall
    parts = []
    if record.family.predicts_risk and (curve := observed.calibration_curve):
        gap = np.average([abs(g.observed - g.predicted) for g in curve], 0, [g.rows for g in curve])
        parts.append(
            f"In groups of similar risk, the predicted and the observed risk differ by "
            f"{100 * gap:.1f} percentage points on average, some of it by chance."
        )
    if (brier := scheme.overall.brier) is not None:
        parts.append(f"The Brier score is {brier:.3f}, where 0 is perfect.")
    return " ".join(parts)


def _drift(record: ModelRecord) -> Line:
    rows = f"The new {_noun(record)}s"
    if not (drift := record.drift):
        return Line("Change", "")
    if drift.relation:
        return Line(
            "Change", f"{rows}' outcomes follow the formula differently. See the cautions.", True
        )
    unlike = f"{rows} differ from the earlier ones in their inputs. " * drift.inputs
    return Line("Change", f"{unlike}No change was found in how the outcome follows the inputs.")


def _range(scheme: SchemeRecord, name: str, noun: str) -> str:
    found = ((getattr(own, name), site) for site, own in scheme.sites.items())
    if len(values := sorted(own for own in found if own[0] is not None)) < 2:
        return ""
    among = ""
    large = [own for own in values if scheme.sites[own[1]].rows >= FEWEST_ROWS]
    if 1 < len(large) < len(values):  # or the ends would be those of chance at the smallest
        values, among = large, f", among the {len(large)} sites with {FEWEST_ROWS} {noun}s or more"
    low, high = (
        f"{figure_text(name, value, 2)} at {site!r} ({counted(scheme.sites[site].rows, noun)})"
        for value, site in (values[0], values[-1])
    )
    text = f"{FIGURE_TITLES[name]} runs from {low} to {high}{among}."
    if (between := scheme.between_sites.get(name)) and between.new_site:
        low, high = (figure_text(name, end, 2) for end in between.new_site)
        if between.new_site[0] <= CHANCE[name]:
            low = "anything from no skill"
        text += f" At a new site, expect {low} to {high}"
        text += (
            f"; from {between.sites} sites, that is a rough guide." if between.sites < 10 else "."
        )
    return text


def _before(record: ModelRecord, name: str) -> str:
    """The figure to compare an external validation with."""
    schemes = verdict.schemes_of(record.validation)
    if not (schemes.pop("external", None) and (key := verdict.leading(schemes))):
        return ""
    if not (own := schemes[key].overall) or getattr(own, name) is None:
        return ""
    kind = SCHEME_TITLES[key].lower() + ", optimistic" * schemes[key].optimistic
    return f"It had {verdict.with_interval(own, name)} ({kind})."


def judged_on(record: ModelRecord, key: str, scheme: SchemeRecord) -> str:
    rows = counted(scheme.overall.rows if scheme.overall else 0, _noun(record))
    text = f"Judged on {_JUDGED_ON[key].format(rows=rows)}."
    if scheme.overall and scheme.overall.events is not None:
        what = "event" if record.family.is_timed else "outcome"
        text += f" Of them, {scheme.overall.events:,} had the {what}."
    if updates(record) and key != "external":
        newest = f"new {_noun(record)}s, from {_newest_sites(record)}"
        text += f" All figures cover only the update's {newest}."
    total = scheme.judges + len(scheme.withheld)
    if scheme.withheld:
        text += f" Only {scheme.judges} of the {total} sites gave figures."
    return text


def performance(
    record: ModelRecord, scheme: SchemeRecord, observed: SchemeRecord, is_external: bool
) -> Iterator[Line]:
    """The `scheme` that leads, and the `observed` one that has curves. Some lines have no text."""
    if not scheme.overall:
        yield Line("How well", "No site gave figures. The reasons are under Performance.", True)
        return
    name = record.family.figures[0]
    yield _skill(scheme, name, record)
    yield Line("In development", _before(record, name))
    yield Line("Typical error", _error(scheme, observed, record))
    yield Line("Calibration", _calibration(scheme, observed, record))
    if not is_external:
        yield _drift(record)
    yield Line("Across sites", _range(observed, name, _noun(record)))
    yield Line("Weak spots", " ".join(own.text for own in verdict.poor_sites(record)), True)
    beaten = bool(observed.baseline and observed.baseline.better == "baseline")
    yield Line("Comparison", verdict.against_baseline(observed, name), beaten)
