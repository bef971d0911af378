"""What `internals.py`, `superlink.py` and nginx's routes take for granted about Flower.

A failure here means that Flower has changed. The tests in `tests/deployment` then show whether a
node still works.
"""

import ast
import inspect
import re
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Metadata
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.supercore import telemetry
from flwr.supercore.inflatable import inflatable_object, inflatable_utils
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.grid import http_grid
from flwr.superlink.routers.fleet.router import router

import bfsr_flower
from bfsr_flower.deployment import route
from bfsr_flower.flower import envelope, internals, superlink
from bfsr_flower.protocol.packing import package_version

PUBLIC = r"flwr\.(app|client|clientapp|common|serverapp|server(\.(client_\w+|strategy))?)"


def question(content):
    metadata = Metadata(1, "id", 1, 2, "", "", time.time(), 60, "train")
    return internals.make_message(metadata=metadata, content=envelope.wrap(content))


def test_no_other_module_imports_flowers_internals():
    package = Path(bfsr_flower.__file__).parent
    users = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and not node.level
        if node.module.startswith("flwr") and not re.fullmatch(PUBLIC, node.module)
    }
    assert users == {
        f"flower/{name}.py" for name in ("internals", "superlink", "shortcuts", "__init__")
    }


def test_flower_still_reads_the_switch_that_the_package_turns_off():
    assert 'FLWR_TELEMETRY_ENABLED == "1"' in inspect.getsource(telemetry)
    assert telemetry.FLWR_TELEMETRY_ENABLED == "0"


def test_fleet_api_has_the_calls_that_the_node_makes_and_nginx_lets_through():
    theirs = {own.path.removeprefix("/v1/fleet/") for own in router.routes}
    called = set(re.findall(r'_(?:call|post)(?:\(|, )"([a-z-]+)"', inspect.getsource(internals)))
    assert theirs - called == {"register-node", "unregister-node", "get-fab"}
    assert called < theirs
    nginx = files("bfsr_flower.deployment").joinpath("nginx.conf").read_text()
    pattern = re.search(r'location ~ "\^(.*)\\z"', nginx)[1]
    open_ = {name for name in theirs if re.fullmatch(pattern, f"/v1/fleet/{name}")}
    assert open_ == called | {"get-fab"}  # for a stock SuperNode
    assert {f"/v1/fleet/{name}" for name in open_} == superlink._FOR_NODES


def test_superlink_makes_its_store_of_messages_by_the_name_that_is_replaced():
    source = inspect.getsource(superlink.config_loader.get_objectstore_linkstate_factories)
    assert "objectstore_factory = ObjectStoreFactory(database)" in source
    assert isinstance(superlink.ObjectStoreFactory().store(), InMemoryObjectStore)


def test_grid_takes_its_back_off_from_the_defaults_that_are_shortened(monkeypatch):
    theirs = inflatable_utils.pull_objects.__kwdefaults__
    monkeypatch.setattr(inflatable_utils.pull_objects, "__kwdefaults__", ours := dict(theirs))
    internals.shorten_back_off()
    changed = {key for key in ours if ours[key] != theirs[key]}
    assert changed == {"initial_backoff", "backoff_cap", "max_tries_per_object"}
    assert http_grid.pull_objects is inflatable_utils.pull_objects
    assert not any(key in inspect.getsource(http_grid) for key in changed)


def test_any_clock_that_flower_refuses_is_named():
    assert route._CLOCK_AHEAD < SYSTEM_TIME_TOLERANCE
    assert route._CLOCK_BEHIND == TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE - 1


@pytest.mark.parametrize(("size", "parts"), [(0, 1), (1000, 1), (20 * 2**20, 3)])
def test_message_is_few_objects_and_arrives_whole_in_any_order(size, parts):
    sent = np.random.default_rng(0).bytes(size)
    message = question(sent)
    objects = inflatable_object.get_all_nested_objects(message).values()
    assert len(objects) == 2 + parts
    records = [own.deflate() for own in objects if own.deflate().startswith(b"ConfigRecord")]
    arrived = envelope.gather(map(internals.ConfigRecord.inflate, reversed(records)))
    assert envelope.unwrap(arrived) == (package_version(), sent)


def test_content_that_is_no_envelope_holds_no_message_of_this_version():
    content = envelope.gather([internals.ConfigRecord({"part": b"question"})])
    assert envelope.unwrap(content) == ("unknown", b"")
