import pytest

from bfsr_flower.tables.references import default_reference


@pytest.mark.parametrize(
    "reference", ["Placebo", "control group", "usual_care", "No", "never", "non-smoker", "nein"]
)
def test_a_word_for_the_comparison_group_beats_the_commonest_level(reference):
    assert default_reference({"active": 90, reference: 10, "other": 30}) == reference


@pytest.mark.parametrize("level", ["F", "N", "north", "no answer", "not known", "controlled"])
def test_other_words_and_letters_do_not(level):
    assert default_reference({level: 10, "M": 11}) == "M"


def test_placebo_beats_no_treatment_and_equals_go_by_their_order():
    assert default_reference({"no treatment": 50, "placebo": 10}) == "placebo"
    assert default_reference({"A": 5, "B": 7, "C": 7}) == "B"
