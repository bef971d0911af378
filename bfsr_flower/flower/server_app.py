"""The ServerApp of `flwr run`: a study from the run config, and its results in a folder."""

from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp

from ..config import PARTITION, column_names, make_config, make_partition
from ..errors import BFSRError
from ..results.files import check_folder, check_update_folder, fresh_folder
from ..results.model import Model, load_model
from ..study.coordinator import Study
from ..study.fitting import Fitting
from ..study.plan import Monitor, Plan
from ..study.updating import Updating
from .run_config import overrides
from .server import BFSRServer
from .strategy import BFSRStrategy


class _LogMonitor(Monitor):
    shows_formulas = True

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        print(f"{stage} {done}/{total} {best}".rstrip(), flush=True)


def _study(context: Context) -> Study:
    run, settings = context.run_config, overrides(context)
    make_partition(settings)  # the nodes use it; a mistake in it is refused here first
    own = {key: value for key, value in settings.items() if not key.startswith(PARTITION)}
    if run["model"]:
        for key in ("method", "formula", "features", "exclude"):
            if run[key]:
                raise BFSRError(f"An update takes its {key} from the model, so leave that key out.")
        return Updating(load_model(str(run["model"])), own, int(run["seed"]), _LogMonitor())
    config = make_config(own, method=run["method"] or None, seed=run["seed"])
    features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
    plan = Plan(str(run["target"]), config, features or None, exclude, str(run["formula"]) or None)
    return Fitting(plan, _LogMonitor())


def server_fn(context: Context) -> ServerAppComponents:
    run, study = context.run_config, _study(context)
    out = (Path(str(run["out"])) if run["out"] else fresh_folder("flwr")).absolute()
    force = bool(run["force"])
    if run["model"]:
        check_update_folder(out, force, Path(str(run["model"])))
    else:
        check_folder(out, force)

    def deliver(model: Model) -> None:
        model.save(out, force)
        summary = model.summary()
        for warning in summary["warnings"]:
            print(f"Warning: {warning}")
        print(f"{summary['outcome']} = {model.formula}\nResults are in {out}", flush=True)

    return ServerAppComponents(server=BFSRServer(BFSRStrategy(study), deliver))


app = ServerApp(server_fn=server_fn)
