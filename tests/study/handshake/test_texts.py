"""Text stays at its site unless it is a category in use, and identifiers are no inputs."""

import numpy as np
import pytest

from bfsr_flower import BFSRError
from bfsr_flower.protocol.packing import pack
from bfsr_flower.protocol.questions import Request, Survey
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.site import Site
from bfsr_flower.tables.reading import Table
from tests.cases import fit, linear_table, split
from tests.flower.wiretap import run_tapped
from tests.secure.studies import sites_of, study

SENTENCE = "Lives alone since her husband died in March"
LONG = [
    "Chronic obstructive pulmonary disease with acute exacerbation",
    "Type 2 Diabetes Mellitus with diabetic nephropathy",
    "Heart failure with reduced ejection fraction",
]


def surveyed(table, policy=None, **options):
    site = Site("north", lambda: Table.of(table, "north"), policy)
    return site.answer(Request(Survey(options.pop("target", "y"), **options)))


def report_of(table, name, policy=None, **options):
    return next(own for own in surveyed(table, policy, **options).inputs if own.name == name)


def with_text(rows, text, count=3, usual="none", name="other"):
    return linear_table(rows).assign(**{name: [text] * count + [usual] * (rows - count)})


@pytest.mark.parametrize("policy", [None, Policy()])
def test_remark_reaches_no_message_and_no_result(policy):
    frames, replies = split(with_text(240, SENTENCE, name="remark"), 80, 80), []
    sites = sites_of(frames, dict.fromkeys(frames, policy))
    own = study(settings={"search.generations": 0})
    model = run_tapped(own, sites, lambda name, data: replies.append(data) or data)
    assert not any(b"husband" in data for data in [*replies, *result_files(model).values()])
    assert "'remark' was set aside: it seems to hold remarks" in model.summary()["warnings"][0]


@pytest.mark.parametrize(
    "text",
    [
        SENTENCE,
        "wife died recently",
        "Jane Doe",
        "J. Doe",
        "doe, jane",
        "jane@example.org",
        "call 555-0100-12",
        "患者の妻は三月に亡くなった",
    ],
)
@pytest.mark.parametrize("rows", [25, 400])
@pytest.mark.parametrize("usual", ["none", None])
def test_no_question_draws_out_a_text_of_three_rows(text, rows, usual):
    table, sent = with_text(rows, text, usual=usual), pack((text,)).split(b'"')[-2]
    assert report_of(table, "other").content == "unusable"
    for options in (
        {"categorical": ("other",)},
        {"features": ("other",)},
        {"features": ("[other=none]",)},
    ):
        for policy in None, Policy():
            assert sent not in pack((surveyed(table, policy, **options),))
    assert sent in pack((surveyed(table, target="other", classes=(text,)),))


@pytest.mark.parametrize("text", [SENTENCE, "wife died recently", "Jane Doe", "jane@example.org"])
@pytest.mark.parametrize("policy", [None, Policy()])
def test_text_is_not_drawn_out_as_an_outcome_or_an_event(text, policy):
    table = with_text(60, text)
    for graded in False, True:
        assert surveyed(table, policy, target="other", graded=graded).target.levels == ("none",)
    assert surveyed(table, policy, event="other", reserved=("other",)).event.levels == ("none",)


def test_column_of_names_is_not_drawn_out_as_grades():
    table = linear_table(20).assign(other=[f"{letter}son" for letter in "ABCDEFGHIJKLMNOPQRST"])
    assert not surveyed(table, target="other", graded=True).target.levels


@pytest.mark.parametrize(("rows", "name"), [(400, "other"), (25, "Bemerkungen"), (25, "nom")])
def test_single_word_stays_if_it_is_rare_or_its_column_is_named_as_personal(rows, name):
    assert report_of(with_text(rows, "Smith", name=name), name).levels in [(), ("none",)]


def test_address_stays_however_many_rows_have_it():
    assert report_of(with_text(100, "ward@example.org", 50), "other").levels == ("none",)


