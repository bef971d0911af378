"""One job of a sweep: what it is, how it is stored, and how it is read back."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bfsr_flower.config import PARTITION, Config, PartitionConfig, flatten, make_partition
from bfsr_flower.errors import BFSRError, suggest
from bfsr_flower.results.files import replacing
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import DATASETS
from bfsr_flower.tables.schema import without

CONFIG, METRICS, ERROR = "config.yaml", "metrics.json", "error.txt"
BASELINES = ("alone", "continual", "least_squares")


@dataclass(frozen=True)
class Job:
    source: str
    plan: Plan
    partition: PartitionConfig
    baseline: str | None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Job":
        """From Hydra's config as plain containers, in which None means the default."""
        flat = {key: value for key, value in flatten(config) if value is not None}
        source, target = (flat.pop(f"dataset.{key}", "???") for key in ("source", "target"))
        if "???" in (source, target):
            raise BFSRError("Name the table with dataset.source=PATH dataset.target=COLUMN.")
        features, exclude = (flat.pop(f"dataset.{key}", None) for key in ("features", "exclude"))
        formula, baseline = flat.pop("formula", None), flat.pop("baseline", None)
        if baseline is not None and baseline not in BASELINES:
            raise BFSRError(f"There is no baseline {baseline!r}. {suggest(baseline, BASELINES)}")
        partition, exclude = make_partition(flat), _names(exclude or ())
        settings = {k: v for k, v in flat.items() if k != "name" and not k.startswith(PARTITION)}
        label = settings.pop("dataset.site_column", "???")
        product = make_config(settings)
        # What a job ignores goes back to its default, so that one job has one folder.
        if partition.site_column:
            used = partition.model_dump(include={"site_column", "rows", "pooled"})
            partition, exclude = PartitionConfig(**used), without(exclude, partition.site_column)
        elif label != "???" and source not in DATASETS:
            exclude = (*without(exclude, str(label)), str(label))
        if baseline == "least_squares":
            if formula is not None:
                raise BFSRError("least_squares fits no formula. Use method=exact with it.")
            data = {key: value for key, value in settings.items() if key.startswith("data.")}
            product = make_config(data, seed=product.seed)
        plan = Plan(
            str(target),
            product,
            None if features is None else _names(features),
            exclude,
            None if formula is None else str(formula),
        )
        return cls(str(source), plan, partition, baseline)

    @property
    def config(self) -> Config:
        return self.plan.config

    def resolved(self) -> dict[str, Any]:
        """Everything that decides the result, with each default filled in."""
        plan, path = self.plan, Path(self.source)
        dataset: dict[str, Any] = {"source": self.source, "target": plan.target}
        dataset |= {"features": plan.features, "exclude": plan.exclude}
        if self.source not in DATASETS and path.is_file():
            with path.open("rb") as file:
                dataset["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
        partition = self.partition.model_dump(exclude={"gamma"})
        partition["size_ratio"] = float(f"{self.partition.last_share:.12g}")
        own = {"partition": partition, "baseline": self.baseline, "formula": plan.formula}
        product = self.config.model_dump()
        if "max_size" not in self.config.search.model_fields_set:
            product["search"]["max_size"] = None  # its default depends on the outcome
        return json.loads(json.dumps({"dataset": dataset, **own, **product}))

    def folder_name(self) -> str:
        """The same for the same job, however it was spelt and whichever sweep it is in."""
        digest = hashlib.sha256(json.dumps(self.resolved(), sort_keys=True).encode()).hexdigest()
        dataset = self.source if self.source in DATASETS else "file"
        method = self.baseline or self.config.method
        return f"{dataset}-{method}-seed{self.config.seed}-{digest[:10]}"


def _names(names: Any) -> tuple[str, ...]:
    return tuple(map(str, names if isinstance(names, list | tuple) else [names]))


def read_config(folder: Path) -> Any:
    return yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
