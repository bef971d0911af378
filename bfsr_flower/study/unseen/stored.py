"""Sites judge a finished model, whether or not they helped to fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...protocol.answers import Validation
from ...protocol.dialogue import Dialogue, Federation, among
from ...protocol.questions import Validate
from ...results.records import ModelRecord
from ...tables.encoding import Encoding, Fold
from ..validation.predictors import own_widths, stored_predictor
from ..validation.verdicts import verdicts_on


def judge(
    record: ModelRecord, encoding: Encoding, sites: Sequence[str], secure: bool
) -> Dialogue[Mapping[str, Validation]]:
    """A site that the model knows gets its own intercept and noise, as in `predict`.

    Under secure sums, a site gives no figures of its own for a fold's model.
    """
    of_fold = isinstance(encoding.holdout, Fold)
    known = tuple(site for site in record.encoding.sites if site in sites)
    predictor = stored_predictor(record, [x.name for x in encoding.inputs], known)
    question = Validate(
        predictor,
        (),
        (),
        False,
        widths=own_widths(record.formulas[0]),
        own=not (secure and of_fold),
    )
    federation = Federation({}, replace(encoding, sites=known), record.family)
    kinds = ["held_out" if of_fold else "in_sample"]
    return (yield from among(sites, verdicts_on(question, federation, secure, kinds)))
