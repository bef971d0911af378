"""The commands with which a site's administrator joins a study."""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BFSRError
from .options import LOG_TIME, TextEncoding, log

SiteFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
Trust = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Also trust this authority, of a firewall that inspects TLS."
    ),
]


def _init_site(
    folder: SiteFolder,
    name: Annotated[str, typer.Option(help="The site's name in the study.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help="The site's table.")],
    coordinator: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the study is served.")
    ],
    ca: Annotated[Path, typer.Option(metavar="FILE", help="The ca.crt that the coordinator sent.")],
    encoding: TextEncoding = None,
) -> None:
    """Make a site's folder, with its key and a policy that lists the columns on offer."""
    from ..deployment.keys import certificate_fingerprint
    from ..deployment.offer import choose_columns, policy_text
    from ..deployment.site import POLICY, SiteSettings, init_site
    from ..tables.reading import read_table

    try:
        choices = choose_columns(read_table(data, encoding))
        offered = ", ".join(repr(own.column) for own in choices if not own.objection)
        lines = [f"On offer: {offered or 'no column'}."]
        lines += [f"Left out: {column!r}, which {why}." for column, why in choices if why]
    except BFSRError as error:  # the keys can be exchanged while the table is put right
        choices, lines = [], [f"No column is on offer, since the table cannot be read: {error}"]
    settings = SiteSettings(
        name=name, data=data.absolute(), coordinator=coordinator, encoding=encoding
    )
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
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", LOG_TIME))
    logging.getLogger("bfsr_flower").addHandler(handler)
    with suppress(KeyboardInterrupt, SystemExit), ending_on_signals():
        Node(folder, trust).run(log)


COMMANDS: dict[str, Callable[..., None]] = {
    "init": _init_site,
    "pin": _pin,
    "test": _test_site,
    "start": _start_site,
}
