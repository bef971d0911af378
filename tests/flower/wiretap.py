"""A study in this process, with a hand on each message."""

from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from bfsr_flower.flower.in_process import InProcessProxy
from bfsr_flower.flower.server import BFSRServer
from bfsr_flower.flower.strategy import BFSRStrategy
from bfsr_flower.flower.wire import REPLY_KEY, from_arrays, to_arrays


class TappedProxy(InProcessProxy):
    """`tap(site's name, reply's bytes)` returns the bytes to deliver, or raises."""

    def __init__(self, site, tap):
        super().__init__(site)
        self._tap = tap

    def fit(self, ins, timeout, group_id):
        result = super().fit(ins, timeout, group_id)
        data = self._tap(self.cid, from_arrays(parameters_to_ndarrays(result.parameters)))
        result.parameters = ndarrays_to_parameters(to_arrays(data))
        return result

    def evaluate(self, ins, timeout, group_id):
        result = super().evaluate(ins, timeout, group_id)
        result.metrics[REPLY_KEY] = self._tap(self.cid, result.metrics[REPLY_KEY])
        return result


def run_tapped(study, sites, tap=lambda name, data: data, roster=None, **options):
    roster = {site.name: None for site in sites} if roster is None else roster
    server = BFSRServer(BFSRStrategy(study, roster, **options))
    server.set_max_workers(1)
    for site in sites:
        server.client_manager().register(TappedProxy(site, tap))
    return server.run()
