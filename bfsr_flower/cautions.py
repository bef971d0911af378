"""A run's warnings and doubts. The text may change between versions, and the code does not."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

# docs/warnings.md says what each code means. These stop a study, unless `data.accept` lists them.
DoubtCode = Literal[
    "class_unclear",
    "event_coding",
    "time_without_event",
    "outcome_is_date",
    "start_and_stop",
    "missing_code",
    "lone_value",
    "unit_differs",
    "coding_differs",
    "levels_differ",
    "column_lacking",
    "input_equals_outcome",
    "same_rows",
    "repeated_patients",
]
# The most serious comes first, here and in a run's warnings.
Code = Literal[
    # The result may mislead.
    "training_rows",
    "relation_drift",
    "not_converged",
    "unidentified",
    "constants_not_fitted",
    "prior_conflict",
    "formula_is_a_sum",
    "between_sites",
    "stray_outcome",
    "separation",
    "poor_at_site",
    "baseline_better",
    "family_fits_better",
    "hazards_not_proportional",
    "site_miscalibrated",
    "uneven_noise",
    "sites_disagree",
    "input_drift",
    "search_stopped",
    "few_rows",
    "few_effective_rows",
    "rough_memory",
    "faint_wave",
    "not_confirmed",
    "undefined_rows",
    "fold_failed",
    # A warning in a model of format 1, which had no codes.
    "uncoded",
    # What the run did.
    DoubtCode,
    "class_reads_as_no",
    "competing_events",
    "intercepts_chosen",
    "rows_dropped",
    "values_imputed",
    "file_reading",
    "column_set_aside",
    "family_chosen",
    "intervals_adjusted",
    "formula_replaced",
    "formulas_dropped",
    "guess_left_out",
    "start_replaced",
    "policy_limits_constants",
    "policy_refuses_input",
    "nothing_held_out",
    "one_class_site",
    "rare_level",
    "constant_column",
    # How the posterior was computed.
    "sampling_failed",
    "divergences",
    "poor_sampling",
    "too_nonlinear",
    "value_outside_interval",
]
# These concern how the posterior was computed, and are shown with the sampler's diagnostics.
OF_SAMPLERS: tuple[Code, ...] = (
    "sampling_failed",
    "divergences",
    "poor_sampling",
    "too_nonlinear",
    "value_outside_interval",
)


class Caution(NamedTuple):
    code: Code
    text: str
    column: str = ""  # if it matters only to a result that uses this column


class Doubt(NamedTuple):
    """What may be a mistake in the data, which only the user can tell."""

    code: DoubtCode
    column: str  # empty if it is about whole rows
    finding: str
    remedy: str
    is_slight: bool = False  # too slight or too often chance to stop for, so only a warning


def first_few(items: Iterable[object], most: int) -> str:
    """Such as `a, b and 3 more`."""
    texts = [*map(str, items)]
    more = len(texts) - most
    return ", ".join(texts[:most]) + f" and {more} more" * (more > 0)
