"""The commands that work on files on this machine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import options
from .options import make_plan, resumable, set_option, with_event

if TYPE_CHECKING:
    from ..study.coordinator import Study
    from ..study.monitor import Monitor


def demo(
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results.  [default: results/demo]")
    ] = None,
    seed: options.Seed = None,
    force: options.Force = False,
) -> None:
    """Find a formula for kidney function in three hospitals' made-up patients, and test it."""
    import numpy as np

    from ..api import run_study
    from ..results.accuracy import held_out_figures
    from ..results.folder import claim, fresh_folder
    from ..results.model import result_files
    from ..study.fit import Fitting
    from ..study.plan import Plan, make_config
    from ..tables.reading import Table
    from ..tables.synthetic import kidneys
    from ..terminal import ProgressBar, show

    config = make_config({"posterior.sampler": "laplace"}, seed=seed)
    rng, out = np.random.default_rng(config.seed), out or fresh_folder("demo")
    hospitals = {"city": (500, 52), "county": (300, 63), "island": (120, 70)}
    sites = {name: Table.of(kidneys(*own, rng), name) for name, own in hospitals.items()}
    with claim(out, force) as folder, ProgressBar() as bar:
        model = run_study(Fitting(Plan("gfr", config), bar), sites)
        folder.replace(result_files(model))
    test = kidneys(1000, 58, rng)
    figures = held_out_figures(model.predict(test), test["gfr"].to_numpy())
    remarks = (
        "These patients were made up by the MDRD equation, which the search was not told: "
        "175*creatinine**-1.154*age**-0.203, times 0.742 for women.",
        f"Held-out R² is {figures['r2']:.2f} on {len(test)} patients. Coverage of the 95% "
        f"intervals is {figures['w95']:.0%}, and of the 50% intervals {figures['w50']:.0%}.",
    )
    show(out, remarks)


def _run(
    make_study: Callable[["Monitor"], "Study"],
    files: list[Path],
    site_column: str | None,
    encoding: str | None,
    policy: Path | None,
    out: Path,
    resume: bool,
    force: bool,
    given: Path | None = None,
    remarks: tuple[str, ...] = (),
) -> None:
    from ..api import run_study
    from ..results.folder import claim
    from ..results.model import result_files
    from ..site.policy import read_policy
    from ..study.checkpoints import Checkpoint
    from ..tables.reading import read_sites
    from ..terminal import ProgressBar, show

    study = make_study(bar := ProgressBar())
    limits = read_policy(policy) if policy else None
    named = {"site-column": site_column, "encoding": encoding, "policy": policy and policy.name}
    study.file_options = [f"--{name}={value}" for name, value in named.items() if value]
    with bar, claim(out, force, given) as folder:
        checkpoint = Checkpoint(out, study.identity, resume, force)
        with resumable(out):
            model = run_study(study, read_sites(files, site_column, encoding), limits, checkpoint)
            folder.replace(result_files(model))
        checkpoint.discard()
    show(out, remarks)


