"""A model of format 3 still works, with the reference that is its baseline."""

import pandas as pd

from bfsr_flower import load_model, update
from tests.releases import test_0_1_0 as first

RELEASE = first.RELEASE.with_name("0.3.0")


def test_model_predicts_the_same_and_updates_its_reference():
    model = load_model(RELEASE / "model.json")
    wanted = pd.read_csv(RELEASE / "predictions.csv", dtype={"note": str}).fillna({"note": ""})
    first.assert_same_predictions(model.predict(first.TABLES["new"]), wanted)
    before = model.summary()["baseline"]["terms"]
    assert before
    after = update(model, {"west": first.TABLES["west"]}).summary()["baseline"]["terms"]
    assert after.keys() == before.keys()
