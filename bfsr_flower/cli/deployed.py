"""The commands of a study across real sites, and of its rehearsal."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import BFSRError
from . import options
from .options import make_plan, resumable, with_event

if TYPE_CHECKING:
    from ..study.plan import Plan

StudyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
SiteName = Annotated[str, typer.Argument(metavar="NAME", help="As the site calls itself.")]
Patience = Annotated[int, typer.Option(min=0, help="Seconds to wait for a site that is away.")]
Trust = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Also trust this authority, of a firewall that inspects TLS."
    ),
]
_TIME = "%Y-%m-%d %H:%M:%S"


def _log(text: str) -> None:
    typer.echo(f"{datetime.now():{_TIME}} {text}")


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
    run_rehearsal(files, site_column, policy, _fit_config(plan, settings, out, resume, force), out)


def run_rehearsal(
    files: list[Path],
    site_column: str | None,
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
    tables = read_sites(files, site_column)
    sites = {name: Path(table.source) for name, table in tables.items()}
    choices = () if policy else (own for t in tables.values() for own in choose_columns(t))
    left_out = ", ".join(dict.fromkeys(repr(own.column) for own in choices if own.objection))
    with resumable(out), ProgressBar(logs=True) as bar:
        if left_out:
            bar.notice(
                f"These sites offer every column. A real site leaves out {left_out}, unless its "
                "administrator adds what the study needs to `columns` in its policy."
            )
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
        watch(servers, _log)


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
    settings: options.Secrecy = None,
    patience: Patience = 3600,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """As `bfsr validate`, with the roster's sites."""
    config = validation_config(model, settings, out, resume, force)
    _launch(folder, config | {"patience": patience}, out)


def _init_site(
    folder: SiteFolder,
    name: Annotated[str, typer.Option(help="The site's name in the study.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help="The site's table.")],
    coordinator: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the study is served.")
    ],
    ca: Annotated[Path, typer.Option(metavar="FILE", help="The ca.crt that the coordinator sent.")],
) -> None:
    """Make a site's folder, with its key and a policy that lists the columns on offer."""
    from ..deployment.keys import certificate_fingerprint
    from ..deployment.offer import choose_columns, policy_text
    from ..deployment.site import POLICY, SiteSettings, init_site
    from ..tables.reading import read_table

    try:
        choices = choose_columns(read_table(data))
        offered = ", ".join(repr(own.column) for own in choices if not own.objection)
        lines = [f"On offer: {offered or 'no column'}."]
        lines += [f"Left out: {column!r}, which {why}." for column, why in choices if why]
    except BFSRError as error:  # the keys can be exchanged while the table is put right
        choices, lines = [], [f"No column is on offer, since the table cannot be read: {error}"]
    settings = SiteSettings(name=name, data=data.absolute(), coordinator=coordinator)
    public = init_site(folder, settings, ca, policy_text(choices))
    typer.echo("\n".join(lines))
    typer.echo(f"Check that choice, and change it under `columns` in {folder / POLICY}.")
    typer.echo(f"The certificate's fingerprint is {certificate_fingerprint(ca)}.")
    typer.echo(f"Compare it with the coordinator's, read the whole policy, and send {public}.")


def _pin(
    folder: SiteFolder,
    roster: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="The coordinator's roster.json.  [default: the one that the node last refused]",
        ),
    ] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="TEXT", help="As the other sites have confirmed it.")
    ] = None,
) -> None:
    """Pin a roster for secure sums. Without --fingerprint, only show it."""
    from ..deployment.site import own_identity, own_roster, pin_roster
    from ..flower.identities import changes, read_roster

    identity, given, old = own_identity(folder), fingerprint is not None, None
    if roster is None and not identity.refused_path.exists():
        raise BFSRError(
            "The node has refused no roster. To pin one before a run, give the file that `bfsr "
            "study roster` writes. `bfsr site test` shows the one that is pinned."
        )
    roster = roster or identity.refused_path
    with suppress(BFSRError):  # a damaged one can be replaced too
        old = read_roster(identity.roster_path)
    members = pin_roster(folder, roster, fingerprint or "") if given else own_roster(folder, roster)
    typer.echo(f"The roster has {', '.join(map(repr, members.names))}.")
    if old and old != members:
        typer.echo(
            f"It differs from the one pinned so far: {changes(old, members)}. Totals under two "
            "rosters can give away the sums of the sites in which they differ."
        )
    typer.echo(f"Its fingerprint is {members.fingerprint}.")
    typer.echo(
        "It is pinned."
        if given
        else "It is not pinned yet. Ask the other sites' administrators whether they see the same "
        "fingerprint. If so, run this again with --fingerprint."
    )


def _test_site(folder: SiteFolder, trust: Trust = None) -> None:
    """Try each step from the table to the coordinator, and say which fails. Sends no figures."""
    from ..deployment.readiness import try_steps

    failed = []
    for step, works, text in try_steps(folder, trust):
        typer.echo(f"{'ok' if works else 'FAILED':8}{step:13}{text}")
        failed += [step] * (not works)
    if failed:
        raise BFSRError(f"The site is not ready. What failed: {', '.join(failed)}.")
    typer.echo("The site is ready.")


def _start_site(folder: SiteFolder, trust: Trust = None) -> None:
    """Run the site's node, which runs only this installation's code. Ctrl-C ends it."""
    # Read when these libraries are imported. A service may have no home folder and no compiler.
    cache = json.dumps((folder.absolute() / "pytensor").as_posix(), ensure_ascii=False)
    os.environ["PYTENSOR_FLAGS"] = f"cxx=,base_compiledir={cache}"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from ..deployment.node import Node
    from ..deployment.processes import ending_on_signals

    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", _TIME))
    logging.getLogger("bfsr_flower").addHandler(handler)
    with suppress(KeyboardInterrupt, SystemExit), ending_on_signals():
        Node(folder, trust).run(_log)


COMMANDS: list[tuple[str, str, Callable[..., None]]] = [
    ("study", "init", _init_study),
    ("study", "add-site", _add_site),
    ("study", "remove-site", _remove_site),
    ("study", "roster", _roster),
    ("study", "serve", _serve),
    ("study", "status", _status),
    ("study", "renew", _renew),
    ("study", "fit", _fit),
    ("study", "update", _update),
    ("study", "validate", _validate),
    ("site", "init", _init_site),
    ("site", "pin", _pin),
    ("site", "test", _test_site),
    ("site", "start", _start_site),
]
