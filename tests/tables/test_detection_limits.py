import numpy as np
import pandas as pd
import pytest

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.protocol.questions import Request, Survey
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.site import Site
from bfsr_flower.tables.encoding import Variable
from bfsr_flower.tables.reading import Table
from tests.cases import fit, values

FORMULA = "c0 + c1*crp + c2*[age=`<65`]"


def laboratory(seed):
    """The table as it is exported, and with the numbers that `half` makes of it."""
    rng = np.random.default_rng(seed)
    crp = np.concatenate([[0.25] * 13, [9.0] * 2, rng.uniform(0.5, 9, 85).round(1)])
    plain = pd.DataFrame({"crp": crp, "age": rng.choice(["<65", ">=65"], 100)})
    plain["y"] = 2 * crp + (plain.age == "<65") + rng.normal(size=100)
    return plain.assign(crp=["<0.5"] * 13 + ["> 9"] * 2 + [*map(str, crp[15:])]), plain


@pytest.mark.parametrize(("rule", "share"), [("limit", 1), ("half", 0.5), ("root_two", 2**-0.5)])
@pytest.mark.parametrize("mark", ".,")
def test_value_beyond_a_limit_counts_as_the_rule_says(rule, share, mark):
    texts = ["<0.5", "\u2264 1", ">=99", "<-2", "3.5", "99", ""]
    table = Table.of(pd.DataFrame({"a": [text.replace(".", mark) for text in texts]}), "t")
    found = table.numbers_of(Variable("a", "number", (), ("99",), rule))
    np.testing.assert_allclose(found, [0.5 * share, share, 99, -2, 3.5, np.nan, np.nan])
    with pytest.raises(BFSRError, match=r"data\.detection_limits"):
        table.numbers_of(Variable("a", "number", (), ("99",)))


def test_refusal_names_the_setting():
    with pytest.raises(BFSRError, match=r"column 'crp'.*data\.detection_limits=limit"):
        fit({"a": laboratory(0)[0]}, formula=FORMULA)


def test_stored_rule_holds_for_new_rows(tmp_path):
    (written, plain), (new, new_plain) = laboratory(0), laboratory(1)
    model = fit({"a": written}, {"data.detection_limits": "half"}, formula=FORMULA)
    wanted = fit({"a": plain}, formula=FORMULA)
    assert values(model) == pytest.approx(values(wanted))
    said = " ".join(model.summary()["warnings"])
    assert "'crp', 13 of 100 values lie below a limit, and count as half" in said
    assert "'crp', 2 of 100 values lie above" in said
    model.save(tmp_path / "model.json")
    model = load_model(tmp_path / "model.json")
    predicted = model.predict(new)
    np.testing.assert_allclose(predicted["prediction"], wanted.predict(new_plain)["prediction"])
    assert list(np.flatnonzero(predicted["note"].str.contains("substituted"))) == [*range(15)]
    assert values(update(model, {"b": new})) == pytest.approx(
        values(update(wanted, {"b": new_plain}))
    )
    judged = [validate(*own).summary() for own in ((model, {"b": new}), (wanted, {"b": new_plain}))]
    assert judged[0]["validation"] == judged[1]["validation"]


def test_policy_rounds_the_counts():
    site = Site("a", lambda: Table.of(laboratory(0)[0], "t"), Policy(min_category=5))
    below, above = site.answer(Request(Survey("y", detection_limits="half"))).cautions
    assert "about 15 of 100" in below
    assert "fewer than 5 of 100" in above
