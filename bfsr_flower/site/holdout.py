"""Which of a site's rows are kept from the fit."""

from dataclasses import replace

import numpy as np

from ..statistics.moments import Indices
from ..tables.encoding import Fold, Holdout
from .policy import Policy, allows
from .rows import Rows


def hold_out(rows: Rows, policy: Policy | None, site: str) -> Rows:
    if (
        not (wanted := rows.encoding.holdout)
        or (parts := split(rows, wanted, policy, site)) is None
    ):
        return rows
    held = wanted.number if isinstance(wanted, Fold) else int(not wanted.swapped)
    return replace(rows, held=np.flatnonzero(parts == held))


def split_size(wanted: Holdout | Fold) -> float:
    """Under a limit, this and the rows decide how they are split."""
    return wanted.count if isinstance(wanted, Fold) else wanted.fraction


def split(rows: Rows, wanted: Holdout | Fold, policy: Policy | None, site: str) -> Indices | None:
    """Each row's part: a random share of the patients, taken from each class of the outcome alike.

    None unless the policy would allow figures on every part.
    """
    own, name = rows.everything, site.encode(errors="replace")
    patients = np.arange(len(own)) if own.patients is None else own.patients
    _, first, place = np.unique(patients, return_index=True, return_inverse=True)
    strata = np.zeros(len(first)) if own.strata is None else own.strata[first]
    # Folds are shuffled on their own, or one could differ from a held-out share by a single row.
    entropy = [wanted.seed, *name, *[256] * isinstance(wanted, Fold)]
    if policy and policy.has_limit:  # the sums of many known parts would give each row
        entropy = [*rows.secret, *repr(split_size(wanted)).encode()]
    rng = np.random.default_rng(entropy)
    shuffled = [rng.permutation(np.flatnonzero(strata == own)) for own in np.unique(strata)]
    parts = np.zeros(len(first), np.intp)
    if isinstance(wanted, Fold):
        if len(first) == 1:
            return None
        parts[np.concatenate(shuffled)] = np.arange(len(first)) % wanted.count
    else:
        parts[np.concatenate([_share(members, wanted.fraction) for members in shuffled])] = 1
    every = range(wanted.count if isinstance(wanted, Fold) else 2)
    if policy and not all(allows(policy, own.take(parts[place] == part)) for part in every):
        return None
    return parts[place]


def _share(members: Indices, fraction: float) -> Indices:
    return members[: min(round(fraction * len(members)), len(members) - 1)]
