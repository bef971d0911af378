import contextlib
import csv
import gzip
import io
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfsr_flower import BFSRError
from bfsr_flower.protocol.questions import Survey
from bfsr_flower.site.answers.survey import survey
from bfsr_flower.tables.columns import read_column
from bfsr_flower.tables.encoding import Variable
from bfsr_flower.tables.reading import Table, read_sites, read_table
from bfsr_flower.tables.schema import round_up

from .values import numbers

CLEAN = "età,b,ok,sex\n1250.5,0.125,1,F\n-3,,0,M\n4,2,0,F\n"
SEMICOLONS = CLEAN.replace(",", ";")
FRAME = pd.read_csv(io.StringIO(CLEAN))


def workbook(*sheets, **options):
    with pd.ExcelWriter(content := io.BytesIO()) as writer:
        for i, frame in enumerate(sheets):
            frame.to_excel(writer, sheet_name=f"page {i}", index=False, **options)
    return content.getvalue()


VARIANTS = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bars": CLEAN.replace(",", "|").encode(),
    "semicolons": SEMICOLONS.encode(),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "  ").encode(),
    "declared separator": f"sep=;\n{SEMICOLONS}".encode(),
    "decimal commas": SEMICOLONS.replace(".", ",").encode(),
    "quoted decimal commas": CLEAN.replace("1250.5,0.125", '"1250,5","0,125"').encode(),
    "thousands by commas": CLEAN.replace("1250.5", '"1,250.5"').encode(),
    "thousands by points": SEMICOLONS.replace(".", ",").replace("1250", "1.250").encode(),
    "thousands by spaces": CLEAN.replace("1250", "1\u00a0250").encode(),
    "thousands by apostrophes": CLEAN.replace("1250", "1'250").encode(),
    "typeset signs": CLEAN.replace("-3", "\u22123").replace("0.125", "+1.25E-01").encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-be"),
    "UTF-16, little end first": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "REDCap's code": CLEAN.replace(",,", ",NASK,").encode(),
    "REDCap's label": CLEAN.replace(",,", ",Not asked (NASK),").encode(),
    "Stata's code": CLEAN.replace(",,", ",.a,").encode(),
    "Excel's error": CLEAN.replace(",,", ",#NAME?,").encode(),
    "Windows": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("à", "a\u0300").encode(),
    "titles": f"Kidney study, north\nExported:,2026-01-05,,\n\n{CLEAN}".encode(),
    "wide title": f"Study, north, wards, all\n\n{CLEAN}".encode(),
    "blank rows": f"\n{CLEAN}".replace("\n-3", "\n\n,,,\n-3").encode() + b",,,\n\n",
    "padding": CLEAN.replace(",", " , ").replace("\n", " \n").encode(),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()).encode(),
    "footers": f"{CLEAN}Total,2.125,1,F\n\nSource: the ward's register\n".encode(),
    "row names": FRAME.to_csv(sep="\t", index_label=False).encode(),
    "row names between commas": FRAME.to_csv(index_label=False).encode(),
    "row names as R writes them": FRAME.set_axis([*"123"])
    .to_csv(sep=" ", index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC)
    .encode(),
    "repeated header": CLEAN.replace("\n4", "\netà,b,ok,sex\n4").encode(),
    "other spellings": b"ET\xc3\x80,B,Ok,Sex\n1250.5,.125,TRUE,F\n-3,n/a,No ,m\n4,2.,false,f\n",
    "more spellings": "età,b,ok,sex\n1250.5,0.125,y,F\n-3,-,N,M\n4,2,n,F\n".encode(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "Excel": workbook(FRAME.astype({"ok": bool})),
    "Excel, offset": workbook(FRAME, pd.DataFrame({"note": ["none"]}), startrow=2, startcol=1),
    "Excel, as text": workbook(FRAME.astype(str)),
    "Parquet": FRAME.astype({"ok": "boolean", "sex": "category"}).to_parquet(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_usual_ways_to_save_a_table_read_alike(tmp_path, variant):
    (tmp_path / "t.csv").write_bytes(VARIANTS[variant])
    table = read_table(tmp_path / "t.csv")
    wanted = [[1250.5, -3, 4], [0.125, np.nan, 2]]
    np.testing.assert_array_equal(numbers(table, ["età", "b"]), wanted)
    assert list(read_column(table, Variable("ok", "flag")).values) == [1, 0, 0]
    assert list(read_column(table, Variable("sex", "category", ("F", "M"))).values) == [0, 1, 0]
    assert len(table.columns) == 4


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("a,b\n1.250,1\n", 1.25),
        ("a,b\n1.250,1\n2,1\n", 1.25),
        ("a\tb\n1.250\t1\n2\t1\n12\t1\n", 1.25),
        ("a,b\n1.250,1\n999,1\n", 1.25),
        ("a,b\n1.250,1\n850,1\n0.125,1\n", 1.25),
        ("a,b\n125.125,1\n130,1\n", 125.125),
        ("a,b\n1.250,1\n850,1\n1.000.500,1\n", 1250),
        ("a;b\n1.250;0,5\n850;1\n", 1250),
        ("a;b\n1.250;0.5\n", 1.25),
        ("a;b\n1.250;0,5\n", 1250),
        ("a;b\n1,250;0,5\n", 1.25),
        ('a,b\n"1,250",0.5\n', 1250),
        ("a\n1,25\n2,5\n", 1.25),
        ("a;b\n1,3;2\n", 1.3),
        ('a,b\n"1,3","0,5"\n', 1.3),
        ('a,b\n"1,3",0.5\n"2,2",1\n', 1.3),
    ],
)
def test_three_digits_after_a_mark_follow_the_rest_of_the_file(tmp_path, content, wanted):
    (tmp_path / "t.csv").write_text(content)
    assert numbers(read_table(tmp_path / "t.csv"), ["a"])[0, 0] == wanted


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"1,2\n3,4\n", "no row of column names"),
        (b"a,b\n1,2,3\n4,5,6\n", "row 2: there are more cells"),
        (b"a,b\n1,2\n4,5,6\n", "row 3: there are more cells"),
        (b"a,b\n" + b"1,2\n" * 300 + b"4,5,6\n", "row 302: there are more cells"),
        (b'a,b\n1,2\n"3,4\n5,6\n', "row 3: a quote is opened"),
        (b"a,b,c\n1,2,3\n4,5\n", "row 3: there are fewer cells"),
        (b'a,b\n1,"tall\n2,x\n3,5 ft"\n4,x\n', "near row 2: a quote opens"),
        (b"a\tb\n250.000\t1\n950\t2\n", "the point could mark"),
        (b"a,b\n850,1\n1.250,2\n", "row 3 .* column 'a': the point could mark"),
        (b"a,b\n850,0.5\n1.250,2\n", "column 'a': the point could mark"),
        (b"a;b\n850;0,5\n1,250;2\n", "column 'a': the comma could mark"),
        (b"a,b,\n1,2,\n4,5,6\n7,8,\n", "row 3: there are more cells"),
        (b"a,b\n1,x\n4,5,y\n7,x\n", "row 3: there are more cells"),
        (b"a\tb\n1.5\t2\t3\n2.5\t2\t3\n", "row 2: there are more cells"),
        (b"a\tb\n1\t2\t3\n1\t2\t4\n", "row 2: there are more cells"),
        (b'a,b\n1,2\n"3,4\n' + b"5,6\n" * 50_000, "row 3: a quote is opened"),
        (b'a,b\n1,0.5\n"1,3",2\n', "row 3 .* part the options that were ticked"),
        (b'a,b\n"2,3",1\n"1,3",2\n', "row 2 .* part the options that were ticked"),
        (b"a,a\n1,2\n", "2 columns called 'a'"),
        (b"a;b\n1;2\n1,500;3\n", r"row 3 \(data row 2\), column 'a': the comma could mark"),
        (b"a;b\n1.500;3\n", "column 'a': the point could mark"),
        (b"a;b\n1.5;2\n2.5;2\n1,5;3\n", "row 4 .* another decimal mark"),
        (b"Title\n\na,b,c\n1,2,3\n<0.5,3,4\n", "t.csv, row 5 .*column 'a': the value is a bound"),
        (b"a,b\n1,2\n1e999,3\n", "row 3 .* infinite"),
        (b"a,b\n1\x002,3\n", "no table in a format that is read"),
        (b"\xd0\xcf\x11\xe0", "damaged, has a password or is no workbook"),
        (b"PK\x03\x04 and no more", "damaged"),
        (VARIANTS["Parquet"][:-9], "damaged"),
        (VARIANTS["gzip"][:-9], "damaged"),
        (workbook(FRAME, FRAME), "several sheets: 'page 0', 'page 1'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faulty_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(BFSRError, match=cause):
        numbers(read_sites([tmp_path / "t.csv"])["t"], ["a"])


@pytest.mark.parametrize(
    ("header", "line", "millions", "limit"),
    [
        (b"a,b\n", b"1,2\n", 11, "10,000,000 rows"),
        (b"a,b\n", b"1" * 100, 1, "bytes in a line"),
        (b"a," * 6000 + b"\n", b"\n", 0, "5,000 columns"),
        (b"a," * 99 + b"b\n", b"1\n", 1, "50,000,000 cells"),
        (b"a,b\n", b"1" * 999 + b"\n", 2, "1,073,741,824 bytes"),
    ],
    ids=["rows", "line", "columns", "cells", "bytes"],
)
def test_file_past_a_limit_is_refused_in_little_memory(tmp_path, header, line, millions, limit):
    member = gzip.compress(line * 10_000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(header) + member * 100 * millions)
    tracemalloc.start()
    with pytest.raises(BFSRError, match=f"past the limit of .*{limit}"):
        read_table(tmp_path / "t.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


_NAMES = ["Größe", "µg/L", "°C", "m²", "€", "Å", "½", "±", "é", "ÄÖÜ", "«a»", "‰", "a", "bmi"]


@given(
    st.lists(st.sampled_from(_NAMES), min_size=2, max_size=5, unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from([1, 2, 600]),
)
def test_few_accents_among_digits_are_read_in_any_unicode(tmp_path_factory, names, codec, rows):
    text = "\n".join(
        [";".join(names), *[";".join("7" for _ in names)] * rows, ";".join(names[::-1])]
    )
    (path := tmp_path_factory.getbasetemp() / "text.csv").write_bytes(text.encode(codec))
    table = read_table(path)
    assert table.columns == names
    assert table.frame.iloc[-1].tolist() == names[::-1]


_PIECES = [*',;\t|" \n\r.-+e<', "1", "23", "456", "a", "NA", "yes", "é", "\ufeff", "Total", "\0"]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(_PIECES), max_size=40).map(lambda parts: "".join(parts).encode())
    | st.builds(
        lambda content, at, byte: (
            content[: at % len(content)] + byte + content[at % len(content) + 1 :]
        ),
        st.sampled_from(list(VARIANTS.values())),
        st.integers(0, 10_000),
        st.binary(max_size=2),
    )
)
def test_any_file_is_read_or_refused_without_a_traceback(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(content)
    with contextlib.suppress(BFSRError):
        table = read_table(path)
        report = survey(table, Survey(table.columns[-1]))
        assert len(report.inputs) < len(table.columns)


@pytest.mark.parametrize(
    ("above", "below", "extra"),
    [
        ("", "\n,280,7\n", []),
        ("", "Summe,280,7\n", []),
        ("", "Total (n=7),280,7\nMax,70,1\n", []),
        ("", "Mean,40,1\nSD,21.6,0\nMin,10,1\n", []),
        ("", "SD,60,2\n", [60]),
        ("", "total,900,1\n", [900]),
        ("Study X, North\n", "", []),
        ("Hospital,North\nWard,3\nExported,2024-01-05\n\n", "", []),
    ],
)
def test_titles_and_totals_are_told_from_patients(tmp_path, above, below, extra):
    rows = "".join(f"P{i},{10 * i},1\n" for i in range(1, 8))
    (tmp_path / "t.csv").write_text(f"{above}response,a,Na\n{rows}{below}")
    assert list(numbers(read_table(tmp_path / "t.csv"), ["a"])[0]) == [*range(10, 80, 10), *extra]


@pytest.mark.parametrize("column", [2, 4])
@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_excel])
def test_remarks_beside_the_table_are_skipped(tmp_path, write, column):
    grid = pd.DataFrame([["a", "b"], *[[i, 2 * i] for i in range(6)]]).reindex(range(9))
    grid = grid.reindex(columns=range(column + 1)).astype(object)
    grid.iloc[3, column], grid.iloc[8, column] = "rechecked", "ask the ward"
    write(grid, tmp_path / "t.xlsx", header=False, index=False)
    table = read_table(tmp_path / "t.xlsx")
    assert numbers(table, table.columns).tolist() == [[0, 1, 2, 3, 4, 5], [0, 2, 4, 6, 8, 10]]
    assert table.sheet.cautions[0].endswith("skipped as remarks: row 4 and 1 more.")


