"""Parsl: a block of two nodes that SrunLauncher starts, and what its provider makes of others."""

import os
import socket
from collections.abc import Callable
from typing import Any

import parsl
from asking import eventually, output, states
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


def state_of(command: str) -> tuple[str, Callable[[], str]]:
    """Submits a block. Parsl itself asks for its state only once a minute, so this asks the
    provider, and one for each block: a provider calls a failed block completed when asked again."""
    blocks = provider(exclusive=False)
    blocks.script_dir = "."
    job = blocks.submit(command, 1)
    # Parsl takes a job that sacct does not list for completed, and Slurm's accounting lags.
    if os.environ["CLUSTER"] == "slurm":
        eventually(lambda: len(states("--jobs", job)), 1)
    return job, lambda: blocks.status([job])[0].state.name


def ends() -> None:
    for command, end in (("true", "COMPLETED"), ("exit 3", "FAILED")):
        _, state = state_of(command)
        eventually(state, end)
    job, state = state_of("sleep 300")
    eventually(state, "RUNNING")
    output("scancel", job)
    eventually(state, "CANCELLED")


if __name__ == "__main__":
    for part in (work, ends):
        print(part.__name__)
        part()
