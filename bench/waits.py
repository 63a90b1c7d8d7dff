#!/usr/bin/env python3
"""Replays SWF logs with trials and short jobs first, and prints their waits over EASY's."""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

EASY = "scheduling: {reservation_delay: 0s}"
ADVISED = "{scheduling: {backfill: evictable}, queues: [{name: default, order: short}]}"
RUN_TIME, ALLOCATED, REQUESTED, TIME_LIMIT = 3, 4, 7, 8


class Figures(NamedTuple):
    slowdown: float
    longest_wait: float
    work_lost: float


# For `--check`. They leave some room above the figures of KTH-SP2 and SDSC-SP2.
CEILINGS = {"its own": Figures(0.70, 1.4, 0.07), "none": Figures(1.1, 2.0, 0.09)}


def replay(command: list[str], config: str, comments: list[str], jobs: list[list[str]]) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".swf") as log:
        log.write("\n".join(comments + [" ".join(job) for job in jobs]))
        log.flush()
        arguments = [*command, log.name, "--config", "-", "--json"]
        summary = json.loads(subprocess.check_output(arguments, input=config, text=True))
    if summary["unfinished"] or summary["rejected"]:
        sys.exit("not every job ran")
    return summary


def cpu_seconds(job: list[str]) -> float:
    cpus = job[REQUESTED] if float(job[REQUESTED]) > 0 else job[ALLOCATED]
    return max(float(job[RUN_TIME]), 0) * max(float(cpus), 0)


def compare(command: list[str], path: Path) -> bool:
    """Prints a log's rows, and returns whether they are within the ceilings."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as log:
        lines = [line.strip() for line in log if line.strip()]
    comments = [line for line in lines if line.startswith(";")]
    jobs = [line.split() for line in lines if not line.startswith(";")]
    unlimited = [job[:TIME_LIMIT] + ["-1"] + job[TIME_LIMIT + 1 :] for job in jobs]
    easy, is_met = replay(command, EASY, comments, jobs), True
    for limits, rows in [("its own", jobs), ("none", unlimited)]:
        run = replay(command, ADVISED, comments, rows)
        figures = Figures(
            run["mean_bounded_slowdown"] / easy["mean_bounded_slowdown"],
            run["wait"]["max"] / easy["wait"]["max"],
            run["work_lost"]["cpu"] / sum(map(cpu_seconds, jobs)),
        )
        print(
            f"{path.name}, time limits {limits}: slowdown {figures.slowdown:.2f},",
            f"longest wait {figures.longest_wait:.2f}, work lost {figures.work_lost:.1%}",
        )
        is_met &= all(figure <= most for figure, most in zip(figures, CEILINGS[limits]))
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--allot", default="allot", help="the binary")
    parser.add_argument("--nodes", help="as for `allot sim`; jobs then become gangs")
    parser.add_argument("--check", action="store_true", help="fail if a figure is too high")
    options = parser.parse_args()
    command = [options.allot, "sim", *(["--nodes", options.nodes] if options.nodes else [])]
    missed = [path.name for path in options.logs if not compare(command, path)]
    if missed and options.check:
        sys.exit(f"a figure is above its ceiling on {', '.join(missed)}")


if __name__ == "__main__":
    main()
