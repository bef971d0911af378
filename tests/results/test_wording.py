"""Every family has the texts that results, errors and warnings look up."""

import numpy as np

from bfsr_flower import phrases
from bfsr_flower.families.numeric import NumericFamily
from bfsr_flower.results.wording import parameter_titles, words_of

from ..families.test_every_family import EVERY, over


@over(EVERY)
def test_family_has_each_phrase_that_applies_to_it(family):
    assert (family.name in phrases.NOISE) == isinstance(family, NumericFamily)
    assert (family.name in phrases.VALID) == family.invalid(np.array([[-1.0]])).any()
    assert family.name in phrases.SEPARATION or not family.can_separate
    assert phrases.shift_unit(family)


@over(EVERY)
def test_only_a_contrast_under_the_identity_link_is_no_ratio(family):
    assert words_of(family).contrast.endswith("ratio") == (family.link_name != "identity")


def test_baseline_hazards_are_titled_by_their_intervals():
    family = next(own for own in EVERY if own.name == "survival")
    assert parameter_titles(family) == {
        "log_hazard1": "baseline log hazard, 0 to 0.1",
        "log_hazard2": "baseline log hazard, 0.1 to 0.3",
        "log_hazard3": "baseline log hazard, 0.3 to 2",
    }
