"""A request to end is heeded wherever it finds the program."""

import ctypes
import signal
import sys
import time

import pytest

from bfsr_flower.deployment.processes import ending_on_signals


def in_callback(act):
    ctypes.CFUNCTYPE(None)(act)()


def in_finalizer(act):
    type("Finalized", (), {"__del__": lambda _: act()})()


@pytest.fixture
def ctrl_c():
    """A shell makes its background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("place", [in_callback, in_finalizer])
@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_signal_ends_the_block_though_python_drops_its_exception(ctrl_c, place, number, ending):
    def work():
        place(lambda: signal.raise_signal(number))
        for _ in range(1000):
            time.sleep(0.01)

    with pytest.raises(ending), ending_on_signals():
        work()


def test_other_dropped_exceptions_are_still_reported(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", hook := lambda lost: seen.append(lost.exc_type))
    with ending_on_signals():
        in_finalizer(lambda: 1 / 0)
    assert seen == [ZeroDivisionError]
    assert sys.unraisablehook is hook
