import numpy as np
import pytest

from bfsr_flower import BFSRError
from bfsr_flower.families.bernoulli import Bernoulli
from bfsr_flower.protocol.answers import Reply, Scores
from bfsr_flower.protocol.packing import pack, unpack
from bfsr_flower.protocol.questions import Measure, Request, Score, Terms
from bfsr_flower.tables.encoding import Encoding, Input, Variable
from tests.trees import random_tree

ENCODING = Encoding(
    Variable("età", "number"), (), (Variable('"b"', "flag"),), (Input('"b"', fill=0.5),)
)


def test_trees_survive_exactly():
    rng = np.random.default_rng(0)
    request = Request(
        Measure((Terms(tuple(random_tree(rng, 4) for _ in range(50)), (1,), ((2, 3),)),)),
        ENCODING,
        Bernoulli("logit", 0.3),
    )
    assert unpack(pack(request)) == request


def test_arrays_survive_exactly():
    scores = Scores(7, np.array([True, False]), np.array([0.1, 1e-300]), np.empty((0, 2)))
    answer = unpack(pack(Reply("north", scores, 3, "", ""))).answer
    np.testing.assert_array_equal(answer.defined, scores.defined, strict=True)
    np.testing.assert_array_equal(answer.deviances, scores.deviances, strict=True)


def test_shared_subtree_is_sent_once():
    tree = max(
        (random_tree(np.random.default_rng(seed), 6) for seed in range(9)), key=lambda t: t.size
    )
    one, two = (len(pack(Request(Measure((Terms((tree,) * count),))))) for count in (1, 2))
    assert two - one < 30 < one / 10


def test_other_version_is_refused():
    with pytest.raises(BFSRError, match="protocol version 9"):
        unpack(pack(Request(Score(()))).replace(b'"version":3', b'"version":9'))
