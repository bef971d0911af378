"""What the user asked for, and how a study reports its progress."""

from dataclasses import dataclass

from ..config import Config
from ..errors import BFSRError
from ..formulas.parsing import columns_of, split_indicator
from ..protocol.messages import Survey
from ..tables.schema import column_key


@dataclass(frozen=True)
class Plan:
    target: str
    config: Config
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    formula: str | None = None

    def survey(self) -> Survey:
        """The columns to ask about. A given formula needs only those that it names."""
        if self.formula is not None and self.config.method == "mean_shift":
            raise BFSRError("The method 'mean_shift' fits no constants. Use 'exact' or 'paper'.")
        inputs = self.features
        if self.formula is not None:
            named = columns_of(self.formula)
            inputs = tuple(named) if inputs is None else (*inputs, *filter(split_indicator, named))
        if inputs is not None:
            if column_key(self.target) in map(column_key, inputs):
                raise BFSRError(f"The target {self.target!r} cannot also be an input.")
            inputs = tuple({column_key(name): name for name in inputs}.values())
        if column_key(self.target) in map(column_key, self.exclude):
            raise BFSRError(f"The target {self.target!r} cannot be excluded.")
        return Survey(self.target, inputs, self.exclude, self.config.data.categorical)


class Monitor:
    """Hears how a study is going, and can cut its search short."""

    shows_formulas = False  # printing the best formula takes time, so it is done on request
    stop_requested = False

    def interrupt(self) -> None:
        """Called on Ctrl-C."""
        self.stop_requested = True

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        pass

    def notice(self, text: str) -> None:
        """News of the sites or the checkpoint, which is no part of the result."""

    def count_bytes(self, to_sites: int, from_sites: int) -> None:
        pass
