"""The settings in a Flower run config that have no key of their own."""

import shlex

from flwr.app import Context

from ..config import parse_assignments
from ..errors import BFSRError


def overrides(context: Context) -> dict[str, str]:
    try:
        words = shlex.split(str(context.run_config["overrides"]))
    except ValueError as error:
        raise BFSRError(f"Cannot read the overrides: {error}") from None
    settings = parse_assignments(words)
    for key in sorted(settings.keys() & {"seed", "method"}):
        raise BFSRError(f"Set {key} in the run config itself, not in its overrides.")
    return settings
