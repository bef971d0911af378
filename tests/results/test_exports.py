"""Each export runs in the real tool, and must agree with `predict`."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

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
from bfsr_flower.results.exports import python, sql
from bfsr_flower.results.exports.recipe import Code
from tests import awkward
from tests.awkward import DROP, KINDS, SCRIPT, SITES, SUM, new_rows
from tests.cases import clinic_table, fit, linear_table


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def in_python(code, rows, folder):
    exec(code, scope := {})
    return scope["predict"](rows)


def in_sqlite(query, rows, folder):
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("patients", database, index=False)
        return pd.read_sql(query, database)["prediction"].to_numpy(float)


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


in_every_tool = pytest.mark.parametrize(
    ("format_", "run"),
    [
        ("python", in_python),
        ("sql", in_sqlite),
        pytest.param("r", in_r, marks=needs("Rscript")),
        pytest.param("excel", in_libreoffice, marks=needs("soffice")),
    ],
)


@in_every_tool
@pytest.mark.parametrize("kind", KINDS)
def test_export_agrees_with_predict(format_, run, kind, tmp_path):
    model, rows = awkward.model(kind), new_rows()
    site = SITES[1] if kind == "imputed" else None
    wanted = model.predict(rows, site=site)["prediction"]
    assert wanted.notna().sum() > 20
    assert wanted[:3].isna().all() or kind == "constant"
    got = run(model.export(format_, site=site), rows, tmp_path)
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
        query = "SELECT " + Code(sql._LANGUAGE, lambda _: "3.0").write(tree)
        assert database.execute(query).fetchone()[0] == pytest.approx(wanted)


def test_sql_takes_neither_an_absent_column_nor_text_for_zero():
    query = fit(linear_table(), formula="c0 + c1*a").export("sql")
    got = in_sqlite(query, pd.DataFrame({"a": ["2", "", "<0.5"]}), None)
    assert np.isnan(got).tolist() == [False, True, True]
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        in_sqlite(query, pd.DataFrame({"b": [1]}), None)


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
