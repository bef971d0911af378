"""A model file that was edited in any one place is refused, without a traceback."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bfsr_flower import BFSRError, load_model
from tests.cases import clinic_table, fit

_SETTINGS = {"data.missing": "impute", "model.site_intercepts": True, "posterior.draws": 100}
_JUNK = [None, True, -1, 0, 0.5, 1e308, 10**400, "", "x", "c0", "[sex=Q]", "(" * 99, [], [[]], {}]


@pytest.fixture(scope="module", params=["y", "ill"])
def stored(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model.json"
    formula = "c0 + c1*exp(c2*age) + c3*[sex=F] + c4*smoker"
    fit(clinic_table(), _SETTINGS, target=request.param, formula=formula).save(path)
    return path, path.read_text()


def places(node, path=()):
    if isinstance(node, dict | list):
        for key in list(node)[:99] if isinstance(node, dict) else range(min(len(node), 2)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.sampled_from([*_JUNK, "delete"]))
def test_edited_model_is_refused(stored, position, junk):
    path, content = stored[0], json.loads(stored[1])
    options = list(places(content))
    *parents, key = options[position % len(options)]
    node = content
    for parent in parents:
        node = node[parent]
    if junk == "delete":
        del node[key]
    else:
        node[key] = junk
    assume(content != json.loads(stored[1]))
    path.write_text(json.dumps(content))
    with pytest.raises(BFSRError, match=r"model\.json"):
        load_model(path)


def test_reformatted_model_opens(stored):
    path, text = stored
    path.write_text(json.dumps(json.loads(text), indent=4, sort_keys=True))
    assert load_model(path).formula == json.loads(text)["formulas"][0]["formula"]
