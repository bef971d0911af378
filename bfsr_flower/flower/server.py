"""A Flower server that runs rounds until the strategy is done."""

import logging

from flwr.server import Server, SimpleClientManager

from ..results.model import Model
from .strategy import BFSRStrategy


def _drop_round_chatter(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO


class BFSRServer(Server):
    strategy: BFSRStrategy

    def __init__(self, strategy: BFSRStrategy) -> None:
        super().__init__(client_manager=SimpleClientManager(), strategy=strategy)

    def run(self) -> Model:
        """In place of `fit`, since the strategy decides when to wait, and when it is done."""
        logger, server_round = logging.getLogger("flwr"), 0
        logger.addFilter(_drop_round_chatter)
        try:
            while self.strategy.model is None:
                server_round += 1
                self.fit_round(server_round, self.strategy.timeout)
                self.evaluate_round(server_round, self.strategy.timeout)
        finally:
            logger.removeFilter(_drop_round_chatter)
        return self.strategy.model