def fit(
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
    """Find one formula for the sites' files. Ctrl-C ends the search and keeps the best so far."""
    from ..study.fit import Fitting

    settings = with_event(settings, event)
    plan = make_plan(target, features, exclude, settings, site_column, method, formula, seed)
    _run(partial(Fitting, plan), files, site_column, encoding, policy, out, resume, force)


def update(
    model: options.ModelPath,
    files: options.SiteFiles,
    out: options.Folder,
    site_column: options.SiteColumn = None,
    encoding: options.TextEncoding = None,
    seed: options.Seed = None,
    settings: Annotated[
        list[str] | None, set_option(help="A setting, such as update.forgetting=0.8.")
    ] = None,
    policy: options.PolicyFile = None,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Check new rows for drift, and write a model that holds them too. MODEL stays as it is."""
    from ..results.model import load_model
    from ..setting_texts import parse_assignments
    from ..study.update.stage import Updating

    old = load_model(model)
    study = partial(Updating, old, parse_assignments(settings or ()), seed)
    remark = f"Before this update: {old.formula}"
    _run(study, files, site_column, encoding, policy, out, resume, force, model, (remark,))


def validate(
    model: options.ModelPath,
    files: options.SiteFiles,
    out: options.Folder,
    site_column: options.SiteColumn = None,
    encoding: options.TextEncoding = None,
    settings: options.ValidationSettings = None,
    policy: options.PolicyFile = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Use a real SuperLink and site nodes.")
    ] = False,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Judge a model, unchanged, on other sites' rows."""
    from ..results.model import load_model
    from ..setting_texts import parse_assignments
    from ..study.unseen.external import Validating
    from .deployed import run_rehearsal, validation_config

    if rehearse:
        config = validation_config(model, settings, out, resume, force)
        run_rehearsal(files, site_column, encoding, policy, config, out)
    else:
        study = partial(Validating, load_model(model), settings=parse_assignments(settings or ()))
        _run(study, files, site_column, encoding, policy, out, resume, force, model)


def score(
    model: options.ModelPath,
    files: options.SiteFiles,
    out: options.Folder,
    items: options.Items = 5,
    site_column: options.SiteColumn = None,
    encoding: options.TextEncoding = None,
    settings: options.ValidationSettings = None,
    policy: options.PolicyFile = None,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Make a bedside score of whole points, for MODEL's outcome and from its inputs."""
    from ..results.model import load_model
    from ..setting_texts import parse_assignments
    from ..study.score.stage import Pointing

    study = partial(Pointing, load_model(model), items, parse_assignments(settings or ()))
    _run(study, files, site_column, encoding, policy, out, resume, force, model)


def predict(
    model: options.ModelPath,
    file: Annotated[Path, typer.Argument(help="A table with the formula's columns.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="For site intercepts or site noise.")
    ] = None,
    site_column: options.SiteColumn = None,
    encoding: options.TextEncoding = None,
    at: Annotated[
        float | None, typer.Option(metavar="TIME", help="For survival: give the risk by this time.")
    ] = None,
    keep: Annotated[
        str,
        typer.Option(metavar="A,B", help="Columns to copy into the predictions, such as an id."),
    ] = "",
) -> None:
    """Predict each row of a file, with 50% and 95% intervals."""
    from ..results.files import write_predictions
    from ..results.model import load_model, predict_table, record_of
    from ..setting_texts import column_names
    from ..tables.reading import read_table

    loaded, table = load_model(model), read_table(file, encoding)
    predictions = predict_table(loaded, table, site, site_column, at=at)
    write_predictions(out, predictions, table.copies(column_names(keep)))
    for remark in (*table.sheet.remarks[1:], *table.sheet.cautions):
        typer.echo(remark)
    if (record := record_of(loaded)).family.predicts_risk:
        typer.echo(f"The prediction is {predictions.attrs['prediction']}.")
    if record.known_sites and not (site or site_column):
        typer.echo("These are for a new site. For a known one, give --site or --site-column.")
    typer.echo(f"Wrote {len(predictions)} rows to {out.absolute()}")
    if noted := int((predictions["note"] != "").sum()):
        empty = int(predictions["prediction"].isna().sum())
        typer.echo(f"{noted} of them have a note, and {empty} have no prediction.")


def export(
    model: options.ModelPath,
    format_: Annotated[
        str, typer.Option("--format", metavar="NAME", help="text, latex, python, r, sql or excel.")
    ] = "text",
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="The site, for site intercepts.")
    ] = None,
) -> None:
    """Print the prediction as a formula or as code, at full precision."""
    from ..results.model import load_model

    # Always UTF-8: a console's own encoding could change a name, and so the code.
    typer.echo(load_model(model).export(format_, site=site).encode(), nl=False)


def check(
    file: Annotated[Path, typer.Argument(metavar="SITE_FILE", help="This site's table.")],
    target: options.Target,
    encoding: options.TextEncoding = None,
    event: options.Event = None,
    features: options.Features = None,
    exclude: options.Exclude = "",
    settings: Annotated[
        list[str] | None, set_option(help="A setting, such as data.missing=impute.")
    ] = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="The site's policy.")] = None,
) -> None:
    """Show how a site's file is read, and what a study would drop or refuse. Nothing is sent."""
    from ..protocol.answers import Columns
    from ..protocol.questions import Request
    from ..site.data_checks import findings, located
    from ..site.policy import read_policy
    from ..site.site import Site
    from ..study.handshake.preflight import preflight
    from ..tables.reading import read_table
    from ..tables.schema import site_name
    from ..terminal import show_columns

    settings = with_event(settings, event)
    plan, table = make_plan(target, features, exclude, settings), read_table(file, encoding)
    site = Site(site_name(file), lambda: table, read_policy(policy) if policy else None)
    columns = site.answer(Request(plan.survey()))
    assert isinstance(columns, Columns)
    show_columns(str(file), table.sheet.remarks, columns)
    try:
        typer.echo("\n".join(preflight(plan, site.answer, site.name)))
    finally:  # the rows matter most when a study would stop for them
        for finding in findings(site.rows) if site.rows else ():
            typer.echo(located(finding, table))


COMMANDS = demo, fit, score, validate, predict, update, export, check
