"""The `bfsr` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from .errors import BFSRError

app = typer.Typer(
    help="One short formula with honest uncertainty, from sites that share no rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so rows
    rich_markup_mode=None,
)

Seed = Annotated[int | None, typer.Option(help="One seed gives one result.  [default: 0]")]
Force = Annotated[bool, typer.Option("--force", help="Replace a result that --out holds.")]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the results.")]
ModelPath = Annotated[Path, typer.Argument(help="A model.json, or the folder that holds it.")]
SiteFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="SITE_FILE...", help="One CSV, TSV, Excel or Parquet file for each site."
    ),
]
Target = Annotated[str, typer.Option(metavar="COL", help="The outcome's column.")]
Features = Annotated[
    str | None, typer.Option(metavar="A,B", help="The inputs.  [default: all other columns]")
]
Exclude = Annotated[str, typer.Option(metavar="A,B", help="Columns to leave out.")]
SiteColumn = Annotated[
    str | None, typer.Option(metavar="COL", help="A column that names each row's site.")
]


@app.callback()
def _print_any_name() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BFSRError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None


@app.command()
@_plain_errors()
def demo(
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results.  [default: results/demo]")
    ] = None,
    seed: Seed = None,
    force: Force = False,
) -> None:
    """Fit the diabetes data over three simulated sites, and test on held-out patients."""
    from .api import run_study
    from .config import PartitionConfig, make_config
    from .results.files import check_folder, fresh_folder
    from .results.validation import held_out_figures
    from .study.fitting import Fitting
    from .study.plan import Plan
    from .tables.datasets import DEMO, TARGET, simulate_sites
    from .terminal import ProgressBar, show

    config, out = make_config(seed=seed), out or fresh_folder("demo")
    check_folder(out, force)
    with ProgressBar() as bar:
        split = simulate_sites(DEMO, TARGET, PartitionConfig(), config.seed)
        model = run_study(Fitting(Plan(TARGET, config), bar), split.sites)
    model.save(out, force)
    test = split.test.frame
    figures = held_out_figures(model.predict(test), test[TARGET].to_numpy())
    remark = (
        f"Held-out R² is {figures['r2']:.2f} on {len(test)} patients. Coverage of the 95% "
        f"intervals is {figures['w95']:.0%}, and of the 50% intervals {figures['w50']:.0%}."
    )
    show(model, out, (remark,))


@app.command()
@_plain_errors()
def fit(
    files: SiteFiles,
    target: Target,
    out: Folder,
    site_column: SiteColumn = None,
    features: Features = None,
    exclude: Exclude = "",
    method: Annotated[
        str | None,
        typer.Option(help="exact, paper, mean_shift or multi_objective.  [default: exact]"),
    ] = None,
    formula: Annotated[
        str | None, typer.Option(help="Fit this, without a search: 'c0 + c1*log(age)'.")
    ] = None,
    seed: Seed = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A setting, such as search.generations=30."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Find one formula for the sites' files. Ctrl-C ends the search and keeps the best so far."""
    from .api import run_study
    from .config import column_names, make_config, parse_assignments
    from .results.files import check_folder
    from .study.fitting import Fitting
    from .study.plan import Plan
    from .tables.reading import read_sites
    from .tables.schema import without
    from .terminal import ProgressBar, show

    config = make_config(parse_assignments(settings or ()), method=method, seed=seed)
    inputs = None if features is None else column_names(features)
    plan = Plan(target, config, inputs, without(column_names(exclude), site_column), formula)
    check_folder(out, force)
    with ProgressBar() as bar:
        model = run_study(Fitting(plan, bar), read_sites(files, site_column))
    model.save(out, force)
    show(model, out)


@app.command()
@_plain_errors()
def update(
    model: ModelPath,
    files: SiteFiles,
    out: Folder,
    site_column: SiteColumn = None,
    seed: Seed = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A setting, such as update.forgetting=0.8."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Check new rows for drift, and write a model that holds them too. MODEL stays as it is."""
    from .api import run_study
    from .config import parse_assignments
    from .results.files import check_update_folder
    from .results.model import load_model
    from .study.updating import Updating
    from .tables.reading import read_sites
    from .terminal import ProgressBar, show

    old = load_model(model)
    check_update_folder(out, force, model)
    with ProgressBar() as bar:
        study = Updating(old, parse_assignments(settings or ()), seed, bar)
        new = run_study(study, read_sites(files, site_column))
    new.save(out, force)
    remark = () if new.summary()["drift"]["detected"] else ("No drift was found.",)
    show(new, out, (f"Before this update: {old.formula}", *remark))


@app.command()
@_plain_errors()
def predict(
    model: ModelPath,
    file: Annotated[Path, typer.Argument(help="A table with the formula's columns.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="The rows' site, for site intercepts.")
    ] = None,
    site_column: SiteColumn = None,
) -> None:
    """Predict each row of a file, with 50% and 95% intervals."""
    from .results.files import write_predictions
    from .results.model import load_model, predict_table
    from .tables.reading import read_table

    loaded, table = load_model(model), read_table(file)
    predictions = predict_table(loaded, table, site, site_column)
    write_predictions(out, predictions)
    for remark in (*table.sheet.remarks[1:], *table.sheet.cautions):
        typer.echo(remark)
    if loaded.summary()["site_offsets"] and not (site or site_column):
        typer.echo("These are for a new site. For a known one, give --site or --site-column.")
    typer.echo(f"Wrote {len(predictions)} rows to {out.absolute()}")
    if noted := int((predictions["note"] != "").sum()):
        empty = int(predictions["prediction"].isna().sum())
        typer.echo(f"{noted} of them have a note, and {empty} have no prediction.")


@app.command()
@_plain_errors()
def check(
    file: Annotated[Path, typer.Argument(metavar="SITE_FILE", help="This site's table.")],
    target: Target,
    features: Features = None,
    exclude: Exclude = "",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as data.missing=impute."),
    ] = None,
) -> None:
    """Show how a site's file is read, and what a study would drop or refuse. Nothing is sent."""
    from .config import column_names, make_config, parse_assignments
    from .site.answers import Site
    from .site.survey import survey
    from .study.plan import Plan
    from .study.preflight import preflight
    from .tables.reading import read_table, site_name
    from .terminal import show_columns

    inputs = None if features is None else column_names(features)
    config = make_config(parse_assignments(settings or ()))
    plan, table = Plan(target, config, inputs, column_names(exclude)), read_table(file)
    show_columns(str(file), table.sheet.remarks, survey(table, plan.survey()))
    site = Site(site_name(file), lambda: table)
    typer.echo("\n".join(preflight(plan, site.answer, site.name)))
