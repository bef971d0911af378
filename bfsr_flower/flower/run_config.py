"""The keys of a Flower run config."""

import shlex
from collections.abc import Iterable

from flwr.app import Context

from ..errors import BFSRError
from ..formulas.parsing import in_backticks
from ..setting_texts import parse_assignments

MISTAKE = "Mistake in the input: "  # starts the text of a failed run, if the user can put it right
NEWS = "* "  # starts a line of the run's log that the coordinator's terminal should show
# As in pyproject.toml, which an installed package does not have.
DEFAULTS: dict[str, object] = {
    **dict.fromkeys(("features", "exclude", "formula", "model", "out", "method", "overrides"), ""),
    **{
        "dataset": "diabetes",
        "encoding": "",
        "target": "target",
        "seed": 0,
        "force": False,
        "resume": False,
    },
    **{"roster": "", "patience": 3600, "policy": "", "validate": False, "items": 0},
}


def list_of(names: Iterable[str]) -> str:
    """What `column_names` reads back."""
    return ",".join(map(in_backticks, names))


def overrides(context: Context) -> dict[str, str]:
    try:
        words = shlex.split(str(context.run_config["overrides"]))
    except ValueError as error:
        raise BFSRError(f"Cannot read the overrides: {error}") from None
    settings = parse_assignments(words)
    for key in sorted(settings.keys() & {"seed", "method"}):
        raise BFSRError(f"Set {key} in the run config itself, not in its overrides.")
    return settings
