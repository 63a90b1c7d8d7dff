"""Parsl: a block of two nodes that SrunLauncher starts, and what its provider makes of others."""

import os
import socket
from typing import Any

import parsl
from asking import eventually, output
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


def provider(**options: object) -> Any:
    return SlurmProvider(partition="main", nodes_per_block=2, launcher=SrunLauncher(), **options)


def meet(number: int) -> tuple[int, str]:
    """Waits for the other call, so that one worker cannot take both."""
    import pathlib
    import socket
    import time

    pathlib.Path(f"here-{number}").touch()
    while len(list(pathlib.Path().glob("here-*"))) < 2:
        time.sleep(0.1)
    return number * number, socket.gethostname()


def work() -> None:
    # Without an address it would ask a site on the internet for its own.
    executor = HighThroughputExecutor(
        address=socket.gethostbyname("login"), max_workers_per_node=1, provider=provider()
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        calls = [parsl.python_app(meet)(number) for number in (2, 3)]
        squares, hosts = zip(*(call.result(timeout=120) for call in calls))
        assert squares == (4, 9) and sorted(hosts) == ["n1", "n2"], (squares, hosts)
    eventually(lambda: output("squeue", "--noheader"), "")


def ends() -> None:
    """Parsl itself asks only once a minute, so this asks its provider."""
    blocks = provider(exclusive=False)
    blocks.script_dir = "."
    jobs = [blocks.submit(command, 1) for command in ("true", "exit 3", "sleep 300")]
    # Parsl takes a job that sacct does not list for completed, and Slurm's accounting lags.
    if os.environ["CLUSTER"] == "slurm":
        eventually(lambda: len(output("sacct", "-Xn", "--jobs", ",".join(jobs)).splitlines()), 3)

    def states() -> list[str]:
        return [status.state.name for status in blocks.status(jobs)]

    eventually(states, ["COMPLETED", "FAILED", "RUNNING"])
    output("scancel", jobs[2])
    eventually(states, ["COMPLETED", "FAILED", "CANCELLED"])


if __name__ == "__main__":
    for part in (work, ends):
        print(part.__name__)
        part()
