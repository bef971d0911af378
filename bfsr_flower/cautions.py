"""A run's warnings. The text may change between versions, and the code does not."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

# docs/warnings.md says what each means.
Code = Literal[
    # Reading the tables.
    "file_reading",
    "column_set_aside",
    "levels_differ",
    "coding_differs",
    "rows_dropped",
    "values_imputed",
    "rare_level",
    "constant_column",
    "missing_code",
    "lone_value",
    "class_reads_as_no",
    "unit_differs",
    "input_equals_outcome",
    "same_rows",
    "one_class_site",
    "policy_refuses_input",
    "policy_limits_constants",
    "nothing_held_out",
    "event_coding",
    "time_without_event",
    "repeated_patients",
    # Finding the formula and its constants.
    "intercepts_chosen",
    "family_chosen",
    "family_fits_better",
    "intervals_adjusted",
    "search_stopped",
    "guess_left_out",
    "few_effective_rows",
    "constants_not_fitted",
    "formula_is_a_sum",
    "start_replaced",
    "faint_wave",
    "not_converged",
    "separation",
    "unidentified",
    # The posterior.
    "prior_conflict",
    "sampling_failed",
    "divergences",
    "poor_sampling",
    "too_nonlinear",
    "value_outside_interval",
    "formula_replaced",
    # Validation and updates.
    "undefined_rows",
    "not_confirmed",
    "fold_failed",
    "training_rows",
    "baseline_better",
    "sites_disagree",
    "between_sites",
    "poor_at_site",
    "site_miscalibrated",
    "uneven_noise",
    "stray_outcome",
    "hazards_not_proportional",
    "input_drift",
    "relation_drift",
    "rough_memory",
    "formulas_dropped",
    # A warning in a model of format 1, which had no codes.
    "uncoded",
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


def first_few(items: Iterable[object], most: int) -> str:
    """Such as `a, b and 3 more`."""
    texts = [*map(str, items)]
    more = len(texts) - most
    return ", ".join(texts[:most]) + f" and {more} more" * (more > 0)
