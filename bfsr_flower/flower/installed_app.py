"""Flower's `flwr-clientapp`, but with this installation's ClientApp whatever the bundle holds.

A policy would be worth little if the coordinator could send code that ignores it. Flower has no
setting for this, so two names in its runtime are replaced. Should one be gone, this fails.
"""

from importlib import import_module
from typing import Any

from flwr.supernode.cli import flwr_clientapp

from .client_app import app


def _ignore(*_: Any, **__: Any) -> None:
    pass


def main() -> None:
    runtime = import_module("flwr.supernode.runtime.run_clientapp")
    replacements = {
        "install_from_fab": _ignore,
        "get_load_client_app_fn": lambda **_: lambda *_: app,
    }
    for name, replacement in replacements.items():
        getattr(runtime, name)
        setattr(runtime, name, replacement)
    flwr_clientapp()


if __name__ == "__main__":
    main()
