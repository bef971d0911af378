"""A site's limits on what it answers. The site owns the file, and no message can change it."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import BFSRError, suggest
from ..families.observations import Observations
from ..formulas.evaluation import Array
from ..statistics.judging.performance import class_counts
from ..statistics.strays import is_usual_code
from ..tables.missing_codes import NUMERIC_CODE

TEMPLATE = """\
# What this site answers. A change takes effect with the next question.
format_version = 1

# The columns on offer, the outcome among them. Without this line, all are.
# columns = ["age", "sex", "egfr"]

min_rows = 10                 # with fewer usable rows, the site refuses the study
min_category = 3              # the fewest rows in a reported level, or in an outcome class
max_constants_per_row = 0.33  # in one formula
min_term_rows = 3             # a term may not single out fewer rows
max_leverage = 0.9            # of a patient, in all terms of a study; at 1, patients can be read
max_searches = 10             # on unlike rows or columns; a repeated one counts once
max_questions = 2000          # in the audit log; a default study asks about 40

# Secure sums hide this site's part in each total. Once a roster is pinned, a search needs them.
# require_secure_sums = true   # every run needs them; with false, none does
# withhold_own_figures = true  # no validation figures or estimates of this site alone
# count_all_rows = false       # even in their totals, the limits count only this site's rows

# The audit log gives an answer's large tables by shape and digest. To keep every number:
# audit_in_full = true
"""


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)

    format_version: Literal[1] = 1
    columns: list[str] | None = None
    min_rows: int = Field(default=10, ge=1)
    min_category: int = Field(default=3, ge=1)
    max_constants_per_row: float = Field(default=0.33, gt=0)
    min_term_rows: int = Field(default=3, ge=1)
    max_questions: int = Field(default=2000, ge=0)
    audit_in_full: bool = False
    max_leverage: float = Field(default=0.9, gt=0, le=1)
    max_searches: int = Field(default=10, ge=0)
    require_secure_sums: bool | None = None  # None: for a search, once a roster is pinned
    withhold_own_figures: bool = False
    count_all_rows: bool = True

    @property
    def has_limit(self) -> bool:
        """On what all the terms of a study tell together."""
        return self.max_leverage < 1

    def in_secure_sums(self) -> "Policy":
        """Only the coordinator knows all sites' rows, so it applies a limit that counts them."""
        lifted = {"max_constants_per_row": 1e9} if self.count_all_rows else {}
        return self.model_copy(update=lifted)

    def most_constants(self, rows: int) -> int:
        return int(min(self.max_constants_per_row * rows + 1e-9, 1e9))

    def fewest_times(self, rows: Observations) -> int:
        """In a sum over an interval of follow-up. A patient's intervals end at unlike times."""
        return (self.for_patients(rows.patients) if rows.entry is None else self).min_category

    def for_patients(self, patients: Array | None) -> "Policy":
        """With limits on rows under which those on levels, terms and constants hold for patients.

        So many patients are surely among more rows than one patient fewer can have.
        """
        if patients is None or not len(patients):
            return self
        visits = np.sort(np.unique(patients, return_counts=True)[1])[::-1]
        limits: dict[str, float] = {
            key: int(visits[: getattr(self, key) - 1].sum()) + 1
            for key in ("min_category", "min_term_rows")
        }
        limits["max_constants_per_row"] = self.max_constants_per_row * len(visits) / len(patients)
        return self.model_copy(update=limits)


def read_policy(path: Path) -> Policy:
    try:
        return Policy.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise BFSRError(f"Cannot read the policy {path.name}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        cause = f"{key}: {first['msg']}."
        if first["type"] == "extra_forbidden":
            cause = f"there is no key {key!r}. {suggest(key, Policy.model_fields)}"
        raise BFSRError(f"In the policy {path.name}, {cause}") from None
    except (ValueError, RecursionError) as error:
        raise BFSRError(f"The policy {path.name} is not TOML in UTF-8: {error}.") from None


def check_counts(policy: Policy, rows: int, classes: Iterable[int]) -> None:
    if lacking := _shortfall(policy, rows, classes):
        raise BFSRError(f"Its policy asks for {lacking}. Leave the site out of the study.")


def check_codes(codes: Iterable[str]) -> None:
    """Any other number could be one patient's value, whose row two answers would differ by."""
    for code in codes:
        if re.fullmatch(NUMERIC_CODE, code) and not is_usual_code(float(code)):
            raise BFSRError(
                f"Its policy takes only usual missing codes, such as 0, 99 or -1, and not {code}. "
                "The site can empty those cells in its own table."
            )


def shortfall(policy: Policy | None, rows: Observations) -> str:
    """What the policy asks for and these rows lack, if anything."""
    return _shortfall(policy, rows.count, class_sizes(rows)) if policy else ""


def allows(policy: Policy | None, rows: Observations) -> bool:
    """Whether figures may rest on these rows."""
    return not shortfall(policy, rows)


def class_sizes(rows: Observations) -> list[int]:
    if rows.strata is None:
        return class_counts(rows.y)
    return [rows.take(rows.strata == own).count for own in np.unique(rows.strata)]


def _shortfall(policy: Policy, rows: int, classes: Iterable[int]) -> str:
    if rows < policy.min_rows:
        return f"at least {policy.min_rows} usable rows, of as many patients"
    if any(0 < count < policy.min_category for count in classes):
        return f"at least {policy.min_category} rows in each class of the outcome that it has"
    return ""
