from bfsr_flower.cautions import Caution
from bfsr_flower.study.grouping import grouped

SITES = [f"h{i}" for i in range(20)] + ["St Mary's"]


def constant(site, column="age"):
    return Caution("constant_column", f"Site {site!r} has the same {column!r} in the site's rows.")


def test_few_warnings_and_those_about_no_site_stay_as_they_are():
    warnings = [*map(constant, SITES[:3]), *[Caution("rare_level", "Of 'ward'.")] * 5]
    assert grouped(warnings, SITES) == warnings


def test_many_of_one_code_become_one_that_names_the_columns():
    other = Caution("constant_column", "The input 'dose' is constant.")
    warnings = [constant("h0"), other, constant("St Mary's", "sex"), *map(constant, SITES[1:9])]
    first, second = grouped(warnings, SITES)
    assert second == other
    assert first.text == constant("h0").text + (
        " There are 9 more such warnings, about 'sex', 'age', at \"St Mary's\", 'h1', 'h2', 'h3', "
        "'h4', 'h5' and 3 more."
    )


def test_long_list_of_sites_is_cut_short():
    warning = Caution("nothing_held_out", f"None at {', '.join(map(repr, SITES))}: too few.")
    (short,) = grouped([warning], SITES)
    assert short.text == "None at 'h0', 'h1', 'h2', 'h3', 'h4', 'h5' and 15 more: too few."
