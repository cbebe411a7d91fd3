"""The limits on one user, set low, on a real controller and node."""

import asyncio
import sqlite3
from contextlib import closing
from itertools import islice

import grpc
import pytest

from stoker import client
from stoker.door import ask_admission
from stoker.errors import StokerError, Unavailable
from stoker.sockets import connect_to
from stoker_protos import controller_pb2 as api
from stoker_protos.job_pb2 import Inheritance
from stoker_protos.tasks_pb2 import FilePart, FileRequest, ShellRequest
from tests.support.cluster import PATIENCE_SECONDS, Cluster, wait_until

CONFIG = """
[jobs]
retain_failed = "0"
[limits]
requests_per_user = 8
shells_per_user = 2
transfers_per_user = 2
history = "1s"
"""


@pytest.fixture(scope="module")
def limited_cluster():
    cluster = Cluster(config=CONFIG)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(limited_cluster):
    limited_cluster.new_work_folder()
    yield limited_cluster
    print(limited_cluster.daemon_logs())


def converse(cluster, story):
    async def run():
        async with client.Cluster.at(cluster.layout, PATIENCE_SECONDS) as connected, asyncio.timeout(PATIENCE_SECONDS):
            return await story(connected)

    return asyncio.run(run())


def test_requests_past_the_limit_are_refused_and_the_others_are_served(cluster):
    job = int(cluster.submit("--hold", "--wrap", "true"))

    async def story(connected):
        waits = [asyncio.create_task(connected.await_job(job, api.JobWait.ENDED)) for _ in range(20)]
        # Eight can never end, so these are the other twelve.
        for refused in islice(asyncio.as_completed(waits), 12):
            with pytest.raises(StokerError, match="8 requests under way"):
                await refused
        assert sum(not wait.done() for wait in waits) == 8

    converse(cluster, story)
    wait_until(lambda: cluster.run("scancel", job, check=False).returncode == 0, "the abandoned calls to end")


def test_shells_and_transfers_past_the_limit_are_refused(cluster):
    job = cluster.submit("--wrap", "sleep infinity")
    cluster.await_state(job, "RUNNING")

    async def story(connected):
        (route,) = (await connected.access_job(api.AccessRequest(job=api.JobSelector(job_id=int(job))))).routes
        tasks, shell = connected.tasks(route), ShellRequest(permit=route.permit, arguments=[b"sleep", b"infinity"])
        opened = await asyncio.gather(*(tasks.OpenShell(shell) for _ in range(5)), return_exceptions=True)
        assert sum("limit of shells" in str(reply) for reply in opened) == 3

        async def stalled(name):
            yield FilePart(header=FilePart.Header(permit=route.permit, path=bytes(cluster.work / name), mode=0o600))
            await may_end.wait()

        may_end = asyncio.Event()
        writes = [asyncio.ensure_future(tasks.WriteFile(stalled(name))) for name in "abc"]
        with pytest.raises(grpc.aio.AioRpcError, match="limit of transfers"):
            await next(asyncio.as_completed(writes))
        may_end.set()
        await asyncio.wait(writes)
        written = next(path for name in "abc" if (path := cluster.work / name).exists())
        assert await tasks.ReadFile(FileRequest(permit=route.permit, path=bytes(written))).read()

    converse(cluster, story)
    cluster.run("scancel", "--signal=KILL", job)


def test_a_script_or_an_environment_past_its_limit_is_refused_by_the_controller(cluster):
    big = b"x" * (4 << 20)

    async def story(connected):
        for fields in ({"script": b"#!/bin/sh\n#" + big}, {"inheritance": Inheritance(environment=[b"X=" + big])}):
            with pytest.raises(StokerError, match="limit"):
                await connected.submit(api.Submission(**{"script": b"#!/bin/sh\n", "submit_directory": b"/"} | fields))

    converse(cluster, story)


def test_the_door_turns_away_a_user_who_holds_it_open_and_recovers(cluster):
    def is_admitted():
        try:
            return bool(asyncio.run(ask_admission(cluster.layout)))
        except Unavailable:
            return False

    def is_turned_away():
        # Anew each time, for the door also drops those that stay silent.
        idle.extend(connect_to(cluster.layout.door(cluster.nodes[0])) for _ in range(32))
        return not is_admitted()

    idle = []
    wait_until(is_turned_away, "the door to be full")
    for connection in idle:
        connection.close()
    wait_until(is_admitted, "the door to have room")


def test_a_running_controller_drops_old_history(cluster):
    old = cluster.submit("--wrap", "echo old-script")
    cluster.submit("--hold", "--wrap", "true")
    wait_until(lambda: not cluster.out("sacct", "-n", "-j", old), "the old job to be dropped")
    with closing(sqlite3.connect(cluster.layout.controller / "store.db")) as store:
        assert not any(b"old-script" in content for (content,) in store.execute("SELECT content FROM blobs"))
