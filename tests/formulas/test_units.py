"""Units as people write them, the soundness of trees, and dimensionless groups."""

import subprocess
import sys

import numpy as np
import pint
import pytest

from bfsr_flower import BFSRError
from bfsr_flower.formulas.dimensions import Units, assign_units
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.groups import Groups
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.symbolic import template
from bfsr_flower.formulas.tree import constants, with_constants
from bfsr_flower.formulas.units import dimension, is_one, product, read_unit, unit_text

PHYSICAL = "K/m", "T/s", "G/cm", "K/m^3", "J/K/mL", "J*K/uL"  # with the letters of blood counts
COLUMNS = {"x": "m", "z": "m", "h": "cm", "t": "s", "v": "m/s", "p": "%", "f": "1"}
UNITS = Units(tuple(map(read_unit, COLUMNS.values())), {}, frozenset({6}))


def same(first, second):
    return is_one(product([(read_unit(first), 1), (read_unit(second), -1)]))


def assigned(text, whole="m", written=False):
    return assign_units(parse(text, [*COLUMNS].index), UNITS, read_unit(whole), written)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("mg/dL", "0.01 kg/m^3"),
        ("umol/L", "µmol/l"),
        ("μmol/L", "0.001 mM"),
        ("mm Hg", "mmHg"),
        ("cm H2O", "98.0665 Pa"),
        ("years", "12 mo"),
        ("%", "0.01"),
        ("mL/min/1.73m^2", "mL/(1.73*min*m**2)"),
        ("mL/min/1.73 m²", "mL/min per 1.73m2"),
        ("mIU/mL", "IU/L"),
        ("units/h", "IU/hr"),
        ("10^9/L", "10³/µL"),
        ("x10^9/L", "10*9/L"),
        ("10E9/L", "1e9 cells/L"),
        ("beats/min", "bpm"),
        ("/min", "breaths per minute"),
        ("°C", "degC"),
        ("kg/m2", "kg·m⁻²"),
        ("kg.m-2", "kg/m^2"),
        ("J/mol K", "J/(mol*K)"),
        ("mEq/24h", "mEq/day"),
        ("1/1000 person-years", "0.001/y"),
        ("m^(1/2)", "m^0.5"),
        ("pH", "points"),
        ("rad", "1"),
        *((text, "10^9/L") for text in ("K/uL", "k/µl", "K/mcL", "K/mm³", "K/cumm", "Thou/uL")),
        *((text, "10^9/L") for text in ("G/L", "G/l", "Gpt/l", "/nL", "x10E9/L", "E9/l")),
        *((text, "10^12/L") for text in ("M/uL", "T/L", "Tpt/l", "Mio/µl", "mill/mm3", "/pL")),
        ("K cells per uL", "10*3/uL"),
        ("(G/L)/day", "10^9/(L*day)"),
        ("M/mL", "10^6/mL"),
        ("g/L", "kg/m^3"),
        *((text, "g/dL") for text in ("G/dL", "gm/dl", "g%", "1000 mg%")),
        ("u/l", "U/L"),
        ("U/L", "umol/min/L"),
        ("kU/L", "U/mL"),
        ("mval/l", "mEq/L"),
        ("mIE/l", "mIU/L"),
        ("mcg/L", "ng/mL"),
    ],
)
def test_units_are_read_as_people_mean_them_and_written_back(text, meaning):
    assert same(text, meaning)
    assert same(unit_text(read_unit(text)), text)
    for power in (-1, 2, -0.5):
        assert same(unit_text(product([(read_unit(text), power)])), f"({text})^{power}")


@pytest.mark.parametrize(
    "pair", [("cm", "m"), ("%", "1"), ("degC", "K"), ("degC", "degF"), ("deg", "1"), ("IU", "U")]
)
def test_units_that_need_a_conversion_differ(pair):
    assert not same(*pair)


@pytest.mark.parametrize(
    "text",
    [
        "N*m^2/kg^2",
        "mmol/L",
        "kcal/day",
        "V/m",
        "lb/in^2",
        "K",
        "T",
        "G",
        "M",
        "u",
        "K/m",
        "T/s",
        "G/cm",
        "K/m^3",
        "J/K/mL",
        "J*K/uL",
    ],
)
def test_dimensions_are_pints(text):
    assert dimension(read_unit(text)) == dict(pint.Unit(text).dimensionality)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mg/dLL", "'dLL' is no known unit"),
        ("mdegC", "no known unit"),
        ("M/L", "moles or millions"),
        ("", "ends too early"),
        ("mg/", "ends too early"),
        ("(mg", "ends too early"),
        ("m + s", r"from '\+ s' on"),
        ("0 m", "cannot be read"),
        ("9**9**9", "cannot be read"),
        ("(" * 500, "longer than"),
    ],
)
def test_a_faulty_unit_is_explained(text, cause):
    with pytest.raises(BFSRError, match=cause):
        read_unit(text)


