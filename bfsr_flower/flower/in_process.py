"""Runs the strategy and its clients in this process, with no Ray and no socket."""

from collections.abc import Sequence
from functools import partial

from flwr.common import (
    DisconnectRes,
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetParametersIns,
    GetParametersRes,
    GetPropertiesIns,
    GetPropertiesRes,
    ReconnectIns,
)
from flwr.server.client_proxy import ClientProxy

from ..results.model import Model
from ..site.site import Site
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from .client import BFSRClient
from .identities import simulated_identity
from .server import BFSRServer
from .strategy import BFSRStrategy


class InProcessProxy(ClientProxy):
    def __init__(self, site: Site, names: tuple[str, ...] = ()) -> None:
        """Secure sums need the `names` of all sites."""
        super().__init__(site.name)
        identity = partial(simulated_identity, site.name, names)
        self._client = BFSRClient(site, identity=identity).to_client()

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        return self._client.fit(ins)

    def evaluate(
        self, ins: EvaluateIns, timeout: float | None, group_id: int | None
    ) -> EvaluateRes:
        return self._client.evaluate(ins)

    def get_properties(
        self, ins: GetPropertiesIns, timeout: float | None, group_id: int | None
    ) -> GetPropertiesRes:
        return self._client.get_properties(ins)

    def get_parameters(
        self, ins: GetParametersIns, timeout: float | None, group_id: int | None
    ) -> GetParametersRes:
        return self._client.get_parameters(ins)

    def reconnect(
        self, ins: ReconnectIns, timeout: float | None, group_id: int | None
    ) -> DisconnectRes:
        return DisconnectRes(reason="")


def run_in_process(
    study: Study, sites: Sequence[Site], checkpoint: Checkpoint | None = None
) -> Model:
    models: list[Model] = []
    roster = {site.name: site.name for site in sites}
    names = tuple(roster)
    server = BFSRServer(BFSRStrategy(study, roster, checkpoint=checkpoint), models.append)
    server.set_max_workers(1)  # a site's work is many short NumPy calls, which threads slow down
    for site in sites:
        server.client_manager().register(InProcessProxy(site, names))
    server.fit(num_rounds=0, timeout=None)
    return models[0]
