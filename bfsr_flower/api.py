"""Fitting, updating, validating and scoring from Python."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

from .errors import BFSRError
from .results.model import Model, load_model
from .site.limit.journal import InFolder
from .site.overlap import shared_rows
from .site.policy import Policy
from .site.site import Site
from .study.checkpoints import Checkpoint
from .study.coordinator import Study
from .study.fit import Fitting
from .study.monitor import Monitor
from .study.plan import Plan, make_config
from .study.score.stage import Pointing
from .study.unseen.external import Validating
from .study.update.stage import Updating
from .tables.reading import Table


def fit(
    sites: Mapping[str, pd.DataFrame],
    target: str,
    *,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    formula: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Find one formula for `target` across the sites' tables, with a posterior over its constants.

    Each table stays with its own Flower client in this process, and only aggregates pass between
    them. An interrupt (Ctrl-C) ends the search early and keeps the best formula so far.

    Args:
        sites: Each site's name and table. Columns are matched by name.
        target: The outcome's column.
        features: The columns that a formula may use. By default, all the others.
        exclude: Columns to leave out.
        formula: A formula to fit without a search, such as ``"c0 + c1*log(age)"``.
        method: ``"exact"`` (the default), ``"paper"``, ``"mean_shift"`` or
            ``"multi_objective"``.
        seed: One seed gives one result. The default is 0.
        settings: Any key of the configuration, such as ``{"search.generations": 30}``.

    Raises:
        BFSRError: For a mistake in the input. The message names the cause.
    """
    tables = _tables(sites)
    config = make_config(settings, method=method, seed=seed)
    inputs = None if features is None else _names(features)
    plan = Plan(str(target), config, inputs, _names(exclude), formula)
    return run_study(Fitting(plan), tables)


def update(
    model: Model | str | PathLike[str],
    sites: Mapping[str, pd.DataFrame],
    *,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """A new model that has also absorbed these rows. The old rows are not needed.

    The rows are first checked for drift, which the new model's summary reports. The given model
    stays as it is.

    Args:
        model: A model, or the path that `load_model` opens.
        sites: Each site's name and new rows, with the columns of the model's study.
        seed: One seed gives one result. The default is 0.
        settings: ``"update.forgetting"``, ``"posterior.sampler"``, ``"posterior.draws"``,
            ``"data.accept"``, ``"validation.fraction"``, ``"validation.subgroups"`` or
            ``"privacy.secure_sums"``.

    Raises:
        BFSRError: For a mistake in the input, such as rows that the model already holds.
    """
    return run_study(Updating(_model(model), settings or {}, seed), _tables(sites))


def validate(
    model: Model | str | PathLike[str],
    sites: Mapping[str, pd.DataFrame],
    *,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Judge a model, unchanged, on other rows.

    The result predicts as the model does. Its `summary()` holds the new figures under
    ``["validation"]["external"]``, and its `save()` writes their report.

    Args:
        model: A model, or the path that `load_model` opens.
        sites: Each site's name and rows, with the outcome and the formula's columns.
        settings: ``"data.accept"``, ``"validation.subgroups"``, or ``"privacy.secure_sums"``, which
            is otherwise as for the model.

    Raises:
        BFSRError: For a mistake in the input, such as a missing column.
    """
    return run_study(Validating(_model(model), None, settings or {}), _tables(sites))


def score(
    model: Model | str | PathLike[str],
    sites: Mapping[str, pd.DataFrame],
    items: int = 5,
    *,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """A score for the bedside: at most so many `items`, each with a few whole points.

    It is an ordinary model for the same outcome. Its `summary()` lists the items under
    ``["points"]``, and its `predict` adds the column ``points``.

    Args:
        model: A model of yes/no, a grade or survival, or the path that `load_model` opens. Its
            study's inputs are the candidates.
        sites: Each site's name and rows, usually those that the model was fitted on.
        items: From 1 to 20.
        settings: As for `update`, but for ``"update.forgetting"``.

    Raises:
        BFSRError: For a mistake in the input, such as a model of a numeric outcome.
    """
    return run_study(Pointing(_model(model), items, settings or {}), _tables(sites))


def _model(model: Model | str | PathLike[str]) -> Model:
    if not isinstance(model, Model | str | PathLike):
        raise BFSRError(f"The first argument must be a model, not {type(model).__name__}.")
    return model if isinstance(model, Model) else load_model(model)


def _tables(sites: Mapping[str, pd.DataFrame]) -> dict[str, Table]:
    if not isinstance(sites, Mapping) or not sites:
        raise BFSRError('Give the sites as a mapping such as {"north": table, "south": table}.')
    tables = {str(name): Table.of(frame, f"The table of {name!r}") for name, frame in sites.items()}
    if len(tables) < len(sites):
        raise BFSRError("Two sites have the same name when written as text. Rename one.")
    return tables


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def run_study(
    study: Study,
    tables: Mapping[str, Table],
    policy: Policy | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    from .flower.in_process import run_in_process  # slow to import

    with _interrupt_stops_search(study.monitor):
        sites = []
        for name in tables:
            journals = InFolder(checkpoint.ledgers(name)) if checkpoint else None
            sites.append(Site(name, partial(tables.__getitem__, name), policy, journals=journals))
        study.local_doubts = lambda: shared_rows({s.name: s.rows for s in sites if s.rows})
        return run_in_process(study, sites, checkpoint)


@contextmanager
def _interrupt_stops_search(monitor: Monitor) -> Iterator[None]:
    """The first Ctrl-C ends the search after its current generation; the second aborts."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return

    def stop(*_: Any) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        monitor.interrupt()

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
