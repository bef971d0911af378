import json

import numpy as np
import pandas as pd
import pytest
import sympy
from sympy.physics import units as si
from sympy.physics.units.systems.si import SI

pytest.importorskip("pyoperon", reason="needs the benchmark extra")

from bfsr_flower.search import settings
from simulations.benchmark import __main__ as command
from simulations.benchmark import ablations, contenders, feynman, report, trials, varied
from simulations.benchmark.data import data_path

LAWS = {
    "I_12_1": {"formula": "mu*Nn", "ranges": {"mu": [1, 2], "Nn": [3, 4]}},
    "made_up": {"formula": "I*gamma", "ranges": {"I": [1, 2], "gamma": [1, 2]}},
    "I_25_13": {"formula": "q/C", "ranges": {"q": [1, 2], "C": [1, 2]}},
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BFSR_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(trials, "import_sampler", lambda: None)
    monkeypatch.setattr(command, "threadpool_limits", lambda _: None)
    (tmp_path / "feynman.json").write_text(json.dumps(LAWS))
    return tmp_path


@pytest.fixture
def fits(monkeypatch):
    """The settings of each fit. Every method answers v0*v1, and Operon has no round trips."""
    seen = []

    def run(method, sites, seed, settings=None, law=False):
        seen.append(settings)
        costs = {"complexity": 3, "cpu_seconds": 2.0}
        costs |= {"round_trips": 7} if method.startswith("bfsr") else {}
        return contenders.Fitted(sympy.sympify("v0*v1"), lambda t: t.v0 * t.v1, costs)

    monkeypatch.setattr(contenders, "run", run)
    return seen


def benchmark(folder, part, flags=""):
    command.main(["--parts", part, "--out", str(folder), *flags.split()])
    return (folder / f"{part}.md").read_text(encoding="utf-8")


def test_feynman_subset_says_how_many_ran_and_resumes(folder, fits):
    flags = "--every 2 --noise 0.01 --methods bfsr_units operon"
    text = benchmark(folder, "feynman", flags)
    assert "| 0.01 | bfsr with units | 2 of 3 | 1 (50%) | 1 (50%) | 0 | 3 | 2.0 | 7 |" in text
    assert "Missed by bfsr with units at noise 0.01: I_25_13." in text
    assert fits[1]["search.units"] == "v0:C,v1:F,target:V"
    assert benchmark(folder, "feynman", flags) == text
    assert len(fits) == 4


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, "", "Set BFSR_DATA_DIR"),
        ("[1]", "", "Cannot read"),
        (json.dumps(LAWS), "--only I_12_2", "I_12_1"),
        (json.dumps(LAWS), "--only made_up --methods bfsr_units", "no unit for 'made_up'"),
        (json.dumps(LAWS), "--every 0", "at least 1"),
        (json.dumps(LAWS), "--noise nan", "at least 0"),
    ],
    ids=["no file", "bad file", "unknown law", "unknown units", "every", "noise"],
)
def test_feynman_explains_bad_input(folder, capsys, content, flags, message):
    path = folder / "feynman.json"
    path.write_text(content) if content else path.unlink()
    with pytest.raises(SystemExit, match="2"):
        benchmark(folder, "feynman", flags)
    assert message in capsys.readouterr().err


def test_feynman_noise_is_a_share_of_the_root_mean_square():
    sites, test = feynman.FeynmanLaw.of("made_up", **LAWS["made_up"]).split(0.1)
    assert [len(rows) for rows in sites.values()] == [667, 667, 666]
    rows = pd.concat(sites.values())
    noise = (rows["target"] - rows.v0 * rows.v1).std()
    assert noise == pytest.approx(0.1 * 7 / 3, rel=0.05)
    np.testing.assert_allclose(test["target"], test.v0 * test.v1)


def test_feynman_laws_keep_their_form_in_other_base_units():
    if not data_path(feynman.FILE).is_file():
        pytest.skip("needs feynman.json in BFSR_DATA_DIR")
    base = {si.length: 1.3, si.mass: 0.7, si.time: 1.9, si.current: 2.3, si.temperature: 0.3}
    factors = {"dimensionless": 1.0}
    for name in ("m", "kg", "s", "A", "K", "N", "Pa", "J", "W", "C", "V", "F", "T"):
        unit = getattr(si, name)
        powers = SI.get_dimension_system().get_dimensional_dependencies(unit.dimension)
        factors[name] = np.prod([base[own] ** int(power) for own, power in powers.items()])
    for name, entry in feynman.entries().items():
        law = feynman.FeynmanLaw.of(name, **entry)
        rows = law.rows(3, np.random.default_rng(0))
        rows *= pd.Series({c: float(sympy.sympify(u, factors)) for c, u in law.units().items()})
        outcome = sympy.lambdify(list(law.ranges), law.expression)(*(rows[c] for c in law.ranges))
        np.testing.assert_allclose(outcome, rows["target"], rtol=1e-8, err_msg=name)


def test_varied_tables_hold_rows_out_and_name_those_that_are_absent(folder, fits):
    rows = pd.DataFrame({"a": range(40), "b": 2.0}).eval("target = a*b")
    varied.file("210_cloud").parent.mkdir(parents=True)
    rows.to_csv(varied.file("210_cloud"), sep="\t", index=False)
    sites, test = varied.split("210_cloud", 0)
    assert len(test) == 10
    assert sorted(pd.concat([*sites.values(), test])["v0"]) == list(range(40))
    text = benchmark(folder, "tables", "--only 210_cloud 561_cpu --seeds 2")
    assert "| 210_cloud | bfsr | 1.000 | 3 | 2.0 | 7 |" in text
    assert "| Mean | Operon, 1000 x 100 | 1.000 | 3 | 2.0 |  |" in text
    assert "lacks them: 561_cpu." in text
    assert "Ran 1 of 15 tables." in text
    assert len(fits) == 6


def test_growth_is_relative_to_the_usual_size_in_all_and_by_round_trip():
    usual = {"sites": 3, "rows": 100, "columns": 20, "cpu_seconds": 2, "round_trips": 20}
    larger = usual | {"rows": 1000, "cpu_seconds": 8, "round_trips": 10}
    text = report.growth({"Usual": pd.DataFrame([usual]), "More": pd.DataFrame([larger])})
    assert "| More | 3 | 1,000 | 20 | 8.0 | 4.0 | 10 | 0.800 | 8.0 |" in text


def test_ablation_switches_a_number_off_for_one_run():
    for name, off in (ablations.FOR_REGRESSIONS | ablations.FOR_LAWS).items():
        with ablations.switched_off(name):
            assert getattr(settings, name) == off
        assert getattr(settings, name) != off


def test_operon_predicts_and_prints_on_the_columns_own_scales():
    sites, test = feynman.FeynmanLaw.of("made_up", **LAWS["made_up"]).split(0.01)
    fitted = contenders.run("operon", {"one": sites["s0"][:30]}, 0, law=True)
    assert fitted.r2(test) > 0.9
    printed = sympy.lambdify(["v0", "v1"], fitted.expression)(test.v0, test.v1)
    np.testing.assert_allclose(printed, fitted.predict(test), rtol=1e-2)


@pytest.mark.slow
def test_search_is_timed_apart_from_the_rest_of_a_fit():
    sites, test = feynman.FeynmanLaw.of("made_up", **LAWS["made_up"]).split(0.01)
    fitted = contenders.run("bfsr", sites, 0, {"search.generations": 2})
    assert 0 < fitted.costs["search_seconds"] < fitted.costs["cpu_seconds"]
    assert fitted.r2(test) > 0.99
