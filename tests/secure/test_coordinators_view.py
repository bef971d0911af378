"""All that the coordinator receives and stores."""

import json
import zipfile

import numpy as np
import pytest
from scipy import stats

from bfsr_flower.protocol import answers as a
from bfsr_flower.protocol.packing import unpack
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.checkpoints import Checkpoint
from tests.cases import linear_table
from tests.flower.wiretap import run_tapped
from tests.secure.studies import SECURE, leaves, numbers_in, sites_of, study, three

FRAMES = three(linear_table(300))
SETTINGS = {"posterior.sampler": "smc", "search.generations": 2}


def moments(columns):
    """Each site's sums, means, spreads and cross-products of these columns."""
    found = []
    for rows in FRAMES.values():
        x = rows[columns].to_numpy()
        centred = x - x.mean(axis=0)
        for own in x.sum(axis=0), x.T @ x, centred.T @ centred:
            found += [*own.ravel(), *own.ravel() / len(x), *own.ravel() / (len(x) - 1)]
        found += [*x.std(axis=0), *x.std(axis=0, ddof=1)]
    return np.array(found)


class View:
    def __init__(self, folder, settings, policy=None):
        self.replies, own = [], study(None, SETTINGS | settings)
        sites = sites_of(FRAMES, {"site02": policy})
        checkpoint = Checkpoint(folder, own.identity, False, False)
        model = run_tapped(own, sites, self._tap, checkpoint=checkpoint)
        files = sorted(folder.glob("checkpoint/*.zip"))
        stored = [unpack(zipfile.ZipFile(path).read("replies")) for path in files]
        results = [json.loads(result_files(model)[n]) for n in ("model.json", "summary.json")]
        self.answers = [own for reply in self.replies for own in leaves(reply.answer)]
        self.numbers = np.array([*numbers_in([self.replies, stored, results])])
        assert len(stored) > 5

    def _tap(self, name, data):
        self.replies.append(unpack(data))
        return data

    def shown(self, wanted):
        return sum(np.isclose(self.numbers, own, rtol=1e-9, atol=0).any() for own in wanted)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    return View(tmp_path_factory.mktemp("secure"), SECURE)


def test_without_secure_sums_it_sees_the_sites_moments(tmp_path):
    assert View(tmp_path, {"posterior.sampler": "laplace"}).shown(moments(["a", "b"])) > 20


def test_with_them_it_sees_no_sites_moments_of_inputs(secure):
    outcome_alone = moments(["y"])  # its mean and variance are among the validation figures
    wanted = [own for own in moments(["a", "b", "y"]) if not np.isclose(own, outcome_alone).any()]
    assert secure.shown(wanted) == 0


def test_only_the_listed_answers_come_singly(secure):
    singly = [type(own).__name__ for own in secure.answers if not isinstance(own, a.Masked)]
    listed = np.repeat(["Offer", "Columns", "Description", "Validation"], 3).tolist()
    assert [name for name in singly if name != "Move"] == listed


def test_if_one_site_withholds_its_figures_no_site_gives_any(tmp_path):
    view = View(tmp_path, SECURE, Policy(withhold_own_figures=True))
    assert view.shown(moments(["a", "b", "y"])) == 0
    verdicts = [own for own in view.answers if isinstance(own, a.Validation)]
    assert len(verdicts) == 3
    assert not [*numbers_in(verdicts)]


def test_masked_words_are_uniform_and_never_repeat(secure):
    """The masks are new in each run, so each test here fails by chance once in a billion runs."""
    masked = [own.words for own in secure.answers if isinstance(own, a.Masked)]
    table = np.frombuffer(b"".join(own[:-16] for own in masked), np.uint8).reshape(-1, 32)
    assert len(table) > 50_000
    for place in table.T:  # each byte of a slot, of which the unmasked top ones are constant
        assert stats.chisquare(np.bincount(place, minlength=256)).pvalue > 1e-11
    blocks = [own[i : i + 8] for own in masked for i in (len(own) - 16, len(own) - 8)]
    assert len({*blocks}) == len(blocks)  # these are zeros before the mask


def test_one_run_has_one_key_agreement_and_its_own_masks(tmp_path, secure):
    again = View(tmp_path, SECURE)
    first, second = (
        [own for own in v.answers if isinstance(own, a.Masked)] for v in (secure, again)
    )
    assert len(first) == len(second)
    assert not {*first} & {*second}
