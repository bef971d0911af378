"""A model file that was edited in any one place never ends in a traceback."""

import contextlib
import hashlib
import json
import traceback
from pathlib import Path

import pytest

from bfsr_flower import BFSRError, load_model, update
from tests.cases import clinic_table, fit, split

_SETTINGS = {"data.missing": "impute", "model.site_intercepts": True, "posterior.draws": 100}
_DELETE = "delete"
_JUNK = [None, True, -1, 0, 0.5, 1e308, 10**400, "", "x", "c0", "[sex=Q]", "(" * 99, [], [[]], {}]
_JUNK += [_DELETE]
NEW_ROWS = clinic_table(60, seed=1)
# Absurd numbers overflow, which is no traceback.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


@pytest.fixture(scope="module", params=["y", "ill"])
def stored(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model.json"
    formula = "c0 + c1*exp(c2*age) + c3*[sex=F] + c4*smoker"
    fit(split(clinic_table(), 200), _SETTINGS, target=request.param, formula=formula).save(path)
    return path, path.read_text()


def places(node, path=()):
    """Of a list, only the first item and its parts."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 1)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def edits(text, shifts=(0,)):
    """Each place gets one kind of junk for each shift, and its neighbour the next kind."""
    original = json.loads(text)
    for position, place in enumerate(places(original)):
        for shift in shifts:
            junk, (*parents, key) = _JUNK[(position + shift) % len(_JUNK)], place
            node = content = json.loads(text)
            for parent in parents:
                node = node[parent]
            if junk == _DELETE:
                del node[key]
            else:
                node[key] = junk
            if content != original:
                yield f"{'.'.join(map(str, place))} = {junk!r:.12}", content


def with_checksum(content):
    values = json.loads(json.dumps(content), parse_int=float)
    values.pop("checksum", None)
    checksum = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    return json.dumps(content | {"checksum": checksum})


def read_out(model, folder):
    yield model.summary
    yield model.front
    yield model.sympy
    yield lambda: model.predict(NEW_ROWS[:3])
    yield lambda: model.predict(NEW_ROWS[:3], site="site00")
    for name in ("text", "latex", "python", "r", "sql", "excel"):
        yield lambda name=name: model.export(name)


def build_on(model, folder):
    yield lambda: update(model, {"new": NEW_ROWS})
    yield lambda: model.save(folder / "saved", force=True)


def tracebacks(stored, uses, shifts):
    """Where an edit that has a valid checksum raises anything but a BFSRError."""
    (path, text), found, opened = stored, [], 0
    for edit, content in edits(text, shifts):
        path.write_text(with_checksum(content))
        try:
            with contextlib.suppress(BFSRError):
                model = load_model(path)
                opened += 1
                for use in uses(model, path.parent):
                    with contextlib.suppress(BFSRError):
                        use()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "bfsr_flower" in frame.filename][-1]
            found.append(f"{edit}: {error!r:.80} in {Path(last.filename).name}:{last.lineno}")
    assert opened > 10, "The checksum still hides the other checks."
    return found


@pytest.mark.quick_cases("^y")
def test_edited_model_is_refused(stored):
    path, text = stored
    for _, content in edits(text):
        path.write_text(json.dumps(content))
        with pytest.raises(BFSRError, match=r"model\.json"):
            load_model(path)


@pytest.mark.parametrize(
    ("uses", "shifts"),
    [
        (read_out, [0]),
        pytest.param(read_out, range(len(_JUNK)), marks=pytest.mark.slow),
        pytest.param(build_on, [0, 5], marks=pytest.mark.slow),
    ],
    ids=["some junk", "all junk", "update and report"],
)
@pytest.mark.slow
def test_edited_model_with_a_valid_checksum_is_refused_or_usable(stored, uses, shifts):
    found = tracebacks(stored, uses, shifts)
    assert not found, "\n".join(found)


def test_reformatted_model_opens(stored):
    path, text = stored
    path.write_text(json.dumps(json.loads(text), indent=4, sort_keys=True))
    assert load_model(path).formula == json.loads(text)["formulas"][0]["formula"]
