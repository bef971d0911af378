import os
import re

import pytest
from hypothesis import settings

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
