import gzip
import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsr_flower import BFSRError
from bfsr_flower.tables import datasets
from bfsr_flower.tables.partitions import partition

TABLE = pd.DataFrame({"y": np.random.default_rng(0).normal(size=800)})


@given(
    st.integers(1, 10),
    st.sampled_from([1, 0.1]),
    st.sampled_from([100, 1, 0.01]),
    st.integers(0, 99),
)
def test_partition_deals_every_row_once_in_falling_sizes(sites, size_ratio, alpha, seed):
    split = partition(TABLE, "y", sites=sites, seed=seed, size_ratio=size_ratio, alpha=alpha)
    assert sorted(pd.concat([split.test, *split.sites.values()]).index) == list(range(800))
    shares = np.geomspace(1, size_ratio, sites)
    np.testing.assert_allclose(
        list(map(len, split.sites.values())), 600 * shares / shares.sum(), atol=1
    )


def test_sites_differ_more_as_alpha_falls():
    def spread(alpha):
        split = partition(TABLE, "y", sites=10, seed=0, size_ratio=1, alpha=alpha, rows=400)
        return np.std([site.y.mean() for site in split.sites.values()])

    assert spread(100) < spread(1) < spread(0.05)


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
    assert pd.concat(datasets.simulate_sites(name, 3, 0).sites.values()).shape == (rows, inputs + 1)
