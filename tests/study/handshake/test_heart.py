"""The four UCI Heart Disease hospitals, from Janosi, Steinbrunn, Pfisterer and Detrano."""

import os
from pathlib import Path

import pandas as pd
import pytest

from bfsr_flower import BFSRError
from tests.cases import fit

FOLDER = Path(os.environ.get("BFSR_DATA_DIR", ""), "heart")
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="BFSR_DATA_DIR has no heart tables")


@pytest.fixture
def sites():
    tables = {path.stem: pd.read_csv(path) for path in FOLDER.glob("*.csv")}
    return {name: t.assign(y=t.num > 0).drop(columns="num") for name, t in tables.items()}


def test_dropping_would_leave_one_hospital_and_is_refused(sites):
    with pytest.raises(BFSRError, match=r"lose 293 of its 294 rows.*'ca' \(291\).*impute"):
        fit(sites)


def test_swiss_cholesterol_is_named(sites):
    warnings = fit(sites, {"data.missing": "impute"}).summary()["warnings"]
    assert any("'switzerland' has the same value in every row of 'chol'" in w for w in warnings)
