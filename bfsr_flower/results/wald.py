"""P-values of a given formula. They come from the curvature at its estimate, and from no draws."""

import math
import sys
from collections.abc import Mapping
from typing import Self

import numpy as np
import scipy
from pydantic import PositiveFloat, model_validator

from .evidence.records import Record


class WaldRecord(Record):
    """A root has a row for each constant, and gives a covariance when multiplied by itself."""

    root: dict[str, list[float]]
    freedom: PositiveFloat | None  # the degrees of it; None where the noise needs no estimate
    # With site intercepts, the part of that covariance which grows with the SD between sites.
    site_root: dict[str, list[float]]
    site_freedom: PositiveFloat | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        roots = self.root, self.site_root
        if self.root.keys() != self.site_root.keys() or any(
            len({*map(len, root.values())}) > 1 for root in roots
        ):
            raise ValueError("the roots of the covariance do not match")
        return self

    def p_value(self, estimate: float, slopes: Mapping[str, float]) -> float | None:
        """Two-sided, of a figure being 0 that has these derivatives by the constants.

        The degrees of freedom are Satterthwaite's, so that a trait of few sites has few.
        """
        error, of_sites = (
            (
                math.hypot(*np.dot([*slopes.values()], [root[name] for name in slopes]))
                for root in (self.root, self.site_root)
            )
            if slopes
            else (0.0, 0.0)
        )
        if not 0 < error < math.inf:
            return None
        share = min(of_sites / error, 1) ** 2
        parts = (share, self.site_freedom), (1 - share, self.freedom)
        doubt = sum(part**2 / freedom for part, freedom in parts if freedom)
        tail = scipy.special.stdtr(1 / doubt if doubt else math.inf, -abs(estimate) / error)
        return max(2 * float(tail), sys.float_info.min)
