"""What one user's flood does to another user's requests. Run it as `python -m benchmarks.flood`.

Each user is a process with a token. The flooder keeps 5,000 commands going, over one connection for
each machine that it plays; the other submits a held job and lists it, twenty times a second at most.
"""

import asyncio
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Awaitable, Callable
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from stoker.client import Cluster
from stoker.layout import Layout
from stoker_protos.controller_pb2 import JobQuery, JobSelector, Submission
from stoker_protos.job_pb2 import JobRequest
from tests.support import cluster as support

COMMANDS = 5000
WARM_UP_SECONDS = 5
SECONDS = 10


def submit(cluster: Cluster) -> Awaitable[object]:
    held = JobRequest(hold=True)
    return cluster.submit(
        Submission(request_id=os.urandom(16), script=b"#!/bin/sh\ntrue\n", submit_directory=b"/", overrides=held)
    )


def list_all(cluster: Cluster) -> Awaitable[object]:
    return cluster.list_jobs(JobQuery())


def flood(folder: Path, call: Callable[[Cluster], Awaitable[object]], machines: int, served: Synchronized) -> None:
    async def keep_calling(cluster: Cluster) -> None:
        while True:
            await call(cluster)
            served.value += 1

    async def one_machine() -> None:
        async with Cluster.at(Layout(folder)) as cluster:
            await asyncio.gather(*(keep_calling(cluster) for _ in range(COMMANDS // machines)))

    async def run() -> None:
        await asyncio.gather(*(one_machine() for _ in range(machines)))

    asyncio.run(run())


async def bystand(folder: Path, served: Synchronized) -> dict[str, float]:
    async with Cluster.at(Layout(folder)) as cluster:
        await cluster.describe_cluster(brief=True)
        await asyncio.sleep(WARM_UP_SECONDS)
        samples, before, began = [], served.value, time.perf_counter()
        while (sent := time.perf_counter()) < began + SECONDS:
            job = (await submit(cluster)).job
            await cluster.list_jobs(JobQuery(jobs=[JobSelector(job_id=job.id)]))
            samples.append(time.perf_counter() - sent)
            await asyncio.sleep(0.05)
    return {
        "median_ms": round(1000 * statistics.median(samples), 1),
        "worst_ms": round(1000 * max(samples), 1),
        "flood_per_s": round((served.value - before) / (sent - began), 1),
        "jobs_queued": job.id,
    }


def log_in(cluster: support.Cluster, user: str) -> Path:
    token = cluster.out("stoker", "token", "create", "--user", user)
    cluster.run("stoker", "login", "--dir", cluster.home / user, input=token)
    return cluster.home / user


def main() -> None:
    # gRPC does not survive a fork.
    processes = multiprocessing.get_context("spawn")
    cluster = support.Cluster()
    try:
        cluster.up()
        flooder, bystander = log_in(cluster, "flooder"), log_in(cluster, "bystander")
        for call, machines in ((submit, 0), (submit, 1), (submit, 20), (list_all, 20)):
            served = processes.Value("q", 0)
            process = processes.Process(target=flood, args=(flooder, call, machines, served))
            process.start()
            try:
                print(
                    json.dumps({"flood": call.__name__, "machines": machines} | asyncio.run(bystand(bystander, served)))
                )
            finally:
                process.kill()
                process.join()
    finally:
        cluster.destroy()


if __name__ == "__main__":
    main()
