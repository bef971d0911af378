"""Pooled quartiles, against NumPy on the pooled rows."""

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import update
from bfsr_flower.api import run_study
from bfsr_flower.results.model import record_of
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.small_cells import in_runs, without_small_cells
from tests.secure.studies import study, tables_of, three


def table(rows, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.integers(30, 90, rows) + shift,
        "skewed": rng.lognormal(0, 3, rows),
        "signed": rng.standard_t(1.5, rows),
        "ph": rng.normal(7.4, 0.05, rows).round(2),
        "mostly_zero": rng.exponential(5, rows) * (rng.random(rows) < 0.4),
        "tiny": rng.gamma(2, 1e-9, rows),
        "gaps": np.where(rng.random(rows) < 0.3, np.nan, rng.exponential(10, rows)),
        "arm": rng.choice(["a", "b", "c"], rows),
    }
    return pd.DataFrame(columns).assign(y=1 * (rng.random(rows) < 0.3))


def fitted(rows, policy=None):
    settings = {"data.missing": "impute", "privacy.secure_sums": bool(policy)}
    own = study("c0 + c1*age", settings, features=tuple(rows.columns[:-1]))
    return run_study(own, tables_of(three(rows)), policy)


def quartiles(model):
    return {own.name: own.quartiles for own in record_of(model).inputs if own.quartiles}


def test_quartiles_are_those_of_the_pooled_recorded_values():
    found = quartiles(fitted(rows := table(600)))
    assert found.keys() == set(rows) - {"arm", "y"}
    for name, own in found.items():
        true = np.nanquantile(rows[name], [0.25, 0.5, 0.75])
        np.testing.assert_allclose(own, true, rtol=0.01, atol=0.005 * (true[2] - true[0]))
    assert found["age"] == tuple(rows.age.quantile([0.25, 0.5, 0.75]))
    assert found["mostly_zero"][:2] == (0, 0)


def test_under_a_policy_and_masks_quartiles_are_off_by_a_few_rows():
    model = fitted(rows := table(600), Policy())
    assert model.summary()["secure_sums"]
    for name, own in quartiles(model).items():
        lowest, highest = (
            np.nanquantile(rows[name], np.add([0.25, 0.5, 0.75], d)) for d in (-0.02, 0.02)
        )
        assert (lowest <= own).all()
        assert (own <= highest).all()


def test_update_moves_the_quartiles_by_the_new_rows_share():
    old, new = table(300), table(100, 1, shift=8)
    model = update(fitted(old), {"later": new})
    true = pd.concat([old, new]).age.quantile([0.25, 0.5, 0.75])
    assert quartiles(model)["age"] == pytest.approx(true.tolist(), abs=1.5)


def test_no_small_cell_is_left_or_follows_from_the_sums():
    rng = np.random.default_rng(0)
    for _ in range(20):
        true = rng.poisson(rng.choice([1, 12], (3, 2), p=[0.3, 0.7])) + np.array([3, 0])
        told = without_small_cells(true, 3)
        assert not np.isin(told, (1, 2)).any()
        if told.any():
            assert (told.sum(axis=0) == true.sum(axis=0)).all()
            assert (told.sum(axis=1) == true.sum(axis=1)).all()
    told = without_small_cells(np.array([[30, 20], [9, 1]]), 3)
    assert told.tolist() == [[29, 21], [10, 0]] == without_small_cells(told, 3).tolist()


def test_runs_do_not_tell_the_values_within_them():
    one, other = np.array([1, 2, 6, 10, 11, 15.0]), np.array([2, 3, 4, 9, 13, 14.0])
    assert in_runs(one, 6, 3).tolist() == in_runs(other, 6, 3).tolist() == [3, 3, 3, 12, 12, 12]