@pytest.mark.parametrize("text", [SENTENCE, "Smith", "HIV"])
@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (None, {}),
        (None, {"group": "patient_id", "reserved": ("patient_id",)}),
        (Policy(columns=["a", "y", "other"]), {}),
    ],
)
def test_visits_of_one_patient_count_once(text, policy, options):
    table, options = with_text(240, text, 12), options | {"categorical": ("other",)}
    visits = table.assign(id=range(240), patient_id=np.arange(240) // 12)
    assert report_of(visits, "other", policy, **options).levels == ("none",)
    others = table.assign(patient_id=np.arange(240) % 20)
    assert report_of(others, "other", policy, **options).levels == ("none", text)


@pytest.mark.parametrize(
    "counts",
    [
        dict(zip(LONG, (70, 20, 10), strict=True)),
        {"none": 88, LONG[0]: 12},
        {"never smoked": 14, "former smoker": 7, "current smoker": 4},
        {"none": 22, "bleeding": 3},
        {"I": 300, "II": 97, "IV": 3},
        {"男性": 18, "女性": 7},
    ],
)
def test_categories_in_use_are_reported(counts):
    table = linear_table(sum(counts.values()))
    table = table.assign(other=np.repeat([*counts], [*counts.values()]))
    table = table.assign(patient=np.resize(["inpatient", "outpatient"], len(table)))
    assert report_of(table, "other", Policy()).levels == (*counts,)


def test_long_label_that_is_rare_at_one_site_is_an_input_there_too():
    table = linear_table(100).assign(other=np.resize(LONG, 100))
    model = fit(split(table, 15), formula=f"c0 + c1*a + c2*[other={LONG[2]}]")
    assert "rare_level" not in model.summary()["warning_codes"]


def test_class_with_a_long_label_is_known_from_another_site_or_from_the_settings():
    table = linear_table(60).assign(y=np.resize(["none", "none", LONG[0]], 60))
    assert fit(split(table, 12), formula="c0 + c1*a").summary()["likelihood"] == "bernoulli"
    small = split(table, 20, 20)
    with pytest.raises(BFSRError, match=r"data row 3.*name it in model\.positive_class"):
        fit(small, formula="c0 + c1*a")
    named = fit(small, {"model.positive_class": LONG[0]}, formula="c0 + c1*a")
    assert named.summary()["positive_class"] == LONG[0]


def draws():
    return np.random.default_rng(0)


SHORT_NUMBERS = draws().integers(2_000_000, 9_999_999, 200)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *(
            (name, SHORT_NUMBERS)
            for name in (
                *("phone", "Phone Number", "homePhone", "tel.", "Téléphone", "Telefonnummer"),
                *("teléfono móvil", "mobile_no", "телефон", "電話番号", "PESEL", "NHS number"),
                *("Patientennummer", "número de historia", "subject#"),
            )
        ),
        ("x", draws().integers(2_000_000_000, 9_999_999_999, 200)),
        ("x", draws().choice([4915, 4916, 4917], 200) * 10**8 + 9 * SHORT_NUMBERS),
        ("x", [f"06{number}" for number in SHORT_NUMBERS]),
        ("x", [f"+44 20 {number}" for number in SHORT_NUMBERS]),
        ("x", 700_000 + np.arange(200)),
    ],
)
def test_telephone_numbers_and_identifiers_are_set_aside(name, cells):
    report = report_of(linear_table(200).assign(**{name: cells}), name)
    assert (report.content, report.mean) == ("unusable", 0)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", SHORT_NUMBERS),
        ("x", draws().normal(3e9, 2e8, 200).round()),
        ("x", draws().lognormal(20, 2, 200).round()),
        ("x", draws().uniform(1e9, 9e9, 200).round(-6)),
        ("x", draws().uniform(1e9, 9e9, 200)),
        ("x", 1850 + np.arange(200)),
        ("frequency (Hz)", draws().integers(2_000_000_000, 9_999_999_999, 200)),
        ("hydromorphone", SHORT_NUMBERS),
        ("cell number", SHORT_NUMBERS),
        ("CPF", draws().integers(100, 600, 200)),
        ("phone", draws().integers(0, 9, 200)),
    ],
)
def test_measurements_stay_inputs_however_large(name, cells):
    assert report_of(linear_table(200).assign(**{name: cells}), name).content == "numbers"
