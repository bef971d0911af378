"""Where the public data are that the project does not ship."""

import os
from pathlib import Path


def data_path(*parts: str) -> Path:
    return Path(os.environ.get("BFSR_DATA_DIR", ""), *parts)
