import os
import subprocess
import sys

import pytest
from flwr.server import SimpleClientManager
from flwr.server.server import fit_clients

from bfsr_flower.errors import SiteError
from bfsr_flower.flower.in_process import InProcessProxy, run_in_process
from bfsr_flower.flower.strategy import BFSRStrategy
from bfsr_flower.site.site import Site
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, fit, linear_table, values


def study():
    return Fitting(Plan("y", make_config(QUICK)))


def site(name):
    return Site(name, lambda: Table.of(linear_table(), name))


def test_one_seed_gives_one_model(tmp_path):
    first, again, other = (
        fit(linear_table(), {"validation.fraction": 0.2}, seed=seed) for seed in (5, 5, 6)
    )
    first.save(tmp_path / "first.json")
    again.save(tmp_path / "again.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "again.json").read_bytes()
    # The files store the seed, so only what was computed can show that it has an effect.
    assert values(other, "lower_95") != values(first, "lower_95")


def test_failing_site_is_named_and_its_error_text_stays_there():
    def load():
        raise KeyError("patient 4711")

    with pytest.raises(SiteError, match="'south' failed with KeyError") as caught:
        run_in_process(study(), [site("north"), Site("south", load)])
    assert "4711" not in str(caught.value)


def test_silent_site_is_named_and_never_left_out():
    strategy, manager = BFSRStrategy(study(), {"north": None, "south": None}), SimpleClientManager()
    for name in ("north", "south"):
        manager.register(InProcessProxy(site(name)))
    strategy.aggregate_fit(1, *fit_clients(strategy.configure_fit(1, None, manager), 1, None, 1))
    results, _ = fit_clients(strategy.configure_fit(2, None, manager)[:1], 1, None, 2)
    with pytest.raises(SiteError, match="No answer came from 'south'"):
        strategy.aggregate_fit(2, results, [TimeoutError()])


def test_telemetry_goes_off_even_if_flower_was_imported_first():
    code = (
        "from flwr.supercore import telemetry; import bfsr_flower.flower; "
        "print(telemetry.FLWR_TELEMETRY_ENABLED)"
    )
    environment = {k: v for k, v in os.environ.items() if k != "FLWR_TELEMETRY_ENABLED"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, check=True
    )
    assert done.stdout.strip() == b"0"
