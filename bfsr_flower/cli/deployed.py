"""The commands of a study across real sites, and of its rehearsal."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import BFSRError
from .options import (
    Exclude,
    Features,
    Folder,
    Force,
    Formula,
    Method,
    ModelPath,
    PolicyFile,
    Resume,
    Seed,
    Settings,
    SiteColumn,
    SiteFiles,
    Target,
    make_plan,
    resumable,
)

if TYPE_CHECKING:
    from ..study.plan import Plan

StudyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
SiteName = Annotated[str, typer.Argument(metavar="NAME", help="As the site calls itself.")]
Patience = Annotated[int, typer.Option(min=0, help="Seconds to wait for a site that is away.")]


def _run_config(
    settings: list[str] | None, seed: int, out: Path, resume: bool, force: bool
) -> dict[str, object]:
    others = [s for s in settings or () if s.partition("=")[0].strip() not in ("seed", "method")]
    return {
        "overrides": shlex.join(others),
        "seed": seed,
        "out": str(out.absolute()),
        "resume": resume,
        "force": force,
    }


def _fit_config(
    plan: "Plan", settings: list[str] | None, out: Path, resume: bool, force: bool
) -> dict[str, object]:
    """A mistake in the plan is refused here, before any process starts."""
    from ..flower.run_config import list_of
    from ..results.files import check_folder
    from ..study.checkpoints import Checkpoint
    from ..study.fitting import Fitting

    check_folder(out, force)
    Checkpoint(out, Fitting(plan).identity, resume, force)
    return _run_config(settings, plan.config.seed, out, resume, force) | {
        "target": plan.target,
        "features": list_of(plan.features or ()),
        "exclude": list_of(plan.exclude),
        "method": plan.config.method,
        "formula": plan.formula or "",
    }


def rehearse(
    files: SiteFiles,
    target: Target,
    out: Folder,
    site_column: SiteColumn = None,
    features: Features = None,
    exclude: Exclude = "",
    method: Method = None,
    formula: Formula = None,
    seed: Seed = None,
    settings: Settings = None,
    policy: PolicyFile = None,
    resume: Resume = False,
    force: Force = False,
) -> None:
    """As fit, but over a real SuperLink and SuperNodes on this machine, and under a policy."""
    from ..deployment import rehearsal
    from ..site.policy import read_policy
    from ..tables.reading import read_sites
    from ..terminal import ProgressBar, show

    plan = make_plan(target, features, exclude, settings, site_column, method, formula, seed)
    config = _fit_config(plan, settings, out, resume, force)
    if policy:
        read_policy(policy)
    sites = {name: Path(table.source) for name, table in read_sites(files, site_column).items()}
    with resumable(out), ProgressBar(logs=True) as bar:
        rehearsal.rehearse(sites, site_column, policy, config, bar)
    show(out)


def _init_study(
    folder: StudyFolder,
    host: Annotated[
        str, typer.Option(help="The name or address by which sites reach this machine.")
    ],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for sites.")] = 9443,
    link_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The SuperLink's own port, on loopback.")
    ] = 9444,
) -> None:
    """Make a study's folder, with its certificates, Flower app and nginx configuration."""
    from ..deployment.keys import certificate_fingerprint
    from ..deployment.study import AUTHORITY, init_study

    init_study(folder, host, port, link_port)
    typer.echo(f"Send each site {folder / AUTHORITY} and the address {host}:{port}.")
    typer.echo(f"The certificate's fingerprint is {certificate_fingerprint(folder / AUTHORITY)}.")


def _add_site(
    folder: StudyFolder,
    name: SiteName,
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The node.pub that the site sent.")],
) -> None:
    """Put a site on the roster."""
    from ..deployment.launcher import is_served, register_sites
    from ..deployment.study import add_site

    add_site(folder, name, key)
    if is_served(folder):
        register_sites(folder)
    typer.echo(f"{name!r} is on the roster.")


