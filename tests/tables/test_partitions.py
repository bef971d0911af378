import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bfsr_flower import BFSRError
from bfsr_flower.config import make_partition
from bfsr_flower.tables.partitions import partition
from bfsr_flower.tables.reading import Table

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 2)), columns=["x", "y"])
seeds = st.integers(0, 10**6)


def deal(seed=0, table=TABLE, **keys):
    config = make_partition({f"partition.{key}": value for key, value in keys.items()})
    split = partition(Table.of(table, "table"), "y", config, seed)
    return {name: site.frame for name, site in split.sites.items()}, split.test.frame


def spread(sites, column):
    return np.std([site[column].mean() for site in sites.values()])


@given(
    st.integers(1, 10),
    st.sampled_from([1, 0.5, 0.1]),
    st.sampled_from([100, 1, 0.001]),
    st.sampled_from(["target", "inputs"]),
    st.sampled_from([250, 600]),  # 600 is every row, so deciles run out
    seeds,
)
def test_sites_have_power_law_sizes_and_share_no_row(clients, ratio, alpha, skew, rows, seed):
    sites, test = deal(seed, clients=clients, size_ratio=ratio, alpha=alpha, skew=skew, rows=rows)
    used = pd.concat([test, *sites.values()])
    assert used.index.is_unique
    assert (len(test), len(used)) == (200, 200 + rows)
    shares = np.geomspace(1, ratio, clients)
    np.testing.assert_allclose(list(map(len, sites.values())), rows * shares / shares.sum(), atol=1)


@settings(max_examples=15)
@given(seeds)
def test_sites_differ_more_as_alpha_falls(seed):
    def distance(alpha):
        sites, _ = deal(seed, clients=8, size_ratio=1, alpha=alpha, rows=320)
        edges = TABLE.y.quantile(np.linspace(0, 1, 11))
        return np.mean([np.abs(np.histogram(s.y, edges)[0] - 4).sum() for s in sites.values()])

    assert distance(100) < distance(1) < distance(0.05)


def test_input_shift_moves_the_inputs_and_not_an_unrelated_outcome():
    sites, _ = deal(clients=8, size_ratio=1, alpha=0.05, rows=320, skew="inputs")
    assert spread(sites, "x") > 3 * spread(sites, "y")


def test_input_shift_ignores_excluded_columns():
    table = Table.of(TABLE.assign(id=range(800), visit=range(800)), "table")
    config = make_partition({"partition.skew": "inputs"})
    ours = partition(table, "y", config, 0, exclude=["id", "VISIT"]).sites["site-1"].frame
    assert ours.index.equals(deal(skew="inputs")[0]["site-1"].index)


def test_gamma_is_the_ratio_of_neighbours():
    sites, _ = deal(gamma=0.5, rows=350)
    assert list(map(len, sites.values())) == [200, 100, 50]


def test_test_set_depends_on_the_seed_alone():
    assert deal(1, clients=10)[1].equals(deal(1, alpha=100, pooled=True)[1])
    assert not deal(1)[1].equals(deal(2)[1])


def test_pooling_keeps_the_rows():
    (pooled,) = deal(rows=300, pooled=True)[0].values()
    assert pooled.equals(pd.concat(deal(rows=300)[0].values()))


def test_site_column_names_the_sites():
    table = TABLE.assign(ward=np.where(TABLE.x > 0, "east", "west"))
    sites, _ = deal(table=table, site_column="ward")
    assert (sites["east"].x > 0).all()
    assert len(sites["east"]) + len(sites["west"]) == 600
    assert list(sites["west"]) == ["x", "y"]


def test_rows_without_an_outcome_are_not_dealt():
    sites, test = deal(table=TABLE.assign(y=TABLE.y.where(TABLE.index >= 400)))
    assert sorted(pd.concat([test, *sites.values()]).index) == list(range(400, 800))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rows": 601}, "600 remain"),
        ({"clients": 500}, "too few for 500 sites"),
        ({"clients": 400, "gamma": 0.01}, "too few for 400 sites"),
        ({"gamma": 0.5, "size_ratio": 0.5}, "not both"),
        ({"alpha": 0}, "partition.alpha cannot be 0"),
        ({"alpah": 1}, "Did you mean 'partition.alpha'"),
    ],
)
def test_impossible_partition_is_refused(keys, message):
    with pytest.raises(BFSRError, match=message):
        deal(**keys)
