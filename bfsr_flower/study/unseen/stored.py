"""Sites judge a finished model, whether or not they helped to fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...protocol.answers import Validation
from ...protocol.dialogue import Dialogue, Federation, among
from ...protocol.questions import Validate
from ...results.records import ModelRecord
from ...tables.encoding import Encoding, Fold
from ..validation.predictors import as_printed, baseline_point, own_widths
from ..validation.verdicts import verdicts_on


def judge(
    record: ModelRecord, encoding: Encoding, sites: Sequence[str], secure: bool
) -> Dialogue[Mapping[str, Validation]]:
    """A site that the model knows gets its own intercept and noise, as in `predict`.

    Under secure sums, a site gives no figures of its own for a fold's model.
    """
    of_fold = isinstance(encoding.holdout, Fold)
    known = tuple(site for site in record.encoding.sites if site in sites)
    chosen, inputs = record.formulas[0], [x.name for x in encoding.inputs]
    model = as_printed(chosen, record.family, inputs, known, for_new_sites=True)
    model = replace(model, baseline=baseline_point(record.baseline, inputs, known))
    singly = not (secure and of_fold)
    question = Validate(model, (), False, widths=own_widths(chosen), own=singly)
    federation = Federation({}, replace(encoding, sites=known), record.family)
    kinds = ["held_out" if of_fold else "in_sample"]
    return (yield from among(sites, verdicts_on(question, federation, secure, kinds)))
