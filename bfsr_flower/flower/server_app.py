"""The ServerApp of `flwr run`: a study from the run config, and its results in a folder."""

import shlex
from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp

from ..config import column_names, make_config, parse_assignments
from ..errors import BFSRError
from ..results.files import check_folder, fresh_folder
from ..results.model import Model
from ..study.coordinator import Study
from ..study.plan import Monitor, Plan
from .server import BFSRServer
from .strategy import BFSRStrategy


class _LogMonitor(Monitor):
    shows_formulas = True

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        print(f"{stage} {done}/{total} {best}".rstrip(), flush=True)


def server_fn(context: Context) -> ServerAppComponents:
    run = context.run_config
    try:
        settings = parse_assignments(shlex.split(str(run["overrides"])))
    except ValueError as error:
        raise BFSRError(f"Cannot read the overrides: {error}") from None
    for key in settings.keys() & {"seed", "method"}:
        raise BFSRError(f"Set {key} in the run config itself, not in its overrides.")
    config = make_config(settings, method=run["method"] or None, seed=run["seed"])
    features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
    plan = Plan(str(run["target"]), config, features or None, exclude, str(run["formula"]) or None)
    out = (Path(str(run["out"])) if run["out"] else fresh_folder("flwr")).absolute()
    force = bool(run["force"])
    check_folder(out, force)

    def deliver(model: Model) -> None:
        model.save(out, force)
        for warning in model.summary()["warnings"]:
            print(f"Warning: {warning}")
        print(f"{plan.target} = {model.formula}\nResults are in {out}", flush=True)

    return ServerAppComponents(server=BFSRServer(BFSRStrategy(Study(plan, _LogMonitor())), deliver))


app = ServerApp(server_fn=server_fn)
