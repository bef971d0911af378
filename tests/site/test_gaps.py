"""A patient with a gap must not show in the differences between a site's sums."""

from dataclasses import replace

import numpy as np

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.formulas.tree import input_
from bfsr_flower.protocol.questions import Describe, Measure, Regress, Request, Terms
from bfsr_flower.results.model import record_of
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.site import Site
from bfsr_flower.tables.reading import Table
from tests.cases import fit
from tests.study.test_imputation import LINE, marker_table, with_gaps

ENCODING = record_of(fit(with_gaps(marker_table()), formula=LINE)).encoding


def asked(gaps, question, encoding):
    table = marker_table(200, seed=1)
    table["marker"] = table.marker.mask(table.index < gaps)
    site = Site("north", lambda: Table.of(table, "north"), Policy())
    return site.answer(Request(question, encoding, Gaussian("identity")))


def test_a_value_that_few_patients_lack_is_the_same_in_every_answer():
    question, before = (
        Measure((Terms((input_(0), input_(1)), (0, 1)),)),
        replace(ENCODING, imputation=None),
    )

    def products(gaps):
        return [asked(gaps, question, own).parts[0].moments.crossed for own in (before, ENCODING)]

    assert np.array_equal(*products(2))
    assert not np.allclose(*products(30))


def test_rows_that_are_left_out_later_are_never_few():
    dropping = replace(ENCODING, imputation=None, dropped_for=("marker",))
    assert [asked(gaps, Describe(), dropping).rows for gaps in (0, 1, 30)] == [200, 190, 170]


def test_sums_for_imputation_carry_noise_as_large_as_a_patients_part():
    table, scale = marker_table(200, seed=1), ENCODING.imputation.scales[0]
    exact = np.square(scale.standard(table.age)).sum()
    side = 1 + len(ENCODING.inputs) + 4
    sent = [asked(gaps, Regress(0), ENCODING).values[side + 1] for gaps in range(1, 20)]
    assert 1 < np.std(np.subtract(sent, exact)) < 10
