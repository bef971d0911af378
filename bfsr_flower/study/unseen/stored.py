"""Sites judge a finished model, whether or not they helped to fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...protocol.answers import Validation
from ...protocol.dialogue import Dialogue, Federation, among
from ...protocol.questions import Validate
from ...results.records import ModelRecord
from ...tables.encoding import Encoding
from ..validation.predictors import own_widths, stored_predictor


def judge(
    record: ModelRecord, encoding: Encoding, sites: Sequence[str]
) -> Dialogue[Mapping[str, Validation]]:
    """A site that the model knows gets its own intercept and noise, as in `predict`."""
    known = tuple(site for site in record.encoding.sites if site in sites)
    predictor = stored_predictor(record, [x.name for x in encoding.inputs], known)
    question = Validate(predictor, (), (), False, widths=own_widths(record.formulas[0]))
    federation = Federation({}, replace(encoding, sites=known), record.family)
    return (yield from among(sites, federation.each(question, "evaluate")))
