"""The outcome models, one file each. `family.Family` says what one has to provide."""

from collections.abc import Collection

from .bernoulli import Bernoulli
from .family import Family
from .gamma import Gamma
from .gaussian import Gaussian
from .lognormal import LogNormal
from .negative_binomial import NegativeBinomial
from .ordinal import Ordinal
from .poisson import Poisson
from .proportional import Proportional
from .student_t import StudentT
from .survival import Survival

_ALL = (
    Bernoulli,
    Gaussian,
    StudentT,
    LogNormal,
    Gamma,
    Proportional,
    Poisson,
    NegativeBinomial,
    Ordinal,
    Survival,
)
# By their names in `model.likelihood`. For `auto`, the first that suits the columns is taken.
FAMILIES: dict[str, type[Family]] = {family.name: family for family in _ALL}


def suited(roles: Collection[str]) -> list[type[Family]]:
    """The families that take columns in all these roles, such as "exposure", and need no other."""
    return [kind for kind in FAMILIES.values() if {*kind.needs} <= {*roles} <= {*kind.roles}]