@pytest.mark.parametrize(
    ("text", "units", "count"),
    [
        ("c0*(x - z)", ["1"], 0),
        ("c0*sqrt(x**2 + z**2)", ["1"], 0),
        ("c0*(x**2*z)**(1/3)", ["1"], 0),
        ("c0*v*t*sin(c1*x/z)", ["1", "1"], 0),
        ("c0*(x + c1*h)", ["1", "m/cm"], 0),
        ("c0*x*(x/z)**c1", ["1", "1"], 0),
        ("c0*max(x - z, 0)", ["1"], 0),
        ("c0*x*exp(-c1*t)", ["1", "1/s"], 1),
        ("c0*t/(c1 + t)", ["m", "s"], 2),
        ("c0*min(t/c1, 1)**c2*max(t/c1, 1)**c3", ["m", "s", "1", "1"], 2),
        ("c0*abs(t - c1)", ["m/s", "s"], 2),
        ("c0*t**c1", ["m", "1"], 2),
        ("c0*t**0.425", ["m"], 2),
        ("c0*f*log(t)", ["m"], 2),
        ("c0*x*(c1 + log(t))", ["1", "1"], 1),
    ],
)
def test_constants_get_the_units_that_make_a_tree_sound(text, units, count):
    found = assigned(text)
    assert [unit_text(unit) for _, unit in found.scalars] == units
    assert found.dimensional == count


@pytest.mark.parametrize(
    "text",
    [
        "c0*(x + t)",
        "c0*(x + h)",
        "c0*(x + 3)",
        "c0*(1 - p)",
        "c0*min(x, t)",
        "c0*exp(t)",
        "c0*sin(x/h)",
        "c0*(x/z)**t",
        "c0*t**(x/z)",
        "c0*x*log(t)",
        "c0*log(t)**2",
        "c0/(1 + t**c1)",
        "c0*sin(t**c1)",
        "c0*x + c0*t",
        "x*t",
    ],
)
def test_unsound_trees_have_no_units(text):
    assert assigned(text) is None


def test_converting_inputs_and_constants_by_their_units_converts_the_value():
    tree = parse("c0*sqrt(t)*exp(-c1*v)/(c2 + x) + c3*max(h, c4)**2", [*COLUMNS].index)
    found, factors = assign_units(tree, UNITS, read_unit("m")), {"m": 3.0, "cm": 3.0, "s": 7.0}

    def factor(unit):
        return np.prod([factors.get(symbol.text, 1) ** power for symbol, power in unit.items()])

    rows = np.random.default_rng(0).uniform(0.5, 2, (len(COLUMNS), 20))
    converted = with_constants(tree, np.multiply(constants(tree), [factor(u) for _, u in found[0]]))
    after = evaluate(converted, rows * np.array([*map(factor, UNITS.inputs)])[:, None])
    assert after == pytest.approx(3 * evaluate(tree, rows))


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("c0*max(t - 60, 0)", ["m/s", "s"]),
        ("c0*(t/70)**2", ["m", "s"]),
        ("c0*(t/70)**c1", ["m", "s", "1"]),
        ("c0*(1 + c1*t)", ["m", "1/s"]),
        ("x/2", []),
    ],
)
def test_a_written_number_has_a_unit_only_where_it_must(text, units):
    assert [unit_text(unit) for _, unit in assigned(text, written=True).scalars] == units


def test_groups_are_short_and_products_have_the_unit():
    columns = {"density": "kg/m^3", "speed": "m/s", "size": "cm", "viscosity": "Pa*s", "age": "IU"}
    groups = Groups(dict(enumerate(map(read_unit, columns.values()))))

    def texts(trees):
        return [template(tree, [*columns]) for tree in trees]

    assert texts(groups.basis) in (
        ["density*speed*size/viscosity"],
        ["viscosity/(density*speed*size)"],
    )
    assert texts(groups.products(read_unit("N")))[0] == "viscosity**2/density"
    assert "density*speed**2*size**2" in texts(groups.products(read_unit("N")))
    assert groups.products(read_unit("K")) == []


def test_a_product_may_need_roots_and_inputs_may_lack_dimensions():
    pendulum = Groups({0: read_unit("m"), 1: read_unit("m/s^2")})
    assert pendulum.basis == []
    assert [template(t, "lg") for t in pendulum.products(read_unit("s"))] == ["sqrt(l)/sqrt(g)"]
    assert [template(t, "a") for t in Groups({0: {}}).basis] == ["a"]
    assert Groups({}).basis == Groups({}).products({}) == []


def test_products_end_among_many_groups_of_one_length():
    texts = ["mol", "L/h", "h", "L", "1", "L", "h"]
    groups = Groups(dict(enumerate(map(read_unit, texts))))
    units = Units(tuple(map(read_unit, texts)), {})
    for text in ("mol/L", "1", "h^2", "L^(1/2)/mol"):
        products = groups.products(read_unit(text))
        assert products
        assert all(assign_units(tree, units, read_unit(text)) for tree in products)


def test_pint_is_not_imported_without_units():
    code = "import sys, bfsr_flower.study.fit as f, bfsr_flower.study.plan as p; p.make_config()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'pint' not in sys.modules"], check=True)
