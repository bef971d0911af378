"""The only package that imports Flower. Importing it switches Flower's telemetry off."""

import os

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0"
)

from flwr.supercore import telemetry

# Flower reads the variable once, on import, and under `flwr run` that was before this module.
telemetry.FLWR_TELEMETRY_ENABLED = "0"
