"""Each export runs in the real tool, and must agree with `predict`."""

import io
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from bfsr_flower import BFSRError
from bfsr_flower.cli import app
from bfsr_flower.formulas import typesetting
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse, quote
from bfsr_flower.results.exports import python
from bfsr_flower.results.exports.recipe import Code
from bfsr_flower.results.exports.sql_arithmetic import SafeCode
from tests import awkward
from tests.awkward import DROP, KINDS, SCRIPT, SITES, SUM, new_rows
from tests.cases import clinic_table, fit, linear_table
from tests.results import every_function


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def in_python(code, rows, folder):
    exec(code, scope := {})
    return scope["predict"](rows)


def in_sqlite(query, rows, folder):
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("patients", database, index=False)
        return pd.read_sql(query, database)["prediction"].to_numpy(float)


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """Runs a script in a server of its own, which listens on a socket in a temporary folder."""
    programs = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))]
    if not (control := next(filter(None, programs), None)):
        pytest.skip("PostgreSQL is not installed")
    folder, psql = tmp_path_factory.mktemp("pg"), Path(control).resolve().with_name("psql")
    as_user = ["unshare", "--map-user=65534"] * (os.geteuid() == 0)  # it refuses to be root
    control = [*as_user, control, "--pgdata", folder / "data", "--silent"]
    options = "--username=tester --encoding=UTF8 --locale=C.UTF-8 --auth=trust --no-sync"
    subprocess.run([*control, "init", "-o", options], check=True)
    subprocess.run(
        [*control, "start", "-l", folder / "log", "-o", f"-h '' -k {folder}"], check=True
    )
    client = [
        psql,
        "-h",
        folder,
        "-U",
        "tester",
        "-Xq",
        "--csv",
        "-v",
        "ON_ERROR_STOP=1",
        "postgres",
    ]
    yield lambda script: subprocess.run(client, input=script, capture_output=True, encoding="utf-8")
    subprocess.run([*control, "stop", "-m", "immediate"], check=True)


def in_postgres(server, query, rows, folder, quoted=True):
    names = ['"' + name.replace('"', '""') + '"' if quoted else name for name in rows]
    types = [
        {"f": "float8", "i": "bigint", "b": "boolean"}.get(t.kind, "text") for t in rows.dtypes
    ]
    done = server(
        f"CREATE TEMP TABLE patients ({', '.join(map('{} {}'.format, names, types))});\n"
        f"COPY patients FROM STDIN CSV;\n{rows.to_csv(index=False, header=False)}\\.\n{query}"
    )
    if done.returncode:
        raise pd.errors.DatabaseError(done.stderr)
    return pd.read_csv(io.StringIO(done.stdout))["prediction"].to_numpy(float)


def in_r(code, rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "model.R").write_text(code)
    script = (
        'source("model.R"); rows <- read.csv("rows.csv", check.names = FALSE, encoding = "UTF-8");'
        'cat(sprintf("%.17g", bfsr_predict(rows)))'
    )
    command = ["env", "LC_ALL=C.UTF-8", "Rscript", "-e", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return np.array(done.stdout.replace("NA", "nan").split(), float)


def opened_in_libreoffice(path):
    profile = f"-env:UserInstallation={(path.parents[1] / 'libreoffice').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "opened"]
    subprocess.run([*command, path.name], cwd=path.parent, capture_output=True, check=True)
    return openpyxl.load_workbook(
        path.parent / "opened" / f"{path.stem}.xlsx", data_only=True
    ).active


def in_libreoffice(formula, rows, folder):
    book = openpyxl.Workbook()
    for row in [rows.columns, *rows.itertuples(index=False)]:
        book.active.append([None if pd.isna(value) else value for value in row])
    for cell in (c for row in book.active.iter_rows() for c in row if isinstance(c.value, str)):
        cell.data_type = "s"
    for row in range(len(rows)):
        book.active.cell(row + 2, rows.shape[1] + 1, formula.strip())
    book.save(folder / "rows.xlsx")
    values = [row[-1] for row in opened_in_libreoffice(folder / "rows.xlsx").values][1:]
    return np.array([np.nan if isinstance(value, str) else value for value in values], float)


@pytest.fixture
def run(request):
    if request.param is in_postgres:
        return partial(in_postgres, request.getfixturevalue("postgres"))
    return request.param


DATABASES = [("sql", in_sqlite), ("sql", in_postgres)]
in_every_tool = pytest.mark.parametrize(
    ("format_", "run"),
    [
        ("python", in_python),
        *DATABASES,
        pytest.param("r", in_r, marks=needs("Rscript")),
        pytest.param("excel", in_libreoffice, marks=needs("soffice")),
    ],
    indirect=["run"],
)


@in_every_tool
@pytest.mark.parametrize("kind", KINDS)
def test_export_agrees_with_predict(format_, run, kind, tmp_path):
    model, rows = awkward.model(kind), new_rows()
    site = SITES[1] if kind in ("imputed", "rate") else None
    wanted = model.predict(rows, site=site)["prediction"]
    assert wanted.notna().sum() > 20
    assert wanted[:3].isna().all() or kind == "constant"
    got = run(model.export(format_, site=site), rows, tmp_path)
    np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10)