@pytest.mark.parametrize(
    ("name", "texts", "is_set_aside"),
    [
        ("extra", ["haemolysed"] * 12, True),
        ("extra", ["ok", "late", "ok", "ok"], True),
        ("Remarks", ["ok"] * 60, True),
        ("stage", ["early", "late"] * 30, False),
    ],
)
def test_nearly_empty_column_of_remarks_is_set_aside(name, texts, is_set_aside):
    table = Table.of(pd.DataFrame({"y": pd.Series(range(200)), name: pd.Series(texts)}), "t")
    assert (survey(table, Survey("y")).inputs[0].content == "unusable") == is_set_aside
    assert survey(table, Survey("y", features=(name,))).inputs[0].content == "text"


@pytest.mark.parametrize(
    ("content", "wanted"),
    [('a\n1\n""\n', [1, np.nan]), ("a\n1\n2\n\n\n", [1, 2]), ("New patients\na\n1\n2", [1, 2])],
)
def test_single_column_keeps_its_rows(tmp_path, content, wanted):
    (tmp_path / "t.csv").write_text(content)
    np.testing.assert_array_equal(numbers(read_table(tmp_path / "t.csv"), ["a"])[0], wanted)


def test_blank_line_of_a_single_column_is_a_missing_value(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n\n2\n")
    np.testing.assert_array_equal(numbers(read_table(tmp_path / "t.csv"), ["a"]), [[1, np.nan, 2]])


def test_site_column_is_text(tmp_path):
    (tmp_path / "t.csv").write_text("Centre,a\n01,1\n1,2\nNA,3\n01,4\n")
    sites = read_sites([tmp_path / "t.csv"], "centre")
    assert {name: numbers(t, t.columns).tolist() for name, t in sites.items()} == {
        "01": [[1, 4]],
        "1": [[2]],
        "NA": [[3]],
    }


def test_two_files_with_one_name_are_refused(tmp_path):
    for name in ("t.csv", "t.tsv"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(BFSRError, match="both hold a site called 't'"):
        read_sites(sorted(tmp_path.iterdir()))


@given(st.floats(1e-9, 1e9), st.floats(1e-3, 1e9), st.sampled_from([-1, 1]))
def test_extreme_is_rounded_outward_a_little_and_keeps_its_sign(size, spread, sign):
    value = sign * size
    assert value < round_up(value, spread) <= value + 0.51 * min(size, spread)


def test_workbook_and_parquet_file_past_a_limit_are_refused_before_they_are_unpacked(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, 2])
    book.active["ZZ1000000"] = 1
    book.save(tmp_path / "sparse.xlsx")
    pd.DataFrame({"a": np.zeros(10_000_001, np.int8)}).to_parquet(tmp_path / "long.parquet")
    for name, limit in ("sparse.xlsx", "cells"), ("long.parquet", "rows"):
        with pytest.raises(BFSRError, match=f"past the limit of .* {limit}"):
            read_table(tmp_path / name)
