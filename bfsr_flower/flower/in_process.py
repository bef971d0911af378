"""Runs the strategy and its clients in this process, with no Ray and no socket."""

from collections.abc import Sequence
from typing import NoReturn

from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes
from flwr.server.client_proxy import ClientProxy

from ..results.model import Model
from ..site.site import Site
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from .client import BFSRClient
from .server import BFSRServer
from .strategy import BFSRStrategy


class InProcessProxy(ClientProxy):
    def __init__(self, site: Site) -> None:
        super().__init__(site.name)
        self._client = BFSRClient(site).to_client()

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        return self._client.fit(ins)

    def evaluate(
        self, ins: EvaluateIns, timeout: float | None, group_id: int | None
    ) -> EvaluateRes:
        return self._client.evaluate(ins)

    def _never_called(self, ins: object, timeout: float | None, group_id: int | None) -> NoReturn:
        raise NotImplementedError

    get_properties = get_parameters = reconnect = _never_called


def run_in_process(
    study: Study, sites: Sequence[Site], checkpoint: Checkpoint | None = None
) -> Model:
    roster = {site.name: site.name for site in sites}
    guarded = all(site.policy for site in sites)
    server = BFSRServer(BFSRStrategy(study, roster, checkpoint=checkpoint, guarded=guarded))
    server.set_max_workers(1)  # a site's work is many short NumPy calls, which threads slow down
    for site in sites:
        server.client_manager().register(InProcessProxy(site))
    return server.run()
