import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsr_flower import BFSRError
from bfsr_flower.tables.reading import read_sites, read_table
from bfsr_flower.tables.schema import round_up

CLEAN = "a,b\n1,0.1\n3,\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN.encode()),
        ("t.tsv", CLEAN.replace(",", "\t").encode()),
        ("t.csv", CLEAN.replace(",", ";").encode()),
        ("t.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.csv", b'\n"A", b ,\n 1 ,0.1,\n\n3,NA,\n'),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_usual_spellings_read_alike(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    ((site, table),) = read_sites([tmp_path / name]).items()
    assert site == "t"
    np.testing.assert_array_equal(table.numbers(["a", "b"]), [[1, 3], [0.1, np.nan]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"a,b\n1,2,3\n4,5,6\n", "more cells"),
        (b"a,b\n1,2\n4,5,6\n", "more cells"),
        (b"a,b\n1,2\n\xe9,3\n", "UTF-8"),
        (b"a,a\n1,2\n", "2 columns called 'a'"),
        (b"a;b\n1;2\n1,5;3\n", "data row 2, column 'a'"),
    ],
)
def test_faulty_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(BFSRError, match=cause):
        read_sites([tmp_path / "t.csv"])["t"].numbers(["a"])


def test_blank_line_of_a_single_column_is_a_missing_value(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n\n2\n")
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv").numbers(["a"]), [[1, np.nan, 2]])


def test_site_column_is_text(tmp_path):
    (tmp_path / "t.csv").write_text("Centre,a\n01,1\n1,2\nNA,3\n01,4\n")
    sites = read_sites([tmp_path / "t.csv"], "centre")
    assert {name: t.numbers(t.columns).tolist() for name, t in sites.items()} == {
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
