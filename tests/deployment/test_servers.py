import os
import shutil
import sqlite3
import sys
from contextlib import closing

import httpx
from flwr.supercore.object_store import ObjectStoreFactory

from bfsr_flower.deployment.control import superlink_process
from bfsr_flower.deployment.processes import environment, free_ports, running
from bfsr_flower.deployment.servers import Server

LISTENS_ONCE_KNOWN = """
import os, pathlib, socket, sys, time
path = pathlib.Path("superlink.pid")
for _ in range(200):
    if path.exists() and path.read_text() == f"{os.getpid()}\\n":
        with socket.create_server(("127.0.0.1", int(sys.argv[1]))):
            time.sleep(60)
    time.sleep(0.05)
"""


def test_a_new_superlink_is_told_from_the_old_one_before_it_listens(tmp_path):
    (port,) = free_ports(1)
    server = Server("SuperLink", tmp_path, port, [sys.executable, "-c", LISTENS_ONCE_KNOWN, port])
    seen = set()
    for _ in range(2):
        try:
            server.start()
            seen.add(superlink_process(tmp_path))
        finally:
            server.close()
    assert len(seen) == 2


def leave_replies(machine, content):
    """As a stock SuperLink does that is killed: one was delivered, and one was not."""
    ObjectStoreFactory(str(path := machine.folder / "superlink.db")).store()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = OFF")
        insert = "INSERT INTO objects (object_id, content, is_available) VALUES (?, ?, 1)"
        database.executemany(insert, [(name, content * 5000) for name in ("gone", "waiting")])
        database.execute("DELETE FROM objects WHERE object_id = 'gone'")
        database.execute("PRAGMA wal_checkpoint")
        for name in "superlink.db", "superlink.db-wal":
            shutil.copy(machine.folder / name, machine.study)


def test_superlink_erases_old_replies_and_takes_no_order_from_another_account(machine):
    """It is told that its owner is another account than the test's."""
    machine.set_up_study([])
    leave_replies(machine, reply := b"an earlier reply")
    assert machine.files_that_hold(reply) == ["superlink.db", "superlink.db-wal"]
    (port,), study = free_ports(1), machine.study
    code = f"from bfsr_flower.flower.superlink import serve; serve({os.geteuid() + 1})"
    command = sys.executable, "-P", "-c", code, "--insecure", "--host", "127.0.0.1", "--port", port
    command += "--database", study / "superlink.db"
    with (
        running(command, environment(study / "flwr"), study / "superlink.log", port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        assert machine.files_that_hold(reply) == []

        def is_refused(path):
            answer = http.post(path, headers={"Content-Type": "application/protobuf"})
            return answer.status_code == 403 and "Only the account that serves" in answer.text

        assert not is_refused("/v1/fleet/pull-messages")
        for path in (
            "/v1/control/list-runs",
            "/v1/control/start-run",
            "/v1/runtime/pull-task-input",
            "/v1/fleet/register-node",
            "/docs",
        ):
            assert is_refused(path), path