def _remove_site(folder: StudyFolder, name: SiteName) -> None:
    """Take a site off the roster, and refuse its key from now on."""
    from ..deployment.launcher import is_served, unregister
    from ..deployment.study import StudySettings, remove_site

    member = StudySettings.read(folder).sites.get(name)
    if member and member.node:
        if not is_served(folder):
            raise BFSRError("The SuperLink must forget the site's key, so serve the study first.")
        unregister(folder, member.node)
    remove_site(folder, name)
    typer.echo(f"{name!r} is off the roster.")


def _serve(
    folder: StudyFolder,
    nginx: Annotated[bool, typer.Option(help="Start nginx too, unless you run your own.")] = True,
) -> None:
    """Run the SuperLink, with TLS and node authentication, behind nginx. Ctrl-C ends both."""
    from ..deployment.launcher import register_sites
    from ..deployment.processes import ending_on_signals
    from ..deployment.study import StudySettings, serving, watch

    with ending_on_signals(), serving(folder, nginx) as processes:
        register_sites(folder)
        settings = StudySettings.read(folder)
        typer.echo(f"Serving {len(settings.sites)} sites at {settings.host}:{settings.port}.")
        watch(processes, folder)


def _launch(folder: Path, config: dict[str, object], out: Path) -> None:
    from ..deployment.launcher import launch
    from ..deployment.processes import ending_on_signals
    from ..terminal import ProgressBar, show

    with ending_on_signals(), resumable(out), ProgressBar(logs=True) as bar:
        launch(folder, config, bar)
    show(out)


def _fit(
    folder: StudyFolder,
    target: Target,
    out: Folder,
    features: Features = None,
    exclude: Exclude = "",
    method: Method = None,
    formula: Formula = None,
    seed: Seed = None,
    settings: Settings = None,
    patience: Patience = 3600,
    resume: Resume = False,
    force: Force = False,
) -> None:
    """As `bfsr fit`, with the roster's sites."""
    plan = make_plan(target, features, exclude, settings, None, method, formula, seed)
    _launch(folder, _fit_config(plan, settings, out, resume, force) | {"patience": patience}, out)


def _update(
    folder: StudyFolder,
    model: ModelPath,
    out: Folder,
    seed: Seed = None,
    settings: Settings = None,
    patience: Patience = 3600,
    resume: Resume = False,
    force: Force = False,
) -> None:
    """As `bfsr update`, with the rows that the roster's sites hold now."""
    from ..config import parse_assignments

    own = parse_assignments(settings or ()).get("seed", "0") if seed is None else str(seed)
    if not own.isdecimal():
        raise BFSRError(f"The seed cannot be {own!r}. Give a whole number that is not negative.")
    config = _run_config(settings, int(own), out, resume, force)
    _launch(folder, config | {"model": str(model.absolute()), "patience": patience}, out)


def _init_site(
    folder: SiteFolder,
    name: Annotated[str, typer.Option(help="The site's name in the study.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help="The site's table.")],
    coordinator: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the study is served.")
    ],
    ca: Annotated[Path, typer.Option(metavar="FILE", help="The ca.crt that the coordinator sent.")],
) -> None:
    """Make a site's folder, with its key and policy."""
    from ..deployment.keys import certificate_fingerprint
    from ..deployment.site import POLICY, SiteSettings, init_site

    settings = SiteSettings(name=name, data=data.absolute(), coordinator=coordinator)
    public = init_site(folder, settings, ca)
    typer.echo(f"The certificate's fingerprint is {certificate_fingerprint(ca)}.")
    typer.echo(f"Compare it with the coordinator's, read {folder / POLICY}, and send {public}.")


def _start_site(folder: SiteFolder) -> None:
    """Run the site's SuperNode. It runs only this installation's code."""
    from ..deployment.site import node_command

    command, env = node_command(folder)
    os.execve(command[0], command, env)


COMMANDS: list[tuple[str, str, Callable[..., None]]] = [
    ("study", "init", _init_study),
    ("study", "add-site", _add_site),
    ("study", "remove-site", _remove_site),
    ("study", "serve", _serve),
    ("study", "fit", _fit),
    ("study", "update", _update),
    ("site", "init", _init_site),
    ("site", "start", _start_site),
]
