import sys

from bfsr_flower.deployment.control import superlink_process
from bfsr_flower.deployment.processes import free_ports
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
