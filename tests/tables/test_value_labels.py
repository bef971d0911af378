import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest

from bfsr_flower.tables.readers.value_labels import with_labels
from bfsr_flower.tables.reading import Table, read_sites

GRADES = ("poor", "fair", "good", "excellent")


def read(codes, labels):
    column, _ = with_labels(pd.Series(codes, dtype="Int64"), labels)
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_each_site_of_a_labelled_file_has_the_order_of_the_codes(tmp_path, write):
    labels = {30: "good", 99: "Refused", 4: "fair", 31: "excellent", -1: "poor"}
    frame = pd.DataFrame({"grade": [31, 4, 99, -1], "centre": [1, 1, 2, 2]})
    write(frame, tmp_path / "t", variable_value_labels={"grade": labels})
    sites = read_sites([tmp_path / "t"], "centre")
    assert [site.cells("grade").order for site in sites.values()] == [GRADES, GRADES]
    assert sites["2"].cells("grade").missing.tolist() == [True, False]
    assert sites["1"].cells("grade", ("30",)).order == ("poor", "fair", "excellent")


def test_only_an_ordered_column_has_an_order(tmp_path):
    frame = pd.DataFrame({"text": ["good", "poor"], "number": [2, 1]})
    frame["plain"] = pd.Categorical(frame.text, GRADES)
    frame["ordered"] = pd.Categorical(frame.text, [*GRADES, "n/a"], ordered=True)
    frame.to_parquet(tmp_path / "t.parquet")
    for table in Table.of(frame, "t"), read_sites([tmp_path / "t.parquet"])["t"]:
        assert [table.cells(name).order for name in frame] == [(), (), (), GRADES]
    enum = polars.DataFrame({"a": polars.Series(["good"], dtype=polars.Enum(GRADES))})
    assert Table.of(enum, "t").cells("a").order == GRADES


@pytest.mark.parametrize("inner", ["..", ".", "-", "in between", None])
def test_points_of_a_scale_without_labels_of_their_own_are_numbers(inner):
    labels = {code: inner or str(code) for code in (2, 3, 4)} | {1: "not at all", 5: "fully"}
    assert read([1, 2, 3, 4, 5, 9], labels | {9: "."}) == [1, 2, 3, 4, 5, None]


def test_categories_that_share_a_label_stay_apart():
    labels = {1: "Other", 2: "lung", 3: "other"}
    assert read([1, 2, 3], labels) == ["Other (1)", "lung", "other (3)"]


@pytest.mark.parametrize(
    "label",
    [
        *("Not reported", "NOT APPLICABLE", "No answer", "Refused", "Don\u2019t know", "N/A"),
        *("-9. Refused", "Don't know/Refused", "DK/NA", "Missing: not asked", "Keine Angabe"),
        *("Unknown (no record)", "Weiß nicht", "Prefer not to say", "NS/NC"),
    ],
)
def test_label_for_no_answer_is_missing_among_numbers_and_categories(label):
    assert read([61, -9, 40], {-9: label}) == [61, None, 40]
    assert read([1, -9, 2], {1: "left", 2: "right", -9: label}) == ["left", None, "right"]


@pytest.mark.parametrize(
    "label", ["None", "No response", "Declined", "Unknown primary", "No/Unknown", "ND", "DK"]
)
def test_label_that_may_be_an_answer_is_a_level(label):
    assert read([1, 2], {1: "some", 2: label}) == ["some", label]


@pytest.mark.parametrize(
    "words", ["Ja Nee", "sim não", "TAK NIE", "ja nej", "Evet HAYIR", "Да Нет", "是 否"]
)
def test_yes_and_no_of_other_languages_are_flags(words):
    flags = Table.of(pd.DataFrame({"a": words.split()}), "t").cells("a").flags
    np.testing.assert_array_equal(flags, [1, 0])


def test_not_evaluable_is_not_no():
    assert Table.of(pd.DataFrame({"a": ["yes", "no", "NE"]}), "t").cells("a").flags is None
