"""The `bfsr` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from . import deployed, local, site
from .options import plain_errors


def _group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they would print local variables, and so rows
        rich_markup_mode=None,
    )


app = _group("One short formula with honest uncertainty, from sites that share no rows.")
_study, _site = _group("Coordinate a study across real sites."), _group("Join a study as a site.")
app.add_typer(_study, name="study")
app.add_typer(_site, name="site")

for _command in (*local.COMMANDS, deployed.rehearse):
    app.command()(plain_errors()(_command))
for _owner, _commands in (_study, deployed.COMMANDS), (_site, site.COMMANDS):
    for _name, _function in _commands.items():
        _owner.command(_name)(plain_errors()(_function))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bfsr-flower {metadata.version('bfsr-flower')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_show_version, is_eager=True, help="Show the version."
)


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
