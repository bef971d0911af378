import os

from hypothesis import settings

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0"
)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
