"""Which of a site's rows are kept from the fit."""

from dataclasses import replace

import numpy as np

from .policy import Policy, allows
from .rows import Rows


def hold_out(rows: Rows, policy: Policy | None, site: str) -> Rows:
    """A random share, taken from each class of a yes/no outcome alike.

    If the policy would not allow figures on each of the two parts, no row is held out.
    """
    if not (wanted := rows.encoding.holdout):
        return rows
    y, rng = rows.usable[-1], np.random.default_rng([wanted.seed, *site.encode(errors="replace")])
    chosen = []
    for members in (y == 0, y == 1) if rows.encoding.classes else (np.full(len(y), True),):
        count = int(members.sum())
        share = min(round(wanted.fraction * count), max(count - 1, 0))
        chosen.append(rng.permutation(np.flatnonzero(members))[:share])
    held = np.sort(np.concatenate(chosen))
    if allows(policy, y[held]) and allows(policy, np.delete(y, held)):
        return replace(rows, held=held)
    return rows
