"""The formats of statistics programs, workbooks, archives and other libraries' tables.

`samples` holds FRAME as LibreOffice saves it, below a merged title, and as ReadStat writes it for
SAS, with a missing value `.A` and a catalogue of labels.
"""

import contextlib
import gzip
import io
import tempfile
import time
import zipfile
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfsr_flower import BFSRError, BFSRRegressor
from bfsr_flower.protocol.questions import Survey
from bfsr_flower.site.answers.survey import survey
from bfsr_flower.tables.columns import read_column
from bfsr_flower.tables.encoding import Variable
from bfsr_flower.tables.readers import compiled
from bfsr_flower.tables.reading import read_sites, read_table
from tests.cases import QUICK, clinic_table, fit, values

from .values import numbers

SAMPLES = Path(__file__).with_name("samples")
FRAME = pd.DataFrame(
    {"age": [61.5, -3, 4], "b": [0.125, np.nan, 2], "ok": [1.0, 0, 0], "sex": ["F", "M", "F"]}
)
SPSS_DAY = (date(2020, 1, 5) - date(1582, 10, 14)).total_seconds()
CODED = FRAME.assign(sex=[2.0, 1, 2], ok=[1.0, 2, 2])
LABELS = {"sex": {1: "M", 2: "F"}, "ok": {1: "Yes", 2: "No", 9: "Unknown"}}


def written(write, frame, **options):
    with tempfile.TemporaryDirectory() as folder:
        write(frame, path := Path(folder, "table"), **options)
        return path.read_bytes()


def spss(frame, labels, **options):
    return written(pyreadstat.write_sav, frame, variable_value_labels=labels, **options)


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def sample(name):
    return (SAMPLES / name).read_bytes()


def stata(version):
    return written(
        pyreadstat.write_dta,
        CODED.assign(b=np.array([0.125, "a", 2.0], object)),
        variable_value_labels=LABELS,
        missing_user_values={"b": ["a"]},
        version=version,
    )


CSV = FRAME.to_csv(index=False)
FILES = {
    "SPSS": lambda: spss(CODED.fillna(-99), LABELS, missing_ranges={"b": [-99]}),
    "SPSS, compressed": lambda: spss(CODED, LABELS, compress=True),
    "SPSS, a label for no answer": lambda: spss(FRAME.fillna(8), {"b": {8: "Refused", 2: "Top"}}),
    "Stata 15": lambda: stata(15),
    "Stata 10": lambda: stata(10),
    "SAS transport": lambda: written(pyreadstat.write_xport, FRAME),
    "SAS, zipped": lambda: zipped(
        **{name: sample(name) for name in ("table.sas7bdat", "formats.sas7bcat")}
    ),
    "xls": lambda: sample("table.xls"),
    "ods": lambda: sample("table.ods"),
    "ZIP": lambda: zipped(**{"t/a.csv": CSV, "__MACOSX/t/._a.csv": "", "README.txt": "Hello"}),
    "zipped workbook": lambda: zipped(**{"a.ods": sample("table.ods")}),
    "gzipped Parquet": lambda: gzip.compress(FRAME.to_parquet()),
}


@cache
def content(kind):
    return FILES[kind]()


def assert_is_the_frame(table):
    assert table.columns == list(FRAME)
    np.testing.assert_array_equal(numbers(table, ["age", "b"]), FRAME[["age", "b"]].T)
    assert list(read_column(table, Variable("ok", "flag")).values) == [1, 0, 0]
    assert list(read_column(table, Variable("sex", "category", ("F", "M"))).values) == [0, 1, 0]
    assert not table.sheet.cautions


@pytest.mark.parametrize("kind", FILES)
def test_each_format_gives_the_same_table(tmp_path, kind):
    (tmp_path / "t.csv.zip").write_bytes(content(kind))
    assert_is_the_frame(read_sites([tmp_path / "t.csv.zip"])["t"])


@pytest.mark.filterwarnings("error")  # such as that of a default which is about to change
@pytest.mark.parametrize(("name", "merged"), [("table.xls", [(0, 0)]), ("table.ods", [])])
def test_merged_cells_are_listed_where_the_library_can_read_them(name, merged):
    assert compiled.visible_pages(sample(name), name, bool(merged))[0].merged == merged


def test_sas_takes_its_labels_from_the_catalogue_beside_it():
    assert_is_the_frame(read_table(SAMPLES / "table.sas7bdat"))


