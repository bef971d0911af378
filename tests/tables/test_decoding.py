import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model
from bfsr_flower.cli import app
from bfsr_flower.deployment.site import SiteSettings, node_config
from bfsr_flower.tables.reading import read_table
from tests.cases import QUICK

# Two columns' names, and then the levels of the second.
WORDS = [
    ("cp1252", "años,sexo,hombre,mujer"),
    ("cp1252", "presión,tamaño,pequeño,grande"),
    ("cp1252", "âge,état,décédé,vivant"),
    ("cp1252", "Größe,Geschlecht,männlich,weiblich"),
    ("cp1252", "creatinine (µmol/L),BMI (kg/m²),20\u201325,± 1 °C"),
    ("cp1250", "wiek,płeć,mężczyzna,kobieta"),
    ("cp1250", "věk,pohlaví,muž,žena"),
    ("cp1251", "возраст,пол,муж,жен"),
    ("cp1253", "ηλικία,φύλο,άνδρας,γυναίκα"),
    ("cp1254", "yaş,cinsiyet,kad\u0131n,erkek"),
    ("gbk", "年龄,性别,男,女"),
    ("big5", "年齡,性別,男,女"),
    ("shift_jis", "年齢,性別,男性,女性"),
    ("euc_kr", "나이,성별,남,여"),
]


def table_of(words, rows):
    number, text, *levels = words.split(",")
    rng = np.random.default_rng(0)
    columns = {number: rng.integers(20, 90, rows), text: np.resize(levels, rows)}
    return pd.DataFrame(columns | {"y": rng.normal(size=rows).round(2)})


@pytest.mark.parametrize("rows", [4, 400])
@pytest.mark.parametrize(("codec", "words"), WORDS)
def test_code_page_is_found_and_named(tmp_path, codec, words, rows):
    (frame := table_of(words, rows)).to_csv(tmp_path / "t.csv", index=False, encoding=codec)
    table = read_table(tmp_path / "t.csv")
    assert table.frame.to_dict() == frame.astype(str).to_dict()
    named = table.sheet.cautions[0].removeprefix("The text was read as ").partition(".")[0]
    again = read_table(tmp_path / "t.csv", named)
    assert again.frame.equals(table.frame)
    assert not again.sheet.cautions


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_one_accent_far_down_decides(tmp_path, codec):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,north\n" * 50_000 + "2,Zürich\n", codec)
    table = read_table(tmp_path / "t.csv")
    assert table.frame["b"].iloc[-1] == "Zürich"
    assert len(table.sheet.cautions) == (codec != "utf-8")


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        ("klingon", "no encoding called 'klingon'"),
        ("base64", "no encoding called 'base64'"),
        ("utf-8", "t.csv, line 3: the text is not in utf-8. .* --encoding"),
    ],
)
def test_wrong_encoding_is_refused(tmp_path, encoding, cause):
    (tmp_path / "t.csv").write_text("a,b\n1,x\n2,né\n", "cp1252")
    with pytest.raises(BFSRError, match=cause):
        read_table(tmp_path / "t.csv", encoding)


def test_commands_and_predict_take_a_named_encoding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = table_of("Größe,Geschlecht,männlich,weiblich", 60)
    frame.to_csv("t.csv", index=False, encoding="cp850")
    formula = "--formula=c0 + c1*`Größe` + c2*[Geschlecht=`männlich`]"
    quick = [f"--set={key}={value}" for key, value in QUICK.items()]
    for command in (
        ["check", "t.csv", "--target=y", "--features=Größe"],
        ["fit", "t.csv", "--target=y", formula, "--out=run", *quick],
        ["predict", "run", "t.csv", "--out=p.csv"],
    ):
        result = CliRunner().invoke(app, [*command, "--encoding=cp850"])
        assert result.exit_code == 0, result.output
    wanted = load_model("run").predict(frame)
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], wanted["prediction"], 1e-5)
    pd.testing.assert_frame_equal(load_model("run").predict("t.csv", encoding="cp850"), wanted)


@pytest.mark.parametrize("further", [{}, {"encoding": "cp850"}])
def test_site_folder_may_name_an_encoding(tmp_path, further):
    stored = {"format_version": 1, "name": "north", "data": "t.csv", "coordinator": "host:1"}
    (tmp_path / SiteSettings.file).write_text(json.dumps(stored | further))
    assert node_config(tmp_path)["encoding"] == further.get("encoding", "")


@pytest.mark.parametrize(
    ("codec", "named", "unit"),
    [("cp1252", None, "µg/L"), ("utf-8", None, "µg/L"), ("cp1251", "cp1251", "мкг")],
)
@pytest.mark.parametrize(
    "write",
    [pyreadstat.write_xport, lambda *own, **more: pyreadstat.write_dta(*own, version=12, **more)],
)
def test_files_that_state_no_encoding_are_decoded_like_text(tmp_path, write, codec, named, unit):
    place = "~" * len(unit.encode(codec))
    frame = pd.DataFrame({"level": [1.5, 2.5], "unit": [place, "mg"]})
    write(frame, path := tmp_path / "t", column_labels=[f"Level ({place})", "Unit"])
    path.write_bytes(path.read_bytes().replace(place.encode(), unit.encode(codec)))
    assert read_table(path, named).frame.to_dict("list") == {
        "level": [1.5, 2.5],
        "unit": [unit, "mg"],
    }
