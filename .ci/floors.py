"""Prints each dependency at the lowest version that pyproject.toml allows, as pip constraints."""

import tomllib
from pathlib import Path

for own in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(own.split(",")[0].replace(">=", "=="))
