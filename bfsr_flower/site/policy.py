"""A site's limits on what it answers. The site owns the file, and no message can change it."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import BFSRError, suggest
from ..formulas.evaluation import Array

TEMPLATE = """\
# What this site answers. A change takes effect with the next question.
format_version = 1

# The columns on offer, the outcome among them. Without this line, all are.
# columns = ["age", "sex", "egfr"]

min_rows = 10                 # with fewer usable rows, the site refuses the study
min_category = 3              # the fewest rows in a reported level, or in an outcome class
max_constants_per_row = 0.33  # in one formula
min_term_rows = 3             # a term may not single out fewer rows
max_questions = 2000          # in the audit log; a default study asks about 50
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

    def most_constants(self, rows: int) -> int:
        return int(min(self.max_constants_per_row * rows + 1e-9, 1e9))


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


def allows(policy: Policy | None, y: Array) -> bool:
    """Whether figures may rest on the rows with these outcomes."""
    return policy is None or not _shortfall(policy, len(y), class_counts(y))


def class_counts(y: Array) -> list[int]:
    """Empty for an outcome with more than two values."""
    counts = np.unique(y, return_counts=True)[1]
    return counts.tolist() if len(counts) <= 2 else []


def _shortfall(policy: Policy, rows: int, classes: Iterable[int]) -> str:
    if rows < policy.min_rows:
        return f"at least {policy.min_rows} usable rows"
    if any(0 < count < policy.min_category for count in classes):
        return f"at least {policy.min_category} rows in each class of the outcome that it has"
    return ""
