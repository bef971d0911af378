"""The sentences that sum up a validation."""

from bfsr_flower.results.evidence.records import SchemeRecord
from bfsr_flower.results.evidence.verdict import against_baseline
from tests.cases import fit, linear_table


def test_comparison_says_so_if_a_site_did_not_judge_the_regression():
    scheme = fit(linear_table(240)).summary()["validation"]["in_sample"]
    assert "judged both" not in against_baseline(SchemeRecord.model_validate(scheme), "r2")
    scheme["baseline"]["overall"]["rows"] = 200
    text = against_baseline(SchemeRecord.model_validate(scheme), "r2")
    assert "on the 200 of 240 rows that judged both" in text
