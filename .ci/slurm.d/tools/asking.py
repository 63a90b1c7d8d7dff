"""Asks the cluster what became of a tool's jobs, apart from the tool."""

import subprocess
import time
from collections.abc import Callable


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def states(*filters: str) -> list[str]:
    """Sorted, and without the `by UID` of a cancelled job."""
    rows = output("sacct", "-X", "--noheader", "--parsable2", "--format=State", *filters)
    return sorted(row.split()[0] for row in rows.splitlines())


def eventually(probe: Callable[[], object], wanted: object = True) -> None:
    deadline = time.monotonic() + 120
    while (found := probe()) != wanted:
        assert time.monotonic() < deadline, f"gave up waiting for {wanted!r}: it is {found!r}"
        time.sleep(0.2)
