import math
import os
import re
import shutil
from functools import cache

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0"
)
# Two workers and their subprocesses share the cores, where spare threads would only spin.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        quick = item.get_closest_marker("quick_cases")
        if quick and not re.search(quick.args[0], item.callspec.id):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """What a command writes must not depend on how busy the machine is."""
    monkeypatch.setattr("bfsr_flower.terminal._QUIET", math.inf)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a model's results, which are written once."""

    @cache
    def folder(model):
        model.save(path := tmp_path_factory.mktemp("result"))
        return path

    return folder


@pytest.fixture
def open_report(browser, saved):
    """Fails if the page asks for anything, shows a dialog or logs an error."""
    page, events = browser.new_page(), []
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )
    for name in ("dialog", "pageerror", "console"):
        page.on(name, lambda event: events.append(event))

    def opened(model):
        page.goto((saved(model) / "report.html").as_uri())
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.evaluate("document.compatMode") == "CSS1Compat"
        return page

    yield opened
    page.close()
    assert not events
