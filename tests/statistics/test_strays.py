import numpy as np
import pytest

from bfsr_flower.statistics.strays import lone_values, missing_codes

SHORT = {
    "age": lambda rng, n: rng.integers(30, 90, n),
    "pressure": lambda rng, n: rng.normal(140, 22, n).round(),
    "grade": lambda rng, n: rng.integers(1, 5, n),
    "flag": lambda rng, n: rng.integers(0, 2, n),
    "count": lambda rng, n: rng.poisson(1.5, n),
    "tripled doses": lambda rng, n: rng.choice([1, 3, 9], n),
    "capped share": lambda rng, n: rng.normal(96, 3, n).round().clip(0, 99),
}
OTHERS = {
    "long tail": lambda rng, n: rng.lognormal(3, 1.5, n).round(),
    "capped tail": lambda rng, n: rng.lognormal(5, 1, n).round().clip(0, 999),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(3, 1, n).round(),
    "change": lambda rng, n: rng.normal(0, 3, n).round(),
    "two long tails": lambda rng, n: rng.standard_t(2, n).round(1),
}


@pytest.mark.parametrize("rows", [30, 1000])
@pytest.mark.parametrize("kind", SHORT | OTHERS)
def test_real_values_seldom_raise_an_alarm(kind, rows):
    rng = np.random.default_rng(0)
    columns = [(SHORT | OTHERS)[kind](rng, rows) * 1.0 for _ in range(100)]
    assert sum(bool(missing_codes(own) or lone_values(own)) for own in columns) <= 1


@pytest.mark.parametrize("rows", [30, 1000])
@pytest.mark.parametrize("kind", SHORT)
def test_codes_and_a_gross_value_are_found(kind, rows):
    clean = SHORT[kind](np.random.default_rng(0), rows) * 1.0
    for codes in [999], [-99], [-999, 998, 999], [float(np.float32(999.9))]:
        for copies in 1, rows // 5:
            assert sorted(missing_codes(np.r_[clean, codes * copies])) == codes
    assert lone_values(np.r_[clean, 1000 * clean.max()]) == [1000 * clean.max()]


@pytest.mark.parametrize(
    ("kind", "code"), [("grade", 9), ("flag", 9), ("age", 99), ("age", -1), ("long tail", 999)]
)
def test_code_near_the_real_values_is_found_if_it_repeats(kind, code):
    clean = (SHORT | OTHERS)[kind](np.random.default_rng(0), 1000) * 1.0
    assert missing_codes(np.r_[clean, [code] * 30]) == [code]