@in_every_tool
def test_every_function_agrees_with_predict_in_and_outside_its_domain(format_, run, tmp_path):
    model, rows = every_function.model(), every_function.new_rows()
    wanted = model.predict(rows)["prediction"]
    assert 0.5 < wanted.notna().mean() < 1
    got = run(model.export(format_), rows, tmp_path)
    np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10)


@in_every_tool
@pytest.mark.parametrize("codes", [["00", "02", "20"], [0, 2, 20]])
def test_padded_codes_and_a_table_of_women_only(format_, run, codes, tmp_path):
    table = clinic_table().replace({"east": "00", "west": "02", "north": "20"})
    formula = "c0 + c1*[ward=02] + c2*[ward=0] + c3*[sex=F] + c4*smoker"
    model = fit(table, {"data.categorical": "ward"}, formula=formula)
    rows = pd.DataFrame({"ward": codes, "sex": "F", "smoker": [True, False, True]})
    got = run(model.export(format_), rows, tmp_path)
    np.testing.assert_allclose(got, model.predict(rows)["prediction"], rtol=1e-10, equal_nan=False)


@cache
def model_of_wards(has_rare_levels, missing):
    table = clinic_table().replace({"west": "day\nunit", "north": "Surg."})
    table.loc[:1, "ward"] = "annex" if has_rare_levels else "east"
    formula = "c0 + c1*[ward=`day unit`] + c2*[ward=`Surg.`] + c3*smoker"
    return fit(table, {"data.missing": missing}, formula=formula)


@in_every_tool
@pytest.mark.parametrize(
    ("has_rare_levels", "missing"), [(False, "drop"), (True, "drop"), (True, "impute")]
)
def test_white_space_and_rare_levels(format_, run, has_rare_levels, missing, tmp_path):
    model = model_of_wards(has_rare_levels, missing)
    spaces = ["\n", "\r\n", "\t", "   ", " \n\n ", "\xa0", "\u3000"]
    spaces += ["\x0b", "\u2003\u2028"] * (format_ != "excel")
    same = [f"{space}Day{space}unit{space}" for space in spaces]
    wards = [*same, "day unit", "surg", "east.", "annex", "dayunit", "n/a\n", None]
    rows = pd.DataFrame({"ward": wards, "smoker": "yes\n"})
    wanted = model.predict(rows)["prediction"]
    *_, day, surgery, east, annex, joined, not_given, empty = wanted
    assert set(wanted[: len(same)]) == {day}
    assert len({day, surgery, east}) == 3
    np.testing.assert_equal([annex, joined], [east if has_rare_levels else np.nan] * 2)
    assert np.isnan([not_given, empty]).all() == (missing == "drop")
    np.testing.assert_allclose(run(model.export(format_), rows, tmp_path), wanted, rtol=1e-10)
    assert ("too rare to be named counts as east." in model.export("text")) == has_rare_levels


@pytest.mark.parametrize(
    "text",
    [
        "-x**2",
        "(-x)**2",
        "x - (x - 1)",
        "1/(1/x)/x",
        "2**-x**2",
        "(x**2)**1.5",
        "-(x + 1)*-3",
        "1/2*x",
    ],
)
def test_code_keeps_the_order_of_operations(text):
    tree = parse(text, lambda _: 0)
    exec(python._HELPERS, scope := {"np": np, "x": np.float64(3)})
    (wanted,) = evaluate(tree, np.array([[3.0]]))
    assert eval(Code(python._LANGUAGE, lambda _: "x").write(tree), scope) == pytest.approx(wanted)
    with closing(sqlite3.connect(":memory:")) as database:
        query = "SELECT " + SafeCode(lambda _: "3.0").write(tree)
        assert database.execute(query).fetchone()[0] == pytest.approx(wanted)


def test_sqlite_reads_yes_and_no_with_the_capitals_of_another_alphabet(tmp_path):
    model = fit(clinic_table(), formula="c0 + c1*smoker")
    rows = pd.DataFrame({"smoker": ["Да", "НЕТ", "да"]})  # noqa: RUF001
    got = in_sqlite(model.export("sql"), rows, tmp_path)
    np.testing.assert_allclose(got, model.predict(rows)["prediction"], equal_nan=False)


def test_sql_takes_neither_an_absent_column_nor_text_for_zero():
    query = fit(linear_table(), formula="c0 + c1*a").export("sql")
    got = in_sqlite(query, pd.DataFrame({"a": ["2", "", "<0.5"]}), None)
    assert np.isnan(got).tolist() == [False, True, True]
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        in_sqlite(query, pd.DataFrame({"b": [1]}), None)


