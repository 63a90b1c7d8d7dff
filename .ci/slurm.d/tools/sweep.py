"""A Hydra application. It squares a number, unless it is told to `fail` or to `linger`."""

import os
import time
from pathlib import Path
from typing import Any

import hydra


def work(config: Any) -> None:
    if config.number == "fail":
        raise ValueError("on purpose")
    if config.number == "linger":
        element = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
        Path("lingering").write_text(element)
        time.sleep(300)
    Path(f"square-{config.number}").write_text(f"{config.number**2} {os.uname().nodename}\n")


if __name__ == "__main__":
    hydra.main(version_base="1.3")(work)()
