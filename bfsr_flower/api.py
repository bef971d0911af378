"""Fitting from Python."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from .config import make_config
from .errors import BFSRError
from .results.model import Model
from .site.answers import Site
from .study.coordinator import Study
from .study.plan import Monitor, Plan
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
        method: ``"exact"`` (the default), ``"paper"`` or ``"mean_shift"``.
        seed: One seed gives one result. The default is 0.
        settings: Any key of the configuration, such as ``{"search.generations": 30}``.

    Raises:
        BFSRError: For a mistake in the input. The message names the cause.
    """
    if not isinstance(sites, Mapping) or not sites:
        raise BFSRError('Give the sites as a mapping such as {"north": table, "south": table}.')
    tables = {str(name): Table.of(frame, f"The table of {name!r}") for name, frame in sites.items()}
    if len(tables) < len(sites):
        raise BFSRError("Two sites have the same name when written as text. Rename one.")
    plan = Plan(
        str(target),
        make_config(settings, method=method, seed=seed),
        None if features is None else _names(features),
        _names(exclude),
        formula,
    )
    return run_study(plan, tables, Monitor())


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def run_study(plan: Plan, tables: Mapping[str, Table], monitor: Monitor) -> Model:
    study = Study(plan, monitor)
    from .flower.in_process import run_in_process  # slow to import

    with _interrupt_stops_search(monitor):
        return run_in_process(
            study, [Site(name, partial(tables.__getitem__, name)) for name in tables]
        )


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