@in_every_tool
@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_codes_are_missing(format_, run, missing, tmp_path):
    table = clinic_table().assign(dose=np.arange(400) % 7)
    settings = {"data.missing_codes": "-99,age:99.9,ward:U,smoker:9,dose:refused"}
    formula = "c0 + c1*age + c2*[ward=west] + c3*smoker + c4*dose"
    model = fit(table, settings | {"data.missing": missing}, formula=formula)
    rows = pd.DataFrame({"age": [50.0] * 8, "ward": "west", "smoker": "yes", "dose": 3})
    rows = rows.astype({"dose": object})
    cells = [(-99, 0), (99.9, 0), ("u", 1), ("-99", 1), ("9", 2), ("Refused", 3)]
    blank = rows.copy()
    for row, (code, column) in enumerate(cells):
        rows.iloc[row, column], blank.iloc[row, column] = code, np.nan
    wanted = model.predict(blank)["prediction"]
    assert wanted.isna().sum() == len(cells) * (missing == "drop")
    np.testing.assert_array_equal(model.predict(rows)["prediction"], wanted)
    np.testing.assert_allclose(run(model.export(format_), rows, tmp_path), wanted, rtol=1e-10)


@pytest.mark.parametrize(("format_", "run"), DATABASES, indirect=["run"])
@pytest.mark.parametrize(
    "term",
    [
        "exp(-Age**2)",
        "1e-30*Age*exp(-Age**2)**2",
        "1/(1 + 3*exp(Age**2))",
        "exp(-Age**2)/(1 + exp(Age**2))",
        "0.5**(Age**2)",
        "exp(Age**2)",
    ],
)
def test_sql_goes_on_where_a_float_ends(format_, run, term):
    table = pd.DataFrame({"Age": np.linspace(0.1, 2, 60), "y": np.sin(np.arange(60))})
    model = fit(table, formula=f"c0 + c1*Age + {term}")
    rows = pd.DataFrame({"Age": [*np.linspace(15, 35, 81), 1, 90, -90]})
    wanted = model.predict(rows)["prediction"]
    np.testing.assert_allclose(run(model.export(format_), rows, None), wanted, rtol=1e-10)


def test_postgres_finds_a_column_whether_or_not_its_name_was_quoted(postgres):
    table = linear_table().rename(columns={"a": "Age", "b": "BMI"})
    model = fit(table, {"data.missing": "impute"}, formula="c0 + c1*Age + c2*BMI")
    rows = table.assign(BMI=table.BMI.mask(table.index < 3))
    for quoted in (True, False):
        got = in_postgres(postgres, model.export("sql"), rows, None, quoted)
        np.testing.assert_allclose(got, model.predict(rows)["prediction"], rtol=1e-12)
    with pytest.raises(pd.errors.DatabaseError, match='does not contain key "bmi"'):
        in_postgres(postgres, model.export("sql"), rows.drop(columns="BMI"), None)


def test_latex_has_every_digit_and_names_as_text():
    names = ["a_b", "<50%"]
    tree = parse("1.2345678901234567e-09*a_b/(1 + `<50%`)**2 - sqrt(log(a_b))", names.index)
    assert typesetting.latex(tree, names) == (
        r"\frac{1.2345678901234566 \times 10^{-9} \cdot \text{a\_b}}"
        r"{\left(1 + \text{\textless{}50\%}\right)^{2}} - \sqrt{\ln\left(\text{a\_b}\right)}"
    )


def test_command_prints_the_text_with_its_imputation_and_refuses_mistakes(tmp_path):
    model = awkward.model("imputed")
    model.save(path := tmp_path / "model.json")
    shown = CliRunner().invoke(app, ["export", str(path), "--format", "text"]).stdout
    assert shown.startswith(f"{awkward.TARGET} = {model.formula}\n")
    assert f"`{SCRIPT}` counts as {model.summary()['imputed'][SCRIPT]['value']}." in shown
    for words, cause in [
        (["--format", "pyton"], "Did you mean 'python'"),
        (["--site", "x"], "no site"),
    ]:
        result = CliRunner().invoke(app, ["export", str(path), *words])
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_formula_too_long_for_excel_is_refused():
    model = fit(linear_table(), formula="c0 + " + " + ".join(f"sin({i}*a)" for i in range(1, 99)))
    with pytest.raises(BFSRError, match="Excel allows 8,192"):
        model.export("excel")


@needs("soffice")
def test_front_and_predictions_open_as_text_in_a_spreadsheet(tmp_path):
    table = linear_table().rename(columns={"a": SUM, "b": DROP}).eval("y = -y - 300")
    model = fit(table, formula=f"-c0*{quote(SUM)} - c1*{quote(DROP)}**2")
    model.save(tmp_path)
    assert model.formula.startswith("-")
    cells = list(opened_in_libreoffice(tmp_path / "front.csv").values)[1]
    assert cells[4:6] == (f"'{model.formula}", f"'{model.summary()['template']}")
    assert fit(table, formula=cells[5]).formula == model.formula
    table.assign(**{SUM: np.nan}).to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "predictions.csv"
    CliRunner().invoke(
        app, ["predict", str(tmp_path), str(tmp_path / "new.csv"), "--out", str(out)]
    )
    assert list(opened_in_libreoffice(out).values)[1][-1] == f"no prediction: {SUM} is missing"