def test_labelled_file_gives_the_fit_of_its_labels_and_serves_a_model_of_its_codes(tmp_path):
    table = clinic_table().drop(columns="ill").assign(pain=np.arange(400) % 11, centre=[1, 2] * 200)
    coded = table.assign(
        ward=table.ward.map({"east": 1, "north": 2, "west": 3}), smoker=1 * (table.smoker == "yes")
    )
    labels = {"ward": {1: "east", 2: "north", 3: "west"}, "smoker": {0: "never", 1: "current"}}
    (path := tmp_path / "t.sav").write_bytes(
        spss(coded, labels | {"pain": {0: "None", 10: "Worst"}})
    )
    sites = {name: own.frame for name, own in read_sites([path], "centre").items()}
    assert list(sites) == ["1", "2"]
    formula = "c0 + c1*age + c2*[ward=west] + c3*pain"
    assert values(fit(sites, formula=formula)) == pytest.approx(values(fit(table, formula=formula)))
    formula = "c0 + c1*age + c2*[ward=3] + c3*smoker + c4*pain"
    for categorical in ("", "ward"):
        model = fit(coded, {"data.categorical": categorical}, formula=formula)
        pd.testing.assert_frame_equal(model.predict(path), model.predict(coded))


def test_missing_code_applies_to_the_code_behind_a_label(tmp_path):
    labels = {"sex": {1: "M", 2: "F", 7: "Declined"}}
    (tmp_path / "t.sav").write_bytes(spss(CODED.assign(sex=[2, 7, 1]), labels))
    wanted = Variable("sex", "category", ("F", "M"), missing_codes=("7",))
    np.testing.assert_array_equal(
        read_column(read_table(tmp_path / "t.sav"), wanted).values, [0, np.nan, 1]
    )


@pytest.mark.parametrize(
    ("write", "format_", "value", "text"),
    [
        (pyreadstat.write_sav, "DATETIME20", SPSS_DAY + 3_600, "2020-01-05 01:00:00"),
        (pyreadstat.write_sav, "EDATE10", SPSS_DAY, "2020-01-05"),
        (pyreadstat.write_sav, "TIME8", 3_660, "01:01:00"),
        (pyreadstat.write_dta, "%td", 21_919, "2020-01-05"),
        (pyreadstat.write_dta, "%tc", 21_919 * 86_400_000, "2020-01-05 00:00:00"),
        (pyreadstat.write_xport, "DATE9", 21_919, "2020-01-05"),
        (pyreadstat.write_xport, "DATETIME20", 21_919 * 86_400, "2020-01-05 00:00:00"),
    ],
)
def test_one_mistyped_date_spoils_no_other_cell(tmp_path, write, format_, value, text):
    frame = pd.DataFrame({"seen": [*[value] * 8, np.nan, 400.0 * value], "a": range(10)})
    write(frame, tmp_path / "t", variable_format={"seen": format_})
    table = read_table(tmp_path / "t")
    assert list(table.texts("seen")[7:9]) == [text, ""]
    assert table.cells("seen").is_dates
    assert list(table.read_numbers("a")) == list(range(10))


def sparse_ods():
    with zipfile.ZipFile(io.BytesIO(sample("table.ods"))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    row = b'<table:table-row table:number-rows-repeated="1000000"><table:table-cell '
    row += b'table:number-columns-repeated="16000" office:value-type="float" office:value="1"/>'
    end = b"</table:table>"
    members["content.xml"] = members["content.xml"].replace(end, row + b"</table:table-row>" + end)
    return zipped(**members)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped(**{"a.csv": CSV, "b.csv": CSV}), "holds 2 files"),
        (lambda: spss(pd.DataFrame(np.ones((1, 5001))).add_prefix("x"), {}), "5,000 columns"),
        (lambda: content("SPSS")[:300], "damaged"),
        (sparse_ods, "limit|damaged"),
    ],
)
def test_faulty_file_is_refused_with_its_cause(tmp_path, make, cause):
    (tmp_path / "t").write_bytes(make())
    with pytest.raises(BFSRError, match=cause):
        read_table(tmp_path / "t")


def test_reader_that_never_ends_is_ended(monkeypatch):
    monkeypatch.setattr(compiled, "_SECONDS", 0.5)
    with pytest.raises(EOFError):
        compiled.isolated(time.sleep, 0, 3600)


