"""The coordinator's commands: a study across real sites, and its rehearsal."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import BFSRError
from . import options
from .options import make_plan, resumable, with_event

if TYPE_CHECKING:
    from ..study.plan import Plan

StudyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")]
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
    from ..results.folder import check_folder
    from ..study.checkpoints import Checkpoint
    from ..study.fit import Fitting

    check_folder(out, force)
    Checkpoint(out, Fitting(plan).identity, resume, force)
    return _run_config(settings, plan.config.seed, out, resume, force) | {
        "target": plan.target,
        "features": list_of(plan.features or ()),
        "exclude": list_of(plan.exclude),
        "method": plan.config.method,
        "formula": plan.formula or "",
    }


def validation_config(
    model: Path, settings: list[str] | None, out: Path, resume: bool, force: bool
) -> dict[str, object]:
    from ..results.folder import check_folder
    from ..results.model import load_model
    from ..setting_texts import parse_assignments
    from ..study.unseen.external import Validating

    Validating(load_model(model), None, parse_assignments(settings or ()))
    check_folder(out, force, model)
    config = _run_config(settings, 0, out, resume, force)
    return config | {"model": str(model.absolute()), "validate": True}


def rehearse(
    files: options.SiteFiles,
    target: options.Target,
    out: options.Folder,
    site_column: options.SiteColumn = None,
    encoding: options.TextEncoding = None,
    event: options.Event = None,
    features: options.Features = None,
    exclude: options.Exclude = "",
    method: options.Method = None,
    formula: options.Formula = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    policy: options.PolicyFile = None,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As fit, but over a real SuperLink and nodes on this machine, and under a policy."""
    settings = with_event(settings, event)
    plan = make_plan(target, features, exclude, settings, site_column, method, formula, seed)
    config = _fit_config(plan, settings, out, resume, force)
    run_rehearsal(files, site_column, encoding, policy, config, out)


def run_rehearsal(
    files: list[Path],
    site_column: str | None,
    encoding: str | None,
    policy: Path | None,
    config: dict[str, object],
    out: Path,
) -> None:
    from ..deployment import rehearsal
    from ..deployment.offer import choose_columns
    from ..site.policy import read_policy
    from ..tables.reading import read_sites
    from ..terminal import ProgressBar, show

    if policy:
        read_policy(policy)
    tables = read_sites(files, site_column, encoding)
    sites = {name: Path(table.source) for name, table in tables.items()}
    choices = () if policy else (own for t in tables.values() for own in choose_columns(t))
    left_out = ", ".join(dict.fromkeys(repr(own.column) for own in choices if own.objection))
    with resumable(out), ProgressBar(logs=True) as bar:
        if left_out:
            bar.notice(
                f"These sites offer every column. A real site leaves out {left_out}, unless its "
                "administrator adds what the study needs to `columns` in its policy."
            )
        rehearsal.rehearse(sites, site_column, policy, config, bar, encoding=encoding)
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
    from ..deployment.folders import AUTHORITY
    from ..deployment.keys import certificate_fingerprint
    from ..deployment.study import init_study

    init_study(folder, host, port, link_port)
    typer.echo(f"Send each site {folder / AUTHORITY} and the address {host}:{port}.")
    typer.echo(f"The certificate's fingerprint is {certificate_fingerprint(folder / AUTHORITY)}.")


def _tell_of_pins(folder: Path) -> None:
    """After a change of the roster, unless no site can have met the old one."""
    from ..deployment.study import StudySettings
    from ..protocol.secure.keys import FEWEST_SITES

    sites = (settings := StudySettings.read(folder)).sites.values()
    if len(sites) >= FEWEST_SITES and any(own.node for own in sites):
        typer.echo(
            "A site that has pinned another roster refuses the next run. Its administrator then "
            f'agrees with: bfsr site pin DIR --fingerprint "{settings.members.fingerprint}"'
        )


def _add_site(
    folder: StudyFolder,
    name: SiteName,
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The node.pub that the site sent.")],
) -> None:
    """Put a site on the roster."""
    from ..deployment.control import is_served, register_sites
    from ..deployment.study import add_site

    add_site(folder, name, key)
    if is_served(folder):
        register_sites(folder)
    typer.echo(f"{name!r} is on the roster.")
    _tell_of_pins(folder)


def _remove_site(folder: StudyFolder, name: SiteName) -> None:
    """Take a site off the roster, and refuse its key from now on."""
    from ..deployment.control import flwr, is_served
    from ..deployment.study import StudySettings, remove_site

    member = StudySettings.read(folder).sites.get(name)
    if member and member.node:
        if not is_served(folder):
            raise BFSRError("The SuperLink must forget the site's key, so serve the study first.")
        flwr(folder, "supernode", "unregister", member.node)
    remove_site(folder, name)
    typer.echo(f"{name!r} is off the roster.")
    _tell_of_pins(folder)


