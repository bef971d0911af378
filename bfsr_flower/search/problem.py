"""What every method is given, and what it hands to the posterior stage."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..bayes.likelihood import Likelihood
from ..bayes.memory import Memory
from ..config import SearchConfig
from ..formulas.evaluation import Array
from ..formulas.tree import Node, constant_names
from ..protocol.dialogue import Federation
from ..tables.schema import Schema

# A formula further than this behind the best has strong evidence against it (Kass and Raftery).
SUPPORT = 6.0
Priors = Mapping[str, tuple[float, float]]  # a normal's mean and SD, by the constant's name


@dataclass(frozen=True)
class Problem:
    federation: Federation
    schema: Schema
    config: SearchConfig
    seed: int
    required: frozenset[int] = frozenset()
    guesses: tuple[Node, ...] = ()
    most_constants: int | None = None  # that every site's policy allows
    refused: frozenset[int] = frozenset()  # inputs whose every function would single out rows
    updates: int = 0  # of the model, this one included
    warnings: list[str] = field(default_factory=list)

    @property
    def likelihood(self) -> Likelihood:
        return self.schema.likelihood

    @property
    def needs_intercept(self) -> bool:
        """It stands for the sites' average, or makes a score's risks right on average."""
        return self.federation.encoding.site_intercepts or self.schema.binary

    @property
    def varying(self) -> list[int]:
        """The inputs that are not constant, and that no policy refuses."""
        return [
            i
            for i, spread in enumerate(self.schema.spreads)
            if spread > 0 and i not in self.refused
        ]


@dataclass(frozen=True)
class Candidate:
    """A fitted formula of the user's inputs and outcome, with labelled constants."""

    tree: Node
    rss: float
    bic: float
    penalty: float = 0.0  # for its size; minus twice the log prior of its structure
    local_fits: Array | None = None  # one row for each site, where sites fit on their own
    standardised: bool = False  # the tree scales its inputs and outcome with fixed numbers
    memory: Memory | None = None  # of the rows that earlier runs absorbed
    priors: Priors = field(default_factory=dict)
    objectives: dict[str, float] = field(default_factory=dict)  # by their columns in front.csv

    @property
    def score(self) -> float:
        return self.bic + self.penalty

    @property
    def beliefs(self) -> dict[int, tuple[float, float]]:
        """The priors, by the position of their constant."""
        names = constant_names(self.tree)
        return {i: self.priors[name] for i, name in enumerate(names) if name in self.priors}


@dataclass(frozen=True)
class Findings:
    supported: list[Candidate]  # best first
    front: list[Candidate]  # the best at each size, or the Pareto front


def supported(candidates: list[Candidate], limit: int) -> list[Candidate]:
    """The best candidates within `SUPPORT`. Two that fit identically are one formula."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (round(c.score, 6), c.tree.size)):
        if kept and (len(kept) == limit or candidate.score > kept[0].score + SUPPORT):
            break
        if all(abs(candidate.bic - other.bic) > 1e-3 for other in kept):
            kept.append(candidate)
    return kept
