"""A search with units keeps to sound formulas, and finds laws through dimensionless groups."""

import numpy as np
import pandas as pd
import pytest
import sympy

from bfsr_flower import BFSRError
from bfsr_flower.formulas.dimensions import Units, assign_units
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import is_fraction
from bfsr_flower.formulas.units import read_unit
from tests.cases import fit, linear_table


def table_of(law, columns, rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.uniform(1, 3, rows) for name in columns})
    return table.assign(y=table.eval(law) * (1 + rng.normal(0, 0.002, rows)))


@pytest.mark.parametrize("method", ["exact", "multi_objective"])
@pytest.mark.quick_cases("exact")
def test_every_formula_on_the_front_is_sound_though_an_unsound_one_fits(method):
    columns = {"a": "cm", "b": "m", "t": "s"}
    settings = {"search.units": columns | {"y": "m"}, "model.likelihood": "gaussian"}
    front = fit(table_of("(a + b)*exp(-t)", columns), settings, method=method).front()
    units = Units(tuple(map(read_unit, columns.values())), read_unit("m"))
    for text in front.template:
        found = assign_units(parse(text, [*columns].index), units, units.predictor, written=True)
        # A reference value has a unit, and so may a constant that the posterior stage fixed.
        snapped = [leaf for leaf, _ in found.scalars if not leaf.free and is_fraction(leaf.value)]
        is_fixed = "." in text  # then the unit may as well be put on a 1 beside that constant
        assert is_fixed or all(f"/{leaf.value:g})" in text for leaf in snapped), text


@pytest.mark.slow
def test_a_function_of_a_group_of_four_inputs_is_found():
    columns = {"n": "mol", "k": "L/h", "t": "h", "v": "L", "f": "1"}
    table = table_of("n/v*exp(-k*t*f/v/4)", columns)
    settings = {"search.units": columns | {"y": "mol/L"}, "model.likelihood": "gaussian"}
    found = fit(table, settings | {"search.generations": 8}).sympy()
    n, k, t, v, f = sympy.symbols([*columns])
    far = {n: 20.0, k: 5.0, t: 8.0, v: 10.0, f: 4.0}
    assert float(found.subs(far)) == pytest.approx(2 * np.exp(-4), rel=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "paper"}, "search.units needs the method"),
        ({"method": "mean_shift"}, "search.units needs the method"),
        ({"formula": "c0*a"}, "leave out search.units"),
    ],
)
def test_units_are_refused_where_they_would_be_ignored(options, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(linear_table(), {"search.units": "a:m"}, **options)
