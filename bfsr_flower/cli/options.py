"""The options that commands share, their log, and how errors end a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import BFSRError, SiteError

if TYPE_CHECKING:
    from ..study.plan import Plan

Seed = Annotated[int | None, typer.Option(help="One seed gives one result.  [default: 0]")]
Force = Annotated[bool, typer.Option("--force", help="Replace a result that --out holds.")]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the results.")]
ModelPath = Annotated[Path, typer.Argument(help="A model.json, or the folder that holds it.")]
SiteFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="SITE_FILE...", help="A table for each site: CSV, Excel, SPSS, Stata, SAS, ..."
    ),
]
set_option = partial(typer.Option, "--set", metavar="KEY=VALUE")
ValidationSettings = Annotated[
    list[str] | None, set_option(help="data.accept or privacy.secure_sums.")
]
Target = Annotated[str, typer.Option(metavar="COL", help="The outcome's column.")]
Event = Annotated[
    str | None, typer.Option(metavar="COL", help="Says if the time in --target ended in the event.")
]
Features = Annotated[
    str | None, typer.Option(metavar="A,B", help="The inputs.  [default: all other columns]")
]
Exclude = Annotated[str, typer.Option(metavar="A,B", help="Columns to leave out.")]
SiteColumn = Annotated[
    str | None, typer.Option(metavar="COL", help="A column that names each row's site.")
]
TextEncoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of a text file, such as windows-1250.  [default: detected]"),
]
Method = Annotated[
    str | None, typer.Option(help="exact, paper, mean_shift or multi_objective.  [default: exact]")
]
Formula = Annotated[
    str | None, typer.Option(help="Fit this, without a search: 'c0 + c1*log(age)'.")
]
Settings = Annotated[list[str] | None, set_option(help="A setting, such as search.generations=30.")]
PolicyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A policy for every site.")]
Items = Annotated[int, typer.Option(metavar="N", help="The most items that the score may have.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the unfinished study in --out.")]
LOG_TIME = "%Y-%m-%d %H:%M:%S"


def log(text: str) -> None:
    typer.echo(f"{datetime.now():{LOG_TIME}} {text}")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (BFSRError, SiteError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, BFSRError) else 1) from None


@contextmanager
def resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        from ..study.checkpoints import holds_checkpoint

        if holds_checkpoint(out):
            typer.echo(
                f"{out} holds the progress. To go on, repeat the command with --resume.", err=True
            )
        raise


def with_event(settings: list[str] | None, event: str | None) -> list[str]:
    return [*(settings or ()), *([f"data.event={event}"] if event else [])]


def make_plan(
    target: str,
    features: str | None,
    exclude: str,
    settings: list[str] | None,
    site_column: str | None = None,
    method: str | None = None,
    formula: str | None = None,
    seed: int | None = None,
) -> "Plan":
    from ..setting_texts import column_names, parse_assignments
    from ..study.plan import Plan, make_config
    from ..tables.schema import without

    config = make_config(parse_assignments(settings or ()), method=method, seed=seed)
    inputs = None if features is None else column_names(features)
    return Plan(target, config, inputs, without(column_names(exclude), site_column), formula)
