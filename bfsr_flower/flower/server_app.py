"""The ServerApp of `flwr run`: a study from the run config, and its results in a folder."""

from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp

from ..config import PARTITION, column_names, make_config, make_partition
from ..results.files import check_folder, fresh_folder
from ..results.model import Model
from ..study.coordinator import Study
from ..study.plan import Monitor, Plan
from .run_config import overrides
from .server import BFSRServer
from .strategy import BFSRStrategy


class _LogMonitor(Monitor):
    shows_formulas = True

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        print(f"{stage} {done}/{total} {best}".rstrip(), flush=True)


def server_fn(context: Context) -> ServerAppComponents:
    run = context.run_config
    settings = overrides(context)
    make_partition(settings)  # the nodes use it; a mistake in it is refused here first
    own = {key: value for key, value in settings.items() if not key.startswith(PARTITION)}
    config = make_config(own, method=run["method"] or None, seed=run["seed"])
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
