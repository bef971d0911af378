"""A Flower server that runs rounds until the strategy is done."""

import logging
import time
from collections.abc import Callable
from itertools import count

from flwr.server import History, Server, SimpleClientManager

from ..results.model import Model
from .strategy import BFSRStrategy


def _drop_round_chatter(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO


class BFSRServer(Server):
    def __init__(self, strategy: BFSRStrategy, deliver: Callable[[Model], None]) -> None:
        super().__init__(client_manager=SimpleClientManager(), strategy=strategy)
        self._study_strategy, self._deliver = strategy, deliver

    def fit(self, num_rounds: int, timeout: float | None) -> tuple[History, float]:
        """The arguments are ignored: the strategy decides when to wait, and when it is done."""
        started, logger = time.perf_counter(), logging.getLogger("flwr")
        logger.addFilter(_drop_round_chatter)
        try:
            for server_round in count(1):
                self.fit_round(server_round, self._study_strategy.timeout)
                self.evaluate_round(server_round, self._study_strategy.timeout)
                if self._study_strategy.model is not None:
                    self._deliver(self._study_strategy.model)
                    break
        finally:
            logger.removeFilter(_drop_round_chatter)
        return History(), time.perf_counter() - started
