"""Groups a patient's rows, where the sites' tables show that patients repeat."""

from collections.abc import Mapping
from dataclasses import replace

from ...cautions import Caution, Doubt, first_few
from ...protocol.answers import Columns
from ...setting_texts import assignment
from ...tables.schema import column_key
from ..plan import Plan
from .doubts import is_accepted

_COUNTED = "but each row counts as another patient."


def grouped_plan(
    plan: Plan, sites: Mapping[str, Columns], warnings: list[Caution]
) -> tuple[Plan, list[Doubt]]:
    """The plan with `data.group` if its column is plain, or else the same plan and any doubt."""
    columns = [site.patients for site in sites.values()]
    repeating = {
        name: site.patients.name
        for name, site in sites.items()
        if site.patients and site.patients.repeats
    }
    if hiding := [repr(site) for site, name in repeating.items() if not name]:
        finding = f"Patients have several rows at {first_few(hiding, 5)}, {_COUNTED}"
        remedy = (
            "The policy there does not offer the column that names them. Its administrator can "
            "add it to `columns`, and the study then groups the rows without seeing its values."
        )
        return plan, [Doubt("repeated_patients", "", finding, remedy)]
    if not (name := next(iter(repeating.values()), "")):
        return plan, []
    doubt = Doubt(
        "repeated_patients",
        name,
        f"The identifier {name!r} repeats, {_COUNTED}",
        "A formula would memorise patients, and its intervals would be too narrow. Give every row "
        f"at every site its patient, and set {assignment('data.group', name)}.",
    )
    survey, key = plan.survey(), column_key(name)
    is_plain = all(c and c.is_sure and column_key(c.name) == key for c in columns)
    named = survey.target, *(survey.features or ()), *survey.categorical, *survey.reserved
    if not is_plain or key in map(column_key, named) or is_accepted(doubt, plan.config.data.accept):
        return plan, [doubt]
    text = (
        f"The identifier {name!r} repeats, so it is taken as data.group: each patient counts once. "
        f"If its rows are different patients, set {assignment('data.accept', [doubt.code])}"
    )
    warnings.append(Caution("repeated_patients", text))
    data = plan.config.data.model_copy(update={"group": name})
    return replace(plan, config=plan.config.model_copy(update={"data": data})), []