@pytest.mark.parametrize("examples", [15, pytest.param(1500, marks=pytest.mark.slow)])
def test_damaged_file_is_read_or_refused_without_a_traceback(tmp_path, examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(list(FILES)), st.integers(0, 2**32))
    def check(kind, seed):
        rng, data = np.random.default_rng(seed), np.frombuffer(content(kind), np.uint8).copy()
        places = rng.choice(np.flatnonzero(data), rng.integers(1, 6))
        data[places] = rng.choice([0, 1, 127, 255, rng.integers(256)], len(places))
        (path := tmp_path / "any").write_bytes(data.tobytes())
        with contextlib.suppress(BFSRError):
            table = read_table(path)
            assert len(survey(table, Survey(table.columns[0])).inputs) < len(table.columns)

    check()


def _hide(page):
    page.row_dimensions[3].hidden = page.row_dimensions[4].hidden = True


@pytest.mark.parametrize(
    ("change", "remark", "wanted"),
    [
        (lambda page: page.cell(3, 2, "=1+1"), "no stored result.*: row 3[.]", [1, np.nan, 3]),
        (lambda page: page.cell(3, 2, "#NAME?"), "an error .*: row 3[.]", [1, np.nan, 3]),
        (lambda page: page.merge_cells("B2:B3"), "merged.*: row 2[.]", [1, np.nan, 3]),
        (_hide, "filtered out, and were read.*: row 3 and 1 more", [1, 2, 3]),
    ],
)
def test_what_a_sheet_hides_is_remarked_on(tmp_path, change, remark, wanted):
    book = openpyxl.Workbook()
    for row in [["a", "b"], [5, 1], [6, 2], [7, 3]]:
        book.active.append(row)
    change(book.active)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert pd.Series(table.sheet.cautions).str.contains(remark).tolist() == [True]
    np.testing.assert_array_equal(numbers(table, ["b"])[0], wanted)


def test_redcaps_own_columns_are_set_aside_and_its_codes_are_missing(tmp_path):
    table = clinic_table().drop(columns="ill").astype({"age": object})
    table.loc[:4, "age"], table.loc[5:9, "sex"] = "NASK", "NASK"
    table["Pain (choice=Chest)"] = np.where(table.y > 10, "Checked", "Unchecked")
    own = {"redcap_event_name": "day_1", "visit_complete": [0, 2] * 200, "course_complete": 1}
    status = pd.DataFrame([["Complete", "Incomplete"]] * 400, columns=["Complete?"] * 2)
    pd.concat([table.assign(**own), status], axis=1).to_csv(tmp_path / "t.csv", index=False)
    summary = fit({"t": read_table(tmp_path / "t.csv").frame}).summary()
    aside = [text.split("'")[1] for text in summary["warnings"] if "is REDCap's own" in text]
    assert aside == ["Complete?", "redcap_event_name", "visit_complete"]
    assert summary["batches"][0]["imputed"] == {"age": 5, "sex": 5}
    assert "[`Pain (choice=Chest)`=Checked]" in summary["formula"]


def test_level_of_a_stored_model_stays_one_though_it_now_means_missing(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nNASK,1\nF,2\n")
    column = read_column(read_table(tmp_path / "t.csv"), Variable("a", "category", ("F", "NASK")))
    assert list(column.values) == [1, 0]


@pytest.mark.parametrize("convert", [lambda own: own, lambda own: own.astype(str)])
def test_durations_are_set_aside(convert):
    days = np.arange(400) % 11 + 1
    table = clinic_table().assign(stay=convert(pd.to_timedelta(days, unit="D")))
    model = fit(table.assign(y=table.y + days))
    assert "stay" not in model.formula
    assert any("'stay' was set aside: it holds durations" in w for w in model.summary()["warnings"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.table])
def test_polars_and_arrow_tables_are_read_like_a_dataframe(convert):
    table, formula = clinic_table(), "c0 + c1*age + c2*[ward=west] + c3*smoker"
    wanted = fit({"all": table}, formula=formula)
    model = fit({"all": convert(table)}, formula=formula)
    pd.testing.assert_frame_equal(model.predict(convert(table)), wanted.predict(table))
    x = convert(table.drop(columns="y"))
    estimator = BFSRRegressor(formula=formula, settings=QUICK).fit(x, table.y)
    np.testing.assert_allclose(estimator.predict(x), wanted.predict(table)["prediction"])
