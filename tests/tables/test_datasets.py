import gzip
import hashlib
import os
from pathlib import Path

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bfsr_flower import BFSRError
from bfsr_flower.config import PartitionConfig
from bfsr_flower.tables import datasets


def dealt(name, **settings):
    split = datasets.simulate_sites(name, "target", PartitionConfig(**settings), 0)
    return {name: table.frame for name, table in split.sites.items()}


def test_download_is_checked_and_cached(tmp_path, monkeypatch):
    source = tmp_path / "upstream" / "t" / "t.tsv.gz"
    source.parent.mkdir(parents=True)
    source.write_bytes(content := gzip.compress(b"a\ttarget\n1\t2\n"))
    monkeypatch.setattr(datasets, "PMLB_URL", (tmp_path / "upstream").as_uri())
    monkeypatch.setattr(datasets, "user_cache_path", lambda name: tmp_path / name)
    with pytest.raises(BFSRError, match="unknown checksum"):
        datasets.locate(datasets.PublicTable("t", 1, ("0",)))
    table = datasets.PublicTable("t", 1, (hashlib.sha256(content).hexdigest(),))
    cached = datasets.locate(table)
    source.unlink()
    assert datasets.locate(table).read_bytes() == content
    cached.unlink()
    with pytest.raises(BFSRError, match=r"Cannot download .* BFSR_DATA_DIR"):
        datasets.locate(table)


@pytest.mark.parametrize(("name", "rows", "inputs"), [("pollen", 600, 4), ("breast", 3000, 13)])
def test_public_table_has_the_papers_size(name, rows, inputs):
    if not Path(os.environ.get("BFSR_DATA_DIR", ""), "pmlb", datasets.PMLB[name].source).is_dir():
        pytest.skip("BFSR_DATA_DIR does not hold the PMLB tables")
    assert pd.concat(dealt(name).values()).shape == (rows, inputs + 1)


def test_statin_effect_has_opposite_signs_at_urban_and_rural_sites():
    effects = {
        name: smf.ols("target ~ age + activity + statin", rows).fit().tvalues["statin"]
        for name, rows in dealt("statin", site_column="site").items()
    }
    assert effects["rural"] > 5
    assert max(effects["urban-1"], effects["urban-2"]) < -5
    assert "site" not in dealt("statin")["site-1"]


def test_unknown_dataset_suggests_the_nearest():
    with pytest.raises(BFSRError, match="Did you mean 'houses'"):
        dealt("house")
