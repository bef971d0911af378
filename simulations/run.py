"""The Hydra entry point: `python -m simulations.run -m dataset=pollen,houses seed=0,1`."""

import hashlib
import json
import logging
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from bfsr_flower.config import KEYS, PARTITION, PartitionConfig
from bfsr_flower.errors import BFSRError, suggest
from bfsr_flower.results.files import RESULT_FILES
from bfsr_flower.tables.datasets import simulate_sites

from . import measures
from .jobs import CONFIG, ERROR, METRICS, Job, read_config, write_text

_log = logging.getLogger("sweep")


def _job(config: DictConfig) -> Job:
    own: Any = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    try:
        plain: Any = OmegaConf.to_container(own, resolve=True)
    except OmegaConfBaseException as error:
        raise BFSRError(str(error).splitlines()[0]) from None
    return Job.of(plain)


def _job_name(_root_: DictConfig) -> str:
    try:
        return _job(_root_).folder_name()
    except BFSRError as error:  # the job itself reports this, and the sweep goes on
        return f"invalid-{hashlib.sha256(str(error).encode()).hexdigest()[:10]}"


def _run(job: Job, folder: Path) -> None:
    resolved = job.resolved()
    begun = (folder / CONFIG).exists() and read_config(folder) == resolved
    if not begun and any((folder / name).exists() for name in (METRICS, *RESULT_FILES)):
        raise BFSRError(f"{folder} holds the result of another job. Choose another folder.")
    if (folder / METRICS).exists():
        _log.info("Skipped, since it is finished: %s", folder)
        return
    write_text(folder / CONFIG, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True))
    plan = job.plan
    split = simulate_sites(
        job.source, plan.target, job.partition, job.config.seed, plan.features, plan.exclude
    )
    if job.baseline == "alone":
        metrics = measures.alone(job.plan, split)
    elif job.baseline == "continual":
        metrics, model = measures.continual(job.plan, split, job.partition.site_column)
        model.save(folder, force=True)
    elif job.baseline == "least_squares":
        metrics = measures.least_squares(job.plan, split)
    else:
        metrics, model = measures.federated(job.plan, split)
        model.save(folder, force=True)  # over what a job that was cut short left behind
    # Written last, since it marks the job as finished.
    write_text(folder / METRICS, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    _log.info("R² %.3f in %.0f s: %s", metrics["r2"], metrics["seconds"], folder)


def run_job(config: DictConfig) -> None:
    """Hydra runs a sweep's other jobs before it raises the error of one."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    (folder / ERROR).unlink(missing_ok=True)
    try:
        _run(_job(config), folder)
    except Exception as error:
        write_text(folder / ERROR, traceback.format_exc())
        _log.error("Failed: %s (see %s)", error, folder / ERROR)
        raise


def _product_keys() -> DictConfig:
    return OmegaConf.from_dotlist([f"{key}=null" for key in KEYS])


def _explained(error: Exception) -> str:
    if unknown := re.match(r"Could not override '([^']*)'\.\s+To append", str(error)):
        keys = [*KEYS, *(PARTITION + name for name in PartitionConfig.model_fields)]
        return f"There is no setting {unknown[1]!r}. {suggest(unknown[1], keys)}"
    return str(error).partition("\nConfig search path")[0].strip()


def main() -> None:
    ConfigStore.instance().store("product", _product_keys())
    OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would report a mistake before we can
    conf = Path(__file__).parents[1] / "conf"
    try:
        hydra.main(str(conf), "config", version_base="1.3")(run_job)()
    except (BFSRError, HydraException, MissingMandatoryValue) as error:
        print(f"Error: {_explained(error)}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
