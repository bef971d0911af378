import numpy as np
import pytest
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from bfsr_flower import BFSRError
from bfsr_flower.families.ordinal import Ordinal
from bfsr_flower.site.policy import Policy
from tests.cases import fit, split, values
from tests.families.outcomes import GRADES, LINE, design, simulate
from tests.site.test_policy import under

TABLE, ORDER = simulate("ordinal"), {"data.order": GRADES}


def test_cuts_and_probabilities_are_those_of_statsmodels():
    x, y = design(TABLE)[:, 1:], TABLE.y.map(GRADES.index).to_numpy()
    wanted = OrderedModel(y, x, distr="logit").fit(method="newton", disp=False)
    model = fit(TABLE, ORDER, formula=f"c0 + {LINE}")
    cuts = wanted.model.transform_threshold_params(wanted.params)[1:-1]
    assert [values(model)[f"cut{j}"] for j in (1, 2, 3)] == pytest.approx(cuts, abs=1e-3)
    assert model.summary()["bic"] == pytest.approx(wanted.bic)
    found = model.predict(TABLE)
    chances = found[[f"probability_{level}" for level in GRADES]]
    np.testing.assert_allclose(chances, wanted.predict(x), atol=1e-4)
    np.testing.assert_allclose(found.prediction, chances @ [1, 2, 3, 4])


def test_numbers_are_their_own_order_and_a_site_may_lack_a_level():
    table = TABLE.assign(y=TABLE.y.map(dict(zip(GRADES, (0, 2, 10, 11), strict=True))))
    sites = {"mild": table[table.y < 10], "bad": table[table.y >= 10]}
    model = fit(sites, {"model.likelihood": "ordinal"}, formula=LINE)
    assert values(model) == pytest.approx(values(fit(TABLE, ORDER, formula=LINE)), rel=1e-5)
    assert model.predict(table).prediction.mean() == pytest.approx(table.y.mean(), abs=0.05)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "data.order"),
        ({"model.likelihood": "ordinal"}, "list its levels from low to high"),
        ({"data.order": "none,mild,bad,wurst"}, "lacks the level 'worst'.*'wurst'"),
        ({"data.order": "none,mild,Mild"}, "twice"),
        (ORDER | {"model.likelihood": "gaussian"}, "data.order does not go with"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(TABLE, settings, formula=LINE)


def test_policy_holds_for_each_level():
    sites = split(TABLE, 300)
    worst = sites["site00"].y == "worst"
    sites["site00"] = sites["site00"][~worst | (worst.cumsum() <= 2)]
    with pytest.raises(BFSRError, match="at least 3 rows in each class"):
        under(Policy(), sites, formula=LINE, **ORDER)


@pytest.mark.parametrize("gap", [2.0, 140.0, 3000.0])
def test_expected_level_is_right_however_far_apart_the_cuts_are(gap):
    family = Ordinal("logit", scores=(0.0, 1.0, 2.0, 5.0), shares=(0.25,) * 4)
    cuts = gap * np.array([-1.0, 0.0, 1.0])
    predictor = np.add.outer(cuts, [-1000, -1, 0, 1, 1000]).ravel()
    wanted = expit(predictor[:, None] - cuts) @ [1, 1, 3]
    got = family.expected(predictor, np.log([gap, gap]), None)
    np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-100)