def _roster(folder: StudyFolder) -> None:
    """Write the roster and give its fingerprint, for sites that want to pin it before a run."""
    from ..deployment.study import export_roster
    from ..flower.identities import ROSTER

    members = export_roster(folder)
    typer.echo(f"Send each of the {len(members.names)} sites {folder / ROSTER}.")
    typer.echo(f"The roster's fingerprint is {members.fingerprint}.")


def _serve(
    folder: StudyFolder,
    nginx: Annotated[bool, typer.Option(help="Start nginx too, unless you run your own.")] = True,
) -> None:
    """Run the SuperLink, with TLS and node authentication, behind nginx. Ctrl-C ends both."""
    from ..deployment.processes import ending_on_signals
    from ..deployment.servers import serving, watch
    from ..deployment.status import expiry_warning
    from ..deployment.study import StudySettings

    with ending_on_signals(), serving(folder, nginx) as servers:
        settings = StudySettings.read(folder)
        typer.echo(f"Serving {len(settings.sites)} sites at {settings.host}:{settings.port}.")
        if warning := expiry_warning(folder):
            typer.echo(warning)
        watch(servers, options.log)


def _status(folder: StudyFolder) -> None:
    """Show which sites are online, their versions, and when the certificates expire."""
    from ..deployment.status import study_status
    from ..terminal import show_status

    show_status(*study_status(folder))


def _renew(folder: StudyFolder) -> None:
    """Give the coordinator a new certificate. The roster and the sites' keys stay."""
    from ..deployment.folders import AUTHORITY, CERTIFICATE
    from ..deployment.keys import certificate_fingerprint, expiry, issue_certificate
    from ..deployment.study import StudySettings

    has_new_authority = issue_certificate(folder, StudySettings.read(folder).host)
    typer.echo(f"The new certificate lasts until {expiry(folder / CERTIFICATE):%Y-%m-%d}.")
    if has_new_authority:
        typer.echo(
            f"Its authority is new, so first send each site {folder / AUTHORITY}. The site puts "
            "it in place of the one in its folder, and restarts its node. Its fingerprint is "
            f"{certificate_fingerprint(folder / AUTHORITY)}."
        )
    else:
        typer.echo("The sites need do nothing.")
    typer.echo("Restart `bfsr study serve` to use it.")


def _launch(folder: Path, config: dict[str, object], out: Path) -> None:
    from ..deployment.launcher import launch
    from ..deployment.processes import ending_on_signals
    from ..terminal import ProgressBar, show

    with ending_on_signals(), resumable(out), ProgressBar(logs=True) as bar:
        launch(folder, config, bar)
    show(out)


def _fit(
    folder: StudyFolder,
    target: options.Target,
    out: options.Folder,
    event: options.Event = None,
    features: options.Features = None,
    exclude: options.Exclude = "",
    method: options.Method = None,
    formula: options.Formula = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    patience: Patience = 3600,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As `bfsr fit`, with the roster's sites."""
    settings = with_event(settings, event)
    plan = make_plan(target, features, exclude, settings, None, method, formula, seed)
    _launch(folder, _fit_config(plan, settings, out, resume, force) | {"patience": patience}, out)


def _update(
    folder: StudyFolder,
    model: options.ModelPath,
    out: options.Folder,
    seed: options.Seed = None,
    settings: options.Settings = None,
    patience: Patience = 3600,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As `bfsr update`, with the rows that the roster's sites hold now."""
    from ..setting_texts import parse_assignments

    own = parse_assignments(settings or ()).get("seed", "0") if seed is None else str(seed)
    if not own.isdecimal():
        raise BFSRError(f"The seed cannot be {own!r}. Give a whole number that is not negative.")
    config = _run_config(settings, int(own), out, resume, force)
    _launch(folder, config | {"model": str(model.absolute()), "patience": patience}, out)


def _validate(
    folder: StudyFolder,
    model: options.ModelPath,
    out: options.Folder,
    settings: options.ValidationSettings = None,
    patience: Patience = 3600,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As `bfsr validate`, with the roster's sites."""
    config = validation_config(model, settings, out, resume, force)
    _launch(folder, config | {"patience": patience}, out)


def _score(
    folder: StudyFolder,
    model: options.ModelPath,
    out: options.Folder,
    items: options.Items = 5,
    settings: options.ValidationSettings = None,
    patience: Patience = 3600,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As `bfsr score`, with the roster's sites."""
    from ..results.model import load_model
    from ..setting_texts import parse_assignments
    from ..study.score.stage import Pointing

    given = parse_assignments(settings or ())
    Pointing(load_model(model), items, given)  # refuses a mistake before any process starts
    config = _run_config(settings, int(given.get("seed", 0)), out, resume, force)
    _launch(
        folder, config | {"model": str(model.absolute()), "items": items, "patience": patience}, out
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "init": _init_study,
    "add-site": _add_site,
    "remove-site": _remove_site,
    "roster": _roster,
    "serve": _serve,
    "status": _status,
    "renew": _renew,
    "fit": _fit,
    "score": _score,
    "update": _update,
    "validate": _validate,
}
