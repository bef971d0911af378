"""The ServerApp of `flwr run`: a study from the run config, and its results in a folder."""

import re
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from ..config import PARTITION, make_partition
from ..errors import BFSRError
from ..results.files import REPORT
from ..results.folder import claim, fresh_folder
from ..results.model import load_model, result_files
from ..setting_texts import column_names
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from ..study.fit import Fitting
from ..study.monitor import Monitor
from ..study.plan import Plan, make_config
from ..study.score.stage import Pointing
from ..study.unseen.external import Validating
from ..study.update.stage import Updating
from .grid import GridServer, count_simulated_nodes
from .internals import is_simulation
from .run_config import MISTAKE, NEWS, overrides
from .strategy import BFSRStrategy


class _LogMonitor(Monitor):
    shows_formulas = True
    to_sites = from_sites = 0

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        print(f"{stage} {done}/{total} {best}".rstrip(), flush=True)

    def notice(self, text: str) -> None:
        print(NEWS + text, flush=True)

    def count_bytes(self, to_sites: int, from_sites: int) -> None:
        self.to_sites += to_sites
        self.from_sites += from_sites


def _study(context: Context, monitor: Monitor) -> Study:
    run, settings = context.run_config, overrides(context)
    make_partition(settings)  # the nodes use it; a mistake in it is refused here first
    own = {key: value for key, value in settings.items() if not key.startswith(PARTITION)}
    if (run.get("validate") or run.get("items")) and not run["model"]:
        raise BFSRError(
            f"The key {'validate' if run.get('validate') else 'items'} needs the key model."
        )
    if run["model"]:
        for key in ("method", "formula", "features", "exclude"):
            if run[key]:
                raise BFSRError(f"The model has its own {key}, so leave that key out.")
        if run.get("validate"):
            return Validating(load_model(str(run["model"])), monitor, own)
        if items := int(run.get("items", 0)):
            return Pointing(
                load_model(str(run["model"])), items, own | {"seed": run["seed"]}, monitor
            )
        return Updating(load_model(str(run["model"])), own, int(run["seed"]), monitor)
    config = make_config(own, method=run["method"] or None, seed=run["seed"])
    features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
    plan = Plan(str(run["target"]), config, features or None, exclude, str(run["formula"]) or None)
    return Fitting(plan, monitor)


def _roster(text: str) -> dict[str, str | None]:
    """`north,south`, or with each site's node id: `north@123,south@456`."""
    entries = (re.fullmatch(r"(.*?)(?:@(\d+))?", entry, re.DOTALL) for entry in column_names(text))
    return {entry[1]: entry[2] for entry in entries if entry}


app = ServerApp()


@app.main()
def _main(grid: Grid, context: Context) -> None:
    try:
        _run(grid, context)
    except BFSRError as error:
        # Only an error's text reaches the launcher, which exits differently for a mistake.
        raise BFSRError(f"{MISTAKE}{error}") from None


def _run(grid: Grid, context: Context) -> None:
    run, study = context.run_config, _study(context, monitor := _LogMonitor())
    out = (Path(str(run["out"])) if run["out"] else fresh_folder("flwr")).absolute()
    force, resume = bool(run["force"]), bool(run["resume"])
    if resume and not run["out"]:
        raise BFSRError("To resume a study, name its folder with the key out.")
    with claim(out, force, Path(str(run["model"])) if run["model"] else None) as folder:
        checkpoint = Checkpoint(out, study.identity, resume, force)
        roster, patience = _roster(str(run["roster"])), float(run["patience"])
        simulated = is_simulation(grid)
        guarded = not simulated or bool(run.get("policy"))
        sites = count_simulated_nodes(grid) if simulated and guarded else 0
        strategy = BFSRStrategy(study, roster, patience, checkpoint, guarded, sites)
        if guarded:
            monitor.notice(f"Secure sums are {'on' if study.is_secure else 'off'}.")
        model = GridServer(grid, strategy).run()
        folder.replace(result_files(model))
        checkpoint.discard()
    summary = model.summary()
    sent = f"{monitor.to_sites / 1e6:.1f} MB to the sites, and {monitor.from_sites / 1e6:.1f}"
    monitor.notice(f"Finished: {sent} MB from them.")
    for warning in summary["warnings"]:
        print(f"Warning: {warning}")
    print(f"{summary['outcome']} = {model.formula}\nResults are in {out}")
    print(f"Report: {out / REPORT}", flush=True)
