"""The paper's tables and figures from a sweep: `python -m simulations.tables SWEEP_DIR`."""

import argparse
import sys
from pathlib import Path

from bfsr_flower.errors import BFSRError
from bfsr_flower.results.files import replacing, spreadsheet_text

from . import comparison, figures
from .chains import chain_tables
from .jobs import write_text
from .sweeps import failed_jobs, read_sweep

_ACCURACY, _COVERAGE = ("r2", "complexity"), ("w95", "w50")


def write_tables(sweep: Path, out: Path) -> list[Path]:
    """A table is written if the sweep has jobs for it. Table IV takes all but three sites."""
    jobs, written = read_sweep(sweep), []
    three = ~jobs["pooled"] & (jobs["sites"] == 3)
    centralised = jobs["pooled"] | (jobs["sites"] == 1)
    for name, chosen, shown in [
        ("table2", three, _ACCURACY),
        ("table3", centralised, _ACCURACY),
        ("table4", ~(three | centralised), _ACCURACY + _COVERAGE),
    ]:
        if chosen.any():
            summary = comparison.summarise(jobs[chosen])
            for suffix, text in [
                ("md", comparison.markdown(summary, shown)),
                ("tex", comparison.latex(summary, shown)),
                ("csv", spreadsheet_text(summary)),
            ]:
                write_text(path := out / f"{name}.{suffix}", text)
                written.append(path)
    for name, table, caption in chain_tables(jobs):
        for suffix, text in comparison.plain(table, caption).items():
            write_text(path := out / f"{name}.{suffix}", text)
            written.append(path)
    drawn = {
        "figure1": figures.posteriors(),
        "figure3": figures.coverage(jobs[three] if three.any() else jobs),
    }
    for name, figure in drawn.items():
        for suffix in ("png", "pdf"):
            with replacing(path := out / f"{name}.{suffix}") as partial:
                figure.savefig(partial, format=suffix, dpi=150)
            written.append(path)
    return written


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m simulations.tables", description=__doc__)
    parser.add_argument("sweep", type=Path, help="a sweep's folder, or a folder of sweeps")
    parser.add_argument("--out", type=Path, help="where to write (default: SWEEP/tables)")
    options = parser.parse_args()
    for folder in failed_jobs(options.sweep):
        print(f"Warning: the job in {folder} failed, and is left out.", file=sys.stderr)
    try:
        print(*write_tables(options.sweep, options.out or options.sweep / "tables"), sep="\n")
    except BFSRError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
