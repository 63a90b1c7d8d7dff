"""submitit: an array, a job on two nodes, failure, cancellation and eviction."""

import socket
import time
from pathlib import Path
from typing import Any

import submitit
from asking import eventually, output, states


def executor(**parameters: object) -> Any:
    made = submitit.AutoExecutor(folder="logs/%j")
    assert made.cluster == "slurm", "it would run the jobs on this host"
    made.update_parameters(timeout_min=60, mem_gb=1, **parameters)
    return made


def square(number: int) -> tuple[int, str]:
    return number * number, submitit.JobEnvironment().job_id


def add_up_ranks() -> tuple[int, str, int]:
    import torch

    place = submitit.helpers.TorchDistributedEnvironment().export()
    torch.distributed.init_process_group("gloo")
    total = torch.tensor(place.rank)
    torch.distributed.all_reduce(total)
    torch.distributed.destroy_process_group()
    return place.rank, socket.gethostname(), int(total)


def fail() -> None:
    raise ValueError("on purpose")


def linger() -> None:
    Path("lingering").touch()
    time.sleep(300)


class Counter:
    """Counts until it is evicted. Only its checkpoint can tell the next run how far it came."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self) -> int:
        if self.count:
            return self.count
        while True:
            self.count += 1
            if self.count == 5:
                Path("counting").touch()
            time.sleep(0.1)

    def checkpoint(self) -> Any:
        return submitit.helpers.DelayedSubmission(self)


def raised_by(job: Any) -> str:
    try:
        job.result()
    except submitit.core.utils.UncompletedJobError as error:
        return str(error)
    raise AssertionError(f"{job} has a result")


def array() -> None:
    jobs = executor(slurm_array_parallelism=3).map_array(square, range(5))
    assert [job.result() for job in jobs] == [(n * n, jobs[n].job_id) for n in range(5)]
    eventually(lambda: {job.get_info(mode="force").get("State") for job in jobs}, {"COMPLETED"})


def two_nodes() -> None:
    job = executor(nodes=2, tasks_per_node=2).submit(add_up_ranks)
    results = job.results()
    assert results == [(0, "n1", 6), (1, "n1", 6), (2, "n2", 6), (3, "n2", 6)], results


def failure() -> None:
    job = executor().submit(fail)
    assert "on purpose" in raised_by(job)
    eventually(lambda: job.get_info(mode="force").get("State"), "FAILED")


def cancellation() -> None:
    job = executor().submit(linger)
    eventually(Path("lingering").exists)
    job.cancel()
    eventually(lambda: job.done(force_check=True))
    assert job.state.startswith("CANCELLED"), job.state


def eviction() -> None:
    job = executor(cpus_per_task=4).submit(Counter())
    eventually(Path("counting").exists)
    output("sbatch", "--account=owner", "--nodes=2", "--cpus-per-task=4", "--wrap=true")
    assert job.result() >= 5
    assert "this job is preempted" in job.stdout() + job.stderr()
    eventually(lambda: states("--accounts=owner"), ["COMPLETED"])
    eventually(lambda: states("--jobs", job.job_id), ["COMPLETED"])


for part in (array, two_nodes, failure, cancellation, eviction):
    print(part.__name__)
    part()
