"""dask-jobqueue: a cluster that grows, loses a job and shrinks, and one that srun starts."""

import logging
import socket
import sys
from typing import Any

from asking import eventually, output, states
from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMRunner
from distributed import Client

NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def cluster(name: str, **options: object) -> Any:
    # A job of 3 CPUs has a node to itself.
    return SLURMCluster(
        job_name=name,
        cores=3,
        processes=1,
        memory="1GB",
        interface="eth0",
        log_directory="logs",
        worker_extra_args=["--no-dashboard"],
        scheduler_options={"interface": "switch", **NO_DASHBOARD},
        **options,
    )


def queued(name: str) -> list[str]:
    return output("squeue", "--noheader", "--name", name, "--format=%i").split()


def add_up_squares(client: Any) -> None:
    squares = client.map(pow, range(100), [2] * 100, pure=False)
    assert client.submit(sum, squares).result(timeout=60) == 328350


def scaling() -> None:
    with cluster("scaled") as workers, Client(workers) as client:
        workers.scale(jobs=2)
        client.wait_for_workers(2, timeout=120)
        assert sorted(client.run(socket.gethostname).values()) == ["n1", "n2"]
        add_up_squares(client)

        workers.scale(jobs=1)
        eventually(lambda: len(queued("scaled")), 1)
        add_up_squares(client)

        workers.scale(jobs=2)
        client.wait_for_workers(2, timeout=120)
        output("scancel", queued("scaled")[0])
        eventually(lambda: len(client.nthreads()), 1)
        add_up_squares(client)
    eventually(lambda: queued("scaled"), [])
    eventually(lambda: "CANCELLED" in states("--name=scaled"))


def failure() -> None:
    with cluster("broken", job_script_prologue=["exit 3"]) as workers:
        workers.scale(jobs=1)
        eventually(lambda: states("--name=broken"), ["FAILED"])


def runner() -> None:
    said = output("srun", "--nodes=2", "--ntasks=4", "--mem=2G", sys.executable, __file__, "rank")
    assert "added up" in said, said


def rank() -> None:
    """Rank 0 becomes the scheduler, rank 1 goes on as the client, and the rest are workers."""
    with (
        SLURMRunner(
            scheduler_file="scheduler-{job_id}.json",
            scheduler_options={"interface": "eth0", **NO_DASHBOARD},
            worker_options={"interface": "eth0", "nthreads": 1, **NO_DASHBOARD},
        ) as started,
        Client(started) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        add_up_squares(client)
        print("added up")


logging.disable(logging.INFO)
for part in [rank] if sys.argv[1:] else [scaling, failure, runner]:
    print(part.__name__)
    part()
