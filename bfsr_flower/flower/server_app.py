"""The ServerApp of `flwr run`: a study from the run config, and its results in a folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp

from ..config import PARTITION, column_names, make_config, make_partition
from ..errors import BFSRError
from ..results.files import REPORT, check_folder, check_update_folder, fresh_folder
from ..results.model import Model, load_model
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from ..study.fitting import Fitting
from ..study.plan import Monitor, Plan
from ..study.updating import Updating
from .run_config import MISTAKE, overrides
from .server import BFSRServer
from .strategy import BFSRStrategy


class _LogMonitor(Monitor):
    shows_formulas = True
    to_sites = from_sites = 0

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        self.notice(f"{stage} {done}/{total} {best}".rstrip())

    def notice(self, text: str) -> None:
        print(text, flush=True)

    def count_bytes(self, to_sites: int, from_sites: int) -> None:
        self.to_sites += to_sites
        self.from_sites += from_sites


def _study(context: Context, monitor: Monitor) -> Study:
    run, settings = context.run_config, overrides(context)
    make_partition(settings)  # the nodes use it; a mistake in it is refused here first
    own = {key: value for key, value in settings.items() if not key.startswith(PARTITION)}
    if run["model"]:
        for key in ("method", "formula", "features", "exclude"):
            if run[key]:
                raise BFSRError(f"An update takes its {key} from the model, so leave that key out.")
        return Updating(load_model(str(run["model"])), own, int(run["seed"]), monitor)
    config = make_config(own, method=run["method"] or None, seed=run["seed"])
    features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
    plan = Plan(str(run["target"]), config, features or None, exclude, str(run["formula"]) or None)
    return Fitting(plan, monitor)


def _roster(text: str) -> dict[str, str | None]:
    """`north,south`, or with each site's node id: `north@123,south@456`."""
    entries = (re.fullmatch(r"(.*?)(?:@(\d+))?", entry, re.DOTALL) for entry in column_names(text))
    return {entry[1]: entry[2] for entry in entries if entry}


@contextmanager
def _marking_mistakes() -> Iterator[None]:
    """Only an error's text reaches the launcher, which exits differently for a mistake."""
    try:
        yield
    except BFSRError as error:
        raise BFSRError(f"{MISTAKE}{error}") from None


class _Server(BFSRServer):
    fit = _marking_mistakes()(BFSRServer.fit)


@_marking_mistakes()
def server_fn(context: Context) -> ServerAppComponents:
    run, study = context.run_config, _study(context, monitor := _LogMonitor())
    out = (Path(str(run["out"])) if run["out"] else fresh_folder("flwr")).absolute()
    force, resume = bool(run["force"]), bool(run["resume"])
    if resume and not run["out"]:
        raise BFSRError("To resume a study, name its folder with the key out.")
    if run["model"]:
        check_update_folder(out, force, Path(str(run["model"])))
    else:
        check_folder(out, force)
    checkpoint = Checkpoint(out, study.identity, resume, force)

    def deliver(model: Model) -> None:
        model.save(out, force)
        checkpoint.discard()
        summary = model.summary()
        sent = f"{monitor.to_sites / 1e6:.1f} MB to the sites, and {monitor.from_sites / 1e6:.1f}"
        print(f"Finished: {sent} MB from them.")
        for warning in summary["warnings"]:
            print(f"Warning: {warning}")
        print(f"{summary['outcome']} = {model.formula}\nResults are in {out}")
        print(f"Report: {out / REPORT}", flush=True)

    strategy = BFSRStrategy(study, _roster(str(run["roster"])), float(run["patience"]), checkpoint)
    return ServerAppComponents(server=_Server(strategy, deliver))


app = ServerApp(server_fn=server_fn)
